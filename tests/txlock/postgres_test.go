package txlock_test

import (
	"context"
	"database/sql"
	"errors"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/require"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/tests/testdb"
)

func TestEveryPgxExecModeLocks(t *testing.T) {
	d := testdb.New(t, testdb.PostgresPgx)
	w := withCounter(t, d)
	for _, mode := range []string{"cache_statement", "cache_describe", "describe_exec", "exec", "simple_protocol"} {
		t.Run(mode, func(t *testing.T) {
			ctx, db := t.Context(), d.With("default_query_exec_mode", mode).Open(t)
			low, pair := txlock.ID(-1<<63), txlock.Pair(-1<<31, -1)
			for _, keys := range [][]txlock.Key{{low}, {pair}, {low, pair}} {
				holder, tx := holding(t, db, keys...), begin(t, db)
				require.True(t, w.Held(keys[0]) && w.Held(keys[len(keys)-1]))
				run(t, tx, "SET lock_timeout = '5s'")
				require.ErrorIs(t, txlock.XactLockAll(ctx, tx, keys, txlock.NoWait), txlock.ErrNotAcquired)
				err := txlock.XactLockAll(ctx, tx, keys, txlock.Timeout(200*time.Millisecond))
				require.ErrorIs(t, err, txlock.ErrTimeout)
				if server, ok := errors.AsType[*pgconn.PgError](err); ok {
					require.Equal(t, "55P03", server.Code)
				}

				granted := async(t, func() error { return txlock.XactLockAll(ctx, tx, keys, txlock.Timeout(time.Minute)) })
				w.AwaitWaiters(1)
				require.NoError(t, holder.Commit())
				require.NoError(t, granted())
				var setting string
				require.NoError(t, tx.QueryRow("SHOW lock_timeout").Scan(&setting))
				require.Equal(t, "5s", setting)
				require.NoError(t, tx.Rollback())

				require.NoError(t, txlock.New(db).TransactAll(ctx, keys, increment, txlock.Isolation(sql.LevelSerializable)))
				require.NoError(t, txlock.New(db).Do(ctx, keys[0], idle))
				require.Zero(t, w.Advisory())
			}
		})
	}
}

// counting counts the statements that go through a transaction.
type counting struct {
	*sql.Tx

	statements int
}

func (c *counting) ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error) {
	c.statements++
	return c.Tx.ExecContext(ctx, query, args...)
}

func (c *counting) QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row {
	c.statements++
	return c.Tx.QueryRowContext(ctx, query, args...)
}

func TestUncontendedLockIsOneStatement(t *testing.T) {
	hundred := make([]txlock.Key, 100)
	for i := range hundred {
		hundred[i] = txlock.Namespace("n").ID(int64(i))
	}
	testdb.Each(t, testdb.Servers, func(t *testing.T, d *testdb.Database) {
		deadline, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		d, proxy := d.Proxied(t)
		db := wrapped(t, d)
		db.SetMaxOpenConns(1)
		for name, call := range map[string]func(txlock.Tx) error{
			"blocking": func(tx txlock.Tx) error { return txlock.XactLock(t.Context(), tx, key) },
			"timeout":  func(tx txlock.Tx) error { return txlock.XactLock(t.Context(), tx, key, txlock.Timeout(time.Minute)) },
			"deadline": func(tx txlock.Tx) error { return txlock.XactLock(deadline, tx, txlock.Pair(1, 2), txlock.Shared) },
			"100 keys": func(tx txlock.Tx) error { return txlock.XactLockAll(t.Context(), tx, hundred) },
		} {
			var statements int
			var requests int64
			for range 2 { // The first run may prepare.
				tx := &counting{Tx: begin(t, db)}
				before := proxy.Requests()
				require.NoError(t, call(tx))
				statements, requests = tx.statements, proxy.Requests()-before
				require.NoError(t, tx.Commit())
			}
			if d.Driver != "mysql" {
				require.Equal(t, 1, statements, name)
			}
			// lib/pq prepares every statement that has arguments anew.
			if d.Target != testdb.PostgresPq {
				require.EqualValues(t, 1, requests, name)
			}
		}
	})
}

