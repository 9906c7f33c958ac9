package txlock_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/go-sql-driver/mysql"
	"github.com/stretchr/testify/require"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/internal/lock"
	"github.com/txlock/txlock/tests/servers"
	"github.com/txlock/txlock/tests/testdb"
)

func TestNamedLockCoversThePauseBeforeTheCommit(t *testing.T) {
	testdb.Each(t, testdb.MySQLs, func(t *testing.T, d *testdb.Database) {
		ctx, db, w := t.Context(), wrapped(t, d), withCounter(t, d)
		total := func(section func(*sql.Tx) error) int {
			w.Exec("UPDATE counter SET n = 0")
			require.NoError(t, inParallel(8, 25, func(int, int) error {
				tx, err := db.Begin()
				if err != nil {
					return err
				}
				err = section(tx)
				time.Sleep(time.Millisecond)
				return errors.Join(err, tx.Commit())
			}))
			return w.Int(readCounter)
		}
		require.Equal(t, 200, total(func(tx *sql.Tx) error {
			return txlock.WithXactLock(tx, key, func(tx *sql.Tx) error { return increment(ctx, tx) })
		}))
		name := w.Name(key)
		require.Less(t, total(func(tx *sql.Tx) error {
			_, lockErr := tx.Exec("DO GET_LOCK(?, 60)", name)
			err := increment(ctx, tx)
			_, releaseErr := tx.Exec("DO RELEASE_LOCK(?)", name)
			return errors.Join(lockErr, err, releaseErr)
		}), 200, "releasing before the commit")
	})
}

func TestNamedLocksBelongToOneDatabase(t *testing.T) {
	testdb.Each(t, testdb.MySQLs, func(t *testing.T, d *testdb.Database) {
		holding(t, wrapped(t, d), key)
		require.NoError(t, txlock.XactLock(t.Context(), begin(t, wrapped(t, testdb.New(t, d.Target))), key, txlock.NoWait))

		config, err := mysql.ParseDSN(d.DSN)
		require.NoError(t, err)
		config.DBName = ""
		nowhere := *d
		nowhere.DSN = config.FormatDSN()
		require.ErrorContains(t, txlock.XactLock(t.Context(), begin(t, wrapped(t, &nowhere)), key), "name one in the DSN")
	})
}

// A connection's first lock finds out the name that its later ones use.
func TestLaterLocksFollowTheConnectionsDatabase(t *testing.T) {
	testdb.Each(t, testdb.MySQLs, func(t *testing.T, d *testdb.Database) {
		w, db := d.Watch(t), wrapped(t, d)
		db.SetMaxOpenConns(1)
		var name string
		require.NoError(t, db.QueryRow("SELECT DATABASE()").Scan(&name))
		// The server compares these two as equal.
		twin := strings.ToUpper(name)
		if w.Int("SELECT @@lower_case_table_names") != 0 {
			twin += "_2"
		}
		w.Exec("CREATE DATABASE " + twin)
		defer w.Exec("DROP DATABASE " + twin)
		held := func(database string) bool {
			return w.Int(fmt.Sprintf("SELECT IS_USED_LOCK(CONCAT('txlock:', LEFT(SHA2('%s', 256), 16), ':7')) IS NOT NULL", database)) == 1
		}
		session := 0
		require.NoError(t, db.QueryRow("SELECT CONNECTION_ID()").Scan(&session))
		for _, database := range []string{name, name, twin, twin, name} {
			run(t, db, "USE "+database)
			tx := holding(t, db, txlock.ID(7))
			require.Equal(t, []bool{database == name, database == twin}, []bool{held(name), held(twin)})
			require.NoError(t, tx.Commit())
			require.False(t, held(name) || held(twin))
		}
		require.NoError(t, db.QueryRow("SELECT 1 FROM DUAL WHERE CONNECTION_ID() = ?", session).Scan(new(int)), "each release succeeded")
	})
}

func TestKeyIsFreeAfterAFailedCommitOrRelease(t *testing.T) {
	testdb.Each(t, testdb.MySQLs, func(t *testing.T, d *testdb.Database) {
		w := withCounter(t, d)
		proxied, proxy := d.Proxied(t)
		db := wrapped(t, proxied)
		tx := holding(t, db, key)
		proxy.CutAtCommit()
		require.Error(t, tx.Commit())
		w.AwaitFree(key)

		// In another database the release misses, so only closing frees the lock.
		tx = holding(t, db, key)
		run(t, tx, "UPDATE counter SET n = 5", "USE information_schema")
		require.NoError(t, tx.Commit())
		require.Equal(t, 5, w.Int(readCounter))
		w.AwaitFree(key)
		require.Zero(t, db.Stats().OpenConnections)
	})
}

