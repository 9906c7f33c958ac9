package txlock_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/tests/testdb"
)

// eachOpening runs test on a pool without and with the middleware.
func eachOpening(t *testing.T, d *testdb.Database, test func(*testing.T, *sql.DB)) {
	t.Run("plain", func(t *testing.T) { test(t, d.Open(t)) })
	t.Run("middleware", func(t *testing.T) { test(t, wrapped(t, d)) })
}

func TestTransactIsRightWhenTheServersDefaultHasASnapshot(t *testing.T) {
	testdb.Each(t, testdb.Postgres, func(t *testing.T, d *testdb.Database) {
		w := withCounter(t, d)
		w.Exec("ALTER DATABASE "+d.Name+" SET default_transaction_isolation = 'repeatable read'", "CREATE TABLE seen (n int)")
		// Inserts do not conflict, so only a fresh snapshot keeps them distinct.
		count := func(ctx context.Context, tx *sql.Tx) error {
			var level string
			if err := tx.QueryRowContext(ctx, "SHOW transaction_isolation").Scan(&level); err != nil || level != "repeatable read" {
				return errors.Join(err, fmt.Errorf("the level is %q", level))
			}
			_, err := tx.ExecContext(ctx, "INSERT INTO seen SELECT count(*) FROM seen")
			return err
		}
		const duplicates = "SELECT count(*) - count(DISTINCT n) FROM seen"
		eachOpening(t, d, func(t *testing.T, db *sql.DB) {
			require.NoError(t, inParallel(8, 25, func(int, int) error { return txlock.New(db).Transact(t.Context(), key, count) }))
			require.Zero(t, w.Int(duplicates))
			require.Zero(t, w.Advisory())
		})

		db := d.Open(t)
		require.NoError(t, inParallel(8, 25, func(int, int) error {
			tx, err := db.Begin()
			if err != nil {
				return err
			}
			return errors.Join(txlock.XactLock(t.Context(), tx, key, txlock.AllowStaleSnapshot), count(t.Context(), tx), tx.Commit())
		}))
		require.Positive(t, w.Int(duplicates), "a lock taken after the snapshot")
	})
}

func TestRacingTimeoutsLeaveNoSessionLockBehindTransact(t *testing.T) {
	testdb.Each(t, testdb.Postgres, func(t *testing.T, d *testdb.Database) {
		db, w := wrapped(t, d), d.Watch(t)
		require.NoError(t, inParallel(4, 150, func(int, int) error {
			err := txlock.New(db).TransactAll(t.Context(), []txlock.Key{key, other}, nothing,
				txlock.Isolation(sql.LevelSerializable), txlock.NoWait)
			if errors.Is(err, txlock.ErrNotAcquired) {
				return nil
			}
			return err
		}))
		require.Zero(t, w.Advisory())
	})
}

func TestCancellingTransactAtAnyMomentLeavesNothing(t *testing.T) {
	testdb.Each(t, unpooled, func(t *testing.T, d *testdb.Database) {
		db, w := wrapped(t, d), withCounter(t, d)
		locker := txlock.New(db, txlock.Isolation(sql.LevelRepeatableRead))
		var committed atomic.Int64
		require.NoError(t, inParallel(3, 60, func(_, round int) error {
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			time.AfterFunc(time.Duration(round*round*round/4)*time.Microsecond, cancel)
			err := locker.Transact(ctx, key, increment)
			if err == nil {
				committed.Add(1)
			} else if ctx.Err() == nil {
				return err
			}
			return nil
		}))
		w.AwaitFree(key)
		require.EqualValues(t, committed.Load(), w.Int(readCounter))
		testdb.Await(t, "no connection is in use", func() bool { return db.Stats().InUse == 0 })
	})
}

func TestLockTravelsWithBegin(t *testing.T) {
	testdb.Each(t, plainPG, func(t *testing.T, d *testdb.Database) {
		w := d.Watch(t)
		d, proxy := d.Proxied(t)
		locker, fewest := txlock.New(wrapped(t, d)), int64(math.MaxInt64)
		for range 5 {
			before := proxy.Requests()
			require.NoError(t, locker.Transact(t.Context(), key, func(context.Context, *sql.Tx) error {
				require.True(t, w.Held(key))
				return nil
			}, txlock.Timeout(time.Minute)))
			fewest = min(fewest, proxy.Requests()-before)
		}
		require.EqualValues(t, 2, fewest)
	})
}

