package lease_test

import (
	"context"
	"database/sql"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/internal/lock"
	"github.com/txlock/txlock/lease"
	"github.com/txlock/txlock/tests/testdb"
)

var errJob = errors.New("the job failed")

// outlast has the rival try for key for longer than the TTL.
func (s *site) outlast(t *testing.T) {
	t.Helper()
	_, err := s.rival.Lock(t.Context(), key, lease.Timeout(kept*5/4), lease.RetryEvery(20*time.Millisecond))
	require.ErrorIs(t, err, txlock.ErrTimeout)
}

func TestDoKeepsTheLeaseUntilFnReturns(t *testing.T) {
	each(t, testdb.All, func(t *testing.T, s *site) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		err := s.store.Do(ctx, key, func(ctx context.Context, _ *lease.Lease) error {
			cancel()
			s.outlast(t)
			require.Equal(t, context.Canceled, context.Cause(ctx))
			return errJob
		}, lease.TTL(kept))
		require.Equal(t, errJob, err)
		requireFree(t, s.rival, key)

		require.PanicsWithValue(t, errJob, func() {
			_ = s.store.Do(t.Context(), key, func(context.Context, *lease.Lease) error { panic(errJob) })
		})
		requireFree(t, s.rival, key)
	})
}

func TestDoRefusesToWaitForItself(t *testing.T) {
	each(t, testdb.SQLites, func(t *testing.T, s *site) {
		var inner context.Context
		require.NoError(t, s.store.Do(t.Context(), key, func(ctx context.Context, _ *lease.Lease) error {
			inner = context.WithoutCancel(ctx)
			nothing := func(context.Context, *lease.Lease) error { return nil }
			require.ErrorIs(t, lease.New(s.db).Do(ctx, key, nothing), txlock.ErrNested)
			return s.store.Do(ctx, otherKey, nothing)
		}))
		_, err := s.store.TryLock(inner, key)
		require.NoError(t, err)
	})
}

func TestDoReportsALeaseThatIsGone(t *testing.T) {
	each(t, engines, func(t *testing.T, s *site) {
		for _, fn := range []func(context.Context) error{
			func(context.Context) error { return nil },
			func(ctx context.Context) error { <-ctx.Done(); return context.Cause(ctx) },
			func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() },
		} {
			var next *lease.Lease
			var fnErr error
			err := s.store.Do(t.Context(), key, func(ctx context.Context, l *lease.Lease) error {
				require.NoError(t, s.rival.Release(t.Context(), key, l.Token))
				next = mustLock(t, s.rival, key)
				fnErr = fn(ctx)
				return fnErr
			}, lease.TTL(kept))
			require.ErrorIs(t, err, txlock.ErrLockLost)
			require.True(t, fnErr == nil || errors.Is(err, fnErr))
			require.NoError(t, s.rival.Release(t.Context(), key, next.Token))
		}
	})
}

func TestDoOutlivesItsOwnLongGuard(t *testing.T) {
	each(t, testdb.All, func(t *testing.T, s *site) {
		if s.Dialect.Family() == lock.MySQL {
			s = newSite(t, s.With("innodb_lock_wait_timeout", "1"))
		}
		rivalCtx, stopRival := context.WithCancel(t.Context())
		defer stopRival()
		taken := make(chan error, 1)
		require.NoError(t, s.store.Do(t.Context(), key, func(ctx context.Context, l *lease.Lease) error {
			tx := s.guarded(t, l)
			s.outlast(t)
			require.NoError(t, s.store.Guard(ctx, tx, key, l.Token), "a second time")
			go func() {
				_, err := s.rival.Lock(rivalCtx, key)
				taken <- err
			}()
			require.NoError(t, tx.Commit())
			require.Eventually(t, func() bool { return len(s.live(t)) == 1 }, long, short)
			require.Equal(t, l.Fence, s.live(t)[0].Fence)
			stopRival()
			require.ErrorIs(t, <-taken, context.Canceled)
			return context.Cause(ctx)
		}, lease.TTL(kept)))
	})
}

func TestDoSurvivesAFailedRenewal(t *testing.T) {
	each(t, engines, func(t *testing.T, s *site) {
		const ttl = 2 * kept
		require.NoError(t, s.store.Do(t.Context(), key, func(ctx context.Context, _ *lease.Lease) error {
			first := s.live(t)[0]
			mustExec(t, s.witness, "ALTER TABLE txlock_leases RENAME TO away")
			time.Sleep(time.Until(first.Acquired.Add(ttl * 5 / 12))) // The fault lasts past the first renewal.
			mustExec(t, s.witness, "ALTER TABLE away RENAME TO txlock_leases")
			require.Eventually(t, func() bool { return s.live(t)[0].Expires.After(first.Expires) }, long, short)
			return context.Cause(ctx)
		}, lease.TTL(ttl)))
	})
}

