package txlock_test

import (
	"context"
	"database/sql"
	"errors"
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/internal/lock"
	"github.com/txlock/txlock/tests/testdb"
)

// eachDirect runs test on databases whose statements Direct can join.
func eachDirect(t *testing.T, test func(*testing.T, *testdb.Database)) {
	testdb.Each(t, testdb.MySQLs, func(t *testing.T, d *testdb.Database) {
		if d.Dialect == lock.MySQL {
			d = d.With("multiStatements", "true")
		}
		test(t, d)
	})
}

func TestDirectTakesThreeRoundTrips(t *testing.T) {
	testdb.Each(t, testdb.MySQLs, func(t *testing.T, d *testdb.Database) {
		w := withCounter(t, d)
		d, proxy := d.Proxied(t)
		roundTrips := func(d *testdb.Database, opts ...txlock.LockerOption) int64 {
			locker, fewest := txlock.New(wrapped(t, d), opts...), int64(math.MaxInt64)
			for range 3 {
				before := proxy.Requests()
				require.NoError(t, locker.Transact(t.Context(), key, func(_ context.Context, tx *sql.Tx) error {
					require.True(t, w.Held(key))
					_, err := tx.Exec("UPDATE counter SET n = n + 1 WHERE id = 1")
					return err
				}))
				require.False(t, w.Held(key))
				fewest = min(fewest, proxy.Requests()-before)
			}
			return fewest
		}
		several := d.With("multiStatements", "true")
		require.EqualValues(t, 3, roundTrips(several, txlock.Direct))
		require.EqualValues(t, 3, roundTrips(several, txlock.Direct, txlock.Isolation(sql.LevelSerializable)))
		require.EqualValues(t, 5, roundTrips(several), "without the option")
		require.EqualValues(t, map[lock.Dialect]int{lock.MariaDB: 3, lock.MySQL: 5}[d.Dialect], roundTrips(d, txlock.Direct), "without multiStatements")
		require.Equal(t, 12, w.Int(readCounter))
	})
}

func TestDirectLosesNoUpdate(t *testing.T) {
	eachDirect(t, func(t *testing.T, d *testdb.Database) {
		w := withCounter(t, d)
		// Each pool has a queue of its own, so only the server keeps these apart.
		var lockers [4]*txlock.Locker
		for i := range lockers {
			lockers[i] = txlock.New(wrapped(t, d), txlock.Direct)
		}
		require.NoError(t, inParallel(len(lockers), 40, func(worker, round int) error {
			return lockers[worker].TransactAll(t.Context(), []txlock.Key{key, other}[:1+round%2], increment)
		}))
		require.Equal(t, 160, w.Int(readCounter))
		require.False(t, w.Held(key) || w.Held(other))
	})
}

func TestDirectEndsItsTransactionWhateverHappens(t *testing.T) {
	eachDirect(t, func(t *testing.T, d *testdb.Database) {
		ctx, w, db := t.Context(), withCounter(t, d), wrapped(t, d)
		db.SetMaxOpenConns(1)
		locker := txlock.New(db, txlock.Direct)
		require.Same(t, errOwn, locker.Transact(ctx, key, func(ctx context.Context, tx *sql.Tx) error {
			require.NoError(t, errors.Join(increment(ctx, tx), txlock.XactLock(ctx, tx, other, txlock.AllowStaleSnapshot)))
			return errOwn
		}))
		require.False(t, w.Held(key) || w.Held(other))
		require.Error(t, locker.Transact(ctx, key, increment, txlock.ReadOnly))

		holder := holding(t, wrapped(t, d), key)
		require.ErrorIs(t, locker.Transact(ctx, key, increment, txlock.NoWait), txlock.ErrNotAcquired)
		require.ErrorIs(t, locker.Transact(ctx, key, increment, txlock.Timeout(20*time.Millisecond)), txlock.ErrTimeout)
		require.NoError(t, holder.Commit())
		run(t, db, "UPDATE counter SET n = n + 10 WHERE id = 1")
		require.Equal(t, 10, w.Int(readCounter), "the pooled connection must be outside any transaction")

		err := locker.Transact(ctx, key, func(_ context.Context, tx *sql.Tx) error {
			require.Error(t, loseDeadlock(t, w, tx, func() error {
				_, err := tx.Exec("UPDATE counter SET n = 1 WHERE id = 1")
				return err
			}))
			return nil
		})
		require.ErrorIs(t, err, txlock.ErrTxAborted)
		require.False(t, w.Held(key))
	})
}

func TestDirectTellsAFailedReleaseFromAFailedCommit(t *testing.T) {
	eachDirect(t, func(t *testing.T, d *testdb.Database) {
		w := withCounter(t, d)
		d, proxy := d.Proxied(t)
		db := wrapped(t, d)
		locker := txlock.New(db, txlock.Direct)
		require.NoError(t, locker.Transact(t.Context(), key, func(ctx context.Context, tx *sql.Tx) error {
			run(t, tx, "DO RELEASE_LOCK('"+w.Name(key)+"')") // So the library's release will miss.
			return increment(ctx, tx)
		}))
		require.Equal(t, 1, w.Int(readCounter))
		require.Zero(t, db.Stats().OpenConnections)

		err := locker.Transact(t.Context(), key, func(ctx context.Context, tx *sql.Tx) error {
			defer proxy.Cut()
			return increment(ctx, tx)
		})
		require.Error(t, err)
		w.AwaitFree(key)
		require.Equal(t, 1, w.Int(readCounter))
	})
}
