package gormlock

import (
	"context"
	"database/sql"
	"reflect"
	"time"

	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/internal/lock"
	"github.com/txlock/txlock/internal/sqldriver"
)

// poolOf returns the pool of a handle on which a transaction can begin. The
// handles of its transactions are gorm.ConnPools, begun as db.Transaction would.
func poolOf(db *gorm.DB, subject lock.Subject) (*sqldriver.Pool, error) {
	if err := checkHandle(db, subject); err != nil {
		return nil, err
	}
	if _, inTx := txOf(db.Statement.ConnPool); inTx {
		return nil, subject.Refuse("the handle is inside a transaction, and this call begins its own; use XactLock there", txlock.ErrNested)
	}
	plain, err := db.DB()
	if err != nil {
		return nil, subject.Refuse("the handle has no *sql.DB; pass one from outside db.Connection, with no row lock on it: "+err.Error(), err)
	}
	pool := db.Statement.ConnPool
	if pool == gorm.ConnPool(plain) {
		return sqldriver.NewPool(plain, nil), nil
	}
	if cache, ok := pool.(*gorm.PreparedStmtDB); ok && cache.ConnPool == gorm.ConnPool(plain) {
		return sqldriver.NewPool(plain, sqldriver.Plain(plain, func(tx *sql.Tx) any { return &gorm.PreparedStmtTX{Tx: tx, PreparedStmtDB: cache} })), nil
	}
	return sqldriver.NewPool(plain, func(context.Context) (*sql.Conn, sqldriver.BeginFunc, error) { return nil, beginOn(pool), nil }), nil
}

// beginOn returns what begins a transaction on the application's own kind of pool.
func beginOn(pool gorm.ConnPool) sqldriver.BeginFunc {
	return func(ctx context.Context, opts *sql.TxOptions) (sqldriver.Transaction, any, error) {
		begun, err := gorm.ConnPool(nil), gorm.ErrInvalidTransaction
		switch pool := pool.(type) {
		case gorm.TxBeginner:
			begun, err = pool.BeginTx(ctx, opts)
		case gorm.ConnPoolBeginner:
			begun, err = pool.BeginTx(ctx, opts)
		}
		if err != nil {
			return nil, nil, err
		}
		tx, ok := txOf(begun)
		if !ok {
			return nil, nil, gorm.ErrInvalidTransaction
		}
		return tx, begun, nil
	}
}

// routed returns query on the pool that dbresolver has for writes to dest's
// model. Inside a transaction the plugin routes nothing, so that has to be
// settled first.
func routed(query *gorm.DB, dest any) *gorm.DB {
	const plugin = "gorm:db_resolver"
	if !opened(query) || query.Error != nil || query.Plugins[plugin] == nil {
		return query
	}
	if _, replica := query.Get(plugin + ":read"); replica {
		return query
	}
	dry := query.Session(&gorm.Session{DryRun: true, SkipHooks: true, Logger: logger.Discard}).Set(plugin+":write", struct{}{}).Find(dest)
	query = query.Clauses().Session(&gorm.Session{Initialized: true})
	query.Statement.ConnPool = dry.Statement.ConnPool
	return query
}

// withDefaultTimeout limits ctx as GORM does: only if it has no deadline.
func withDefaultTimeout(ctx context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	if ctx == nil || timeout <= 0 || hasDeadline(ctx) {
		return ctx, func() {}
	}
	return context.WithTimeout(ctx, timeout)
}

func hasDeadline(ctx context.Context) bool {
	_, has := ctx.Deadline()
	return has
}

// contextTimeoutField is Config.DefaultContextTimeout, which GORM 1.30.0 lacks.
var contextTimeoutField, hasContextTimeout = reflect.TypeFor[gorm.Config]().FieldByName("DefaultContextTimeout")

// statementTimeout returns the limit that GORM puts on each statement, or 0.
func statementTimeout(db *gorm.DB) time.Duration {
	if !hasContextTimeout {
		return 0
	}
	return time.Duration(reflect.ValueOf(db.Config).Elem().FieldByIndex(contextTimeoutField.Index).Int())
}
