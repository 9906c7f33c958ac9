package gormlock

import (
	"slices"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/txlock/txlock/internal/engine/mysql"
	"github.com/txlock/txlock/internal/lock"
	"github.com/txlock/txlock/internal/rowlock"
	"github.com/txlock/txlock/internal/sqltext"
)

var (
	errTwoLocks  = unsupported("the query has two different locks, and one would be lost; keep one")
	errMisplaced = unsupported("a lock is not a value or an alternative; pass it to Scopes, Clauses, Preload or gorm.G")
	errDropped   = unsupported("GORM drops the lock from Raw, Exec, Create, Update, Delete, Begin and a new session; " +
		"lock with Find or First and write through the handle without the lock, or call gorm.G[T](tx, lock). " +
		"A missing row cannot be locked, so guard FirstOrCreate with XactLock")
)

// refusedSQL is a syntax error. GORM discards a subquery's errors, and would
// send it without its lock.
const refusedSQL = "FOR txlock_refused_this_lock"

// buildLock finishes a SELECT that GORM has built up to its locking clause.
func buildLock(c clause.Clause, builder clause.Builder) {
	stmt, ok := builder.(*gorm.Statement)
	if !ok {
		_ = builder.AddError(errDropped)
		return
	}
	r, ours := c.Expression.(request)
	if !ours {
		r.err = errTwoLocks
	}
	q := newLockedQuery(stmt, r.err)
	q.claim = r.claim
	if q.tx = possibleTx(q.ConnPool, familyOf(stmt.DB)); q.tx == nil && !stmt.DryRun {
		q.err = noTransaction(rowLock)
	}
	if q.err == nil {
		q.locking, q.err = q.render(r.lock(rowDefaults(stmt.DB)...))
	}
	switch {
	case q.err == nil:
		stmt.SQL.Reset()
		stmt.SQL.WriteString(q.locking.SQL)
	case stmt.DryRun:
		stmt.SQL.WriteString(refusedSQL)
		_ = stmt.AddError(q.err)
	}
	if !stmt.DryRun {
		// The pool reports any error, since Row returns nil for a statement that has one.
		stmt.ConnPool = q
	}
}

func (q *lockedQuery) render(l rowlock.Lock) (*rowlock.Statement, error) {
	d := familyOf(q.stmt.DB)
	query := sqltext.Read(q.stmt.SQL.String(), d)
	if l.Of = tablesToLock(q.stmt, query, l.Of); d == lock.MySQL && l.NeedsFlavour() {
		d = q.flavour()
	}
	return l.CountStatement(query, d)
}

// tablesToLock confines a join's lock to the model's table, unless of says otherwise.
func tablesToLock(stmt *gorm.Statement, query *sqltext.Query, of []string) []string {
	if from, _ := stmt.Clauses["FROM"].Expression.(clause.From); of == nil && len(from.Joins) > 0 && stmt.Table != "" {
		of = []string{clause.CurrentTable}
		// If Table lists several, GORM's name for the model's may be any of them.
		if stmt.TableExpr != nil {
			if listed := sqltext.JoinedTables(stmt.TableExpr.SQL, familyOf(stmt.DB)); len(listed) > 1 {
				of = listed
			}
		}
	}
	if i := slices.Index(of, clause.CurrentTable); i >= 0 {
		of[i] = query.NameOf(stmt.Table)
	}
	return of
}

// flavour tells MariaDB from MySQL, by the version that the dialector has read
// if it has. Importing the dialector's type would link its driver into every user.
func (q *lockedQuery) flavour() lock.Dialect {
	if version := fieldOf[string](q.stmt.Dialector, "ServerVersion"); version != "" {
		return mysql.Flavour(version)
	}
	if q.stmt.DryRun {
		return lock.MySQL
	}
	return q.tx.Dialect(q.pastGuard(q.stmt.Context))
}
