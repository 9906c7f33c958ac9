package gormlock

import (
	"cmp"
	"slices"
	"time"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/txlock/txlock/internal/lock"
	"github.com/txlock/txlock/internal/rowlock"
)

// RowLock locks the rows of a query until its transaction ends. One value
// serves tx.Scopes(lock), tx.Clauses(lock), tx.Preload("Books", lock),
// gorm.G[T](tx, lock) and gorm/gen's Clauses, in any number of goroutines.
//
// Outside a transaction the query gives txlock.ErrNoTransaction. Where the
// lock would be dropped or would miss rows nothing is sent, and the error
// matches [errors.ErrUnsupported]. The package's documentation lists the cases.
type RowLock func(*gorm.DB) *gorm.DB

// RowOption is [NoWait], [SkipLocked], [Fresh], [Timeout] or [Of]. The options of
// sqlxlock and gormlock are interchangeable. Those of package txlock are for keys.
type RowOption = rowOption

const (
	// NoWait gives txlock.ErrNotAcquired at once if a row is locked. On PostgreSQL
	// that ends the transaction, and matches txlock.ErrTxAborted, unless the lock
	// also has a [Timeout]. Only that limits a wait for the table.
	NoWait = noWait
	// SkipLocked leaves locked rows out of the result. SQLite has one lock for
	// all rows, so there the query waits its turn and then skips nothing.
	SkipLocked = skipLocked
	// Fresh is for a row that serves as a mutex for other data: what the query
	// joins, and what is read after it, includes the previous holder's writes.
	// Without it that holds only for the locked rows. A query with joins or
	// subqueries runs again once it has its locks.
	//
	// If the transaction's snapshot would be older than the lock, the query is not
	// sent and gives txlock.ErrStaleSnapshot. On MySQL and MariaDB only txlock's
	// middleware can tell, so without that the error is [errors.ErrUnsupported].
	Fresh = fresh
)

// These keep the internal package out of the documentation.
type rowOption = rowlock.Option

const noWait, skipLocked, fresh = rowlock.NoWait, rowlock.SkipLocked, rowlock.Fresh

// Timeout limits the time that the query waits, in total, for rows and for
// tables. Running out gives txlock.ErrTimeout, and leaves the transaction usable
// and its settings as they were. The least limit is a millisecond, and more than
// 24 days is none.
func Timeout(limit time.Duration) RowOption { return rowlock.Timeout(limit) }

// Of names the tables of a join to lock, each by its alias if it has one, else
// without its schema. The default is the model's table, [clause.CurrentTable].
// MariaDB and SQLite lock the other tables' rows too.
func Of(tables ...string) RowOption { return rowlock.Of(tables...) }

// ForUpdate excludes every other lock on the rows, and every write.
func ForUpdate(opts ...RowOption) RowLock { return scope(rowlock.Update, opts) }

// ForNoKeyUpdate is [ForUpdate], but on PostgreSQL it admits [ForKeyShare], and
// so the insertion of rows that refer to the locked ones.
func ForNoKeyUpdate(opts ...RowOption) RowLock {
	return scope(rowlock.NoKeyUpdate, opts)
}

// ForShare excludes writes, and admits other shared locks except on SQLite.
func ForShare(opts ...RowOption) RowLock { return scope(rowlock.Share, opts) }

// ForKeyShare is [ForShare], but on PostgreSQL it admits [ForNoKeyUpdate], and
// so updates that leave the rows' keys alone.
func ForKeyShare(opts ...RowOption) RowLock { return scope(rowlock.KeyShare, opts) }

// forClause is GORM's key for a locking clause. dbresolver routes on it.
const forClause = "FOR"

// request is a statement's lock, or the reason to refuse the statement.
type request struct {
	strength lock.Strength
	opts     []RowOption
	claim    *claimQuery // nil outside Claim
	err      error
}

// Build is never reached: the clause has a builder of its own.
func (request) Build(clause.Builder) {}

// lock returns the lock that r asks for, where its options override defaults.
func (r request) lock(defaults ...RowOption) rowlock.Lock {
	l := rowlock.New(r.strength, slices.Concat(defaults, r.opts)...)
	l.Claims = r.claim != nil
	return l
}

func scope(strength lock.Strength, opts []RowOption) RowLock {
	r := request{strength: strength, opts: slices.Clone(opts)}
	return func(db *gorm.DB) *gorm.DB {
		db = db.Clauses() // a handle whose statement may be changed
		attach(db.Statement, r)
		return db
	}
}

// attach gives stmt a locking clause, and a guard against running without it.
func attach(stmt *gorm.Statement, r request) {
	if earlier := stmt.Clauses[forClause].Expression; earlier != nil && r.err == nil {
		if earlier, ours := earlier.(request); ours && earlier.lock().Equal(r.lock()) {
			r.claim, r.err = cmp.Or(r.claim, earlier.claim), earlier.err
		} else {
			r.err = errTwoLocks
		}
	}
	stmt.Clauses[forClause] = clause.Clause{Expression: r, Builder: buildLock}
	if !stmt.DryRun {
		stmt.ConnPool = &guard{unguarded(stmt.ConnPool)}
	}
}

// Name implements [clause.Interface], without which gorm/gen refuses a clause.
func (RowLock) Name() string { return forClause }

// MergeClause implements [clause.Interface]. GORM calls it only for a lock that
// is given as a value, which [RowLock.Build] then refuses.
func (l RowLock) MergeClause(c *clause.Clause) { *c = clause.Clause{Expression: l} }

// ModifyStatement implements [gorm.StatementModifier]. It is also a scope for
// the generics API.
func (l RowLock) ModifyStatement(stmt *gorm.Statement) {
	if l == nil {
		l = scope(0, nil)
	}
	// Unlike stmt.DB, this handle is never a session, whose methods change a copy.
	l(&gorm.DB{Config: stmt.Config, Statement: stmt})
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
