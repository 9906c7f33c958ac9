package gormlock

import (
	"context"
	"database/sql"
	"fmt"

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
	inner, err := transactionOf(tx)
	if err != nil {
		return nil, refuse("Tx", err)
	}
	return inner, nil
}

func transactionOf(tx *gorm.DB) (txlock.Tx, error) {
	if !opened(tx) {
		return nil, &refusal{errNoHandle.Error(), txlock.ErrNoTransaction}
	}
	if tx.Error != nil {
		return nil, carried(tx.Error)
	}
	if inner, ok := txOf(tx.Statement.ConnPool); ok {
		return inner, nil
	}
	return nil, errNoTx
}

var errInTx = &refusal{"the handle is inside a transaction, and this call begins its own; use XactLock there", txlock.ErrNested}

// poolOf returns the pool of a handle on which a transaction can begin.
func poolOf(db *gorm.DB) (*sql.DB, error) {
	if !opened(db) {
		return nil, errNoHandle
	}
	if db.Error != nil {
		return nil, carried(db.Error)
	}
	if _, inTx := txOf(db.Statement.ConnPool); inTx {
		return nil, errInTx
	}
	pool, err := db.DB()
	if err != nil {
		return nil, fmt.Errorf("the handle has no *sql.DB; pass one from outside db.Connection, with no row lock on it: %w", err)
	}
	return pool, nil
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
func handleOn(ctx context.Context, db *gorm.DB, tx *sql.Tx) *gorm.DB {
	// NewDB alone only hides the old statement, which WithContext would bring back.
	handle := db.Session(&gorm.Session{NewDB: true, Initialized: true})
	handle.Statement.Context, handle.Statement.ConnPool = ctx, tx
	if cache, ok := db.Statement.ConnPool.(*gorm.PreparedStmtDB); ok {
		handle.Statement.ConnPool = &gorm.PreparedStmtTX{Tx: tx, PreparedStmtDB: cache}
	}
	return handle.Session(&gorm.Session{NewDB: true})
}
