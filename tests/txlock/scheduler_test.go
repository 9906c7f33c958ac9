package txlock_test

import (
	"context"
	"database/sql"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/internal/adapter"
	"github.com/txlock/txlock/tests/testdb"
)

// oneOfEach has each server once.
var oneOfEach = []testdb.Target{testdb.PostgresPgx, testdb.MariaDB, testdb.MySQL}

func poolOf(t *testing.T, d *testdb.Database, size int) *sql.DB {
	t.Helper()
	db := wrapped(t, d)
	db.SetMaxOpenConns(size)
	return db
}

func TestWaiterForOneKeyDoesNotBlockItsOtherKeys(t *testing.T) {
	eachAtOnce(t, oneOfEach, func(t *testing.T, d *testdb.Database) {
		locker, a, b := txlock.New(wrapped(t, d)), txlock.ID(1), txlock.ID(2)
		s := session(t, locker, a)
		both := async(t, func() error { return locker.TransactAll(t.Context(), []txlock.Key{a, b}, nothing) })
		d.Watch(t).AwaitWaiters(1)
		require.NoError(t, async(t, func() error { return locker.Transact(t.Context(), b, nothing) })())
		require.NoError(t, errors.Join(s.Close(), both()))
	})
}

func TestWaiterLeavesAnUnknownHolderTheLastConnection(t *testing.T) {
	eachAtOnce(t, oneOfEach, func(t *testing.T, d *testdb.Database) {
		db := poolOf(t, d, 2)
		holder := holding(t, db, key)
		waiter := async(t, func() error { return txlock.New(db).Transact(t.Context(), key, nothing) })
		testdb.Await(t, "the pool is full", func() bool { return db.Stats().InUse == 2 })
		require.NoError(t, async(t, func() error {
			return inParallel(1, 50, func(int, int) error { return db.PingContext(t.Context()) })
		})())
		require.NoError(t, errors.Join(holder.Commit(), waiter()))
	})
}

func TestJobThatDoesNotWaitRacesATransactionOnAPoolOfTwo(t *testing.T) {
	eachAtOnce(t, oneOfEach, func(t *testing.T, d *testdb.Database) {
		db := poolOf(t, d, 2)
		locker := txlock.New(db)
		for round, ran := 0, false; round < 30 || !ran; round++ {
			transaction := async(t, func() error { return locker.Transact(t.Context(), key, nothing) })
			err := async(t, func() error { return locker.Do(t.Context(), key, db.PingContext, txlock.NoWait) })()
			if !errors.Is(err, txlock.ErrNotAcquired) {
				require.NoError(t, err)
				ran = true
			}
			require.NoError(t, transaction())
		}

		require.NoError(t, locker.Transact(t.Context(), key, func(ctx context.Context, _ *sql.Tx) error {
			err := locker.Do(ctx, other, idle)
			require.ErrorIs(t, err, txlock.ErrUnavailable)
			require.ErrorContains(t, err, "pool is too small")
			return nil
		}))
	})
}

func TestCallersOfTwoLockersAreServedInOrderWhateverTheyCall(t *testing.T) {
	eachAtOnce(t, oneOfEach, func(t *testing.T, d *testdb.Database) {
		db, holder := poolOf(t, d, 20), holding(t, wrapped(t, d), key)
		jobs, transactions := txlock.New(db), txlock.New(db)
		order := make(chan int, 30)
		var results []func() error
		for i := range cap(order) {
			results = append(results, lineUp(t, jobs, func() error {
				if i%4 == 1 {
					return transactions.Transact(t.Context(), key, func(context.Context, *sql.Tx) error { order <- i; return nil })
				}
				return jobs.Do(t.Context(), key, func(context.Context) error { order <- i; return nil })
			}))
		}
		require.NoError(t, holder.Commit())
		for i, result := range results {
			require.NoError(t, result())
			require.Equal(t, i, <-order)
		}
	})
}

func TestNestedWaitersForAHotKeyCostOneConnection(t *testing.T) {
	eachAtOnce(t, oneOfEach, func(t *testing.T, d *testdb.Database) {
		db, holder := poolOf(t, d, 10), holding(t, wrapped(t, d), key)
		locker := txlock.New(db)
		done := async(t, func() error {
			return inParallel(5, 1, func(job, _ int) error {
				return locker.Do(t.Context(), txlock.ID(int64(job)), func(ctx context.Context) error { return locker.Transact(ctx, key, nothing) })
			})
		})
		testdb.Await(t, "all five wait", func() bool { return waiting(locker, key) == 5 })
		d.Watch(t).AwaitWaiters(1)
		require.LessOrEqual(t, db.Stats().InUse, 6)
		require.NoError(t, errors.Join(holder.Commit(), done()))
	})
}

