package gormlock

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	"gorm.io/gorm"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/internal/engine"
	"github.com/txlock/txlock/internal/lock"
)

var (
	errNoHandle = errors.New("the *gorm.DB is nil or did not come from gorm.Open")
	errNoTx     = fmt.Errorf("%w: the handle is outside a transaction, where a lock would end at once; "+
		"use the one that db.Transaction or db.Begin gives, and in a hook turn SkipDefaultTransaction off", txlock.ErrNoTransaction)
)

// Tx returns the transaction beneath a GORM handle, for calls that take a
// [txlock.Tx], such as a lease's Guard. Its statements bypass GORM's logger
// and statement cache. A handle that carries an error gives that error, and
// one outside a transaction gives [txlock.ErrNoTransaction].
func Tx(tx *gorm.DB) (txlock.Tx, error) {
	if !opened(tx) {
		return nil, fmt.Errorf("%w: %w", txlock.ErrNoTransaction, errNoHandle)
	}
	if tx.Error != nil {
		return nil, tx.Error
	}
	if inner, ok := txOf(tx.Statement.ConnPool); ok {
		return inner, nil
	}
	return nil, errNoTx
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
	// A session with a context has a statement of its own, which may be changed.
	handle := db.Session(&gorm.Session{NewDB: true, Context: ctx})
	handle.Statement.ConnPool = tx
	if cache, ok := db.Statement.ConnPool.(*gorm.PreparedStmtDB); ok {
		handle.Statement.ConnPool = &gorm.PreparedStmtTX{Tx: tx, PreparedStmtDB: cache}
	}
	return handle
}