func TestReadBeforeTheLockIsStaleOnlyAtRepeatableRead(t *testing.T) {
	query := func(text string, args ...any) func(*sql.Tx) error {
		return func(tx *sql.Tx) error { return tx.QueryRow(text, args...).Scan(new(int)) }
	}
	prepared := func(tx *sql.Tx) error {
		stmt, err := tx.Prepare(readCounter)
		if err != nil {
			return err
		}
		return stmt.QueryRow().Scan(new(int))
	}
	const session, next = "SET SESSION TRANSACTION ISOLATION LEVEL ", "SET TRANSACTION ISOLATION LEVEL "
	cases := map[string]struct {
		setUp  []string
		level  sql.IsolationLevel
		before func(*sql.Tx) error
		stale  bool
	}{
		"plain read":        {before: query(readCounter), stale: true},
		"with arguments":    {before: query("SELECT n FROM counter WHERE id = ?", 1), stale: true},
		"prepared":          {before: prepared, stale: true},
		"subquery":          {before: query("SELECT n FROM counter WHERE id = 2 AND n <= (" + readCounter + ") FOR UPDATE"), stale: true},
		"locking read":      {before: query("SELECT n FROM counter WHERE id = 2 FOR UPDATE")},
		"no table":          {before: query("SELECT 1")},
		"level of BeginTx":  {level: sql.LevelReadCommitted, before: prepared},
		"level of session":  {setUp: []string{session + "READ COMMITTED"}, before: prepared},
		"BeginTx overrides": {setUp: []string{session + "READ COMMITTED"}, level: sql.LevelRepeatableRead, before: prepared, stale: true},
		"SET TRANSACTION":   {setUp: []string{session + "READ COMMITTED", next + "repeatable read"}, before: prepared, stale: true},
	}
	testdb.Each(t, testdb.MySQLs, func(t *testing.T, d *testdb.Database) {
		w := withCounter(t, d)
		for name, c := range cases {
			t.Run(name, func(t *testing.T) {
				db := wrapped(t, d)
				db.SetMaxOpenConns(1)
				run(t, db, c.setUp...)
				tx := beginAt(t, db, c.level)
				require.NoError(t, c.before(tx))
				w.Exec("UPDATE counter SET n = n + 1 WHERE id = 1")
				require.Equal(t, c.stale, errors.Is(txlock.XactLock(t.Context(), tx, key), txlock.ErrStaleSnapshot))
				var seen int
				require.NoError(t, tx.QueryRow(readCounter).Scan(&seen))
				require.Equal(t, c.stale, seen != w.Int(readCounter), "the verdict must agree with what the transaction sees")
			})
		}

		tx := holding(t, wrapped(t, d), key)
		run(t, tx, readCounter)
		require.NoError(t, txlock.XactLock(t.Context(), tx, key), "a key held since before the read")
		require.ErrorIs(t, txlock.XactLockAll(t.Context(), tx, []txlock.Key{key, other}), txlock.ErrStaleSnapshot)
		require.True(t, w.Held(key))
	})
}

// loseDeadlock makes tx the victim of a deadlock on counter's rows, in the
// statement that second runs, and returns that statement's error.
func loseDeadlock(t *testing.T, w *testdb.Watcher, tx *sql.Tx, second func() error) error {
	t.Helper()
	run(t, tx, "UPDATE counter SET n = n + 1 WHERE id = 2")
	// InnoDB spares the transaction that has written more.
	winner := begin(t, w.DB)
	for i := range 20 {
		run(t, winner, fmt.Sprintf("INSERT INTO counter VALUES (%d, 0)", 100+i))
	}
	run(t, winner, "UPDATE counter SET n = 0 WHERE id = 1")
	won := async(t, func() error {
		_, err := winner.Exec("UPDATE counter SET n = 0 WHERE id = 2")
		return errors.Join(err, winner.Rollback())
	})
	err := second()
	require.NoError(t, won())
	return err
}

