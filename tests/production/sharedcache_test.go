package production_test

import (
	"context"
	"crypto/rand"
	"database/sql"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/tests/testdb"
)

// eachSharedCache runs fn on pools whose connections share one cache.
func eachSharedCache(t *testing.T, txlockParameter string, fn func(t *testing.T, db *sql.DB)) {
	testdb.EachInParallel(t, []testdb.Target{testdb.SQLiteModernc, testdb.SQLiteMattn}, func(t *testing.T, file *testdb.Database) {
		for _, opening := range []string{"sql.Open", "txlock.Open"} {
			for place, dsn := range map[string]string{"memory": "file:" + rand.Text() + "?mode=memory", "file": testdb.New(t, file.Target).DSN} {
				t.Run(opening+"/"+place, func(t *testing.T) {
					d := &testdb.Database{Target: file.Target, DSN: dsn + "&cache=shared&_txlock=" + txlockParameter}
					db := d.Open(t)
					if opening == "txlock.Open" {
						db = wrapped(t, d)
					}
					run(t, db, "CREATE TABLE counter (id int PRIMARY KEY, n int NOT NULL)", "INSERT INTO counter VALUES (1, 0)", "CREATE TABLE other (n int)")
					fn(t, db)
				})
			}
		}
	})
}

// requireLimitsKept checks take against a holder, which it then commits.
func requireLimitsKept(t *testing.T, holder *sql.Tx, take func(context.Context, txlock.Timeout) error) {
	t.Helper()
	// A call that ignores its limit gets the lock, instead of hanging the test.
	defer time.AfterFunc(20*time.Second, func() { _ = holder.Rollback() }).Stop()
	err := take(t.Context(), txlock.NoWait)
	require.ErrorIs(t, err, txlock.ErrNotAcquired)
	require.NotErrorIs(t, err, txlock.ErrTimeout)
	err = take(t.Context(), txlock.Timeout(100*time.Millisecond))
	require.ErrorIs(t, err, txlock.ErrTimeout)
	require.NotErrorIs(t, err, txlock.ErrTxAborted)
	require.NotErrorIs(t, err, txlock.ErrUnavailable)

	ctx, cancel := context.WithCancel(t.Context())
	time.AfterFunc(20*time.Millisecond, cancel)
	require.ErrorIs(t, take(ctx, txlock.Forever), context.Canceled)

	time.AfterFunc(100*time.Millisecond, func() { _ = holder.Commit() })
	require.NoError(t, take(t.Context(), txlock.Timeout(long)))
}

func requireCounter(t *testing.T, db *sql.DB, want int) {
	t.Helper()
	var n int
	require.NoError(t, db.QueryRow(readCounter).Scan(&n))
	require.Equal(t, want, n)
}

func TestXactLockKeepsItsLimitsOnASharedCache(t *testing.T) {
	eachSharedCache(t, "deferred", func(t *testing.T, db *sql.DB) {
		holder, tx := begin(t, db, sql.LevelDefault), begin(t, db, sql.LevelDefault)
		run(t, tx, "SAVEPOINT earlier", "SELECT * FROM other")
		require.NoError(t, txlock.XactLock(t.Context(), holder, key, txlock.SQLite, txlock.NoWait), "a reader holds no lock")
		run(t, holder, addOne)
		requireLimitsKept(t, holder, func(ctx context.Context, limit txlock.Timeout) error {
			return txlock.XactLock(ctx, tx, key, txlock.SQLite, limit)
		})
		run(t, tx, addOne, "RELEASE earlier") // It is still the same transaction.
		require.NoError(t, tx.Commit())
		requireCounter(t, db, 2)
	})
}

func TestTransactKeepsItsLimitsOnASharedCache(t *testing.T) {
	t.Parallel()
	for _, mode := range []string{"deferred", "immediate"} {
		t.Run(mode, func(t *testing.T) {
			eachSharedCache(t, mode, func(t *testing.T, db *sql.DB) {
				holder := begin(t, db, sql.LevelDefault)
				run(t, holder, addOne) // A writer need not know of txlock.
				requireLimitsKept(t, holder, func(ctx context.Context, limit txlock.Timeout) error {
					return txlock.New(db).Transact(ctx, key, increment, limit)
				})
				requireCounter(t, db, 2)
			})
		})
	}
}
