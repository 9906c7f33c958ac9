package gormlock

import (
	"context"
	"database/sql"

	"gorm.io/gorm"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/internal/engine"
	"github.com/txlock/txlock/internal/lock"
)

// Tx returns the transaction beneath a GORM handle, for calls that take a
// [txlock.Tx], such as a lease's Guard. Its statements bypass GORM's logger
// and statement cache. A handle outside a transaction gives
// [txlock.ErrNoTransaction], and one that carries an error gives an error that
// matches it.
func Tx(tx *gorm.DB) (txlock.Tx, error) {
	return transactionOf(tx, func() lock.Subject { return "Tx" })
}

// transactionOf returns what may be tx's transaction. If its type does not prove
// that it is one, the core asks the server.
func transactionOf(tx *gorm.DB, subject func() lock.Subject) (txlock.Tx, error) {
	if !opened(tx) || tx.Error != nil {
		return nil, checkHandle(tx, subject())
	}
	if inner, ok := txOf(downToCache(tx.Statement.ConnPool)); ok {
		return inner, nil
	}
	return nil, noTransaction(subject())
}

func opened(db *gorm.DB) bool {
	return db != nil && db.Config != nil && db.Dialector != nil && db.Statement != nil
}

// txOf returns the transaction that pool stands for. It looks beneath GORM's
// statement cache, since several statements in one text cannot be prepared.
func txOf(pool gorm.ConnPool) (txlock.Tx, bool) {
	switch pool := pool.(type) {
	case *gorm.PreparedStmtTX:
		return txOf(pool.Tx)
	case *guard:
		return txOf(pool.ConnPool)
	case *sql.Tx:
		return pool, pool != nil
	}
	tx, ok := pool.(txlock.Tx)
	return tx, ok
}

// familyOf returns the engine family of db's dialector, or zero.
func familyOf(db *gorm.DB) lock.Dialect { return engine.OfName(db.Name()) }

// handleOn returns a handle on tx with db's configuration and none of its
// conditions.
func handleOn(ctx context.Context, db *gorm.DB, tx gorm.ConnPool) *gorm.DB {
	// NewDB alone only hides the old statement, which WithContext would bring back.
	handle := db.Session(&gorm.Session{NewDB: true, Initialized: true})
	handle.Statement.Context, handle.Statement.ConnPool = ctx, tx
	return handle.Session(&gorm.Session{NewDB: true})
}