func TestStatementsAfterADeadlockDoNotAutocommit(t *testing.T) {
	const insert = "INSERT INTO counter VALUES (3, 0)"
	testdb.Each(t, testdb.MySQLs, func(t *testing.T, d *testdb.Database) {
		w := withCounter(t, d)
		update := func(tx *sql.Tx) error {
			_, err := tx.Exec("UPDATE counter SET n = ? WHERE id = 1", 1)
			return err
		}
		// The deadlock arrives after the first row, which Scan alone reads.
		laterRow := func(tx *sql.Tx) error {
			return tx.QueryRow("SELECT n FROM counter WHERE id <= 2 ORDER BY id DESC FOR UPDATE").Scan(new(int))
		}
		for _, second := range []func(*sql.Tx) error{update, laterRow} {
			tx := holding(t, wrapped(t, d), key)
			stmt, err := tx.Prepare(insert)
			require.NoError(t, err)
			err = loseDeadlock(t, w, tx, func() error { return second(tx) })
			require.IsType(t, new(mysql.MySQLError), err)
			require.ErrorIs(t, txlock.Classify(err), txlock.ErrDeadlock)

			_, plainErr := tx.Exec(insert)
			_, preparedErr := stmt.Exec()
			for _, err := range []error{plainErr, preparedErr, tx.QueryRow("SELECT 1").Err(), txlock.XactLock(t.Context(), tx, other), tx.Commit()} {
				require.ErrorIs(t, err, txlock.ErrTxAborted)
				require.NotErrorIs(t, err, errors.ErrUnsupported)
			}
			require.Equal(t, 2, w.Int("SELECT COUNT(*) FROM counter"))
			require.False(t, w.Held(key))
		}

		runs := 0
		require.NoError(t, txlock.New(wrapped(t, d)).Transact(t.Context(), key, func(_ context.Context, tx *sql.Tx) error {
			if runs++; runs == 1 {
				require.Error(t, loseDeadlock(t, w, tx, func() error { return update(tx) }))
			}
			return nil
		}, txlock.Retry(1)))
		require.Equal(t, 2, runs, "a deadlock that fn swallowed must fail the commit")

		unwrapped := begin(t, d.Open(t))
		require.Error(t, loseDeadlock(t, w, unwrapped, func() error { return update(unwrapped) }))
		run(t, unwrapped, insert)
		require.NoError(t, unwrapped.Rollback())
		require.Equal(t, 3, w.Int("SELECT COUNT(*) FROM counter"), "without the middleware the insert persists")
	})
}

func TestDeadlockWhilePreparingAbortsTheTransaction(t *testing.T) {
	testdb.Each(t, testdb.MySQLs, func(t *testing.T, d *testdb.Database) {
		w := d.Watch(t)
		w.Exec("CREATE TABLE a (id int)", "CREATE TABLE b (id int)")
		var renamed func() error
		err := txlock.New(wrapped(t, d)).Transact(t.Context(), key, func(_ context.Context, tx *sql.Tx) error {
			run(t, tx, "INSERT INTO b VALUES (1)")
			renamed = async(t, func() error {
				_, err := w.DB.Exec("RENAME TABLE a TO c, c TO a, b TO c, c TO b")
				return err
			})
			testdb.Await(t, "the rename waits", func() bool {
				return w.Int("SELECT COUNT(*) FROM information_schema.processlist WHERE db = DATABASE() AND state LIKE 'Waiting for table%'") > 0
			})
			_, err := tx.Prepare("INSERT INTO a VALUES (?)")
			require.ErrorIs(t, txlock.Classify(err), txlock.ErrDeadlock)
			_, err = tx.Exec("INSERT INTO b VALUES (?)", 2)
			require.ErrorIs(t, err, txlock.ErrTxAborted)
			return nil
		})
		require.ErrorIs(t, err, txlock.ErrTxAborted)
		require.NoError(t, renamed())
		require.Zero(t, w.Int("SELECT COUNT(*) FROM b"))
	})
}

func TestKeyTakenWithAStaleSnapshotIsStillStaleOnReentry(t *testing.T) {
	testdb.Each(t, testdb.MySQLs, func(t *testing.T, d *testdb.Database) {
		withCounter(t, d)
		tx := holding(t, wrapped(t, d), other)
		run(t, tx, readCounter)
		require.NoError(t, txlock.XactLock(t.Context(), tx, other), "it was locked before the read")
		require.NoError(t, txlock.XactLock(t.Context(), tx, key, txlock.AllowStaleSnapshot))
		require.ErrorIs(t, txlock.XactLock(t.Context(), tx, key), txlock.ErrStaleSnapshot)
	})
}

