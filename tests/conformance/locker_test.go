package conformance_test

import (
	"context"
	"database/sql"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/internal/lock"
	"github.com/txlock/txlock/tests/testdb"
	"github.com/txlock/txlock/tests/wrapdriver"
)

func TestTransactIsRightAtEveryLevel(t *testing.T) {
	levels := []sql.IsolationLevel{sql.LevelDefault, sql.LevelReadUncommitted, sql.LevelReadCommitted, sql.LevelRepeatableRead, sql.LevelSerializable}
	conformWithPgpool(t, func(t *testing.T, c *client) {
		rounds := workload(30, c.d, c.adapter == "sql")
		for i, level := range levels {
			require.NoError(t, inParallel(6, rounds, func(worker int) error {
				keys := []txlock.Key{key, txlock.Pair(int32(worker), 0)}[:1+worker%2]
				timeout := [...]txlock.Timeout{txlock.Forever, txlock.Timeout(time.Minute)}[worker/3]
				return c.transact(t.Context(), keys, increment, txlock.Isolation(level), timeout)
			}), level)
			require.Equal(t, 6*rounds*(i+1), c.witness.Int(readCounter), level)
			require.False(t, c.witness.Held(key), level)
		}
	})
}

func TestTransactRollsBackUnlessFnSucceeds(t *testing.T) {
	conform(t, func(t *testing.T, c *client) {
		after := func(ctx context.Context, then func() error) error {
			return c.transact(ctx, justKey, func(ctx context.Context, tx transaction) error {
				require.NoError(t, increment(ctx, tx))
				require.True(t, c.witness.Held(key))
				return then()
			})
		}
		require.Same(t, errOwn, after(t.Context(), func() error { return errOwn }))
		require.PanicsWithValue(t, "boom", func() { _ = after(t.Context(), func() error { panic("boom") }) })

		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		err := after(ctx, func() error {
			cancel()
			c.witness.StaysHeld(key, 30*time.Millisecond)
			return nil
		})
		require.ErrorIs(t, err, context.Canceled)
		require.ErrorIs(t, err, txlock.ErrTxAborted)

		require.Zero(t, c.witness.Int(readCounter))
		c.witness.AwaitFree(key)
		require.Zero(t, c.inUse())
	})
}

func TestTransactDoesNotReportAnAbortedTransactionAsCommitted(t *testing.T) {
	conformWithPgpool(t, func(t *testing.T, c *client) {
		// MySQL goes on after a duplicate; its deadlocks have a test of their own.
		duplicate, aborts := "INSERT INTO counter VALUES (1, 0)", c.d.Dialect.Family() != lock.MySQL
		if c.d.Dialect == lock.SQLite {
			duplicate = "INSERT OR ROLLBACK INTO counter VALUES (1, 0)"
		}
		err := c.transact(t.Context(), justKey, func(ctx context.Context, tx transaction) error {
			require.NoError(t, increment(ctx, tx))
			require.Error(t, tx.exec(ctx, duplicate))
			return nil
		})
		// Only the middleware can vouch that SQLite committed nothing afterwards.
		want := txlock.ErrTxAborted
		if c.d.Dialect == lock.SQLite && !c.wrapped {
			want = txlock.ErrLockLost
		}
		require.Equal(t, aborts, errors.Is(err, want), err)
		require.Equal(t, aborts, c.witness.Int(readCounter) == 0)
		require.NoError(t, c.transact(t.Context(), justKey, increment, txlock.NoWait))
	})
}

func TestTransactLetsFnUseSavepoints(t *testing.T) {
	conformWithPgpool(t, func(t *testing.T, c *client) {
		// A connection's first transaction may begin in another way than its later ones.
		for i := range 3 {
			require.NoError(t, c.transact(t.Context(), justKey, func(ctx context.Context, tx transaction) error {
				require.NoError(t, increment(ctx, tx))
				require.NoError(t, tx.exec(ctx, "SAVEPOINT mine"))
				require.NoError(t, write(ctx, tx, -1))
				require.NoError(t, tx.exec(ctx, "ROLLBACK TO SAVEPOINT mine"))
				require.True(t, c.witness.Held(key))
				return tx.exec(ctx, "RELEASE SAVEPOINT mine")
			}))
			require.Equal(t, i+1, c.witness.Int(readCounter))
		}
	})
}

