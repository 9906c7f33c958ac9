package conformance_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/internal/lock"
)

var (
	key     = txlock.Name("counter")
	justKey = []txlock.Key{key}
	errOwn  = errors.New("fn's own error")
)

const readCounter = "SELECT n FROM counter WHERE id = 1"

func read(ctx context.Context, tx transaction) (n int, err error) {
	err = tx.scan(ctx, readCounter, &n)
	return n, err
}

func write(ctx context.Context, tx transaction, n int) error {
	return tx.exec(ctx, fmt.Sprintf("UPDATE counter SET n = %d WHERE id = 1", n))
}

// increment loses updates unless something excludes its callers.
func increment(ctx context.Context, tx transaction) error {
	n, err := read(ctx, tx)
	if err != nil {
		return err
	}
	return write(ctx, tx, n+1)
}

func inParallel(workers, rounds int, step func(worker int) error) error {
	var group errgroup.Group
	for worker := range workers {
		group.Go(func() error {
			for range rounds {
				if err := step(worker); err != nil {
					return err
				}
			}
			return nil
		})
	}
	return group.Wait()
}

func (c *client) inTx(ctx context.Context, fn func(xact) error) error {
	tx, err := c.beginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()
	if err := fn(tx); err != nil {
		return err
	}
	return tx.Commit()
}

func notRun(t *testing.T) func() error {
	return func() error {
		t.Error("fn ran without the lock")
		return nil
	}
}

func TestLockedIncrementsLoseNothing(t *testing.T) {
	conformWithPgpool(t, func(t *testing.T, c *client) {
		ctx := t.Context()
		rounds := workload(250, c.d, c.adapter == "sql")
		require.NoError(t, inParallel(8, rounds, func(int) error {
			return c.inTx(ctx, func(tx xact) error {
				return tx.with(ctx, key, func() error { return increment(ctx, tx) })
			})
		}))
		require.Equal(t, 8*rounds, c.witness.Int(readCounter))
	})
}

func TestUnlockedIncrementsLoseSome(t *testing.T) {
	conform(t, func(t *testing.T, c *client) {
		ctx := t.Context()
		for done := 40; done <= 2000; done += 40 {
			err := inParallel(8, 5, func(int) error {
				return c.inTx(ctx, func(tx xact) error { return increment(ctx, tx) })
			})
			require.True(t, err == nil || !c.losesUpdates, "%v", err)
			if c.witness.Int(readCounter) < done {
				require.Equal(t, c.losesUpdates, err == nil, "whether the loss was silent")
				return
			}
		}
		t.Fatal("the workload needs no lock, so it proves nothing")
	})
}

func TestLockOutlivesFnAndEndsWithTheTransaction(t *testing.T) {
	conform(t, func(t *testing.T, c *client) {
		for _, end := range []func(transaction) error{transaction.Commit, transaction.Rollback} {
			tx := c.begin(t)
			require.False(t, c.witness.Held(key))
			require.Same(t, errOwn, tx.with(t.Context(), key, func() error { return errOwn }))
			for range 3 {
				require.True(t, c.witness.Held(key))
				require.NoError(t, tx.lock(t.Context(), key), "taking it again")
			}
			require.NoError(t, end(tx))
			require.False(t, c.witness.Held(key))
		}

		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		tx, err := c.beginTx(ctx, nil)
		require.NoError(t, err)
		require.NoError(t, tx.lock(ctx, key))
		cancel()
		if c.db == nil { // A transaction of pgx's outlives its context.
			c.witness.StaysHeld(key, 10*time.Millisecond)
			require.NoError(t, tx.Rollback())
		}
		c.witness.AwaitFree(key)
	})
}