func TestWaitOutlastsTheSessionsStatementLimit(t *testing.T) {
	t.Parallel()
	testdb.Each(t, testdb.MySQLs, func(t *testing.T, d *testdb.Database) {
		limited := d.With("max_execution_time", "200")
		if d.Dialect == lock.MariaDB {
			limited = d.With("max_statement_time", "0.2")
		}
		holder := holding(t, wrapped(t, d), key)
		patient := async(t, func() error { return txlock.New(limited.Open(t)).Do(t.Context(), key, idle) })
		d.Watch(t).AwaitWaiters(1)
		err := txlock.New(limited.Open(t)).Do(t.Context(), key, idle, txlock.Timeout(500*time.Millisecond))
		require.ErrorIs(t, err, txlock.ErrTimeout)
		require.NoError(t, holder.Commit())
		require.NoError(t, patient())
	})
}

// timeOutOnARow returns a transaction in which a row lock wait has timed out.
func timeOutOnARow(t *testing.T, d *testdb.Database) *sql.Tx {
	t.Helper()
	run(t, begin(t, withCounter(t, d).DB), "UPDATE counter SET n = 1 WHERE id = 1")
	tx := begin(t, wrapped(t, d.With("innodb_lock_wait_timeout", "1")))
	_, err := tx.Exec("UPDATE counter SET n = 2 WHERE id = 1")
	require.ErrorIs(t, txlock.Classify(err), txlock.ErrTimeout)
	return tx
}

func TestRowLockTimeoutLeavesTheTransactionUsable(t *testing.T) {
	t.Parallel()
	testdb.Each(t, testdb.MySQLs, func(t *testing.T, d *testdb.Database) {
		tx := timeOutOnARow(t, d)
		run(t, tx, "INSERT INTO counter VALUES (3, 0)")
		require.NoError(t, tx.Commit())
	})
}

// These need settings of the whole server, so they have one of their own.
func TestServerWideSettings(t *testing.T) {
	testdb.Each(t, testdb.MySQLs, func(t *testing.T, shared *testdb.Database) {
		set, err := servers.NewSet()
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, set.Close()) })
		start, variable := set.MySQL, "TXLOCK_MYSQL_DSN"
		flags := []string{"--innodb-rollback-on-timeout", "--performance-schema=OFF"}
		if shared.Dialect == lock.MariaDB {
			start, variable = set.MariaDB, "TXLOCK_MARIADB_DSN"
			flags = append(flags, "--metadata-lock-info=OFF")
		}
		server, err := start(t.Context(), flags...)
		if errors.Is(err, servers.ErrNotInstalled) {
			t.Skip(err)
		}
		require.NoError(t, err)
		t.Setenv(variable, server.DSN)
		d := testdb.New(t, shared.Target)

		t.Run("rollback on timeout aborts", func(t *testing.T) {
			_, err := timeOutOnARow(t, d).Exec("INSERT INTO counter VALUES (3, 0)")
			require.ErrorIs(t, err, txlock.ErrTxAborted)
		})
		t.Run("hidden locks name what is missing", func(t *testing.T) {
			db := wrapped(t, d)
			holding(t, db, key)
			_, err := txlock.New(db).Locks(t.Context())
			require.ErrorIs(t, err, errors.ErrUnsupported)
			require.Regexp(t, "metadata_lock_info plugin|performance_schema", err.Error())
			holders, err := txlock.New(db).Holders(t.Context(), key)
			require.NoError(t, err)
			require.Len(t, holders, 1)
		})
		t.Run("read-only server is a replica", func(t *testing.T) {
			db := wrapped(t, d)
			require.NoError(t, holding(t, db, other).Commit(), "while it was the primary")
			run(t, db, "SET GLOBAL read_only = ON")
			defer run(t, db, "SET GLOBAL read_only = OFF")
			require.ErrorIs(t, txlock.XactLock(t.Context(), begin(t, db), other), txlock.ErrReplica)
			require.ErrorIs(t, txlock.New(db).Do(t.Context(), other, idle), txlock.ErrReplica)
		})
	})
}
