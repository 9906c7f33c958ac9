//go:build unix

package txlock_test

import (
	"context"
	"errors"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/internal/lock"
	"github.com/txlock/txlock/tests/testdb"
)

// eachAtOnce is testdb.Each for tests that mostly wait on the clock. They run
// together whatever -parallel says.
func eachAtOnce(t *testing.T, targets []testdb.Target, test func(*testing.T, *testdb.Database)) {
	t.Parallel()
	_ = inParallel(len(targets), 1, func(i, _ int) error {
		testdb.Each(t, targets[i:i+1], test)
		return nil
	})
}

func awaitLoss(t *testing.T, ctx context.Context) {
	t.Helper()
	testdb.Await(t, "fn's context ends", func() bool { return ctx.Err() != nil })
	require.ErrorIs(t, context.Cause(ctx), txlock.ErrLockLost)
}

func TestOneOfTenProcessesRunsTheJob(t *testing.T) {
	testdb.Each(t, []testdb.Target{testdb.PostgresPgx, testdb.BouncerPq, testdb.MariaDB, testdb.MySQL}, func(t *testing.T, d *testdb.Database) {
		var all, running []*holder
		for range 10 {
			all = append(all, startHolder(t, d, "do"))
		}
		for _, h := range all {
			if line := h.line(); line == "held" {
				running = append(running, h)
			} else {
				require.Contains(t, line, "another session holds")
			}
		}
		require.Len(t, running, 1)
		require.NoError(t, running[0].Kill())
		require.NoError(t, txlock.New(d.Open(t)).Do(t.Context(), key, idle, txlock.Timeout(testdb.Patience)))
	})
}

func TestFrozenHolderLosesTheLockAndLearnsIt(t *testing.T) {
	eachAtOnce(t, testdb.Servers, func(t *testing.T, d *testdb.Database) {
		h := startHolder(t, d, "do")
		require.Equal(t, "held", h.line())
		require.NoError(t, h.Signal(syscall.SIGSTOP))
		require.NoError(t, txlock.New(d.Open(t)).Do(t.Context(), key, idle, txlock.Timeout(testdb.Patience)))
		require.NoError(t, errors.Join(h.stdin.Close(), h.Signal(syscall.SIGCONT)))
		require.Contains(t, h.line(), "the lock was lost")
	})
}

func TestCutOffHolderLearnsBeforeTheServerLetsGo(t *testing.T) {
	eachAtOnce(t, testdb.Servers, func(t *testing.T, d *testdb.Database) {
		w := d.Watch(t)
		proxied, proxy := d.Proxied(t)
		db := proxied.Open(t)
		err := txlock.New(db).Do(t.Context(), key, func(ctx context.Context) error {
			proxy.Silence()
			w.AwaitFree(key)
			require.ErrorIs(t, context.Cause(ctx), txlock.ErrLockLost)
			return nil
		}, txlock.LossTimeout(time.Second))
		require.ErrorIs(t, err, txlock.ErrLockLost)
		proxy.Resume()
		testdb.Await(t, "the connection is gone", func() bool { return db.Stats().OpenConnections == 0 })
	})
}

func TestDoReportsATerminatedSession(t *testing.T) {
	eachAtOnce(t, testdb.Servers, func(t *testing.T, d *testdb.Database) {
		locker, w := txlock.New(d.Open(t)), d.Watch(t)
		err := locker.Do(t.Context(), key, func(ctx context.Context) error {
			w.Terminate(key)
			awaitLoss(t, ctx)
			return errOwn
		})
		require.ErrorIs(t, err, txlock.ErrLockLost)
		require.ErrorIs(t, err, errOwn)

		require.ErrorIs(t, locker.Do(t.Context(), key, func(context.Context) error {
			w.Terminate(key)
			w.AwaitFree(key)
			return nil
		}, txlock.LossTimeout(time.Hour)), txlock.ErrLockLost, "a loss that no heartbeat saw")
	})
}

func TestDoOutlastsTheServersTimeouts(t *testing.T) {
	eachAtOnce(t, testdb.Servers, func(t *testing.T, d *testdb.Database) {
		w, setting, value := d.Watch(t), "SELECT @@wait_timeout", "1"
		w.DB.SetMaxOpenConns(1)
		if d.Dialect == lock.Postgres {
			setting, value = "SHOW idle_in_transaction_session_timeout", "700ms"
			names := []string{"idle_in_transaction_session_timeout", "statement_timeout", "lock_timeout"}
			if w.Int("SHOW server_version_num") >= 170000 {
				names = append(names, "transaction_timeout")
			}
			for _, name := range names {
				w.Exec("ALTER DATABASE " + d.Name + " SET " + name + " = 700")
			}
		} else {
			d = d.With("wait_timeout", value)
		}
		db := d.Open(t)
		var next func() error
		require.NoError(t, txlock.New(db).Do(t.Context(), key, func(ctx context.Context) error {
			next = async(t, func() error { return txlock.New(db).Do(t.Context(), key, idle) })
			w.StaysHeld(key, 2500*time.Millisecond)
			return ctx.Err()
		}, txlock.LossTimeout(6*time.Second)))
		require.NoError(t, next())
		var got string
		require.NoError(t, db.QueryRow(setting).Scan(&got))
		require.Equal(t, value, got)
	})
}