func TestTransactGivesUpCleanly(t *testing.T) {
	conformWithPgpool(t, func(t *testing.T, c *client) {
		free, holder := txlock.ID(-1<<63), c.begin(t)
		require.NoError(t, holder.lock(t.Context(), key))
		never := func(context.Context, transaction) error { return notRun(t)() }
		for _, level := range []txlock.Isolation{txlock.Isolation(sql.LevelDefault), txlock.Isolation(sql.LevelSerializable)} {
			for _, keys := range [][]txlock.Key{justKey, {free, key}} {
				err := c.transact(t.Context(), keys, never, level, txlock.NoWait)
				require.ErrorIs(t, err, txlock.ErrNotAcquired)
				require.NotErrorIs(t, err, txlock.ErrTimeout)
				require.ErrorIs(t, c.transact(t.Context(), keys, never, level, txlock.Timeout(10*time.Millisecond)), txlock.ErrTimeout)

				ctx, cancel := context.WithCancel(t.Context())
				time.AfterFunc(10*time.Millisecond, cancel)
				require.ErrorIs(t, c.transact(ctx, keys, never, level), context.Canceled)
				testdb.Await(t, "only the holder has a connection", func() bool { return c.inUse() == 1 })
			}
		}
		require.NoError(t, holder.Rollback())
		c.witness.AwaitFree(free)
		c.witness.AwaitFree(key)
	})
}

func TestTransactInsideTransactIsRefused(t *testing.T) {
	conform(t, func(t *testing.T, c *client) {
		var inner context.Context
		require.NoError(t, c.transact(t.Context(), justKey, func(ctx context.Context, _ transaction) error {
			inner = ctx
			for _, key := range []txlock.Key{key, txlock.ID(1)} {
				err := c.transact(ctx, []txlock.Key{key}, increment)
				require.ErrorIs(t, err, txlock.ErrNested)
				require.ErrorContains(t, err, "TransactAll")
			}
			require.ErrorIs(t, c.Do(ctx, key, func(context.Context) error { return nil }), txlock.ErrNested)
			return nil
		}))
		require.NoError(t, c.transact(inner, justKey, increment), "a context that outlived its Transact")
	})
}

func TestEveryKindOfLockExcludesTheOthers(t *testing.T) {
	conformWithPgpool(t, func(t *testing.T, c *client) {
		ctx := t.Context()
		if !c.longLocks {
			_, sessionErr := c.Session(ctx)
			_, locksErr := c.Locks(ctx)
			_, holdersErr := c.Holders(ctx, key)
			for _, err := range []error{c.Do(ctx, key, func(context.Context) error { return notRun(t)() }), sessionErr, locksErr, holdersErr} {
				require.ErrorIs(t, err, errors.ErrUnsupported)
				require.ErrorContains(t, err, "lease")
			}
			return
		}
		kinds := map[string]func(fn func() error) error{
			"XactLock": func(fn func() error) error {
				return c.inTx(ctx, func(tx xact) error { return tx.with(ctx, key, fn, txlock.NoWait) })
			},
			"Transact": func(fn func() error) error {
				return c.transact(ctx, justKey, func(context.Context, transaction) error { return fn() }, txlock.NoWait)
			},
			"Do": func(fn func() error) error {
				return c.Do(ctx, key, func(context.Context) error { return fn() }, txlock.NoWait)
			},
		}
		// Session is not for transaction poolers.
		if !c.d.Pooled {
			kinds["Session"] = func(fn func() error) error {
				s, err := c.Session(ctx)
				require.NoError(t, err)
				defer s.Close()
				if err := s.Lock(ctx, key, txlock.NoWait); err != nil {
					return err
				}
				return fn()
			}
		}
		for name, holding := range kinds {
			require.NoError(t, holding(func() error {
				require.True(t, c.witness.Held(key), name)
				for other, taking := range kinds {
					require.ErrorIs(t, taking(notRun(t)), txlock.ErrNotAcquired, "%s under %s", other, name)
				}
				locks, err := c.Locks(ctx)
				require.NoError(t, err)
				require.Len(t, locks, 1)
				require.True(t, locks[0].Key.Equal(key) && locks[0].Granted)
				holders, err := c.Holders(ctx, key)
				require.NoError(t, err)
				require.Len(t, holders, 1)
				require.Equal(t, locks[0].PID, holders[0].PID)
				return nil
			}), name)
			require.False(t, c.witness.Held(key), name)
		}
	})
}