func TestRetryRerunsOnlyConflicts(t *testing.T) {
	testdb.Each(t, plainPG, func(t *testing.T, d *testdb.Database) {
		w := withCounter(t, d)
		eachOpening(t, d, func(t *testing.T, db *sql.DB) {
			locker, runs := txlock.New(db, txlock.Retry(2), txlock.Isolation(sql.LevelSerializable)), 0
			conflicting := func(times int) func(context.Context, *sql.Tx) error {
				runs = 0
				return func(ctx context.Context, tx *sql.Tx) error {
					if runs++; runs <= times {
						w.Exec("UPDATE counter SET n = 0")
					}
					return increment(ctx, tx)
				}
			}
			require.NoError(t, locker.Transact(t.Context(), key, conflicting(2)))
			require.Equal(t, []int{3, 1}, []int{runs, w.Int(readCounter)})
			require.ErrorIs(t, txlock.Classify(locker.Transact(t.Context(), key, conflicting(3))), txlock.ErrTxAborted)
			require.Equal(t, 3, runs)
			require.Error(t, locker.Transact(t.Context(), key, conflicting(1), txlock.Retry(0)))
			require.Equal(t, 1, runs)

			runs = 0
			require.Error(t, locker.Transact(t.Context(), key, func(_ context.Context, tx *sql.Tx) error {
				runs++
				_, err := tx.Exec("INSERT INTO counter VALUES (1, 0)")
				return err
			}))
			require.Equal(t, 1, runs)

			// Write skew fails at the commit.
			runs = 0
			require.NoError(t, locker.Transact(t.Context(), key, func(_ context.Context, tx *sql.Tx) error {
				run(t, tx, "UPDATE counter SET n = (SELECT sum(n) FROM counter) WHERE id = 1")
				if runs++; runs == 1 {
					rival := beginAt(t, w.DB, sql.LevelSerializable)
					run(t, rival, "UPDATE counter SET n = (SELECT sum(n) FROM counter) WHERE id = 2")
					require.NoError(t, rival.Commit())
				}
				return nil
			}))
			require.Equal(t, 2, runs)

			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			fail := conflicting(math.MaxInt)
			err := locker.Transact(ctx, key, func(ctx context.Context, tx *sql.Tx) error {
				defer cancel()
				return fail(ctx, tx)
			})
			require.ErrorIs(t, err, context.Canceled)
			require.Equal(t, 1, runs)
		})
	})
}

func TestCommitWithALostAnswerIsUnknownAndNotRetried(t *testing.T) {
	testdb.Each(t, testdb.Direct, func(t *testing.T, d *testdb.Database) {
		w := withCounter(t, d)
		d, proxy := d.Proxied(t)
		runs, locker := 0, txlock.New(wrapped(t, d), txlock.Retry(3))
		err := locker.Transact(t.Context(), key, func(ctx context.Context, tx *sql.Tx) error {
			runs++
			proxy.CutAtCommit()
			return increment(ctx, tx)
		})
		require.ErrorContains(t, err, "may or may not")
		require.NotErrorIs(t, err, txlock.ErrTxAborted)
		require.NoError(t, locker.Transact(t.Context(), key, nothing))
		require.Equal(t, []int{1, 1}, []int{runs, w.Int(readCounter)})
	})
}

func TestFnMustNotEndTheTransaction(t *testing.T) {
	locker := txlock.New(wrapped(t, testdb.New(t, testdb.SQLiteModernc)))
	require.ErrorIs(t, locker.Transact(t.Context(), key, func(_ context.Context, tx *sql.Tx) error { return tx.Rollback() }), txlock.ErrNoTransaction)
}

// lineUp starts fn, and returns when it waits for key behind the earlier ones.
func lineUp(t *testing.T, locker *txlock.Locker, fn func() error) func() error {
	t.Helper()
	before := waiting(locker, key)
	result := async(t, fn)
	testdb.Await(t, "the caller queues", func() bool { return waiting(locker, key) > before })
	return result
}

