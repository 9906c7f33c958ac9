package txlocktest_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/DATA-DOG/go-sqlmock"
	"github.com/stretchr/testify/require"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/lease"
	"github.com/txlock/txlock/txlocktest"
)

var leaseKey = txlock.Name("import")

type leaseMock struct {
	sqlmock.Sqlmock
	db    *sql.DB
	store *lease.Store
	opts  []lease.StoreOption
}

// eachLeaseMock runs fn for every dialect and matcher, on both kinds of mock.
func eachLeaseMock(t *testing.T, fn func(t *testing.T, m leaseMock)) {
	for name, matcher := range map[string]sqlmock.QueryMatcher{"regexp": sqlmock.QueryMatcherRegexp, "equal": sqlmock.QueryMatcherEqual} {
		for dialect := txlock.Postgres; dialect <= txlock.SQLite; dialect++ {
			t.Run(fmt.Sprint(name, "/", dialect, "/sqlmock.New"), func(t *testing.T) {
				db, mock, err := sqlmock.New(sqlmock.QueryMatcherOption(matcher))
				require.NoError(t, err)
				defer db.Close()
				var opts []lease.StoreOption
				if dialect != txlock.Postgres {
					opts = []lease.StoreOption{lease.Dialect(dialect), lease.Table("a(b|")}
				}
				fn(t, leaseMock{mock, db, lease.New(db, opts...), opts})
			})
			t.Run(fmt.Sprint(name, "/", dialect, "/txlocktest.New"), func(t *testing.T) {
				db, mock, err := txlocktest.New(dialect, matcher)
				require.NoError(t, err)
				defer db.Close()
				fn(t, leaseMock{mock, db, lease.New(db), nil})
			})
		}
	}
}

func TestEveryLeaseCallHasAnExpectation(t *testing.T) {
	eachLeaseMock(t, func(t *testing.T, m leaseMock) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		listed := []lease.Info{{Key: leaseKey, Fence: 7, Acquired: time.Unix(1, 0).UTC(), Expires: time.Unix(2, 0).UTC()}}
		txlocktest.ExpectLeaseMigrate(m.Sqlmock, m.opts...)
		txlocktest.ExpectLeaseLock(m.Sqlmock, leaseKey, m.opts...).WillHaveFence(7)
		txlocktest.ExpectLeaseExtend(m.Sqlmock, leaseKey, m.opts...)
		m.ExpectBegin()
		txlocktest.ExpectLeaseGuard(m.Sqlmock, leaseKey, m.opts...)
		m.ExpectCommit()
		txlocktest.ExpectLeaseList(m.Sqlmock, listed, m.opts...)
		txlocktest.ExpectLeaseRelease(m.Sqlmock, leaseKey, m.opts...).WithToken("token")
		txlocktest.ExpectLeaseDo(m.Sqlmock, leaseKey, m.opts...)
		txlocktest.ExpectLeaseRelease(m.Sqlmock, leaseKey, m.opts...)
		txlocktest.ExpectLeaseOnce(m.Sqlmock, leaseKey, m.opts...)
		txlocktest.ExpectLeaseOnceDone(m.Sqlmock, leaseKey, m.opts...)
		txlocktest.ExpectLeasePrune(m.Sqlmock, m.opts...)

		require.NoError(t, m.store.Migrate(ctx))
		l, err := m.store.Lock(ctx, leaseKey)
		require.NoError(t, err)
		require.EqualValues(t, 7, l.Fence)
		require.NoError(t, m.store.Extend(ctx, leaseKey, l.Token, time.Hour))
		tx, err := m.db.Begin()
		require.NoError(t, err)
		require.NoError(t, m.store.Guard(ctx, tx, leaseKey, l.Token))
		require.NoError(t, tx.Commit())
		leases, err := m.store.List(ctx)
		require.NoError(t, err)
		require.Equal(t, listed, leases)
		require.NoError(t, m.store.Release(ctx, leaseKey, "token"))
		require.NoError(t, m.store.Do(ctx, leaseKey, func(context.Context, *lease.Lease) error { return nil }))
		ran, err := m.store.Once(ctx, leaseKey, time.Minute, func(context.Context) error { return nil })
		require.NoError(t, err)
		require.True(t, ran)
		_, err = m.store.Prune(ctx)
		require.NoError(t, err)
		require.NoError(t, m.ExpectationsWereMet())
	})
}