func TestDoSaysWhyRenewalsFailed(t *testing.T) {
	each(t, testdb.SQLites, func(t *testing.T, s *site) {
		err := s.store.Do(t.Context(), key, func(ctx context.Context, _ *lease.Lease) error {
			mustExec(t, s.witness, "DROP TABLE txlock_leases")
			<-ctx.Done()
			return nil
		}, lease.TTL(kept))
		require.ErrorIs(t, err, txlock.ErrLockLost)
		require.ErrorContains(t, err, "Migrate")
	})
}

func TestDoDoesNotStartOnALeaseThatMayHaveExpired(t *testing.T) {
	each(t, engines, func(t *testing.T, s *site) {
		err := s.store.Do(t.Context(), key, func(context.Context, *lease.Lease) error { return errJob }, lease.TTL(time.Microsecond))
		require.ErrorIs(t, err, txlock.ErrLockLost)
		require.NotErrorIs(t, err, errJob)
	})
}

func TestOnceRunsOnOneInstanceAndPruningDoesNotRepeatIt(t *testing.T) {
	each(t, testdb.All, func(t *testing.T, s *site) {
		var runs, reported atomic.Int64
		race := func(keyOf func(int) txlock.Key) {
			var group errgroup.Group
			for i := range 6 {
				group.Go(func() error {
					ran, err := lease.New(s.db).Once(t.Context(), keyOf(i), time.Hour, func(context.Context) error { runs.Add(1); return nil })
					if ran {
						reported.Add(1)
					}
					return err
				})
			}
			require.NoError(t, group.Wait())
			require.Equal(t, runs.Load(), reported.Load())
		}
		race(sameKey)
		requireFree(t, s.rival, key)
		pruned, err := s.rival.Prune(t.Context())
		require.NoError(t, err)
		require.Zero(t, pruned)
		race(sameKey)
		require.EqualValues(t, 1, runs.Load())
		race(func(i int) txlock.Key { return txlock.ID(int64(i)) })
		require.EqualValues(t, 7, runs.Load(), "control")
	})
}

func TestOnceRepeatsAfterAFailureAndAfterThePeriod(t *testing.T) {
	each(t, testdb.All, func(t *testing.T, s *site) {
		ctx := t.Context()
		ran, err := s.store.Once(ctx, key, time.Hour, func(context.Context) error { return errJob })
		require.True(t, ran)
		require.Equal(t, errJob, err)
		require.Panics(t, func() { _, _ = s.store.Once(ctx, key, time.Hour, func(context.Context) error { panic(errJob) }) })

		const period = 300 * time.Millisecond
		succeed := func() bool {
			ran, err := s.store.Once(ctx, key, period, func(context.Context) error { return nil })
			require.NoError(t, err)
			return ran
		}
		start := time.Now()
		require.True(t, succeed())
		require.Eventually(t, succeed, long, short)
		require.GreaterOrEqual(t, time.Since(start), period)
	})
}

func TestGuardInsideDoNeedsNoSecondConnection(t *testing.T) {
	each(t, engines, func(t *testing.T, s *site) {
		s.db.SetMaxOpenConns(1)
		require.NoError(t, s.store.Do(t.Context(), key, func(ctx context.Context, l *lease.Lease) error {
			tx := s.begin(t, sql.LevelRepeatableRead)
			return errors.Join(s.store.Guard(ctx, tx, key, l.Token), tx.Commit())
		}))
	})
}

func TestOnceDoesNotSkipADueJobBehindAnUnrelatedWriter(t *testing.T) {
	each(t, []testdb.Target{testdb.SQLiteModernc}, func(t *testing.T, s *site) {
		mustLock(t, s.rival, key, lease.TTL(short))
		s.awaitExpiry(t)
		tx, err := s.witness.Begin()
		require.NoError(t, err)
		defer tx.Rollback()
		mustExec(t, tx, "CREATE TABLE unrelated (id int)")
		_, err = s.store.Once(t.Context(), key, long, func(context.Context) error { return nil })
		require.ErrorIs(t, err, txlock.ErrTimeout)
	})
}
