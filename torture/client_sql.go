package main

import (
	"context"
	"database/sql"

	"github.com/jmoiron/sqlx"
	_ "github.com/lib/pq"           // driver "postgres"
	_ "github.com/mattn/go-sqlite3" // driver "sqlite3"
	_ "modernc.org/sqlite"          // driver "sqlite"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/lease"
	"github.com/txlock/txlock/sqlxlock"
)

// sqlClient uses the root package, and sqlxlock for Claim.
type sqlClient struct {
	sqlQuerier
	*txlock.Locker

	db *sqlx.DB
}

func newSQLClient(db *sql.DB, driver string, defaults []txlock.LockerOption) sqlClient {
	return sqlClient{sqlQuerier{db, sqlx.BindType(driver)}, txlock.New(db, defaults...), sqlx.NewDb(db, driver)}
}

func (c sqlClient) begin(ctx context.Context, level sql.IsolationLevel) (transaction, error) {
	tx, err := c.db.BeginTx(ctx, &sql.TxOptions{Isolation: level})
	return sqlTx{c.on(tx), tx, c.db.DriverName() == "sqlite3"}, err
}

func (c sqlClient) transact(ctx context.Context, keys []txlock.Key, fn func(context.Context, querier) error, opts ...txlock.TransactOption) error {
	return c.TransactAll(ctx, keys, func(ctx context.Context, tx *sql.Tx) error { return fn(ctx, c.on(tx)) }, opts...)
}

func (c sqlClient) claim(ctx context.Context, fn func(querier, []int64) error) (int, error) {
	return sqlxlock.Claim(ctx, c.db, nextJobs, func(tx *sqlx.Tx, jobs []int64) error { return fn(c.on(tx), jobs) })
}

func (c sqlClient) leases(opts ...lease.StoreOption) *lease.Store { return lease.New(c.db.DB, opts...) }
func (c sqlClient) inUse() int                                    { return c.db.Stats().InUse }
func (c sqlClient) close()                                        { _ = c.db.Close() }

type sqlTx struct {
	sqlQuerier

	tx     *sql.Tx
	sqlite bool // without the middleware, a *sql.Tx does not show its engine
}

func (t sqlTx) lock(ctx context.Context, keys []txlock.Key, opts ...txlock.Option) error {
	if t.sqlite {
		opts = append(opts, txlock.SQLite)
	}
	return txlock.XactLockAll(ctx, t.tx, keys, opts...)
}

func (t sqlTx) forGuard() (txlock.Tx, error) { return t.tx, nil }
func (t sqlTx) commit(context.Context) error { return t.tx.Commit() }
func (t sqlTx) rollback(context.Context)     { _ = t.tx.Rollback() }

type sqlHandle interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
	QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row
}

type sqlQuerier struct {
	handle   sqlHandle
	bindType int
}

func (q sqlQuerier) on(h sqlHandle) sqlQuerier { return sqlQuerier{h, q.bindType} }

func (q sqlQuerier) exec(ctx context.Context, query string, args ...any) error {
	_, err := q.handle.ExecContext(ctx, sqlx.Rebind(q.bindType, query), args...)
	return err
}

func (q sqlQuerier) number(ctx context.Context, query string, args ...any) (n int64, err error) {
	err = q.handle.QueryRowContext(ctx, sqlx.Rebind(q.bindType, query), args...).Scan(&n)
	return n, err
}
