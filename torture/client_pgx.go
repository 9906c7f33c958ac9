package main

import (
	"context"
	"database/sql"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jmoiron/sqlx"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/lease"
	"github.com/txlock/txlock/pgxlock"
)

// pgxClient uses pgxlock.
type pgxClient struct {
	pgxQuerier
	*pgxlock.Locker

	pool *pgxpool.Pool
}

func newPgxClient(dsn string, defaults []txlock.LockerOption) (client, error) {
	config, err := pgxpool.ParseConfig(dsn)
	if err != nil {
		return nil, err
	}
	config.MaxConns = poolSize
	pool, err := pgxpool.NewWithConfig(context.Background(), config)
	if err != nil {
		return nil, err
	}
	return pgxClient{pgxQuerier{pool}, pgxlock.New(pool, defaults...), pool}, nil
}

func (c pgxClient) begin(ctx context.Context, level sql.IsolationLevel) (transaction, error) {
	var options pgx.TxOptions
	if level != sql.LevelDefault {
		options.IsoLevel = pgx.TxIsoLevel(strings.ToLower(level.String()))
	}
	tx, err := c.pool.BeginTx(ctx, options)
	return pgxTx{pgxQuerier{tx}, tx}, err
}

func (c pgxClient) transact(ctx context.Context, keys []txlock.Key, fn func(context.Context, querier) error, opts ...txlock.TransactOption) error {
	return c.TransactAll(ctx, keys, func(ctx context.Context, tx pgx.Tx) error { return fn(ctx, pgxQuerier{tx}) }, opts...)
}

// The read and the write are two statements, so that only the lock keeps another
// writer from coming between them.
const (
	queuedReadSQL  = "INSERT INTO journal SELECT $1::bigint, k, n, 0 FROM counters WHERE k = $2 RETURNING seen"
	queuedWriteSQL = "UPDATE counters SET n = (SELECT seen + 1 FROM journal WHERE op = $1 AND k = $2) WHERE k = $2"
)

// queue locks, increments and commits in one batch.
func (c pgxClient) queue(ctx context.Context, o *op, timeout txlock.Timeout) error {
	o.Seen = make([]int64, 1)
	var b pgx.Batch
	pgxlock.Queue(&b, o.keys()[0], timeout)
	b.Queue(queuedReadSQL, o.ID, o.Keys[0]).QueryRow(func(row pgx.Row) error { return row.Scan(&o.Seen[0]) })
	b.Queue(queuedWriteSQL, o.ID, o.Keys[0])
	return txlock.Classify(c.pool.SendBatch(ctx, &b).Close())
}

func (c pgxClient) leases(opts ...lease.StoreOption) *lease.Store { return c.Leases(opts...) }
func (c pgxClient) inUse() int                                    { return int(c.pool.Stat().AcquiredConns()) }
func (c pgxClient) close()                                        { c.pool.Close() }

type pgxTx struct {
	pgxQuerier

	tx pgx.Tx
}

func (t pgxTx) lock(ctx context.Context, keys []txlock.Key, opts ...txlock.Option) error {
	return pgxlock.XactLockAll(ctx, t.tx, keys, opts...)
}

func (t pgxTx) forGuard() (txlock.Tx, error)     { return pgxlock.Tx(t.tx), nil }
func (t pgxTx) commit(ctx context.Context) error { return t.tx.Commit(ctx) }
func (t pgxTx) rollback(ctx context.Context)     { _ = t.tx.Rollback(ctx) }

type pgxQuerier struct {
	handle interface {
		Exec(ctx context.Context, query string, args ...any) (pgconn.CommandTag, error)
		QueryRow(ctx context.Context, query string, args ...any) pgx.Row
	}
}

func (q pgxQuerier) exec(ctx context.Context, query string, args ...any) error {
	_, err := q.handle.Exec(ctx, sqlx.Rebind(sqlx.DOLLAR, query), args...)
	return err
}

func (q pgxQuerier) number(ctx context.Context, query string, args ...any) (n int64, err error) {
	err = q.handle.QueryRow(ctx, sqlx.Rebind(sqlx.DOLLAR, query), args...).Scan(&n)
	return n, err
}
