package testdb_test

import (
	"database/sql"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/internal/lock"
	"github.com/txlock/txlock/tests/testdb"
)

func TestWitnessSeesWhatThePoolWrote(t *testing.T) {
	testdb.Each(t, testdb.All, func(t *testing.T, d *testdb.Database) {
		db := d.Open(t)
		_, err := db.Exec("CREATE TABLE pairs (a int, b int)")
		require.NoError(t, err)
		_, err = db.Exec(d.Rebind("INSERT INTO pairs VALUES (?, ?)"), 7, 3)
		require.NoError(t, err)

		var difference int
		require.NoError(t, d.Witness(t).QueryRow("SELECT a - b FROM pairs").Scan(&difference))
		require.Equal(t, 4, difference)
	})
}

func TestDatabaseIsDroppedUnderAnOpenTransaction(t *testing.T) {
	for _, target := range testdb.Servers {
		t.Run(target.Name, func(t *testing.T) {
			other := testdb.New(t, target)
			var dropped *testdb.Database
			t.Run("leaves a transaction open", func(inner *testing.T) {
				dropped = testdb.New(inner, target)
				db := dropped.Open(t)
				_, err := db.Exec("CREATE TABLE rows_held (id int)")
				require.NoError(inner, err)
				tx, err := db.BeginTx(t.Context(), nil)
				require.NoError(inner, err)
				_, err = tx.Exec("INSERT INTO rows_held VALUES (1)")
				require.NoError(inner, err)
			})
			require.Error(t, dropped.Witness(t).Ping())
			require.NoError(t, other.Witness(t).Ping())
		})
	}
}

func TestStandbyHasThePrimarysWrites(t *testing.T) {
	testdb.Each(t, testdb.Postgres, func(t *testing.T, d *testdb.Database) {
		_, err := d.Open(t).Exec("CREATE TABLE replicated AS SELECT 42 AS n")
		require.NoError(t, err)

		var n int
		var recovering bool
		require.NoError(t, d.Standby(t).Open(t).QueryRow("SELECT n, pg_is_in_recovery() FROM replicated").Scan(&n, &recovering))
		require.Equal(t, 42, n)
		require.True(t, recovering)
	})
}

func TestProxyCountsOneRequestForOneStatement(t *testing.T) {
	testdb.Each(t, testdb.Servers, func(t *testing.T, d *testdb.Database) {
		proxied, proxy := d.Proxied(t)
		conn, err := proxied.Open(t).Conn(t.Context())
		require.NoError(t, err)
		defer conn.Close()

		before := proxy.Requests()
		_, err = conn.ExecContext(t.Context(), "SELECT 1")
		require.NoError(t, err)
		require.EqualValues(t, 1, proxy.Requests()-before)
	})
}

func TestCommitCutByTheProxyFailsYetCommits(t *testing.T) {
	testdb.Each(t, testdb.Direct, func(t *testing.T, d *testdb.Database) {
		witness := d.Witness(t)
		_, err := witness.Exec("CREATE TABLE writes (id int)")
		require.NoError(t, err)
		proxied, proxy := d.Proxied(t)
		proxy.CutAtCommit()

		tx, err := proxied.Open(t).BeginTx(t.Context(), &sql.TxOptions{Isolation: sql.LevelReadCommitted})
		require.NoError(t, err)
		_, err = tx.Exec("INSERT INTO writes VALUES (1)")
		require.NoError(t, err)
		require.Error(t, tx.Commit())
		require.Eventually(t, func() bool {
			return witness.QueryRow("SELECT id FROM writes").Scan(new(int)) == nil
		}, time.Minute, 5*time.Millisecond)
	})
}

