package gormlock

import (
	"slices"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/txlock/txlock/internal/rowlock"
)

// RowLock locks the rows of a query until its transaction ends. One value
// serves tx.Scopes(lock), tx.Clauses(lock), tx.Preload("Books", lock) and
// gorm.G[T](tx, lock), in any number of goroutines.
//
// Outside a transaction the query gives txlock.ErrNoTransaction. Where the
// lock would be dropped or would miss rows nothing is sent, and the error
// matches [errors.ErrUnsupported]. The package's documentation lists the cases.
type RowLock func(*gorm.DB) *gorm.DB

// RowOption is [NoWait], [SkipLocked] or [Of].
type RowOption = rowlock.Option

const (
	// NoWait gives txlock.ErrNotAcquired at once if a row is locked. On
	// PostgreSQL that ends the transaction, and matches txlock.ErrTxAborted.
	NoWait = rowlock.NoWait
	// SkipLocked leaves locked rows out of the result. SQLite has one lock for
	// all rows, so there the query waits its turn and then skips nothing.
	SkipLocked = rowlock.SkipLocked
)

// Of names the tables of a join to lock, each by its alias if it has one, else
// without its schema. The default is the model's table, [clause.CurrentTable].
// MariaDB and SQLite lock the other tables' rows too.
func Of(tables ...string) RowOption { return rowlock.Of(tables...) }

// ForUpdate excludes every other lock on the rows, and every write.
func ForUpdate(opts ...RowOption) RowLock { return scope(rowlock.New(rowlock.Update, opts...)) }

// ForNoKeyUpdate is [ForUpdate], but on PostgreSQL it admits [ForKeyShare], and
// so the insertion of rows that refer to the locked ones.
func ForNoKeyUpdate(opts ...RowOption) RowLock {
	return scope(rowlock.New(rowlock.NoKeyUpdate, opts...))
}

// ForShare excludes writes, and admits other shared locks except on SQLite.
func ForShare(opts ...RowOption) RowLock { return scope(rowlock.New(rowlock.Share, opts...)) }

// ForKeyShare is [ForShare], but on PostgreSQL it admits [ForNoKeyUpdate], and
// so updates that leave the rows' keys alone.
func ForKeyShare(opts ...RowOption) RowLock { return scope(rowlock.New(rowlock.KeyShare, opts...)) }

// forClause is GORM's key for a locking clause. dbresolver routes on it.
const forClause = "FOR"

// request is a statement's lock, or the reason to refuse the statement.
type request struct {
	lock rowlock.Lock
	err  error
}

// Build is never reached: the clause has a builder of its own.
func (request) Build(clause.Builder) {}

func scope(l rowlock.Lock) RowLock {
	return func(db *gorm.DB) *gorm.DB {
		db = db.Clauses() // a handle whose statement may be changed
		attach(db.Statement, request{lock: l})
		return db
	}
}

func attach(stmt *gorm.Statement, r request) {
	if earlier := stmt.Clauses[forClause].Expression; earlier != nil && r.err == nil {
		if earlier, ours := earlier.(request); ours && sameLock(earlier.lock, r.lock) {
			r.err = earlier.err
		} else {
			r.err = errTwoLocks
		}
	}
	stmt.Clauses[forClause] = clause.Clause{Expression: r, Builder: buildLock}
	if !stmt.DryRun {
		stmt.ConnPool = &guard{unguarded(stmt.ConnPool)}
		inPlace(stmt).Scopes(rejoinLast)
	}
}

// inPlace returns a handle whose methods change stmt itself. Those of stmt.DB
// change a copy if it is a session.
func inPlace(stmt *gorm.Statement) *gorm.DB { return &gorm.DB{Config: stmt.Config, Statement: stmt} }

// rejoinLast is a scope that has [rejoin] run after the statement's other scopes.
func rejoinLast(db *gorm.DB) *gorm.DB {
	inPlace(db.Statement).Scopes(rejoin)
	return db
}

// rejoin makes the handle that runs a statement the statement's own again. A
// scope that returns a session parts the two, and [lockedQuery] knows only the
// statement's.
func rejoin(db *gorm.DB) *gorm.DB {
	owner := db.Statement.DB
	owner.Config, owner.Error = db.Config, db.Error
	return owner
}

func sameLock(a, b rowlock.Lock) bool {
	return a.Strength == b.Strength && a.NoWait == b.NoWait && a.SkipLocked == b.SkipLocked && slices.Equal(a.Of, b.Of)
}

// ModifyStatement implements [gorm.StatementModifier]. It is also a scope for
// the generics API.
func (l RowLock) ModifyStatement(stmt *gorm.Statement) {
	if l == nil {
		l = scope(rowlock.Lock{})
	}
	l(inPlace(stmt))
}

// Build implements [clause.Expression]. Preload passes the lock on as a
// condition, so it writes one that is true and adds itself to the statement.
func (l RowLock) Build(builder clause.Builder) {
	stmt, ok := builder.(*gorm.Statement)
	if !ok || !slices.Contains(stmt.BuildClauses, forClause) {
		_ = builder.AddError(errDropped)
		return
	}
	_, _ = stmt.WriteString("1 = 1")
	l.ModifyStatement(stmt)
	if where, _ := stmt.Clauses["WHERE"].Expression.(clause.Where); !hasLock(where.Exprs) {
		attach(stmt, request{err: errMisplaced})
	}
}

// hasLock reports whether a lock is among conditions that are joined by AND.
func hasLock(conditions []clause.Expression) bool {
	return slices.ContainsFunc(conditions, func(e clause.Expression) bool {
		_, found := e.(RowLock)
		and, _ := e.(clause.AndConditions)
		return found || hasLock(and.Exprs)
	})
}
