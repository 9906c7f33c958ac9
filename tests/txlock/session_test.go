package txlock_test

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/internal/lock"
	"github.com/txlock/txlock/tests/testdb"
)

func session(t *testing.T, locker *txlock.Locker, keys ...txlock.Key) *txlock.Session {
	t.Helper()
	s, err := locker.Session(t.Context())
	require.NoError(t, err)
	t.Cleanup(func() { _ = s.Close() })
	for _, key := range keys {
		require.NoError(t, s.Lock(t.Context(), key))
	}
	return s
}

func TestSessionCountsReentry(t *testing.T) {
	testdb.Each(t, testdb.Direct, func(t *testing.T, d *testdb.Database) {
		ctx, db, w := t.Context(), d.Open(t), d.Watch(t)
		pair := txlock.Pair(-1, -2)
		s := session(t, txlock.New(db), key, key, pair)
		require.NoError(t, s.Lock(ctx, key, txlock.Shared, txlock.Timeout(time.Minute)))
		ended, cancel := context.WithCancel(ctx)
		cancel()
		for range 3 {
			require.True(t, w.Held(key))
			require.NoError(t, s.Unlock(ended, key))
		}
		require.False(t, w.Held(key))
		require.ErrorIs(t, s.Unlock(ctx, key), txlock.ErrLockLost)
		require.ErrorIs(t, s.Unlock(ctx, txlock.Key{}), txlock.ErrInvalidKey)
		require.ErrorIs(t, s.Lock(ctx, txlock.Key{}), txlock.ErrInvalidKey)
		require.True(t, w.Held(pair))

		require.NoError(t, errors.Join(s.Lock(ctx, pair), s.Lock(ctx, key), s.UnlockAll(ctx)))
		require.False(t, w.Held(pair) || w.Held(key))

		require.NoError(t, errors.Join(s.Lock(ctx, key), s.Close(), s.Close()))
		require.False(t, w.Held(key))
		require.Equal(t, 1, db.Stats().Idle)
		require.ErrorContains(t, s.Lock(ctx, key), "closed")
	})
}

func TestSessionGivesUpWithoutLosingItsOtherLocks(t *testing.T) {
	testdb.Each(t, testdb.Direct, func(t *testing.T, d *testdb.Database) {
		ctx, locker, w := t.Context(), txlock.New(d.Open(t)), d.Watch(t)
		holder, s := session(t, locker), session(t, locker, other)
		require.NoError(t, holder.Lock(ctx, key, txlock.Shared))
		ok, err := s.TryLock(ctx, key)
		require.NoError(t, err)
		require.False(t, ok)
		require.ErrorIs(t, s.Lock(ctx, key, txlock.Timeout(10*time.Millisecond)), txlock.ErrTimeout)
		short, cancel := context.WithTimeout(ctx, 10*time.Millisecond)
		defer cancel()
		require.ErrorIs(t, s.Lock(short, key), context.DeadlineExceeded)
		ok, err = s.TryLock(ctx, key, txlock.Shared)
		require.NoError(t, err)
		require.Equal(t, d.Dialect == lock.Postgres, ok)

		granted := async(t, func() error { return s.Lock(ctx, key) })
		w.AwaitWaiters(1)
		require.ErrorIs(t, s.Lock(ctx, other, txlock.Timeout(time.Millisecond)), txlock.ErrTimeout, "behind its own other call")
		require.NoError(t, errors.Join(holder.Unlock(ctx, key), granted()))
		require.True(t, w.Held(other))
	})
}

func TestSessionInDoubtEnds(t *testing.T) {
	testdb.Each(t, testdb.Direct, func(t *testing.T, d *testdb.Database) {
		db, w := d.Open(t), d.Watch(t)
		locker := txlock.New(db)
		holder, s := session(t, locker, key), session(t, locker, other)
		ctx, cancel := context.WithCancel(t.Context())
		result := async(t, func() error { return s.Lock(ctx, key) })
		w.AwaitWaiters(1)
		cancel()
		err := result()
		require.ErrorIs(t, err, context.Canceled)
		require.ErrorIs(t, err, txlock.ErrLockLost)
		require.NotErrorIs(t, err, txlock.ErrTxAborted)
		require.ErrorIs(t, s.Lock(t.Context(), other), txlock.ErrLockLost)
		w.AwaitFree(other)

		w.Terminate(key)
		w.AwaitFree(key)
		require.ErrorIs(t, holder.Close(), txlock.ErrLockLost)
		require.Zero(t, db.Stats().OpenConnections)
	})
}

func TestThousandsOfAbandonedSessionWaitsLeaveNoLock(t *testing.T) {
	testdb.Each(t, testdb.Direct, func(t *testing.T, d *testdb.Database) {
		db, w := d.Open(t), d.Watch(t)
		db.SetMaxIdleConns(3)
		db.SetConnMaxLifetime(300 * time.Millisecond)
		locker := txlock.New(db)
		var inside, gaveUp atomic.Int64
		require.NoError(t, inParallel(4, 600, func(_, round int) (err error) {
			s, err := locker.Session(t.Context())
			if err != nil {
				return err
			}
			defer s.Close()
			defer func() { _ = recover() }()
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			if round%20 == 0 {
				time.AfterFunc(time.Duration(round)*time.Microsecond, cancel)
			}
			err = s.Lock(ctx, key, txlock.Timeout(time.Millisecond))
			if errors.Is(err, txlock.ErrTimeout) || errors.Is(err, context.Canceled) {
				gaveUp.Add(1)
				return nil
			} else if err != nil {
				return err
			}
			defer inside.Add(-1)
			if n := inside.Add(1); n != 1 {
				return fmt.Errorf("%d holders", n)
			}
			time.Sleep(time.Millisecond)
			if round%7 == 0 {
				panic("under the lock")
			}
			return nil
		}))
		require.Positive(t, gaveUp.Load())
		// A lock on a pooled connection must not hide behind its expiry.
		db.SetConnMaxLifetime(0)
		w.AwaitFree(key)
		if d.Dialect == lock.Postgres {
			testdb.Await(t, "pg_locks is empty", func() bool { return w.Advisory() == 0 })
		}
	})
}
