package lease_test

import (
	"context"
	"database/sql"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/internal/lock"
	"github.com/txlock/txlock/lease"
	"github.com/txlock/txlock/tests/testdb"
)

var levels = []sql.IsolationLevel{sql.LevelReadCommitted, sql.LevelRepeatableRead, sql.LevelSerializable}

// snapshot returns a transaction that has read.
func (s *site) snapshot(t *testing.T, level sql.IsolationLevel) *sql.Tx {
	t.Helper()
	mustExec(t, s.witness, "CREATE TABLE IF NOT EXISTS accounts (id int)")
	tx := s.begin(t, level)
	require.NoError(t, tx.QueryRow("SELECT count(*) FROM accounts").Scan(new(int)))
	return tx
}

func TestGuardBlocksTakeoverAndNothingHangsBehindIt(t *testing.T) {
	each(t, testdb.All, func(t *testing.T, s *site) {
		ctx := t.Context()
		requireFree(t, s.rival, otherKey)
		l := mustLock(t, s.store, key, lease.TTL(kept))
		tx := s.guarded(t, l)
		require.ErrorIs(t, s.rival.Release(ctx, key, "wrong"), txlock.ErrLockLost)
		require.ErrorIs(t, s.rival.Extend(ctx, key, "wrong", long), txlock.ErrLockLost)
		require.NoError(t, s.rival.Migrate(ctx))
		s.awaitExpiry(t)

		_, err := s.rival.TryLock(ctx, key)
		require.ErrorIs(t, err, txlock.ErrNotAcquired)
		require.Regexp(t, "locked by a transaction|database is busy", err.Error())
		_, err = s.rival.Lock(ctx, key, lease.Timeout(short))
		require.ErrorIs(t, err, txlock.ErrTimeout)
		pruned, err := s.rival.Prune(ctx)
		if s.Dialect == lock.SQLite {
			require.ErrorIs(t, err, txlock.ErrTimeout)
			_, err = s.rival.TryLock(ctx, otherKey)
			require.ErrorIs(t, err, txlock.ErrTimeout)
			require.ErrorIs(t, err, txlock.ErrUnavailable, "nobody holds that key")
		} else {
			require.NoError(t, err)
			require.EqualValues(t, 1, pruned, "only the other key")
			requireFree(t, s.rival, otherKey)
		}

		require.NoError(t, tx.Commit())
		requireFree(t, s.rival, key)
	})
}

func TestGuardRefusesALostLeaseAtEveryLevel(t *testing.T) {
	each(t, testdb.All, func(t *testing.T, s *site) {
		ctx := t.Context()
		refuses := func(tx *sql.Tx, token string) {
			t.Helper()
			require.ErrorIs(t, s.store.Guard(ctx, tx, key, token), txlock.ErrLockLost)
			require.NoError(t, tx.Rollback())
		}
		for _, level := range levels {
			refuses(s.begin(t, level), "no such lease")

			l := mustLock(t, s.store, key)
			refuses(s.begin(t, level), "foreign")
			control, released, replaced := s.snapshot(t, level), s.snapshot(t, level), s.snapshot(t, level)
			require.NoError(t, s.store.Guard(ctx, control, key, l.Token))
			require.NoError(t, control.Commit())

			// The snapshots still show the lease as live.
			require.NoError(t, s.rival.Extend(ctx, key, l.Token, time.Hour))
			require.NoError(t, s.rival.Release(ctx, key, l.Token))
			refuses(released, l.Token)
			next := mustLock(t, s.rival, key, lease.TTL(short))
			refuses(replaced, l.Token)

			expired := s.snapshot(t, level)
			s.awaitExpiry(t)
			refuses(expired, next.Token)
		}
	})
}

func TestGuardSeesARenewalThatItsSnapshotHides(t *testing.T) {
	each(t, testdb.Servers, func(t *testing.T, s *site) {
		mustExec(t, s.witness, "CREATE TABLE accounts (id int)")
		l := mustLock(t, s.store, key, lease.TTL(kept))
		tx, starved := s.snapshot(t, sql.LevelRepeatableRead), s.snapshot(t, sql.LevelRepeatableRead)
		require.NoError(t, s.rival.Extend(t.Context(), key, l.Token, long))
		mustLock(t, s.rival, otherKey, lease.TTL(kept))
		mustLock(t, s.rival, otherKey) // so the first TTL has passed
		require.NoError(t, s.store.Guard(t.Context(), tx, key, l.Token))

		if s.Target == testdb.PostgresPgx {
			s.db.SetMaxIdleConns(0)
			s.db.SetMaxOpenConns(2)
			err := s.store.Guard(t.Context(), starved, key, l.Token)
			require.ErrorIs(t, err, txlock.ErrLockLost)
			require.ErrorContains(t, err, "no other connection")
		}
	})
}

