package conformance_test

import (
	"context"
	"database/sql"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/pgxlock"
	"github.com/txlock/txlock/tests/testdb"
)

// execModes are the modes in which native pgx runs on each target. PgBouncer
// keeps no prepared statement, and Pgpool-II has one path for each protocol.
var execModes = map[testdb.Target][]string{
	testdb.PostgresPgx: {"cache_statement", "cache_describe", "describe_exec", "exec", "simple_protocol"},
	testdb.BouncerPgx:  {"cache_describe", "exec", "simple_protocol"},
	testdb.PgpoolPgx:   {"cache_statement", "exec", "simple_protocol"},
}

var pgxLevels = map[sql.IsolationLevel]pgx.TxIsoLevel{sql.LevelRepeatableRead: pgx.RepeatableRead}

// pgxTx may be ended from any goroutine, as a *sql.Tx may.
type pgxTx struct {
	tx     pgx.Tx
	ending sync.Mutex
}

func (p *pgxTx) exec(ctx context.Context, statement string) error {
	_, err := p.tx.Exec(ctx, statement)
	return err
}

func (p *pgxTx) scan(ctx context.Context, query string, dest any) error {
	return p.tx.QueryRow(ctx, query).Scan(dest)
}

func (p *pgxTx) forGuard() txlock.Tx { return pgxlock.Tx(p.tx) }
func (p *pgxTx) Commit() error       { return p.end(p.tx.Commit) }
func (p *pgxTx) Rollback() error     { return p.end(p.tx.Rollback) }

func (p *pgxTx) end(end func(context.Context) error) error {
	p.ending.Lock()
	defer p.ending.Unlock()
	return end(context.Background())
}

func attachPgx(t *testing.T, c *client, mode string) {
	pool, err := pgxpool.New(t.Context(), c.d.With("default_query_exec_mode", mode).With("pool_max_conns", "16").DSN)
	require.NoError(t, err)
	t.Cleanup(pool.Close)
	locker := pgxlock.New(pool)
	c.longLocker, c.leases = locker, locker.Leases()
	c.inUse = func() int { return int(pool.Stat().AcquiredConns()) }
	c.beginTx = func(ctx context.Context, opts *sql.TxOptions) (xact, error) {
		var options pgx.TxOptions
		if opts != nil {
			options.IsoLevel = pgxLevels[opts.Isolation]
		}
		tx, err := pool.BeginTx(ctx, options)
		return xact{
			transaction: &pgxTx{tx: tx},
			with: func(ctx context.Context, key txlock.Key, fn func() error, opts ...txlock.Option) error {
				return pgxlock.WithXactLock(ctx, tx, key, func(pgx.Tx) error { return fn() }, opts...)
			},
			lock: func(ctx context.Context, key txlock.Key, opts ...txlock.Option) error {
				return pgxlock.XactLock(ctx, tx, key, opts...)
			},
			try: func(ctx context.Context, key txlock.Key, opts ...txlock.TryOption) (bool, error) {
				return pgxlock.TryXactLock(ctx, tx, key, opts...)
			},
			all: func(ctx context.Context, keys []txlock.Key, opts ...txlock.Option) error {
				return pgxlock.XactLockAll(ctx, tx, keys, opts...)
			},
		}, err
	}
	c.transact = func(ctx context.Context, keys []txlock.Key, fn work, opts ...txlock.TransactOption) error {
		return locker.TransactAll(ctx, keys, func(ctx context.Context, tx pgx.Tx) error { return fn(ctx, &pgxTx{tx: tx}) }, opts...)
	}
}
