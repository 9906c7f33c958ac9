package stacks_test

import (
	"context"
	"database/sql"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/pgxlock"
	"github.com/txlock/txlock/tests/testdb"
	"github.com/txlock/txlock/tests/wrapdriver"
)

func newPgxPool(t *testing.T, d *testdb.Database, size string) *pgxpool.Pool {
	t.Helper()
	pool, err := pgxpool.New(t.Context(), d.With("pool_max_conns", size).DSN)
	require.NoError(t, err)
	t.Cleanup(pool.Close)
	return pool
}

// overPgxPool runs test for each way to put a *sql.DB over a pgxpool of a size.
func overPgxPool(t *testing.T, size string, test func(*testing.T, *pgxpool.Pool, *sql.DB, *testdb.Watcher)) {
	d, witness := newPostgres(t)
	for name, open := range map[string]func(*pgxpool.Pool) *sql.DB{
		"plain":      func(p *pgxpool.Pool) *sql.DB { return stdlib.OpenDBFromPool(p) },
		"middleware": func(p *pgxpool.Pool) *sql.DB { return sql.OpenDB(txlock.Wrap(stdlib.GetPoolConnector(p))) },
		"tracer":     func(p *pgxpool.Pool) *sql.DB { return sql.OpenDB(wrapdriver.Wrap(stdlib.GetPoolConnector(p))) },
	} {
		t.Run(name, func(t *testing.T) {
			pool := newPgxPool(t, d, size)
			db := open(pool)
			defer db.Close()
			db.SetMaxIdleConns(0)
			test(t, pool, db, witness)
		})
	}
}

func TestDiscardedSessionDoesNotGoBackToPgxpoolWithItsLocks(t *testing.T) {
	overPgxPool(t, "1", func(t *testing.T, pool *pgxpool.Pool, db *sql.DB, witness *testdb.Watcher) {
		ctx, forgotten := t.Context(), txlock.ID(7)
		raw, err := pool.Acquire(ctx)
		require.NoError(t, err)
		underneath := raw.Conn()
		raw.Release()

		var conn *sql.Conn
		for _, open := range []func() (*txlock.Session, error){
			func() (*txlock.Session, error) { return txlock.New(db).Session(ctx) },
			func() (*txlock.Session, error) {
				conn, err = db.Conn(ctx)
				require.NoError(t, err)
				return txlock.SessionOn(ctx, conn)
			},
		} {
			s, err := open()
			require.NoError(t, err)
			require.NoError(t, s.Lock(ctx, key))
			require.NoError(t, s.Lock(ctx, forgotten))
			// The session finds a lock gone, on a connection that is otherwise healthy.
			if conn != nil {
				_, err = conn.ExecContext(ctx, "SELECT pg_advisory_unlock(7)")
			} else {
				_, err = underneath.Exec(ctx, "SELECT pg_advisory_unlock(7)")
			}
			require.NoError(t, err)
			require.ErrorIs(t, s.Unlock(ctx, forgotten), txlock.ErrLockLost)
			witness.AwaitFree(key)
		}
	})
}

func TestDoLeavesPgxpoolItsLastConnection(t *testing.T) {
	overPgxPool(t, "2", func(t *testing.T, pool *pgxpool.Pool, db *sql.DB, _ *testdb.Watcher) {
		ping := func(ctx context.Context) error { return pool.Ping(ctx) }
		require.NoError(t, txlock.New(db).Do(t.Context(), key, func(ctx context.Context) error {
			require.ErrorIs(t, txlock.New(db).Do(t.Context(), txlock.ID(2), ping, txlock.NoWait), txlock.ErrUnavailable)
			require.ErrorIs(t, pgxlock.New(pool).Do(t.Context(), txlock.ID(2), ping, txlock.NoWait), txlock.ErrUnavailable)
			return ping(ctx)
		}))
	})
}

func TestDatabaseWithALowerLimitThanItsPgxpoolKeepsItToItself(t *testing.T) {
	overPgxPool(t, "8", func(t *testing.T, pool *pgxpool.Pool, db *sql.DB, _ *testdb.Watcher) {
		db.SetMaxOpenConns(1)
		limited, native := txlock.New(db), pgxlock.New(pool)
		require.NoError(t, native.Do(t.Context(), key, pool.Ping))
		require.ErrorIs(t, limited.Do(t.Context(), key, db.PingContext), txlock.ErrUnavailable)
	})
}

func TestDatabaseOverPgxpoolAndPgxlockAreOnePool(t *testing.T) {
	overPgxPool(t, "4", func(t *testing.T, pool *pgxpool.Pool, db *sql.DB, witness *testdb.Watcher) {
		ctx, native := t.Context(), pgxlock.New(pool)
		addNatively := func(ctx context.Context, tx pgx.Tx) error {
			_, err := tx.Exec(ctx, addOne)
			return err
		}
		require.ErrorIs(t, txlock.New(db).Transact(ctx, key, func(ctx context.Context, _ *sql.Tx) error {
			return native.Transact(ctx, key, addNatively)
		}), txlock.ErrNested)

		before, commit := witness.Int(readBalance), hold(t, witness)
		var group errgroup.Group
		for range 5 {
			group.Go(func() error { return native.Transact(ctx, key, addNatively) })
			group.Go(func() error { return txlock.New(db).Transact(ctx, key, increment) })
		}
		witness.AwaitWaiters(1)
		for range 10 {
			require.NoError(t, pool.Ping(ctx))
			require.LessOrEqual(t, witness.Waiters(), 1, "both kinds of caller wait in one line")
		}
		commit()
		require.NoError(t, group.Wait())
		require.Equal(t, before+11, witness.Int(readBalance))
	})
}