func TestGuardTellsAnOldSnapshotFromALoss(t *testing.T) {
	each(t, engines, func(t *testing.T, s *site) {
		tx := s.snapshot(t, sql.LevelRepeatableRead)
		l := mustLock(t, s.store, key)
		err := s.store.Guard(t.Context(), tx, key, l.Token)
		if s.Dialect.Family() == lock.MySQL && err == nil {
			return // A locking read is not bound by the snapshot.
		}
		require.ErrorIs(t, err, txlock.ErrStaleSnapshot)
		require.NotErrorIs(t, err, txlock.ErrLockLost)
	})
}

func TestGuardNeedsAnOpenTransaction(t *testing.T) {
	each(t, engines, func(t *testing.T, s *site) {
		l := mustLock(t, s.store, key)
		tx := s.guarded(t, l)
		if s.Dialect == lock.Postgres {
			_, err := tx.Exec("SELECT 1/0")
			require.Error(t, err)
			require.ErrorIs(t, s.store.Guard(t.Context(), tx, key, l.Token), txlock.ErrTxAborted)
		}
		require.NoError(t, tx.Rollback())
		require.ErrorIs(t, s.store.Guard(t.Context(), tx, key, l.Token), txlock.ErrNoTransaction)
	})
}

func TestFailedGuardOfAMissingKeyHangsNobody(t *testing.T) {
	each(t, testdb.MySQLs, func(t *testing.T, s *site) {
		requireFree(t, s.store, otherKey)
		s.witness.SetMaxOpenConns(1)
		var before, after int
		require.NoError(t, s.witness.QueryRow("SELECT @@innodb_lock_wait_timeout").Scan(&before))
		tx := s.begin(t, sql.LevelRepeatableRead)
		require.ErrorIs(t, s.store.Guard(t.Context(), tx, key, "token"), txlock.ErrLockLost)
		_, err := s.rival.Once(t.Context(), key, long, func(context.Context) error { return nil })
		require.ErrorIs(t, err, txlock.ErrTimeout, "the job is not silently skipped")
		require.NoError(t, tx.Rollback())
		requireFree(t, s.rival, key)
		require.NoError(t, s.witness.QueryRow("SELECT @@innodb_lock_wait_timeout").Scan(&after))
		require.Equal(t, before, after)
	})
}

func TestExtendBehindAGuardCountsFromItsEnd(t *testing.T) {
	each(t, testdb.All, func(t *testing.T, s *site) {
		l := mustLock(t, s.store, key, lease.TTL(kept))
		tx := s.guarded(t, l)
		extended := make(chan error, 1)
		go func() { extended <- s.store.Extend(t.Context(), key, l.Token, long) }()
		if s.Dialect == lock.Postgres {
			require.NoError(t, <-extended, "it does not wait")
			return
		}
		s.awaitExpiry(t)
		ended := time.Now()
		require.NoError(t, tx.Commit())
		require.NoError(t, <-extended)
		require.False(t, s.live(t)[0].Expires.Before(ended.Add(long).Truncate(time.Millisecond)))
	})
}

func TestClockIsReadAfterAWaitForTheRow(t *testing.T) {
	each(t, testdb.Direct, func(t *testing.T, s *site) {
		l := mustLock(t, s.store, key, lease.TTL(kept))
		blocker, tx := s.begin(t, sql.LevelDefault), s.begin(t, sql.LevelDefault)
		mustExec(t, blocker, "SELECT 1 FROM txlock_leases FOR UPDATE")
		results := make(chan error, 2)
		go func() { results <- s.store.Guard(t.Context(), tx, key, l.Token) }()
		if s.Dialect == lock.Postgres {
			go func() { results <- s.store.Extend(t.Context(), key, l.Token, long) }()
			defer func() { require.ErrorIs(t, <-results, txlock.ErrLockLost) }()
		}
		s.awaitExpiry(t)
		require.NoError(t, blocker.Rollback())
		require.ErrorIs(t, <-results, txlock.ErrLockLost)
	})
}

