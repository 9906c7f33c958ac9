package pgxlock_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/pgxlock"
	"github.com/txlock/txlock/tests/testdb"
)

// wrapper hides what its handle is.
type wrapper struct{ pgxlock.Querier }

func TestHandleOutsideATransactionIsRefused(t *testing.T) {
	inEveryMode(t, func(t *testing.T, f fixture) {
		ctx, store := t.Context(), f.locker.Leases()
		require.NoError(t, store.Migrate(ctx))
		held, err := store.TryLock(ctx, key)
		require.NoError(t, err)
		defer func() { require.NoError(t, store.Release(ctx, key, held.Token)) }()
		conn, err := f.pool.Acquire(ctx)
		require.NoError(t, err)
		defer conn.Release()
		ended := f.begin(t, "")
		require.NoError(t, ended.Commit(ctx))

		for name, handle := range map[string]pgxlock.Querier{"pool": f.pool, "pooled connection": conn, "connection": conn.Conn(), "ended": ended} {
			for _, q := range []pgxlock.Querier{handle, wrapper{handle}} {
				_, tryErr := pgxlock.TryXactLock(ctx, q, key)
				for i, err := range []error{
					pgxlock.WithXactLock(ctx, q, key, func(pgxlock.Querier) error { return errOwn }),
					pgxlock.XactLock(ctx, q, key),
					pgxlock.XactLockAll(ctx, q, []txlock.Key{key, txlock.ID(1)}),
					tryErr,
					store.Guard(ctx, pgxlock.Tx(q), key, held.Token),
				} {
					require.ErrorIs(t, err, txlock.ErrNoTransaction, "call %d on %s as %T", i, name, q)
					require.NotErrorIs(t, err, txlock.ErrTxAborted, "call %d on %s as %T", i, name, q)
				}
			}
		}
		require.ErrorIs(t, pgxlock.XactLock(ctx, nil, key), txlock.ErrNoTransaction)
		require.ErrorIs(t, pgxlock.XactLock(ctx, (*pgx.Conn)(nil), key), txlock.ErrNoTransaction)
	})
}

func TestAnyHandleInATransactionLocks(t *testing.T) {
	inEveryMode(t, func(t *testing.T, f fixture) {
		ctx := t.Context()
		conn, err := f.pool.Acquire(ctx)
		require.NoError(t, err)
		defer conn.Release()
		for i := range 6 {
			tx, err := conn.Begin(ctx)
			require.NoError(t, err)
			savepoint, err := tx.Begin(ctx)
			require.NoError(t, err)
			q := []pgxlock.Querier{tx, savepoint, conn, conn.Conn(), wrapper{tx}, wrapper{conn}}[i]

			commit := f.hold(t, addOne)
			require.ErrorIs(t, pgxlock.XactLock(ctx, q, key, txlock.Timeout(5*time.Millisecond)), txlock.ErrTimeout, "%T", q)
			commit()
			require.NoError(t, pgxlock.XactLock(ctx, q, key), "%T", q)
			var n int
			require.NoError(t, tx.QueryRow(ctx, readCounter).Scan(&n))
			require.Equal(t, i+1, n, "%T must see the last holder's write", q)
			require.NoError(t, savepoint.Commit(ctx))
			require.True(t, f.witness.Held(key), "%T", q)
			require.NoError(t, tx.Commit(ctx))
			require.False(t, f.witness.Held(key))
		}
	})
}

func TestAnotherEnginesDialectIsRefused(t *testing.T) {
	f := attach(t, newDatabase(t))
	require.ErrorIs(t, f.locker.Transact(t.Context(), key, increment, txlock.MySQL), errors.ErrUnsupported)
	require.Zero(t, f.witness.Int(readCounter))
}