func TestWaitersQueueInOrderOnOneConnection(t *testing.T) {
	testdb.Each(t, testdb.Servers, func(t *testing.T, d *testdb.Database) {
		db, w := wrapped(t, d), d.Watch(t)
		db.SetMaxOpenConns(2)
		locker, holder := txlock.New(db), holding(t, wrapped(t, d), key)
		var (
			mu            sync.Mutex
			order, wanted []int
			results       []func() error
		)
		leaving, leave := context.WithCancel(t.Context())
		defer leave()
		for i := range 20 {
			ctx := leaving
			if i%5 != 1 {
				ctx, wanted = t.Context(), append(wanted, i)
			}
			results = append(results, lineUp(t, locker, func() error {
				return locker.Transact(ctx, key, func(context.Context, *sql.Tx) error {
					mu.Lock()
					defer mu.Unlock()
					order = append(order, i)
					return nil
				})
			}))
		}
		w.AwaitWaiters(1)
		require.Equal(t, 1, db.Stats().InUse)
		require.NoError(t, locker.Transact(t.Context(), other, nothing), "another key")
		require.ErrorIs(t, locker.Transact(t.Context(), key, nothing, txlock.Timeout(time.Millisecond)), txlock.ErrTimeout)
		err := locker.Transact(t.Context(), key, nothing, txlock.MaxWaiters(20))
		require.ErrorIs(t, err, txlock.ErrNotAcquired)
		require.ErrorContains(t, err, "MaxWaiters")
		require.ErrorIs(t, locker.Transact(t.Context(), key, nothing, txlock.MaxWaiters(21), txlock.Timeout(time.Millisecond)), txlock.ErrTimeout)

		leave()
		testdb.Await(t, "the cancelled leave", func() bool { return waiting(locker, key) == len(wanted) })
		require.NoError(t, holder.Commit())
		for i, result := range results {
			require.Equal(t, i%5 == 1, errors.Is(result(), context.Canceled))
		}
		require.Equal(t, wanted, order)
		require.Zero(t, waiting(locker, key))
	})
}

func TestQueuedReadersOverlapAndTheWriterIsNext(t *testing.T) {
	d := testdb.New(t, testdb.PostgresPgx)
	db, w := wrapped(t, d), d.Watch(t)
	locker, holder := txlock.New(db), holding(t, d.Open(t), key)
	entered, proceed := make(chan txlock.Mode, 8), make(chan struct{})
	var results []func() error
	modes := []txlock.Mode{txlock.Shared, txlock.Shared, txlock.Shared, txlock.Shared, txlock.Exclusive, txlock.Shared}
	for _, mode := range modes {
		results = append(results, lineUp(t, locker, func() error {
			return locker.Transact(t.Context(), key, func(context.Context, *sql.Tx) error {
				entered <- mode
				<-proceed
				return nil
			}, mode)
		}))
	}
	w.AwaitWaiters(1)
	require.Equal(t, 1, db.Stats().InUse)
	require.NoError(t, holder.Commit())
	testdb.Await(t, "the readers overlap", func() bool { return len(entered) == 4 })
	w.AwaitWaiters(1)
	close(proceed)
	for i, result := range results {
		require.NoError(t, result())
		require.Equal(t, modes[i], <-entered)
	}
}

func TestTimeoutCoversThePool(t *testing.T) {
	t.Parallel()
	db := wrapped(t, testdb.New(t, testdb.SQLiteModernc))
	db.SetMaxOpenConns(1)
	begin(t, db)
	for _, timeout := range []txlock.Timeout{txlock.Timeout(5 * time.Millisecond), txlock.NoWait} {
		err := txlock.New(db).Transact(t.Context(), key, nothing, timeout)
		require.ErrorIs(t, err, txlock.ErrTimeout)
		require.NotErrorIs(t, err, context.DeadlineExceeded)
		require.ErrorContains(t, err, "pool")
	}
}

func TestOnlyTheDatabaseSaysWhoHoldsAKey(t *testing.T) {
	testdb.Each(t, testdb.Direct, func(t *testing.T, d *testdb.Database) {
		locker, w := txlock.New(wrapped(t, d)), withCounter(t, d)
		require.Error(t, locker.Transact(t.Context(), key, func(ctx context.Context, tx *sql.Tx) error {
			require.NoError(t, increment(ctx, tx))
			w.Terminate(key)
			require.NoError(t, locker.Transact(t.Context(), key, increment))
			return nil
		}))
		require.Equal(t, 1, w.Int(readCounter))
	})
}

func TestLockerSkipsDeadPooledConnections(t *testing.T) {
	testdb.Each(t, []testdb.Target{testdb.PostgresPq, testdb.MariaDB}, func(t *testing.T, d *testdb.Database) {
		d, proxy := d.Proxied(t)
		db := wrapped(t, d)
		for _, tx := range []*sql.Tx{begin(t, db), begin(t, db), begin(t, db), begin(t, db)} {
			require.NoError(t, tx.Commit())
		}
		proxy.Cut()
		require.NoError(t, txlock.New(db).Transact(t.Context(), key, nothing))
	})
}