func TestPoolThatIsTooSmallSaysSo(t *testing.T) {
	t.Parallel()
	locker := txlock.New(poolOf(t, testdb.New(t, testdb.PostgresPgx), 1))
	session(t, locker, other)
	err := async(t, func() error { return locker.Transact(t.Context(), key, nothing) })()
	require.ErrorIs(t, err, txlock.ErrUnavailable)
	require.NotErrorIs(t, err, txlock.ErrNotAcquired)
	require.ErrorContains(t, err, "pool is too small")
}

func TestManyJobsShareASmallPool(t *testing.T) {
	db := poolOf(t, testdb.New(t, testdb.PostgresPgx), 5)
	locker := txlock.New(db)
	var running atomic.Int64
	require.NoError(t, inParallel(500, 1, func(job, _ int) error {
		return locker.Do(t.Context(), txlock.ID(int64(job)), func(ctx context.Context) error {
			defer running.Add(-1)
			if running.Add(1) > 4 {
				return errors.New("the jobs have every connection")
			}
			return db.PingContext(ctx)
		})
	}))
}

func TestReadersWithNoWriterAreNotWaiters(t *testing.T) {
	d := testdb.New(t, testdb.PostgresPgx)
	locker := txlock.New(wrapped(t, d), txlock.Shared, txlock.MaxWaiters(4))
	var inside sync.WaitGroup
	inside.Add(16)
	require.NoError(t, async(t, func() error {
		return inParallel(16, 1, func(int, int) error {
			return locker.Transact(t.Context(), key, func(context.Context, *sql.Tx) error {
				inside.Done()
				inside.Wait()
				return nil
			})
		})
	})())

	holder, refused := holding(t, d.Open(t), key), atomic.Int64{}
	done := async(t, func() error {
		return inParallel(16, 1, func(int, int) error {
			err := locker.Transact(t.Context(), key, nothing)
			if errors.Is(err, txlock.ErrNotAcquired) {
				refused.Add(1)
				return nil
			}
			return err
		})
	})
	testdb.Await(t, "behind a writer, all but four are refused", func() bool { return refused.Load() == 12 })
	require.NoError(t, errors.Join(holder.Commit(), done()))
}

func TestCallersWithFreeSlotsAreNotWaiters(t *testing.T) {
	locker := txlock.New(wrapped(t, testdb.New(t, testdb.PostgresPgx)), txlock.Limit(16), txlock.MaxWaiters(2))
	require.NoError(t, inParallel(12, 3, func(int, int) error { return locker.Transact(t.Context(), key, nothing) }))
}

// The call holds its first key, in an idle transaction, while it stands behind
// another caller for the last.
func TestCallForSeveralKeysOutlivesTheServersIdleTimeout(t *testing.T) {
	d := testdb.New(t, testdb.PostgresPgx)
	w, keys := d.Watch(t), []txlock.Key{txlock.ID(1), txlock.ID(2), txlock.ID(3)}
	locker := txlock.New(d.With("idle_in_transaction_session_timeout", "400").Open(t))
	var (
		holders []*sql.Tx
		calls   []func() error
	)
	for _, k := range keys {
		holders = append(holders, holding(t, d.Open(t), k))
	}
	for i, wanted := range [][]txlock.Key{keys, keys[1:2], keys[2:]} {
		calls = append(calls, async(t, func() error { return locker.TransactAll(t.Context(), wanted, nothing) }))
		w.AwaitWaiters(i + 1)
	}
	require.NoError(t, holders[0].Commit())
	testdb.Await(t, "the call to move to the second key", func() bool { return adapter.Core.Scheduler(locker).Waiting(adapter.Core.ID(keys[1])) == 2 })
	require.NoError(t, errors.Join(holders[1].Commit(), calls[1]()))
	testdb.Await(t, "the call to move to the last key", func() bool { return adapter.Core.Scheduler(locker).Waiting(adapter.Core.ID(keys[2])) == 2 })
	w.AwaitFree(keys[0])
	require.NoError(t, errors.Join(holders[2].Commit(), calls[2](), calls[0]()))
}

