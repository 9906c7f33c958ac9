package txlock_test

import (
	"context"
	"database/sql"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/lease"
	"github.com/txlock/txlock/tests/testdb"
)

// everyCall returns each call that takes a connection of db, with a short limit.
func everyCall(db *sql.DB, observer txlock.Observer) map[string]func(context.Context) error {
	const limit = 200 * time.Millisecond
	locker := txlock.New(db, txlock.Timeout(limit), txlock.Observe(observer))
	store := lease.New(db, lease.Timeout(limit), lease.Observe(observer))
	withDeadline := func(call func(context.Context) error) func(context.Context) error {
		return func(ctx context.Context) error {
			ctx, cancel := context.WithTimeout(ctx, limit)
			defer cancel()
			return call(ctx)
		}
	}
	return map[string]func(context.Context) error{
		"Transact": func(ctx context.Context) error { return locker.Transact(ctx, key, nothing) },
		"Do":       func(ctx context.Context) error { return locker.Do(ctx, key, idle) },
		"lease": func(ctx context.Context) error {
			_, err := store.Lock(ctx, key)
			return err
		},
		"NoWait": withDeadline(func(ctx context.Context) error { return locker.Do(ctx, other, idle, txlock.NoWait) }),
		"Once": withDeadline(func(ctx context.Context) error {
			_, err := store.Once(ctx, other, time.Hour, idle)
			return err
		}),
		"Session": withDeadline(func(ctx context.Context) error {
			s, err := locker.Session(ctx)
			if err != nil {
				return err
			}
			defer s.Close()
			return s.Lock(ctx, other, txlock.Observe(nil))
		}),
		"Locks": withDeadline(func(ctx context.Context) error {
			_, err := locker.Locks(ctx)
			return err
		}),
		"Release": withDeadline(func(ctx context.Context) error { return store.Release(ctx, key, "token") }),
	}
}

// requireOutage makes every call at once, and returns their errors.
func requireOutage(t *testing.T, db *sql.DB) map[string]error {
	t.Helper()
	outcomes := make(chan txlock.Outcome, 8)
	results, errs := make(map[string]func() error), make(map[string]error)
	for name, call := range everyCall(db, func(_ context.Context, e txlock.Event) { outcomes <- e.Outcome }) {
		results[name] = async(t, func() error { return call(t.Context()) })
	}
	for name, result := range results {
		errs[name] = result()
		require.ErrorIs(t, errs[name], txlock.ErrUnavailable, name)
		require.NotErrorIs(t, errs[name], txlock.ErrNotAcquired, name)
	}
	require.Len(t, outcomes, 5)
	for range len(outcomes) {
		require.Equal(t, txlock.OutcomeUnavailable, <-outcomes)
	}
	return errs
}

func TestFullPoolIsNotContention(t *testing.T) {
	eachAtOnce(t, oneOfEach, func(t *testing.T, d *testdb.Database) {
		db := poolOf(t, d, 5)
		for range 5 {
			begin(t, db)
		}
		errs := requireOutage(t, db)
		for _, name := range []string{"Transact", "Do", "lease"} {
			require.ErrorIs(t, errs[name], txlock.ErrTimeout, name)
			require.ErrorContains(t, errs[name], "pool", name)
		}
	})
}

func TestServerThatIsGoneIsNotContention(t *testing.T) {
	eachAtOnce(t, testdb.Direct, func(t *testing.T, d *testdb.Database) {
		d, proxy := d.Proxied(t)
		db := wrapped(t, d)
		tx := begin(t, db)
		require.NoError(t, errors.Join(db.Ping(), proxy.Close()))
		requireOutage(t, db)
		require.ErrorIs(t, txlock.XactLock(t.Context(), tx, key), txlock.ErrUnavailable)
	})
}

func TestSilentServerIsNotContention(t *testing.T) {
	eachAtOnce(t, oneOfEach, func(t *testing.T, d *testdb.Database) {
		d, proxy := d.Proxied(t)
		db := wrapped(t, d)
		tx := begin(t, db)
		require.NoError(t, db.Ping())
		proxy.Silence()
		defer proxy.Cut()
		locked := async(t, func() error { return txlock.XactLock(t.Context(), tx, key, txlock.Timeout(time.Millisecond)) })
		require.ErrorIs(t, requireOutage(t, db)["Transact"], txlock.ErrTimeout)
		err := locked()
		require.ErrorIs(t, err, txlock.ErrUnavailable)
		require.NotErrorIs(t, err, txlock.ErrNotAcquired)
		require.ErrorContains(t, err, "server")
		proxy.Resume()
	})
}

func TestContentionSaysWhereTheTimeWent(t *testing.T) {
	d := testdb.New(t, testdb.PostgresPgx)
	locker, holder := txlock.New(wrapped(t, d)), holding(t, d.Open(t), key)
	giveUp := func() error {
		err := locker.Transact(t.Context(), key, nothing, txlock.Timeout(20*time.Millisecond))
		require.ErrorIs(t, err, txlock.ErrNotAcquired)
		require.NotErrorIs(t, err, txlock.ErrUnavailable)
		return err
	}
	require.ErrorContains(t, giveUp(), "at the server")
	first := lineUp(t, locker, func() error { return locker.Transact(t.Context(), key, nothing) })
	d.Watch(t).AwaitWaiters(1)
	require.ErrorContains(t, giveUp(), "queue")
	require.NoError(t, errors.Join(holder.Commit(), first()))
}

func TestOneWaiterPollsForALeaseAndAReleaseWakesIt(t *testing.T) {
	eachAtOnce(t, oneOfEach, func(t *testing.T, d *testdb.Database) {
		d, proxy := d.Proxied(t)
		db := poolOf(t, d, 3)
		// No waiter would poll a second time within the test.
		store := lease.New(db, lease.RetryEvery(time.Hour), lease.Forever)
		require.NoError(t, store.Migrate(t.Context()))
		held, err := store.Lock(t.Context(), key)
		require.NoError(t, err)
		const waiters = 100
		before, started := proxy.Requests(), make(chan struct{}, waiters)
		done := async(t, func() error {
			return inParallel(waiters, 1, func(int, int) error {
				started <- struct{}{}
				return store.Do(t.Context(), key, func(context.Context, *lease.Lease) error { return nil })
			})
		})
		testdb.Await(t, "one has asked", func() bool { return len(started) == waiters && proxy.Requests() > before && db.Stats().InUse == 0 })
		require.Less(t, proxy.Requests()-before, int64(20))
		require.NoError(t, errors.Join(lease.New(db).Release(t.Context(), key, held.Token), done()))
	})
}