func TestReadOnlyTransactHoldsItsKeyAndCannotWrite(t *testing.T) {
	conformWithPgpool(t, func(t *testing.T, c *client) {
		for i, level := range []sql.IsolationLevel{sql.LevelDefault, sql.LevelRepeatableRead, sql.LevelSerializable} {
			require.NoError(t, c.transact(t.Context(), justKey, increment), "the last call left the connection writable")
			err := c.transact(t.Context(), justKey, func(ctx context.Context, tx transaction) error {
				require.True(t, c.witness.Held(key))
				n, err := read(ctx, tx)
				require.NoError(t, err)
				require.Equal(t, i+1, n)
				return write(ctx, tx, -1)
			}, txlock.ReadOnly, txlock.Isolation(level))
			require.Regexp(t, "(?i)read.?only", err, level)
			require.Equal(t, i+1, c.witness.Int(readCounter))
		}
	})
}

func TestHolderSeesTheWritesOfTheOneItWaitedFor(t *testing.T) {
	conformOn(t, slices.Concat(testdb.Servers, testdb.Pgpools), func(t *testing.T, c *client) {
		ctx := t.Context()
		for i, level := range []sql.IsolationLevel{sql.LevelDefault, sql.LevelReadCommitted, sql.LevelRepeatableRead, sql.LevelSerializable} {
			// The waiter gets a key that it can take at once, and then the busy one.
			keys := []txlock.Key{key, txlock.ID(-1 << 63)}[:1+i%2]
			holder, result := c.begin(t), make(chan error, 1)
			require.NoError(t, holder.lock(ctx, key))
			go func() { result <- c.transact(ctx, keys, increment, txlock.Isolation(level)) }()
			c.witness.AwaitWaiters(1)
			require.NoError(t, errors.Join(increment(ctx, holder), holder.Commit(), <-result), level)
			require.Equal(t, 2*(i+1), c.witness.Int(readCounter), level)
		}
	})
}

func TestLimitAdmitsThatManyHolders(t *testing.T) {
	conformOn(t, slices.Concat(testdb.Servers, testdb.Pgpools), func(t *testing.T, c *client) {
		// Each call has a context of its own, or it would count as nested.
		ctx, two := t.Context(), txlock.Limit(2)
		for i, level := range []txlock.Isolation{txlock.Isolation(sql.LevelDefault), txlock.Isolation(sql.LevelSerializable)} {
			other := txlock.New(wrapdriver.Open(t, txlock.Wrap(wrapdriver.Connector(t, c.d.Driver, c.d.DirectDSN))))
			third := func() error {
				return other.Do(ctx, key, func(context.Context) error { return nil }, two, txlock.NoWait)
			}
			require.NoError(t, c.Do(ctx, key, func(context.Context) error {
				require.True(t, c.witness.Held(key))
				require.NoError(t, third())
				return c.transact(ctx, justKey, func(ctx context.Context, tx transaction) error {
					require.ErrorIs(t, third(), txlock.ErrNotAcquired)
					return increment(ctx, tx)
				}, two, level)
			}, two))
			require.Equal(t, i+1, c.witness.Int(readCounter))
		}
	})
}

func TestLeaseExcludesAndGuards(t *testing.T) {
	conformWithPgpool(t, func(t *testing.T, c *client) {
		ctx := t.Context()
		require.NoError(t, c.leases.Migrate(ctx))
		var fence int64
		for round := range 2 {
			held, err := c.leases.TryLock(ctx, key)
			require.NoError(t, err)
			require.Greater(t, held.Fence, fence)
			fence = held.Fence
			_, err = c.leases.TryLock(ctx, key)
			require.ErrorIs(t, err, txlock.ErrNotAcquired)
			require.NoError(t, c.leases.Extend(ctx, key, held.Token, time.Minute))
			listed, err := c.leases.List(ctx)
			require.NoError(t, err)
			require.Len(t, listed, 1)
			require.Equal(t, fence, listed[0].Fence)

			guarded := func(tx xact) error {
				if err := c.leases.Guard(ctx, tx.forGuard(), key, held.Token); err != nil {
					return err
				}
				return increment(ctx, tx)
			}
			require.NoError(t, c.inTx(ctx, guarded))
			require.NoError(t, c.leases.Release(ctx, key, held.Token))
			require.ErrorIs(t, c.inTx(ctx, guarded), txlock.ErrLockLost)
			require.Equal(t, round+1, c.witness.Int(readCounter))
		}
	})
}
