package gormlock

import (
	"errors"
	"slices"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/txlock/txlock/internal/engine"
)

func registerStrict(db *gorm.DB) error {
	const name = pluginName + ":strict"
	callbacks := db.Callback()
	return errors.Join(
		callbacks.Query().Before("gorm:query").Register(name, strictly(deadLock)),
		callbacks.Raw().Before("gorm:raw").Register(name, strictly(deadLock)),
		callbacks.Row().Before("gorm:row").Register(name, strictly(deadLock)),
		// These come first, before GORM begins a transaction for the write alone.
		callbacks.Create().Before("*").Register(name, strictly(lockWithoutTx)),
		callbacks.Update().Before("*").Register(name, strictly(lockWithoutTx)),
		callbacks.Delete().Before("*").Register(name, strictly(lockWithoutTx)),
	)
}

// strictly returns a callback that fails a statement with check's error.
func strictly(check func(*gorm.Statement) error) func(*gorm.DB) {
	return func(db *gorm.DB) {
		if db.DryRun || db.Error != nil {
			return
		}
		err := check(db.Statement)
		if err == nil {
			return
		}
		// Row returns nil for a statement that has an error, so there the pool reports it.
		if rows, ok := db.Get(rowsSetting); ok && rows == false {
			db.Statement.ConnPool = newLockedQuery(db.Statement, err)
			return
		}
		_ = db.AddError(err)
	}
}

func hasPlainLock(stmt *gorm.Statement) bool {
	_, plain := stmt.Clauses[forClause].Expression.(clause.Locking)
	return plain
}

func lockWithoutTx(stmt *gorm.Statement) error {
	if _, inTx := txOf(stmt.ConnPool); !inTx && hasPlainLock(stmt) {
		return noTransaction("clause.Locking")
	}
	return nil
}

// deadLock says why a lock of the statement would do nothing, or returns nil.
func deadLock(stmt *gorm.Statement) error {
	if _, set := stmt.Settings.Load("gorm:query_option"); set {
		return unsupported(`GORM v2 ignores "gorm:query_option"; use Scopes(gormlock.ForUpdate())`)
	}
	if err := lockWithoutTx(stmt); err != nil {
		return err
	}
	switch plain := hasPlainLock(stmt); {
	case plain && stmt.SQL.Len() > 0:
		return unsupported("GORM drops clause.Locking from Raw and Exec; build the query with Where and Find")
	case plain && !engine.HasRowLocks(familyOf(stmt.DB)):
		return unsupported("GORM drops clause.Locking on SQLite; use Scopes(gormlock.ForUpdate())")
	}
	return deadPreload(stmt)
}

func deadPreload(stmt *gorm.Statement) error {
	for relation, args := range stmt.Preloads {
		if !slices.ContainsFunc(args, is[RowLock]) {
			continue
		}
		if slices.ContainsFunc(args, is[string]) {
			return unsupported("Preload(" + relation + ") has a lock and a string, and GORM drops one of them; " +
				"put the lock first and write the condition with gorm.Expr")
		}
		for _, join := range stmt.Joins {
			if join.Name == relation {
				return unsupported("Preload(" + relation + ") does not run for a relation that is in Joins; leave the join out, or lock it with Of")
			}
		}
	}
	return nil
}

func is[T any](arg any) bool {
	_, ok := arg.(T)
	return ok
}
