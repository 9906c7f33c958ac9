package lease_test

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"strings"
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

// lifeCycle checks what every way of opening a database must get right.
func lifeCycle(t *testing.T, s *site) {
	ctx := t.Context()
	require.NoError(t, s.store.Migrate(ctx))
	l := mustLock(t, s.store, key)
	requireHeld(t, s.rival, key)
	requireHeld(t, s.store, key)
	requireFree(t, s.rival, otherKey)

	for _, wrong := range []string{"", strings.ToLower(l.Token), l.Token + " ", lock.Digest(l.Token), "\x00\xff'"} {
		require.ErrorIs(t, s.store.Release(ctx, key, wrong), txlock.ErrLockLost)
		require.ErrorIs(t, s.store.Extend(ctx, key, wrong, long), txlock.ErrLockLost)
	}
	err := s.store.Release(ctx, otherKey, l.Token)
	require.ErrorIs(t, err, txlock.ErrLockLost)
	require.ErrorContains(t, err, `lease "other"`)
	require.NotContains(t, err.Error(), l.Token)
	requireHeld(t, s.rival, key)

	require.NoError(t, s.store.Extend(ctx, key, l.Token, time.Hour))
	require.NoError(t, s.store.Extend(ctx, key, l.Token, time.Nanosecond), "which shortens nothing")
	leases, err := s.store.List(ctx)
	require.NoError(t, err)
	require.Len(t, leases, 1)
	require.Equal(t, l.Fence, leases[0].Fence)
	require.WithinDuration(t, time.Now(), leases[0].Acquired, long)
	require.WithinDuration(t, time.Now().Add(time.Hour), leases[0].Expires, long)
	require.NoError(t, s.guarded(t, l).Commit())

	require.NoError(t, s.store.Release(ctx, key, l.Token))
	require.ErrorIs(t, s.store.Release(ctx, key, l.Token), txlock.ErrLockLost)
	expired := mustLock(t, s.store, key, lease.TTL(short))
	require.Greater(t, expired.Fence, l.Fence)
	s.awaitExpiry(t)
	require.ErrorIs(t, s.store.Extend(ctx, key, expired.Token, long), txlock.ErrLockLost)
	require.ErrorIs(t, s.store.Release(ctx, key, expired.Token), txlock.ErrLockLost)
	requireFree(t, s.store, key)
	pruned, err := s.store.Prune(ctx)
	require.NoError(t, err)
	require.EqualValues(t, 2, pruned)
}

func TestOnlyTheLiveTokenExtendsAndReleases(t *testing.T) { each(t, testdb.All, lifeCycle) }

func TestConnectionSettingsChangeNothing(t *testing.T) {
	settings := map[lock.Dialect][][2]string{
		lock.Postgres: {{"timezone", "Pacific/Kiritimati"}, {"default_transaction_isolation", "serializable"}, {"default_query_exec_mode", "simple_protocol"}},
		lock.MySQL:    {{"time_zone", "'-11:00'"}, {"time_zone", "'+13:00'"}, {"clientFoundRows", "true"}, {"interpolateParams", "true"}, {"parseTime", "false"}, {"sql_mode", "'ANSI,NO_BACKSLASH_ESCAPES'"}},
		lock.SQLite:   {{"_pragma", "busy_timeout(0)"}, {"_txlock", "immediate"}},
	}
	each(t, engines, func(t *testing.T, s *site) {
		for _, setting := range settings[s.Dialect.Family()] {
			t.Run(setting[0], func(t *testing.T) { lifeCycle(t, newSite(t, s.With(setting[0], setting[1]))) })
		}
	})
}

func TestMiddlewareChangesNothing(t *testing.T) {
	each(t, testdb.All, func(t *testing.T, s *site) {
		db, err := txlock.Open(s.Driver, s.DSN)
		require.NoError(t, err)
		defer db.Close()
		s.db, s.store = db, lease.New(db, lease.TTL(long))
		lifeCycle(t, s)
	})
}

func TestUnreleasedLeaseIsFreeAfterItsTTLAndNotBefore(t *testing.T) {
	each(t, testdb.All, func(t *testing.T, s *site) {
		const ttl = 300 * time.Millisecond
		start := time.Now()
		first := mustLock(t, s.store, key, lease.TTL(ttl))
		second := mustLock(t, s.rival, key)
		require.GreaterOrEqual(t, time.Since(start), ttl)
		require.Greater(t, second.Fence, first.Fence)
		require.ErrorIs(t, s.store.Release(t.Context(), key, first.Token), txlock.ErrLockLost)
		requireHeld(t, s.store, key)
	})
}

func TestGivingUpSaysWhyAndIsObserved(t *testing.T) {
	each(t, engines, func(t *testing.T, s *site) {
		var outcomes []txlock.Outcome
		store := lease.New(s.db, nil, lease.Observe(func(_ context.Context, e txlock.Event) {
			require.True(t, e.Keys[0].Equal(key))
			outcomes = append(outcomes, e.Outcome)
		}))
		mustLock(t, store, key, lease.TTL(long))

		_, err := store.Lock(t.Context(), key, lease.NoWait)
		require.ErrorIs(t, err, txlock.ErrNotAcquired)
		require.EqualError(t, err, `txlock: lease "nightly-report": the lease is held`)

		start := time.Now()
		_, err = store.Lock(t.Context(), key, lease.Timeout(short), lease.RetryEvery(time.Hour))
		require.ErrorIs(t, err, txlock.ErrTimeout)
		require.NotErrorIs(t, err, context.DeadlineExceeded)
		require.GreaterOrEqual(t, time.Since(start), short)

		ctx, cancel := context.WithTimeout(t.Context(), kept) // It must hear from the database once.
		defer cancel()
		_, err = store.Lock(ctx, key, lease.Forever)
		require.ErrorIs(t, err, txlock.ErrTimeout)
		require.ErrorIs(t, err, context.DeadlineExceeded)

		ctx, cancel = context.WithCancel(t.Context())
		cancel()
		_, err = store.Lock(ctx, key)
		require.ErrorIs(t, err, context.Canceled)
		require.NotErrorIs(t, err, txlock.ErrNotAcquired)

		require.Equal(t, []txlock.Outcome{"acquired", "busy", "timeout", "timeout", "canceled"}, outcomes)
	})
}