func TestLockerWithoutAPoolFailsEveryCall(t *testing.T) {
	ctx, locker := t.Context(), pgxlock.New(nil)
	_, sessionErr := locker.Session(ctx)
	_, locksErr := locker.Locks(ctx)
	_, holdersErr := locker.Holders(ctx, key)
	_, onErr := pgxlock.SessionOn(ctx, nil)
	for _, err := range []error{
		locker.Transact(ctx, key, increment), locker.Do(ctx, key, func(context.Context) error { return nil }),
		sessionErr, locksErr, holdersErr, onErr, locker.Leases().Migrate(ctx),
	} {
		require.ErrorContains(t, err, "txlock: ")
	}
}

func TestSessionOnLeavesTheConnectionOpenAndItsOwnLocksAlone(t *testing.T) {
	f := attach(t, newDatabase(t))
	ctx, other := t.Context(), txlock.ID(7)
	conn, err := pgx.Connect(ctx, f.d.DSN)
	require.NoError(t, err)
	defer conn.Close(ctx)
	require.NoError(t, exec(ctx, conn, "SET lock_timeout = '9s'; SELECT pg_advisory_lock(7)"))
	s, err := pgxlock.SessionOn(ctx, conn)
	require.NoError(t, err)

	commit := f.hold(t)
	require.ErrorIs(t, s.Lock(ctx, key, txlock.Timeout(5*time.Millisecond)), txlock.ErrTimeout)
	commit()
	require.NoError(t, errors.Join(s.Lock(ctx, key), s.Lock(ctx, key), s.Lock(ctx, other)))
	require.NoError(t, pgx.BeginFunc(ctx, conn, func(tx pgx.Tx) error { return increment(ctx, tx) }))
	require.True(t, f.witness.Held(key))

	require.NoError(t, s.Close())
	require.False(t, f.witness.Held(key))
	require.True(t, f.witness.Held(other))
	var timeout string
	require.NoError(t, conn.QueryRow(ctx, "SHOW lock_timeout").Scan(&timeout))
	require.Equal(t, "9s", timeout)
}

func TestCancelledSessionLeavesNoLockInThePool(t *testing.T) {
	f := attach(t, newDatabase(t))
	s, err := f.locker.Session(t.Context())
	require.NoError(t, err)
	require.NoError(t, s.Lock(t.Context(), txlock.ID(7)))
	commit := f.hold(t)
	ctx, cancel := context.WithCancel(t.Context())
	result := make(chan error)
	go func() { result <- s.Lock(ctx, key) }()
	f.witness.AwaitWaiters(1)
	cancel()
	require.ErrorIs(t, <-result, txlock.ErrLockLost)
	commit()
	f.witness.AwaitFree(txlock.ID(7))
	f.witness.AwaitFree(key)
}

func TestDoReportsALostConnection(t *testing.T) {
	f := attach(t, newDatabase(t))
	require.ErrorIs(t, f.locker.Do(t.Context(), key, func(context.Context) error {
		f.witness.Terminate(key)
		f.witness.AwaitFree(key)
		return nil
	}), txlock.ErrLockLost)
	require.NoError(t, f.locker.Transact(t.Context(), key, increment))
}

func TestGuardKeepsAnExpiredLeaseFromOthersUntilTheCommit(t *testing.T) {
	f := attach(t, newDatabase(t))
	ctx, store := t.Context(), f.locker.Leases()
	require.NoError(t, store.Migrate(ctx))
	held, err := store.TryLock(ctx, key)
	require.NoError(t, err)
	require.NoError(t, f.locker.Transact(ctx, txlock.ID(1), func(ctx context.Context, tx pgx.Tx) error {
		require.NoError(t, store.Guard(ctx, pgxlock.Tx(wrapper{tx}), key, held.Token))
		require.NoError(t, store.Extend(ctx, key, held.Token, 100*time.Millisecond))
		testdb.Await(t, "the lease has expired", func() bool {
			listed, err := store.List(ctx)
			return err == nil && len(listed) == 0
		})
		_, err := store.TryLock(ctx, key)
		require.ErrorIs(t, err, txlock.ErrNotAcquired)
		return nil
	}))
	_, err = store.TryLock(ctx, key)
	require.NoError(t, err)
}
