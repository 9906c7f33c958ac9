package gormlock

import (
	"reflect"
	"slices"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/txlock/txlock/internal/engine/mysql"
	"github.com/txlock/txlock/internal/lock"
	"github.com/txlock/txlock/internal/rowlock"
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
	q := &lockedQuery{ConnPool: unguarded(stmt.ConnPool), stmt: stmt, request: r, dialect: familyOf(stmt.DB)}
	rows, _ := stmt.Settings.Load(rowsSetting)
	q.byRows = rows == true
	q.tx, ok = txOf(q.ConnPool)
	if !ok && !stmt.DryRun {
		q.err = noTransaction(rowLock)
	}
	if q.err == nil {
		q.err = q.render()
	}
	switch {
	case !stmt.DryRun:
		// The pool reports the error, since Row returns nil for a statement that has one.
		stmt.ConnPool = q
	case q.err != nil:
		_, _ = stmt.WriteString(refusedSQL)
		_ = stmt.AddError(q.err)
	}
}

func (q *lockedQuery) render() error {
	q.lock.Of = tablesToLock(q.stmt, q.lock)
	if q.dialect == lock.MySQL && q.lock.NeedsFlavour() {
		q.dialect = q.flavour()
	}
	before, query, after := splitCount(q.stmt, q.dialect)
	locking, err := q.lock.Statement(query, q.dialect)
	if err != nil {
		return err
	}
	q.stmt.SQL.Reset()
	q.stmt.SQL.WriteString(before + locking + after)
	return nil
}

// tablesToLock confines a join's lock to the model's table, unless told otherwise.
func tablesToLock(stmt *gorm.Statement, l rowlock.Lock) []string {
	if from, _ := stmt.Clauses["FROM"].Expression.(clause.From); l.Of == nil && len(from.Joins) > 0 && stmt.Table != "" {
		return []string{stmt.Table}
	}
	tables := slices.Clone(l.Of)
	if i := slices.Index(tables, clause.CurrentTable); i >= 0 {
		tables[i] = stmt.Table
	}
	return tables
}

// flavour tells MariaDB from MySQL, by the version that the dialector has read
// if it has. Importing the dialector's type would link its driver into every user.
func (q *lockedQuery) flavour() lock.Dialect {
	if d := reflect.Indirect(reflect.ValueOf(q.stmt.Dialector)); d.Kind() == reflect.Struct {
		if field, ok := d.Type().FieldByName("ServerVersion"); ok {
			if v, err := d.FieldByIndexErr(field.Index); err == nil && v.String() != "" {
				return mysql.Flavour(v.String())
			}
		}
	}
	if q.stmt.DryRun {
		return lock.MySQL
	}
	return rowlock.Ask(q.stmt.Context, q.tx, lock.MySQL)
}
