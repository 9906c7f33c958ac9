package txlock_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/internal/lock"
	"github.com/txlock/txlock/tests/testdb"
)

func notRun(t *testing.T) func(*sql.Tx) error {
	return func(*sql.Tx) error {
		t.Error("fn ran without the lock")
		return nil
	}
}

func TestKilledClientReleasesItsLock(t *testing.T) {
	testdb.Each(t, testdb.All, func(t *testing.T, d *testdb.Database) {
		w, h := d.Watch(t), startHolder(t, d, "xact")
		require.Equal(t, "held", h.line())
		require.True(t, w.Held(key))
		require.NoError(t, h.Kill())
		w.AwaitFree(key)
	})
}

func TestBadArgumentsNameTheCause(t *testing.T) {
	ctx, db := t.Context(), wrapped(t, testdb.New(t, testdb.SQLiteModernc))
	tx, locker := begin(t, db), txlock.New(db)
	var noContext context.Context
	_, noSession := txlock.New(nil).Session(ctx)
	_, noLocks := txlock.New(db, txlock.Dialect(9)).Locks(ctx)
	_, noHolders := locker.Holders(ctx, txlock.Key{})
	for cause, err := range map[string]error{
		"transaction is nil":  txlock.WithXactLock(nil, key, notRun(t)),
		"fn is nil":           txlock.WithXactLock(tx, key, nil),
		"context is nil":      txlock.XactLock(noContext, tx, key),
		"Mode(7)":             txlock.XactLock(ctx, tx, key, txlock.Mode(7)),
		"Dialect(9)":          noLocks,
		"Retry(-1)":           locker.Transact(ctx, key, nothing, txlock.Retry(-1)),
		"MaxWaiters(-1)":      locker.Transact(ctx, key, nothing, txlock.MaxWaiters(-1)),
		"LossTimeout(0s)":     locker.Do(ctx, key, idle, txlock.LossTimeout(0)),
		`"counter": fn is ni`: locker.Transact(ctx, key, nil),
		"has no database":     (*txlock.Locker)(nil).Do(ctx, key, idle),
		"session: the Locker": noSession,
		"key is zero":         noHolders,
	} {
		require.ErrorContains(t, err, cause)
	}
	require.ErrorIs(t, txlock.XactLock(ctx, nil, key), txlock.ErrNoTransaction)
	require.NoError(t, txlock.XactLock(ctx, tx, key, nil), "a nil option is none")
}

func TestWrongDialectSaysWhatToPass(t *testing.T) {
	testdb.Each(t, testdb.All, func(t *testing.T, d *testdb.Database) {
		ctx, right := t.Context(), txlock.Dialect(d.Dialect.Family())
		for _, db := range []*sql.DB{d.Open(t), wrapped(t, d)} {
			for _, wrong := range []txlock.Dialect{txlock.Postgres, txlock.MySQL, txlock.SQLite} {
				if wrong == right {
					continue
				}
				tx := begin(t, db)
				err := txlock.WithXactLock(tx, key, notRun(t), wrong)
				require.ErrorIs(t, err, errors.ErrUnsupported, wrong)
				require.Regexp(t, "pass txlock."+right.String()+`|txlock.Open\("mysql"`, err.Error())
				require.Equal(t, errors.Is(err, txlock.ErrTxAborted), tx.Commit() != nil, err)

				require.ErrorContains(t, txlock.New(db, wrong).Transact(ctx, key, nothing), "pass txlock."+right.String())
			}
		}

		tx := begin(t, d.Open(t))
		if d.Dialect != lock.Postgres {
			require.ErrorContains(t, txlock.XactLock(ctx, tx, key), "pass txlock."+right.String())
		}
		err := txlock.XactLock(ctx, tx, key, txlock.Dialect(d.Dialect))
		if right != txlock.MySQL {
			require.NoError(t, err)
			return
		}
		for _, err := range []error{err, txlock.New(d.Open(t)).Transact(ctx, key, nothing)} {
			require.ErrorIs(t, err, errors.ErrUnsupported)
			require.ErrorContains(t, err, `txlock.Open("mysql", dsn)`)
		}
	})
}

