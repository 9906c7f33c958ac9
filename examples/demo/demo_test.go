package main

import (
	"database/sql"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/txlock/txlock/internal/lock"
	"github.com/txlock/txlock/tests/testdb"
)

func requireLossOnlyWithoutTheLock(t *testing.T, url string) (output string) {
	t.Helper()
	var out strings.Builder
	require.NoError(t, run(t.Context(), &out, url))
	require.Regexp(t, `without the lock: +[1-9]\d* of 800 updates lost`, out.String())
	require.Regexp(t, `with XactLockAll: +0 of 800 updates lost, and the accounts hold \$5000`, out.String())
	require.Contains(t, out.String(), "400 of 400 ran exactly once")
	return out.String()
}

func tables(t *testing.T, d *testdb.Database, db *sql.DB) (n int) {
	t.Helper()
	query := map[lock.Dialect]string{
		lock.Postgres: "SELECT count(*) FROM pg_tables WHERE schemaname = 'public'",
		lock.MySQL:    "SELECT count(*) FROM information_schema.tables WHERE table_schema = database()",
		lock.SQLite:   "SELECT count(*) FROM sqlite_master",
	}[d.Dialect.Family()]
	require.NoError(t, db.QueryRow(query).Scan(&n))
	return n
}

func TestDemoLosesUpdatesOnlyWithoutTheLockAndLeavesNoTable(t *testing.T) {
	targets := []testdb.Target{testdb.PostgresPgx, testdb.BouncerPgx, testdb.MariaDB, testdb.MySQL, testdb.SQLiteModernc}
	testdb.Each(t, targets, func(t *testing.T, d *testdb.Database) {
		witness := d.Witness(t)
		_, err := witness.Exec("CREATE TABLE accounts (id int)")
		require.NoError(t, err)

		output := requireLossOnlyWithoutTheLock(t, d.URL)
		require.Equal(t, d.Dialect == lock.SQLite, strings.Contains(output, "What differs on SQLite"))
		require.Equal(t, 1, tables(t, d, witness))
	})
}

func TestDemoRunsOnEmbeddedSQLite(t *testing.T) {
	embedded, err := embeddedSQLite()
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, embedded.remove()) })
	requireLossOnlyWithoutTheLock(t, "sqlite:"+embedded.DSN)
}

func TestUnusableURLIsRefusedWithoutItsPassword(t *testing.T) {
	for url, cause := range map[string]string{"oracle://u:hunter2@h/db": "no known form", "sqlite::memory:": "need a SQLite file"} {
		err := run(t.Context(), t.Output(), url)
		require.ErrorContains(t, err, cause)
		require.NotContains(t, err.Error(), "hunter2")
	}
}
