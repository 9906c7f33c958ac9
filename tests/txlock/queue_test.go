package txlock_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/tests/testdb"
)

func TestJobDoesNotQueueBehindACallerThatWaitsForIt(t *testing.T) {
	testdb.Each(t, testdb.Direct, func(t *testing.T, d *testdb.Database) {
		locker, w := txlock.New(wrapped(t, d)), d.Watch(t)
		first, second := txlock.ID(1), txlock.ID(2)
		var both func() error
		require.NoError(t, locker.Do(t.Context(), first, func(ctx context.Context) error {
			both = async(t, func() error { return locker.TransactAll(t.Context(), []txlock.Key{first, second}, nothing) })
			w.AwaitWaiters(1)
			return locker.Transact(ctx, second, nothing, txlock.Timeout(testdb.Patience))
		}))
		require.NoError(t, both())
	})
}

func TestWaiterForAJobLeavesItAConnection(t *testing.T) {
	testdb.Each(t, testdb.Direct, func(t *testing.T, d *testdb.Database) {
		db := wrapped(t, d)
		db.SetMaxOpenConns(2)
		locker := txlock.New(db)
		var waiter func() error
		require.NoError(t, locker.Do(t.Context(), key, func(ctx context.Context) error {
			waiter = lineUp(t, locker, func() error { return locker.Transact(t.Context(), key, nothing) })
			// By the time this gives up, the waiter has had its chance at the pool.
			err := txlock.New(db).Transact(t.Context(), key, nothing, txlock.Timeout(50*time.Millisecond))
			require.ErrorIs(t, err, txlock.ErrTimeout)
			require.Equal(t, 1, db.Stats().InUse)
			return db.PingContext(ctx)
		}))
		require.NoError(t, waiter())
	})
}

func TestSharedJobDoesNotHoldUpReaders(t *testing.T) {
	db := testdb.New(t, testdb.PostgresPgx).Open(t)
	db.SetMaxOpenConns(2)
	locker := txlock.New(db, txlock.Shared, txlock.Timeout(testdb.Patience))
	require.NoError(t, locker.Do(t.Context(), key, func(context.Context) error {
		return locker.Transact(t.Context(), key, nothing)
	}))
}

func TestJobsKeepTheirOrderWhileThePoolHasNoRoom(t *testing.T) {
	db := testdb.New(t, testdb.PostgresPgx).Open(t)
	db.SetMaxOpenConns(2)
	locker := txlock.New(db, txlock.MaxWaiters(5))
	order := make(chan int, 5)
	var results []func() error
	require.NoError(t, locker.Do(t.Context(), key, func(context.Context) error {
		for i := range cap(order) {
			results = append(results, lineUp(t, locker, func() error {
				return locker.Do(t.Context(), key, func(context.Context) error { order <- i; return nil })
			}))
		}
		require.ErrorContains(t, locker.Do(t.Context(), key, idle), "MaxWaiters")
		return nil
	}))
	for i, result := range results {
		require.NoError(t, result())
		require.Equal(t, i, <-order)
	}
}

func TestNoWaitOnAFullPoolDoesNotBlameTheDeadline(t *testing.T) {
	t.Parallel()
	db := testdb.New(t, testdb.PostgresPgx).Open(t)
	db.SetMaxOpenConns(1)
	begin(t, db)
	ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
	defer cancel()
	err := txlock.New(db).Transact(ctx, key, nothing, txlock.NoWait)
	require.ErrorIs(t, err, txlock.ErrTimeout)
	require.NotErrorIs(t, err, context.DeadlineExceeded)
}