func TestEveryKeyContendsWithPlainSQL(t *testing.T) {
	keys := []txlock.Key{
		txlock.ID(0), txlock.ID(math.MinInt64), txlock.ID(math.MaxInt64), txlock.Pair(1, 2), txlock.Pair(math.MinInt32, -1),
		txlock.Pair(math.MaxInt32, math.MinInt32), txlock.HashText("report"), txlock.Namespace("account").ID(-42),
		txlock.Name(`it's "quoted"; -- \`), txlock.Name("nul\x00"), txlock.Name("🔒"), txlock.Name(strings.Repeat("x", 1<<20)),
	}
	conform(t, func(t *testing.T, c *client) {
		for _, opts := range [][]txlock.Option{nil, {txlock.Timeout(time.Minute)}} {
			for _, key := range keys {
				holder := c.begin(t)
				require.NoError(t, holder.lock(t.Context(), key, opts...))
				require.True(t, c.witness.Held(key), key)
				require.Equal(t, !c.keysApart, c.witness.Held(txlock.ID(1<<32|2)), "another key, with the bits of Pair(1, 2)")
				require.NoError(t, holder.Rollback())
			}
			holder := c.begin(t)
			require.NoError(t, holder.all(t.Context(), keys, opts...))
			for _, key := range keys {
				require.True(t, c.witness.Held(key), key)
				waiter := c.begin(t)
				require.ErrorIs(t, waiter.lock(t.Context(), key, txlock.Timeout(5*time.Millisecond)), txlock.ErrTimeout, key)
				require.NoError(t, waiter.Rollback())
			}
			require.NoError(t, holder.Rollback())
		}
	})
}

func TestGivingUpCostsOnlyThatCallsKeys(t *testing.T) {
	before, busy, after := txlock.ID(1), txlock.ID(2), txlock.Pair(0, 0)
	three := []txlock.Key{after, busy, before}
	settings := map[lock.Dialect][3]string{
		lock.Postgres: {"SET LOCAL lock_timeout = '5s'", "SHOW lock_timeout", "5s"},
		lock.MySQL:    {"SET SESSION lock_wait_timeout = 5", "SELECT @@lock_wait_timeout", "5"},
		lock.SQLite:   {"PRAGMA busy_timeout = 50000", "PRAGMA busy_timeout", "50000"},
	}
	conformWithPgpool(t, func(t *testing.T, c *client) {
		ctx, setting := t.Context(), settings[c.d.Dialect.Family()]
		holder, tx := c.begin(t), c.begin(t)
		require.NoError(t, holder.lock(ctx, busy))
		require.NoError(t, tx.exec(ctx, setting[0]))
		requireIntact := func() {
			t.Helper()
			var value string
			require.NoError(t, tx.scan(ctx, setting[1], &value))
			require.Equal(t, setting[2], value)
		}
		requireGaveUp := func(err error, timeout, deadline bool) {
			t.Helper()
			require.ErrorIs(t, err, txlock.ErrNotAcquired)
			require.ErrorContains(t, err, `"2"`)
			require.NotErrorIs(t, err, txlock.ErrTxAborted)
			require.Equal(t, timeout, errors.Is(err, txlock.ErrTimeout), err)
			require.Equal(t, deadline, errors.Is(err, context.DeadlineExceeded), err)
			requireIntact()
			if c.keysApart {
				require.False(t, c.witness.Held(before) || c.witness.Held(after))
			}
		}

		ok, err := tx.try(ctx, busy)
		require.NoError(t, err)
		require.False(t, ok)
		for _, keys := range [][]txlock.Key{{busy}, three} {
			requireGaveUp(tx.all(ctx, keys, txlock.NoWait), false, false)
			requireGaveUp(tx.all(ctx, keys, txlock.Timeout(-time.Second)), false, false)
			requireGaveUp(tx.all(ctx, keys, txlock.Timeout(400*time.Microsecond)), true, false)
			start := time.Now()
			requireGaveUp(tx.all(ctx, keys, txlock.Timeout(20*time.Millisecond)), true, false)
			require.GreaterOrEqual(t, time.Since(start), 19*time.Millisecond)
			for _, left := range []time.Duration{0, time.Millisecond, 20 * time.Millisecond} {
				short, cancel := context.WithTimeout(ctx, left)
				requireGaveUp(tx.all(short, keys, txlock.Timeout(time.Hour)), true, true)
				cancel()
			}
		}
		requireGaveUp(tx.with(ctx, busy, notRun(t), txlock.NoWait), false, false)

		time.AfterFunc(10*time.Millisecond, func() { _ = holder.Rollback() })
		require.NoError(t, tx.all(ctx, three, txlock.Timeout(time.Hour)))
		requireIntact()
		require.True(t, c.witness.Held(before) && c.witness.Held(busy) && c.witness.Held(after))
		require.NoError(t, write(ctx, tx, 7))
		require.NoError(t, tx.Commit())
		require.Equal(t, 7, c.witness.Int(readCounter))
	})
}

func TestCancelledWaitNeverRunsFn(t *testing.T) {
	conform(t, func(t *testing.T, c *client) {
		holder, tx := c.begin(t), c.begin(t)
		require.NoError(t, holder.lock(t.Context(), key))
		ctx, cancel := context.WithCancel(t.Context())
		result := make(chan error)
		go func() { result <- tx.with(ctx, key, notRun(t)) }()
		if c.longLocks {
			c.witness.AwaitWaiters(1)
		}
		time.AfterFunc(5*time.Millisecond, cancel)
		err := <-result
		require.ErrorIs(t, err, context.Canceled)
		require.NoError(t, holder.Rollback())
		require.Equal(t, errors.Is(err, txlock.ErrTxAborted), tx.Commit() != nil, "ErrTxAborted says whether the transaction ended")
		c.witness.AwaitFree(key)
	})
}

func TestSharedHoldersExcludeAWriter(t *testing.T) {
	conform(t, func(t *testing.T, c *client) {
		ctx := t.Context()
		first, second, writer := c.begin(t), c.begin(t), c.begin(t)
		require.NoError(t, first.lock(ctx, key, txlock.Shared))
		ok, err := second.try(ctx, key, txlock.Shared)
		require.NoError(t, err)
		require.Equal(t, c.sharedOverlap, ok)
		require.Equal(t, c.sharedOverlap, second.all(ctx, []txlock.Key{key, txlock.Pair(1, 1)}, txlock.Shared, txlock.NoWait) == nil)
		require.ErrorIs(t, writer.lock(ctx, key, txlock.NoWait), txlock.ErrNotAcquired)

		require.NoError(t, errors.Join(first.Commit(), second.Commit()))
		require.NoError(t, writer.lock(ctx, key, txlock.NoWait))
		require.ErrorIs(t, c.begin(t).lock(ctx, key, txlock.Shared, txlock.Timeout(5*time.Millisecond)), txlock.ErrTimeout)
	})
}

func TestShuffledKeysNeverDeadlock(t *testing.T) {
	conform(t, func(t *testing.T, c *client) {
		ctx := t.Context()
		var sources [6]*rand.Rand
		for i := range sources {
			sources[i] = rand.New(rand.NewPCG(2, uint64(i)))
		}
		rounds := workload(50, c.d, c.adapter == "sql")
		require.NoError(t, inParallel(len(sources), rounds, func(worker int) error {
			keys := []txlock.Key{key, key, txlock.ID(-1), txlock.ID(3), txlock.Pair(-1, -1), txlock.Pair(-1, 1), txlock.Pair(4, 0)}
			sources[worker].Shuffle(len(keys), func(i, j int) { keys[i], keys[j] = keys[j], keys[i] })
			return c.inTx(ctx, func(tx xact) error {
				// The two ways to wait must agree on the order too.
				err := tx.all(ctx, append(keys[:4], key), [...]txlock.Timeout{txlock.Forever, txlock.Timeout(time.Minute)}[worker%2])
				return errors.Join(err, increment(ctx, tx))
			})
		}))
		require.Equal(t, len(sources)*rounds, c.witness.Int(readCounter))
	})
}

func TestSnapshotOlderThanTheLockIsRefused(t *testing.T) {
	conform(t, func(t *testing.T, c *client) {
		ctx := t.Context()
		begin := func() xact {
			tx, err := c.beginTx(ctx, txOptions(c.d, sql.LevelRepeatableRead))
			require.NoError(t, err)
			return tx
		}
		unread := begin()
		require.Equal(t, c.snapshotAtBegin, errors.Is(unread.lock(ctx, key), txlock.ErrStaleSnapshot))
		require.NoError(t, unread.Rollback())

		tx := begin()
		defer func() { _ = tx.Rollback() }()
		_, err := read(ctx, tx)
		require.NoError(t, err)
		c.witness.Exec("UPDATE counter SET n = 1")
		err = tx.with(ctx, key, notRun(t))
		require.ErrorIs(t, err, txlock.ErrStaleSnapshot)
		require.ErrorContains(t, err, "Locker.Transact")
		require.NotErrorIs(t, err, txlock.ErrTxAborted)
		_, err = tx.try(ctx, key)
		require.ErrorIs(t, err, txlock.ErrStaleSnapshot)
		require.False(t, c.witness.Held(key))

		// SQLite itself refuses a stale writer.
		require.Equal(t, c.keysApart, tx.lock(ctx, key, txlock.AllowStaleSnapshot) == nil)
		require.Equal(t, c.keysApart, c.witness.Held(key))
	})
}

func TestBadCallsFailBeforeFn(t *testing.T) {
	many := make([]txlock.Key, txlock.MaxKeys+1)
	for i := range many {
		many[i] = txlock.ID(int64(i))
	}
	conform(t, func(t *testing.T, c *client) {
		ctx, tx := t.Context(), c.begin(t)
		for _, bad := range []txlock.Key{{}, txlock.Name(""), txlock.HashText(""), txlock.Namespace("a").Name(""), txlock.Namespace("").ID(1)} {
			require.ErrorIs(t, tx.with(ctx, bad, notRun(t)), txlock.ErrInvalidKey)
		}
		require.ErrorIs(t, tx.all(ctx, nil), txlock.ErrInvalidKey)
		err := tx.all(ctx, many)
		require.ErrorIs(t, err, txlock.ErrInvalidKey)
		require.ErrorContains(t, err, "1001")
		require.False(t, c.witness.Held(many[0]))

		require.NoError(t, tx.all(ctx, many[:txlock.MaxKeys]))
		require.True(t, c.witness.Held(many[txlock.MaxKeys-1]))
		require.NoError(t, tx.Commit())
		require.False(t, c.witness.Held(many[txlock.MaxKeys-1]))

		require.ErrorIs(t, tx.with(ctx, key, notRun(t)), txlock.ErrNoTransaction)
	})
}
