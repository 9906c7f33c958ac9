package txlock_test

import (
	"context"
	"database/sql"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/internal/lock"
	"github.com/txlock/txlock/tests/testdb"
	"github.com/txlock/txlock/txlocktest"
)

// underLimit runs fn as a Transact or a Do, by turns.
func underLimit(ctx context.Context, locker *txlock.Locker, turn int, timeout txlock.Timeout, fn func() error) error {
	if turn%2 == 0 {
		return locker.Do(ctx, key, func(context.Context) error { return fn() }, timeout)
	}
	return locker.Transact(ctx, key, func(context.Context, *sql.Tx) error { return fn() }, timeout, txlock.Isolation(sql.LevelRepeatableRead))
}

func TestLimitAdmitsThatManyAndNoMore(t *testing.T) {
	eachAtOnce(t, testdb.Servers, func(t *testing.T, d *testdb.Database) {
		const limit = 3
		db, w := wrapped(t, d), d.Watch(t)
		lockers := []*txlock.Locker{txlock.New(db, txlock.Limit(limit)), txlock.New(wrapped(t, d), txlock.Limit(limit)), txlock.New(db, txlock.Limit(limit))}
		var inside atomic.Int64
		proceed := make(chan struct{})
		done := async(t, func() error {
			return inParallel(9, 4, func(worker, round int) error {
				return underLimit(t.Context(), lockers[worker%3], worker+round, txlock.Forever, func() error {
					defer inside.Add(-1)
					if n := inside.Add(1); n > limit {
						return fmt.Errorf("%d holders", n)
					}
					<-proceed
					time.Sleep(time.Millisecond)
					return nil
				})
			})
		})
		testdb.Await(t, "all slots are taken", func() bool { return inside.Load() == limit })
		require.True(t, w.Held(key), "the first slot is the key itself")
		stranger := txlock.New(wrapped(t, d), txlock.Limit(limit))
		for turn := range 2 {
			require.ErrorIs(t, underLimit(t.Context(), stranger, turn, txlock.NoWait, nil), txlock.ErrNotAcquired)
			require.ErrorIs(t, underLimit(t.Context(), stranger, turn, txlock.Timeout(120*time.Millisecond), nil), txlock.ErrNotAcquired)
		}
		require.NoError(t, stranger.Do(t.Context(), key, idle, txlock.Limit(limit+1), txlock.NoWait))
		close(proceed)
		require.NoError(t, done())
		require.False(t, w.Held(key))
		if d.Dialect == lock.Postgres {
			require.Zero(t, w.Advisory())
		}
	})
}

func TestLimitOnAPairAndAtItsLargest(t *testing.T) {
	testdb.Each(t, oneOfEach, func(t *testing.T, d *testdb.Database) {
		pair, locker := txlock.Pair(-1, 2), txlock.New(wrapped(t, d), txlock.Limit(txlock.MaxLimit), txlock.NoWait)
		require.NoError(t, locker.Transact(t.Context(), pair, func(context.Context, *sql.Tx) error {
			require.True(t, d.Watch(t).Held(pair))
			return locker.Do(t.Context(), pair, idle)
		}))
	})
}

func TestLimitIsRefusedWhereItCannotApply(t *testing.T) {
	d := testdb.New(t, testdb.SQLiteModernc)
	ctx, locker := t.Context(), txlock.New(wrapped(t, d), txlock.Limit(2))
	require.ErrorContains(t, locker.Transact(ctx, key, nothing, txlock.Limit(0)), "between 1 and 256")
	require.ErrorContains(t, locker.Transact(ctx, key, nothing, txlock.Limit(txlock.MaxLimit+1)), "between 1 and 256")
	require.ErrorContains(t, locker.Transact(ctx, key, nothing, txlock.Shared), "does not combine")
	require.ErrorContains(t, locker.TransactAll(ctx, []txlock.Key{key, other}, nothing), "does not combine")
	require.NoError(t, locker.Transact(ctx, key, func(context.Context, *sql.Tx) error {
		require.ErrorIs(t, locker.Transact(t.Context(), key, nothing, txlock.NoWait), txlock.ErrNotAcquired, "SQLite admits one")
		return nil
	}))
}

func TestMocksCompareTheLimit(t *testing.T) {
	for _, dialect := range []txlock.Dialect{txlock.Postgres, txlock.MySQL} {
		db, mock, err := txlocktest.New(dialect)
		require.NoError(t, err)
		defer db.Close()
		ctx, locker := t.Context(), txlock.New(db, txlock.Limit(3))
		txlocktest.ExpectTransact(mock, key, txlock.Limit(3))
		mock.ExpectCommit()
		txlocktest.ExpectDo(mock, key, txlock.Limit(3))
		txlocktest.ExpectDoRelease(mock, key)
		txlocktest.ExpectTransact(mock, key, txlock.Limit(3)).WillBeUnavailable()
		require.NoError(t, locker.Transact(ctx, key, nothing))
		require.NoError(t, locker.Do(ctx, key, idle))
		require.ErrorIs(t, locker.Transact(ctx, key, nothing), txlock.ErrUnavailable)
		require.NoError(t, mock.ExpectationsWereMet())

		txlocktest.ExpectTransact(mock, key, txlock.Limit(2))
		require.Error(t, locker.Transact(ctx, key, nothing))
	}
}
