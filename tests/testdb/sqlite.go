package testdb

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

const writeAheadSQL = `PRAGMA journal_mode = WAL`

func newSQLite(t testing.TB, target Target) *Database {
	t.Helper()
	skipIfOff(t, "TXLOCK_SQLITE")
	if !slices.Contains(SQLites, target) {
		t.Skip("the build tag othersqlite chooses which SQLite drivers are linked")
	}
	patient := "?_pragma=busy_timeout(60000)"
	if target == SQLiteNcruces {
		// By default its BEGIN takes the write lock, and so would leave nothing to test.
		patient += "&_txlock=deferred"
	}
	if target == SQLiteMattn {
		if !cgoEnabled {
			skip(t, "mattn/go-sqlite3 needs cgo")
		}
		patient = "?_busy_timeout=60000"
	}

	// t.TempDir would put the test's name, with its % and #, into a URI.
	dir, err := os.MkdirTemp("", "txlock-sqlite-")
	require.NoError(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })

	path := filepath.Join(dir, "test.db")
	address := "file:" + path + patient
	administer(t, target.Driver, address, execute(writeAheadSQL))
	return &Database{Target: target, Name: path, DSN: address, DirectDSN: address, URL: "sqlite:" + path}
}