func TestThousandsOfShortWaitsLeaveNoLock(t *testing.T) {
	testdb.Each(t, testdb.Direct, func(t *testing.T, d *testdb.Database) {
		db, w := wrapped(t, d), d.Watch(t)
		// The server says whether this very session holds the key.
		holds := "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND granted AND pid = pg_backend_pid()"
		if d.Dialect != lock.Postgres {
			holds = fmt.Sprintf("SELECT IS_USED_LOCK('%s') <=> CONNECTION_ID()", w.Name(key))
		}
		var outcomes [4][2]int
		require.NoError(t, inParallel(len(outcomes), 600, func(worker, round int) error {
			tx, err := db.Begin()
			if err != nil {
				return err
			}
			defer tx.Rollback()
			ctx, timeout := t.Context(), txlock.Timeout(time.Millisecond)
			if round%2 == 0 {
				var cancel context.CancelFunc
				ctx, cancel = context.WithTimeout(ctx, time.Millisecond)
				defer cancel()
				timeout = txlock.Forever
			}
			ran, held := 0, 0
			err = txlock.WithXactLockContext(ctx, tx, key, func(*sql.Tx) error {
				ran = 1
				time.Sleep(500 * time.Microsecond)
				return nil
			}, timeout)
			if err != nil && (!errors.Is(err, txlock.ErrTimeout) || errors.Is(err, txlock.ErrTxAborted)) {
				return err
			}
			if err := tx.QueryRow(holds).Scan(&held); err != nil || held != ran {
				return errors.Join(err, fmt.Errorf("fn ran %d times with %d locks held", ran, held))
			}
			outcomes[worker][ran]++
			return tx.Commit()
		}))
		var timedOut, acquired int
		for _, o := range outcomes {
			timedOut, acquired = timedOut+o[0], acquired+o[1]
		}
		require.Positive(t, timedOut)
		require.Positive(t, acquired)
		require.False(t, w.Held(key))
	})
}

func TestDeadlockSaysWhetherTheTransactionEnded(t *testing.T) {
	testdb.Each(t, testdb.Direct, func(t *testing.T, d *testdb.Database) {
		db, w := wrapped(t, d), d.Watch(t)
		for _, timeout := range []txlock.Timeout{txlock.Forever, txlock.Timeout(time.Minute)} {
			cross := func(tx *sql.Tx, key txlock.Key) error {
				err := txlock.XactLock(t.Context(), tx, key, timeout)
				if aborted := tx.Commit() != nil; aborted != errors.Is(err, txlock.ErrTxAborted) {
					return fmt.Errorf("aborted is %v after: %v", aborted, err)
				}
				return err
			}
			a, b := holding(t, db, key), holding(t, db, other)
			first := async(t, func() error { return cross(a, other) })
			w.AwaitWaiters(1)
			err := errors.Join(cross(b, key), first())
			require.ErrorIs(t, err, txlock.ErrDeadlock)
			require.Equal(t, d.Dialect == lock.Postgres && timeout == txlock.Forever, errors.Is(err, txlock.ErrTxAborted))
			require.False(t, w.Held(key) || w.Held(other))
		}
	})
}

func TestSilentServerEndsABoundedWait(t *testing.T) {
	t.Parallel()
	testdb.Each(t, []testdb.Target{testdb.PostgresPgx, testdb.MariaDB}, func(t *testing.T, d *testdb.Database) {
		d, proxy := d.Proxied(t)
		tx := begin(t, wrapped(t, d))
		proxy.Silence()
		defer proxy.Cut()
		err := txlock.WithXactLock(tx, key, notRun(t), txlock.Timeout(time.Millisecond))
		require.ErrorIs(t, err, txlock.ErrTimeout)
		require.ErrorIs(t, err, txlock.ErrTxAborted)
		proxy.Resume()
	})
}

func TestCancelledLockSaysTrulyWhetherTheTransactionEnded(t *testing.T) {
	targets := []testdb.Target{testdb.PostgresPgx, testdb.PostgresPq, testdb.MariaDB, testdb.SQLiteModernc}
	testdb.Each(t, targets, func(t *testing.T, d *testdb.Database) {
		db, cancelled := wrapped(t, d), 0
		for i := int64(0); i < 200 || cancelled == 0; i++ {
			tx, err := db.Begin()
			if err != nil {
				continue // A late cancel request can strike the next statement.
			}
			ctx, cancel := context.WithCancel(t.Context())
			time.AfterFunc(time.Duration(i%100)*4*time.Microsecond, cancel)
			if err = txlock.XactLock(ctx, tx, txlock.ID(i)); errors.Is(err, context.Canceled) {
				cancelled++
				require.Equal(t, errors.Is(err, txlock.ErrTxAborted), tx.Commit() != nil, err)
			}
			_ = tx.Rollback()
		}
	})
}