func TestDoHoldsNoSnapshot(t *testing.T) {
	eachAtOnce(t, testdb.Postgres, func(t *testing.T, d *testdb.Database) {
		locker, w := txlock.New(d.Open(t)), withCounter(t, d)
		var next func() error
		require.NoError(t, locker.Do(t.Context(), key, func(ctx context.Context) error {
			holders, err := locker.Holders(ctx, key)
			require.NoError(t, err)
			require.Equal(t, 1, w.Int("SELECT count(*) FROM pg_stat_activity WHERE pid = $1 AND backend_xmin IS NULL AND backend_xid IS NULL", holders[0].PID))

			// This waits for every older snapshot, the waiter's too.
			next = async(t, func() error { return locker.Do(t.Context(), key, idle) })
			w.AwaitWaiters(1)
			return async(t, func() error {
				_, err := w.DB.Exec("CREATE INDEX CONCURRENTLY ON counter (n)")
				return err
			})()
		}))
		require.NoError(t, next())
	})
}

func TestDoReleasesWhateverFnDoes(t *testing.T) {
	testdb.Each(t, testdb.Servers, func(t *testing.T, d *testdb.Database) {
		db, w := wrapped(t, d), withCounter(t, d)
		locker := txlock.New(db)
		require.Panics(t, func() { _ = locker.Do(t.Context(), key, func(context.Context) error { panic("boom") }) })
		require.False(t, w.Held(key))

		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		require.Same(t, errOwn, locker.Do(ctx, key, func(ctx context.Context) error {
			require.ErrorIs(t, locker.Do(ctx, key, idle), txlock.ErrNested)
			require.ErrorIs(t, txlock.New(db).TransactAll(ctx, []txlock.Key{other, key}, nothing), txlock.ErrNested)
			require.NoError(t, locker.Transact(ctx, other, increment))
			require.ErrorIs(t, locker.Do(t.Context(), key, idle, txlock.Timeout(20*time.Millisecond)), txlock.ErrTimeout)
			_, err := db.Exec("SELECT nonsense")
			require.Error(t, err)
			cancel()
			w.StaysHeld(key, 30*time.Millisecond)
			return errOwn
		}))
		require.False(t, w.Held(key))
		require.Zero(t, db.Stats().InUse)
		require.ErrorIs(t, locker.Do(ctx, key, idle), context.Canceled)

		require.NoError(t, locker.Do(t.Context(), key, func(context.Context) error {
			err := locker.Do(t.Context(), key, idle, txlock.Shared, txlock.NoWait)
			require.Equal(t, d.Dialect == lock.Postgres, err == nil, err)
			return nil
		}, txlock.Shared))
	})
}

func TestDoLeavesThePoolAConnection(t *testing.T) {
	d := testdb.New(t, testdb.PostgresPgx)
	db, w := d.Open(t), withCounter(t, d)
	db.SetMaxOpenConns(1)
	require.ErrorContains(t, txlock.New(db).Do(t.Context(), key, idle), "SetMaxOpenConns")

	db.SetMaxOpenConns(2)
	require.NoError(t, txlock.New(db).Do(t.Context(), key, func(ctx context.Context) error {
		require.ErrorContains(t, txlock.New(db).Do(ctx, other, idle), "SetMaxOpenConns")
		require.ErrorIs(t, txlock.New(db).Do(t.Context(), key, idle, txlock.NoWait), txlock.ErrNotAcquired)
		err := txlock.New(db).Do(t.Context(), other, idle, txlock.NoWait)
		require.ErrorContains(t, err, "SetMaxOpenConns")
		require.NotErrorIs(t, err, txlock.ErrNotAcquired, "nobody else is running that job")
		require.ErrorIs(t, txlock.New(db).Do(t.Context(), other, idle, txlock.Timeout(5*time.Millisecond)), txlock.ErrTimeout)
		return nil
	}))
	locker := txlock.New(db)
	require.NoError(t, async(t, func() error {
		return inParallel(6, 10, func(worker, _ int) error {
			return locker.Do(t.Context(), txlock.ID(int64(worker)), func(ctx context.Context) error {
				return locker.Transact(ctx, txlock.ID(int64(worker+1)%6), increment)
			})
		})
	})())
	require.Equal(t, 60, w.Int(readCounter))
}