// contend has workers take turns on key while it is pruned, and returns how
// often one met another or a fence that had not grown.
func contend(t *testing.T, store *lease.Store, keyOf func(worker int) txlock.Key) int64 {
	var (
		inside, last, faults atomic.Int64
		workers, pruner      errgroup.Group
		done                 atomic.Bool
	)
	ctx := t.Context()
	for worker := range 4 {
		workers.Go(func() error {
			for range 20 {
				l, err := store.Lock(ctx, keyOf(worker))
				if err != nil {
					return err
				}
				if inside.Add(1) > 1 || last.Swap(l.Fence) >= l.Fence {
					faults.Add(1)
				}
				time.Sleep(time.Millisecond)
				inside.Add(-1)
				if err := store.Release(ctx, l.Key, l.Token); err != nil {
					return err
				}
				time.Sleep(3 * time.Millisecond)
			}
			return nil
		})
	}
	pruner.Go(func() error {
		for ; !done.Load(); time.Sleep(time.Millisecond) {
			if _, err := store.Prune(ctx); err != nil {
				return err
			}
		}
		return nil
	})
	err := workers.Wait()
	done.Store(true)
	require.NoError(t, pruner.Wait())
	require.NoError(t, err)
	return faults.Load()
}

func sameKey(int) txlock.Key { return key }

func TestHoldersTakeTurnsAndFencesGrowWhilePruning(t *testing.T) {
	each(t, testdb.All, func(t *testing.T, s *site) {
		require.Zero(t, contend(t, s.store, sameKey))
		require.NotZero(t, contend(t, s.store, func(worker int) txlock.Key { return txlock.ID(int64(worker)) }), "control")
	})
}

func TestHoldersTakeTurnsAtEveryDefaultIsolationLevel(t *testing.T) {
	each(t, testdb.Direct, func(t *testing.T, s *site) {
		for _, level := range []string{"READ UNCOMMITTED", "REPEATABLE READ", "SERIALIZABLE"} {
			d := s.With("default_transaction_isolation", level)
			if name, ok := map[lock.Dialect]string{lock.MySQL: "transaction_isolation", lock.MariaDB: "tx_isolation"}[s.Dialect]; ok {
				d = s.With(name, "'"+strings.ReplaceAll(level, " ", "-")+"'")
			}
			require.Zero(t, contend(t, newSite(t, d).store, sameKey), level)
		}
	})
}

func TestBadInputIsRefusedBeforeAnySQL(t *testing.T) {
	ctx := t.Context()
	db := testdb.New(t, testdb.SQLiteModernc).Open(t)
	store := lease.New(db)
	second := func(_ any, err error) error { return err }
	job := func(context.Context) error { return nil }
	for _, c := range []struct {
		err  error
		want string
	}{
		{second(store.Lock(ctx, key, lease.TTL(0))), "TTL must be positive"},
		{second(store.TryLock(ctx, key, lease.TTL(-1))), "TTL must be positive"},
		{store.Extend(ctx, key, "token", 0), "TTL must be positive"},
		{second(store.Lock(ctx, key, lease.RetryEvery(0))), "RetryEvery must be positive"},
		{second(store.Once(ctx, key, 0, job)), "period must be positive"},
		{second(store.Once(ctx, key, long, job, lease.TTL(0))), "TTL must be positive"},
		{second(store.Once(ctx, key, long, nil)), "fn is nil"},
		{store.Do(ctx, key, nil), "fn is nil"},
		{store.Guard(ctx, nil, key, "token"), "transaction is nil"},
		{second(store.List(nil)), "context is nil"}, //nolint:staticcheck // That is the bad input.
		{second(lease.New(nil).Prune(ctx)), "database is nil"},
		{lease.New(db, lease.Dialect(9)).Migrate(ctx), "Dialect(9)"},
		{second(lease.Schema(0, "")), "dialect must be"},
	} {
		require.ErrorContains(t, c.err, c.want)
	}
	for _, name := range []lease.Table{"", "a.", "a.b.c", "a\x00b", "\xff", lease.Table(strings.Repeat("x", 64))} {
		require.ErrorContains(t, second(lease.New(db, name).TryLock(ctx, key)), "is not a name or schema.name")
	}
	for _, err := range []error{
		second(store.Lock(ctx, txlock.Key{})), store.Release(ctx, txlock.Name(""), "token"),
		store.Extend(ctx, txlock.Key{}, "token", long), store.Guard(ctx, nil, txlock.Key{}, "token"),
	} {
		require.ErrorIs(t, err, txlock.ErrInvalidKey)
	}
	require.Zero(t, db.Stats().OpenConnections)
}

func TestPrintedLeaseHasNoToken(t *testing.T) {
	l := &lease.Lease{Key: key, Token: "secret", Fence: 7}
	require.Equal(t, `lease "nightly-report" (fence 7)`, fmt.Sprintf("%+v", l))
	require.NotContains(t, fmt.Sprintf("%#v %#v", l, *l), l.Token)
	var out bytes.Buffer
	slog.New(slog.NewJSONHandler(&out, nil)).Info("took", "lease", l)
	require.Contains(t, out.String(), `"lease":{"key":"nightly-report","fence":7}`)
}
