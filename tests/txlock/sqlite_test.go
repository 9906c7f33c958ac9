package txlock_test

import (
	"context"
	"database/sql"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/tests/testdb"
)

func TestSQLiteReaderDoesNotWaitForTheWriter(t *testing.T) {
	testdb.Each(t, testdb.SQLites, func(t *testing.T, d *testdb.Database) {
		for _, journal := range []string{"WAL", "DELETE"} {
			db, err := sql.Open(d.Driver, "file:"+t.TempDir()+"/db?_txlock=deferred")
			require.NoError(t, err)
			defer db.Close()
			run(t, db, "PRAGMA journal_mode = "+journal, "CREATE TABLE counter (id int, n int)", "INSERT INTO counter VALUES (1, 0)")
			reader, writer := begin(t, db), begin(t, db)
			run(t, reader, readCounter)
			require.NoError(t, txlock.XactLock(t.Context(), writer, key, txlock.SQLite))
			require.ErrorIs(t, txlock.XactLock(t.Context(), reader, key, txlock.SQLite), txlock.ErrStaleSnapshot, journal)
			require.NoError(t, writer.Rollback())
			require.NoError(t, txlock.XactLock(t.Context(), reader, key, txlock.SQLite), "nothing was written in between")
		}
	})
}

func TestStatementsAfterSQLiteRollsBackDoNotAutocommit(t *testing.T) {
	testdb.Each(t, testdb.SQLites, func(t *testing.T, d *testdb.Database) {
		w, db := withCounter(t, d), wrapped(t, d)
		tx := holding(t, db, key)
		_, err := tx.Exec("INSERT INTO counter VALUES (1, 0)")
		require.Error(t, err)
		run(t, tx, "UPDATE counter SET n = 1")
		_, err = tx.Exec("INSERT OR ROLLBACK INTO counter VALUES (1, 0)")
		require.Error(t, err)
		_, err = tx.Exec("UPDATE counter SET n = 2")
		require.ErrorIs(t, err, txlock.ErrTxAborted)
		require.NoError(t, tx.Rollback())
		require.Zero(t, w.Int(readCounter))
		require.NoError(t, holding(t, db, key).Commit())
	})
}

func TestTransactWithoutTheMiddlewareReportsSQLitesRollback(t *testing.T) {
	testdb.Each(t, testdb.SQLites, func(t *testing.T, d *testdb.Database) {
		w := withCounter(t, d)
		err := txlock.New(d.Open(t)).Transact(t.Context(), key, func(_ context.Context, tx *sql.Tx) error {
			_, err := tx.Exec("INSERT OR ROLLBACK INTO counter VALUES (1, 0)")
			require.Error(t, err)
			run(t, tx, "UPDATE counter SET n = 2")
			return nil
		})
		require.Equal(t, 2, w.Int(readCounter))
		require.ErrorIs(t, err, txlock.ErrLockLost)
		require.NotErrorIs(t, err, txlock.ErrTxAborted)
		require.ErrorContains(t, err, "txlock.Open")
	})
}

func TestTransactHonoursItsLimitWhenBeginTakesTheWriteLock(t *testing.T) {
	testdb.Each(t, testdb.SQLites, func(t *testing.T, d *testdb.Database) {
		eachOpening(t, d.With("_txlock", "immediate"), func(t *testing.T, db *sql.DB) {
			db.SetMaxOpenConns(1)
			locker, holder := txlock.New(db), holding(t, wrapped(t, d), key)
			// The busy timeout is longer than async waits.
			err := async(t, func() error { return locker.Transact(t.Context(), key, nothing, txlock.NoWait) })()
			require.ErrorIs(t, err, txlock.ErrNotAcquired)
			require.NotErrorIs(t, err, txlock.ErrTimeout)
			err = async(t, func() error { return locker.Transact(t.Context(), key, nothing, txlock.Timeout(20*time.Millisecond)) })()
			require.ErrorIs(t, err, txlock.ErrTimeout)

			waiter := async(t, func() error { return locker.Transact(t.Context(), key, nothing) })
			testdb.Await(t, "the waiter polls", func() bool { return db.Stats().InUse == 1 })
			require.NoError(t, holder.Commit())
			require.NoError(t, waiter())
			var timeout int
			require.NoError(t, db.QueryRow("PRAGMA busy_timeout").Scan(&timeout))
			require.Equal(t, 60000, timeout)
		})
	})
}