func TestReleaseWaitsForTheGuard(t *testing.T) {
	each(t, testdb.All, func(t *testing.T, s *site) {
		l := mustLock(t, s.store, key)
		tx := s.guarded(t, l)
		released := make(chan error, 1)
		go func() { released <- s.store.Release(t.Context(), key, l.Token) }()
		ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
		defer cancel()
		_, err := s.rival.Lock(ctx, key)
		require.ErrorIs(t, err, txlock.ErrTimeout)
		require.Empty(t, released)
		require.NoError(t, tx.Commit())
		require.NoError(t, <-released)
		mustLock(t, s.rival, key)
	})
}

func TestGuardReportsItsTransactionsLockTimeout(t *testing.T) {
	each(t, []testdb.Target{testdb.PostgresPgx}, func(t *testing.T, s *site) {
		l := mustLock(t, s.store, key)
		blocker, tx := s.begin(t, sql.LevelDefault), s.begin(t, sql.LevelDefault)
		mustExec(t, blocker, "SELECT 1 FROM txlock_leases FOR UPDATE")
		mustExec(t, tx, "SET LOCAL lock_timeout = 1")
		err := s.store.Guard(t.Context(), tx, key, l.Token)
		require.ErrorIs(t, err, txlock.ErrTimeout)
		require.ErrorIs(t, err, txlock.ErrTxAborted)
	})
}

func TestGuardAndATransactionLockOnItsKeyGoTogether(t *testing.T) {
	each(t, engines, func(t *testing.T, s *site) {
		var err error
		s.db, err = txlock.Open(s.Driver, s.DSN)
		require.NoError(t, err)
		defer s.db.Close()
		tx := s.guarded(t, mustLock(t, s.rival, key))
		require.NoError(t, txlock.XactLock(t.Context(), tx, key, txlock.NoWait))
		require.NoError(t, tx.Commit())
	})
}

func TestRollbackToAnEarlierSavepointDropsTheGuard(t *testing.T) {
	each(t, []testdb.Target{testdb.PostgresPgx}, func(t *testing.T, s *site) {
		l := mustLock(t, s.store, key, lease.TTL(kept))
		tx := s.begin(t, sql.LevelDefault)
		mustExec(t, tx, "SAVEPOINT earlier")
		require.NoError(t, s.store.Guard(t.Context(), tx, key, l.Token))
		mustExec(t, tx, "SAVEPOINT later")
		s.awaitExpiry(t)
		mustExec(t, tx, "ROLLBACK TO SAVEPOINT later")
		requireHeld(t, s.rival, key)
		mustExec(t, tx, "ROLLBACK TO SAVEPOINT earlier")
		requireFree(t, s.rival, key)
	})
}

func TestGuardAfterALongGuardNeedsNoContextFromDo(t *testing.T) {
	each(t, engines[1:], func(t *testing.T, s *site) {
		require.NoError(t, s.store.Do(t.Context(), key, func(_ context.Context, l *lease.Lease) error {
			tx := s.guarded(t, l)
			s.awaitExpiry(t)
			return errors.Join(s.store.Guard(t.Context(), tx, key, l.Token), tx.Commit())
		}, lease.TTL(kept)))
	})
}

func TestGuardNamesAReadOnlyTransaction(t *testing.T) {
	each(t, []testdb.Target{testdb.PostgresPgx}, func(t *testing.T, s *site) {
		l := mustLock(t, s.store, key)
		tx, err := s.db.BeginTx(t.Context(), &sql.TxOptions{ReadOnly: true})
		require.NoError(t, err)
		defer tx.Rollback()
		require.ErrorContains(t, s.store.Guard(t.Context(), tx, key, l.Token), "the transaction is read-only")
	})
}

func TestReleaseBehindAnOpenGuardIsNotTheCallersDeadline(t *testing.T) {
	each(t, []testdb.Target{testdb.PostgresPgx}, func(t *testing.T, s *site) {
		err := s.store.Do(t.Context(), key, func(_ context.Context, l *lease.Lease) error {
			s.guarded(t, l)
			return nil
		})
		require.ErrorContains(t, err, "may stay until it expires")
		require.NotErrorIs(t, err, context.DeadlineExceeded)
	})
}