func TestWithReachesTheDriver(t *testing.T) {
	testdb.Each(t, testdb.All, func(t *testing.T, d *testdb.Database) {
		key, value, query, want := "_busy_timeout", "12", "PRAGMA busy_timeout", "12"
		switch {
		case d.Dialect == lock.Postgres:
			key, value, query, want = "application_name", "a b&c", "SHOW application_name", "a b&c"
		case d.Dialect.Family() == lock.MySQL:
			key, value, query, want = "time_zone", "'+09:00'", "SELECT @@time_zone", "+09:00"
		case d.Target != testdb.SQLiteMattn:
			key, value = "_pragma", "busy_timeout(12)"
		}
		var got string
		changed := d.With(key, value)
		require.NoError(t, d.Open(t).QueryRow(query).Scan(&got))
		require.NotEqual(t, want, got)
		require.NoError(t, changed.Open(t).QueryRow(query).Scan(&got))
		require.Equal(t, want, got)
	})
}

func TestUnsetServerSkipsAndUnreachableServerFails(t *testing.T) {
	child := func(dsn string) (string, error) {
		cmd := exec.Command(os.Args[0], "-test.v", "-test.run=TestWitnessSeesWhatThePoolWrote/mariadb")
		cmd.Env = append(os.Environ(), "TXLOCK_MARIADB_DSN="+dsn)
		output, err := cmd.CombinedOutput()
		return string(output), err
	}
	output, err := child("")
	require.NoError(t, err)
	require.Contains(t, output, "TXLOCK_MARIADB_DSN is not set")

	output, err = child("nobody@unix(" + t.TempDir() + "/absent)/")
	require.Error(t, err)
	require.Contains(t, output, "administering the test server")
}

func TestReadThroughPgpoolIsStaleUntilReplay(t *testing.T) {
	testdb.Each(t, testdb.Pgpools, func(t *testing.T, d *testdb.Database) {
		db, w := d.Open(t), d.Watch(t)
		read := func() (n int) {
			require.NoError(t, db.QueryRow("SELECT n FROM counter").Scan(&n))
			return n
		}
		w.Exec("CREATE TABLE counter AS SELECT 0 AS n")
		d.AwaitReplay(t)
		require.Zero(t, read())

		// A stall between the write and the read would let the standby catch up.
		written := 0
		testdb.Await(t, "a read misses the write before it", func() bool {
			_, err := db.Exec("UPDATE counter SET n = n + 1")
			require.NoError(t, err)
			written++
			return read() < written
		})
		require.Equal(t, written, w.Int("SELECT n FROM counter"))
		d.AwaitReplay(t)
		require.Equal(t, written, read())
	})
}

func TestPgpoolOutlivesATerminatedBackend(t *testing.T) {
	testdb.Each(t, testdb.Pgpools, func(t *testing.T, d *testdb.Database) {
		key := txlock.ID(1)
		tx, err := d.Open(t).BeginTx(t.Context(), nil)
		require.NoError(t, err)
		_, err = tx.Exec("SELECT pg_advisory_xact_lock(1)")
		require.NoError(t, err)
		w := d.Watch(t)
		require.True(t, w.Held(key), "the lock is the primary's")
		w.Terminate(key)
		w.AwaitFree(key)
		require.Error(t, tx.Commit())

		_, err = d.Open(t).Exec("CREATE TABLE afterwards (id int)")
		require.NoError(t, err)
	})
}

func TestLaterDatabaseHasNothingOfAnEarlierOne(t *testing.T) {
	const traces = `SELECT (SELECT count(*) FROM pg_class WHERE relname = 'left_behind')
		+ (SELECT count(*) FROM pg_proc WHERE proname = 'left_behind')
		+ (SELECT count(*) FROM pg_namespace WHERE nspname = 'left behind')
		+ (current_setting('lock_timeout') <> '0')::int`
	for _, statement := range []string{
		"CREATE TABLE left_behind (id int)",
		"CREATE FUNCTION left_behind() RETURNS int LANGUAGE sql AS 'SELECT 1'",
		`CREATE SCHEMA "left behind"`,
		"DO $$ BEGIN EXECUTE format('ALTER DATABASE %I SET lock_timeout = 5', current_database()); END $$",
	} {
		// Several times, since another test may be given the same database.
		for range 3 {
			t.Run("", func(t *testing.T) {
				d := testdb.New(t, testdb.PostgresPgx)
				require.Zero(t, d.Watch(t).Int(traces))
				d.Watch(t).Exec(statement)
				require.Equal(t, 1, d.Watch(t).Int(traces))
			})
		}
	}
}