func TestTimeoutIsTotalAcrossKeys(t *testing.T) {
	d := testdb.New(t, testdb.PostgresPgx)
	db, w := d.Open(t), d.Watch(t)
	// Each key comes free after 150 ms of waiting, well within the timeout.
	keys, holders := make([]txlock.Key, 8), make([]*sql.Tx, 8)
	for i := range keys {
		keys[i] = txlock.ID(int64(i))
		holders[i] = holding(t, db, keys[i])
	}
	tx := begin(t, db)
	result := async(t, func() error { return txlock.XactLockAll(t.Context(), tx, keys, txlock.Timeout(400*time.Millisecond)) })
	for _, holder := range holders {
		time.Sleep(150 * time.Millisecond)
		require.NoError(t, holder.Rollback())
	}
	require.ErrorIs(t, result(), txlock.ErrTimeout)
	require.Zero(t, w.Advisory())
}

func TestHugeTimeoutsWait(t *testing.T) {
	testdb.Each(t, testdb.Direct, func(t *testing.T, d *testdb.Database) {
		db, w := wrapped(t, d), d.Watch(t)
		for _, days := range []txlock.Timeout{23, 25, 100_000} {
			holder, tx := holding(t, db, key), begin(t, db)
			granted := async(t, func() error { return txlock.XactLock(t.Context(), tx, key, days*txlock.Timeout(24*time.Hour)) })
			w.AwaitWaiters(1)
			require.NoError(t, errors.Join(holder.Commit(), granted(), tx.Commit()))
		}
	})
}

func TestStandbyIsRefused(t *testing.T) {
	testdb.Each(t, plainPG, func(t *testing.T, d *testdb.Database) {
		ctx, db := t.Context(), wrapped(t, d.Standby(t))
		// lib/pq begins READ WRITE unless told otherwise, which a standby refuses.
		tx, err := db.BeginTx(ctx, &sql.TxOptions{ReadOnly: true})
		require.NoError(t, err)
		defer tx.Rollback()
		locker, plain := txlock.New(db), txlock.New(d.Standby(t).Open(t))
		session, err := locker.Session(ctx)
		require.NoError(t, err)
		defer session.Close()
		_, tryErr := txlock.TryXactLock(ctx, tx, key, txlock.AllowStaleSnapshot)
		for _, err := range []error{
			txlock.WithXactLock(tx, key, notRun(t)), tryErr, txlock.XactLockAll(ctx, tx, []txlock.Key{key, other}, txlock.NoWait),
			locker.Transact(ctx, key, nothing), locker.Transact(ctx, key, nothing, txlock.Isolation(sql.LevelRepeatableRead)),
			locker.Transact(ctx, key, nothing, txlock.Isolation(sql.LevelSerializable)), plain.Transact(ctx, key, nothing),
			locker.Do(ctx, key, idle), session.Lock(ctx, key),
		} {
			require.ErrorIs(t, err, txlock.ErrReplica)
			require.ErrorContains(t, err, "connect to the primary")
		}
	})
}

func TestPostgresDropsTheLockWithItsWrites(t *testing.T) {
	testdb.Each(t, testdb.Postgres, func(t *testing.T, d *testdb.Database) {
		ctx, w, tx := t.Context(), d.Watch(t), begin(t, d.Open(t))
		run(t, tx, "SAVEPOINT mine")
		require.NoError(t, txlock.XactLock(ctx, tx, key))
		run(t, tx, "ROLLBACK TO mine")
		require.False(t, w.Held(key))
		require.NoError(t, txlock.XactLock(ctx, tx, key))
		require.True(t, w.Held(key), "a lock that was dropped must be taken anew")

		_, err := tx.Exec("SELECT 1/0")
		require.Error(t, err)
		require.False(t, w.Held(key))
		require.ErrorIs(t, txlock.WithXactLock(tx, key, notRun(t)), txlock.ErrTxAborted)
	})
}

func TestCallersOwnLockTimeoutAbortsAnUnboundedWait(t *testing.T) {
	testdb.Each(t, plainPG, func(t *testing.T, d *testdb.Database) {
		db := d.Open(t)
		holding(t, db, key)
		tx := begin(t, db)
		run(t, tx, "SET LOCAL lock_timeout = '5ms'")
		err := txlock.XactLock(t.Context(), tx, key)
		require.ErrorIs(t, err, txlock.ErrTimeout)
		require.ErrorIs(t, err, txlock.ErrTxAborted)
	})
}