func TestLeaseCallsCanBeMadeToFail(t *testing.T) {
	eachLeaseMock(t, func(t *testing.T, m leaseMock) {
		ctx, broken := t.Context(), errors.New("broken")
		txlocktest.ExpectLeaseLock(m.Sqlmock, leaseKey, m.opts...).WillBeBusy()
		txlocktest.ExpectLeaseLock(m.Sqlmock, leaseKey, m.opts...).WillTimeOut()
		txlocktest.ExpectLeaseExtend(m.Sqlmock, leaseKey, m.opts...).WillReturnError(broken)
		txlocktest.ExpectLeaseDo(m.Sqlmock, leaseKey, m.opts...)
		txlocktest.ExpectLeaseRelease(m.Sqlmock, leaseKey, m.opts...).WillBeLost()
		txlocktest.ExpectLeaseOnce(m.Sqlmock, leaseKey, m.opts...).WillBeBusy()
		txlocktest.ExpectLeaseOnce(m.Sqlmock, leaseKey, m.opts...)
		txlocktest.ExpectLeaseRelease(m.Sqlmock, leaseKey, m.opts...)
		m.ExpectBegin()
		txlocktest.ExpectLeaseGuard(m.Sqlmock, leaseKey, m.opts...).WillBeLost()
		m.ExpectRollback()

		_, err := m.store.TryLock(ctx, leaseKey)
		require.ErrorIs(t, err, txlock.ErrNotAcquired)
		_, err = m.store.Lock(ctx, leaseKey)
		require.ErrorIs(t, err, txlock.ErrTimeout)
		require.ErrorIs(t, m.store.Extend(ctx, leaseKey, "token", time.Hour), broken)
		require.ErrorIs(t, m.store.Do(ctx, leaseKey, func(context.Context, *lease.Lease) error { return nil }), txlock.ErrLockLost)
		ran, err := m.store.Once(ctx, leaseKey, time.Hour, func(context.Context) error { return broken })
		require.NoError(t, err)
		require.False(t, ran)
		_, err = m.store.Once(ctx, leaseKey, time.Hour, func(context.Context) error { return broken })
		require.Equal(t, broken, err)
		tx, err := m.db.Begin()
		require.NoError(t, err)
		require.ErrorIs(t, m.store.Guard(ctx, tx, leaseKey, "token"), txlock.ErrLockLost)
		require.NoError(t, tx.Rollback())
		require.NoError(t, m.ExpectationsWereMet())
	})
}

func TestWrongLeaseKeyTokenOrCallFailsTheTest(t *testing.T) {
	for name, call := range map[string]func(context.Context, *lease.Store) error{
		"key":   func(ctx context.Context, s *lease.Store) error { return s.Release(ctx, txlock.Name("other"), "token") },
		"token": func(ctx context.Context, s *lease.Store) error { return s.Release(ctx, leaseKey, "other") },
		"call":  func(ctx context.Context, s *lease.Store) error { return s.Extend(ctx, leaseKey, "token", time.Hour) },
	} {
		t.Run(name, func(t *testing.T) {
			eachLeaseMock(t, func(t *testing.T, m leaseMock) {
				txlocktest.ExpectLeaseRelease(m.Sqlmock, leaseKey, m.opts...).WithToken("token")
				require.Error(t, call(t.Context(), m.store))
				require.ErrorContains(t, m.ExpectationsWereMet(), `lease "import"`)
			})
		})
	}
	eachLeaseMock(t, func(t *testing.T, m leaseMock) {
		txlocktest.ExpectLeaseLock(m.Sqlmock, leaseKey, m.opts...)
		_, err := m.store.Lock(t.Context(), txlock.Name("other"))
		require.Error(t, err)
		require.Error(t, m.ExpectationsWereMet())
	})
}

func TestWrongLeaseTableOrEmptyTokenFailsTheTest(t *testing.T) {
	eachLeaseMock(t, func(t *testing.T, m leaseMock) {
		txlocktest.ExpectLeaseLock(m.Sqlmock, leaseKey, append(m.opts, lease.Table("right"))...)
		_, err := m.store.Lock(t.Context(), leaseKey)
		require.Error(t, err)
		require.Error(t, m.ExpectationsWereMet())
	})
	eachLeaseMock(t, func(t *testing.T, m leaseMock) {
		txlocktest.ExpectLeaseRelease(m.Sqlmock, leaseKey, m.opts...)
		require.Error(t, m.store.Release(t.Context(), leaseKey, ""))
		require.Error(t, m.ExpectationsWereMet())
	})
}

func TestMeaninglessLeaseExpectationPanics(t *testing.T) {
	db, mock, err := sqlmock.New()
	require.NoError(t, err)
	defer db.Close()
	require.Panics(t, func() { txlocktest.ExpectLeaseLock(mock, txlock.Key{}) })
	require.Panics(t, func() { txlocktest.ExpectLeaseLock(mock, leaseKey).WithToken("token") })
	require.Panics(t, func() { txlocktest.ExpectLeaseRelease(mock, leaseKey).WillHaveFence(1) })
}