func TestCancelledWaitersLeaveNoSessionOnTheServer(t *testing.T) {
	eachAtOnce(t, testdb.MySQLs, func(t *testing.T, d *testdb.Database) {
		holding(t, wrapped(t, d), key)
		db, w := poolOf(t, d, 2), d.Watch(t)
		locker := txlock.New(db)
		calls := []func(context.Context) error{
			func(ctx context.Context) error { return locker.Transact(ctx, key, nothing) },
			func(ctx context.Context) error { return locker.Transact(ctx, key, nothing, txlock.Direct) },
			func(ctx context.Context) error { return locker.Do(ctx, key, idle) },
			func(ctx context.Context) error {
				tx := begin(t, db)
				defer tx.Rollback()
				return txlock.XactLock(ctx, tx, key)
			},
		}
		for i := range 20 {
			ctx, cancel := context.WithCancel(t.Context())
			result := async(t, func() error { return calls[i%len(calls)](ctx) })
			testdb.Await(t, "it waits", func() bool { return w.Waiters() > 0 })
			cancel()
			require.ErrorIs(t, result(), context.Canceled)
			require.Zero(t, w.Waiters(), "call %d", i%len(calls))
		}
	})
}

func TestJobBuildsAnIndexWhileATransactionWaitsForItsKey(t *testing.T) {
	eachAtOnce(t, []testdb.Target{testdb.PostgresPgx, testdb.BouncerPq}, func(t *testing.T, d *testdb.Database) {
		w := withCounter(t, d)
		var waiter func() error
		require.NoError(t, txlock.New(d.Open(t)).Do(t.Context(), key, func(context.Context) error {
			waiter = async(t, func() error { return txlock.New(wrapped(t, d)).Transact(t.Context(), key, increment) })
			w.AwaitWaiters(1)
			return async(t, func() error {
				_, err := w.DB.Exec("CREATE INDEX CONCURRENTLY ON counter (n)")
				return err
			})()
		}))
		require.NoError(t, waiter())
		require.Equal(t, 1, w.Int(readCounter))
	})
}

func TestTimeoutTakesThePlaceOfTheSessionsStatementTimeout(t *testing.T) {
	eachAtOnce(t, plainPG, func(t *testing.T, d *testdb.Database) {
		holding(t, d.Open(t), key)
		db := d.With("statement_timeout", "300").Open(t)
		tx, start := begin(t, db), time.Now()
		err := txlock.XactLock(t.Context(), tx, key, txlock.Timeout(700*time.Millisecond))
		require.ErrorIs(t, err, txlock.ErrTimeout)
		require.NotErrorIs(t, err, txlock.ErrTxAborted)
		require.Greater(t, time.Since(start), 690*time.Millisecond)
		require.NoError(t, txlock.XactLockAll(t.Context(), tx, []txlock.Key{other, txlock.ID(1)}, txlock.Timeout(time.Second)))
		var setting string
		require.NoError(t, tx.QueryRow("SHOW statement_timeout").Scan(&setting))
		require.Equal(t, "300ms", setting)

		// Without a Timeout the session's own limits stand.
		require.ErrorIs(t, txlock.XactLock(t.Context(), tx, key), txlock.ErrTimeout)
		for _, db := range []*sql.DB{db, d.With("lock_timeout", "100").Open(t)} {
			err := async(t, func() error { return txlock.New(db).Transact(t.Context(), key, nothing) })()
			require.ErrorIs(t, err, txlock.ErrNotAcquired)
		}
	})
}

func TestLockOnTheEnclosingJobsKeyIsRefusedOnlyOnItsDatabase(t *testing.T) {
	eachAtOnce(t, testdb.Servers, func(t *testing.T, d *testdb.Database) {
		db, elsewhere := wrapped(t, d), wrapped(t, testdb.New(t, d.Target))
		require.NoError(t, txlock.New(db).Do(t.Context(), key, func(ctx context.Context) error {
			for _, db := range []*sql.DB{db, wrapped(t, d)} {
				tx := begin(t, db)
				err := async(t, func() error { return txlock.XactLockAll(ctx, tx, []txlock.Key{other, key}) })()
				require.ErrorIs(t, err, txlock.ErrNested)
				require.NoError(t, errors.Join(txlock.XactLock(ctx, tx, other), tx.Commit()))
			}
			return txlock.XactLock(ctx, begin(t, elsewhere), key)
		}))
	})
}

func TestThousandsOfKeysOneByOneInAMySQLTransaction(t *testing.T) {
	eachAtOnce(t, testdb.MySQLs, func(t *testing.T, d *testdb.Database) {
		const keys = 2000
		w, tx := d.Watch(t), begin(t, wrapped(t, d))
		for n := range int64(keys) {
			require.NoError(t, txlock.XactLock(t.Context(), tx, txlock.ID(keys-n)))
		}
		require.True(t, w.Held(txlock.ID(1)) && w.Held(txlock.ID(keys)))
		require.NoError(t, tx.Commit())
		require.False(t, w.Held(txlock.ID(1)) || w.Held(txlock.ID(keys)))
	})
}
