package main

import (
	"context"
	"database/sql"

	"gorm.io/driver/mysql"
	"gorm.io/driver/postgres"
	"gorm.io/driver/sqlite"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/gormlock"
	"github.com/txlock/txlock/lease"
)

// gormClient uses gormlock.
type gormClient struct {
	gormHandle
	*gormlock.Locker

	pool *sql.DB
}

func newGORMClient(pool *sql.DB, driver string, defaults []txlock.LockerOption) (client, error) {
	dialector := postgres.New(postgres.Config{Conn: pool})
	switch driver {
	case "mysql":
		dialector = mysql.New(mysql.Config{Conn: pool})
	case "sqlite", "sqlite3":
		dialector = sqlite.New(sqlite.Config{Conn: pool})
	}
	db, err := gorm.Open(dialector, &gorm.Config{Logger: logger.Discard, DisableAutomaticPing: true})
	if err != nil {
		_ = pool.Close()
		return nil, err
	}
	return gormClient{gormHandle{db}, gormlock.New(db, defaults...), pool}, nil
}

func (c gormClient) begin(ctx context.Context, level sql.IsolationLevel) (transaction, error) {
	tx := c.db.WithContext(ctx).Begin(&sql.TxOptions{Isolation: level})
	return gormHandle{tx}, tx.Error
}

func (c gormClient) transact(ctx context.Context, keys []txlock.Key, fn func(context.Context, querier) error, opts ...txlock.TransactOption) error {
	return c.TransactAll(ctx, keys, func(ctx context.Context, tx *gorm.DB) error { return fn(ctx, gormHandle{tx}) }, opts...)
}

func (c gormClient) claim(ctx context.Context, fn func(querier, []int64) error) (int, error) {
	type job struct{ ID int64 }
	return gormlock.Claim(c.db.WithContext(ctx).Order("id"), batch, func(tx *gorm.DB, jobs []job) error {
		ids := make([]int64, len(jobs))
		for i, j := range jobs {
			ids[i] = j.ID
		}
		return fn(gormHandle{tx}, ids)
	})
}

func (c gormClient) leases(opts ...lease.StoreOption) *lease.Store { return c.Leases(opts...) }
func (c gormClient) inUse() int                                    { return c.pool.Stats().InUse }
func (c gormClient) close()                                        { _ = c.pool.Close() }

// A gormHandle is the pool or a transaction.
type gormHandle struct{ db *gorm.DB }

func (h gormHandle) exec(ctx context.Context, query string, args ...any) error {
	return h.db.WithContext(ctx).Exec(query, args...).Error
}

func (h gormHandle) number(ctx context.Context, query string, args ...any) (n int64, err error) {
	err = h.db.WithContext(ctx).Raw(query, args...).Take(&n).Error
	return n, err
}

func (h gormHandle) lock(ctx context.Context, keys []txlock.Key, opts ...txlock.Option) error {
	return gormlock.XactLockAll(h.db.WithContext(ctx), keys, opts...)
}

func (h gormHandle) forGuard() (txlock.Tx, error) { return gormlock.Tx(h.db) }
func (h gormHandle) commit(context.Context) error { return h.db.Commit().Error }
func (h gormHandle) rollback(context.Context)     { h.db.Rollback() }
