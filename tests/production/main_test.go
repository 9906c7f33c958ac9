// Package production_test runs txlock on servers as production has them: switched
// over, without their standby, and under other settings than the defaults.
package production_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/internal/lock"
	"github.com/txlock/txlock/lease"
	"github.com/txlock/txlock/tests/servers"
	"github.com/txlock/txlock/tests/testdb"
)

var set *servers.Set

func TestMain(m *testing.M) {
	var err error
	if set, err = servers.NewSet(); err != nil {
		panic(err)
	}
	code := m.Run()
	if err := set.Close(); err != nil {
		fmt.Println(err)
		code = 1
	}
	os.Exit(code)
}

var key, otherKey = txlock.Name("nightly-report"), txlock.Name("other")

// long is the limit of a test's waits.
const long = time.Minute

// A privateServer starts when a test first needs it, and serves the later ones too.
type privateServer func() (*servers.Server, error)

func onDemand(start func(*servers.Set, context.Context, ...string) (*servers.Server, error), flags ...string) privateServer {
	return sync.OnceValues(func() (*servers.Server, error) { return start(set, context.Background(), flags...) })
}

// privateServers have settings that the shared ones must not.
var privateServers = map[lock.Dialect]privateServer{
	// A session that turns synchronous_commit on waits for a standby that never comes.
	lock.Postgres: onDemand((*servers.Set).Postgres, "--synchronous_standby_names=away", "--synchronous_commit=local"),
	lock.MariaDB:  onDemand((*servers.Set).MariaDB, "--log-bin", "--innodb-buffer-pool-size=6M"),
	lock.MySQL:    onDemand((*servers.Set).MySQL, "--log-bin", "--sync-binlog=0"),
}

var variables = map[lock.Dialect]string{lock.Postgres: "TXLOCK_POSTGRES_DSN", lock.MariaDB: "TXLOCK_MARIADB_DSN", lock.MySQL: "TXLOCK_MYSQL_DSN"}

// database returns a new database on the server. A test that calls it cannot be
// parallel, so it has the server to itself.
func (p privateServer) database(t *testing.T, target testdb.Target) *testdb.Database {
	t.Helper()
	variable := variables[target.Dialect]
	if dsn := os.Getenv(variable); dsn == "" || dsn == "off" {
		t.Skip(variable + " does not ask for this engine")
	}
	server, err := p()
	if errors.Is(err, servers.ErrNotInstalled) {
		t.Skip(err)
	}
	require.NoError(t, err)
	t.Setenv(variable, server.DSN)
	return testdb.New(t, target)
}

func private(t *testing.T, target testdb.Target) *testdb.Database {
	t.Helper()
	return privateServers[target.Dialect].database(t, target)
}

// withTables gives d the lease table and a counter.
func withTables(t *testing.T, d *testdb.Database) *testdb.Database {
	t.Helper()
	db := d.Witness(t)
	run(t, db, "CREATE TABLE counter (id int PRIMARY KEY, n int NOT NULL)", "INSERT INTO counter VALUES (1, 0), (2, 0)")
	require.NoError(t, lease.New(db).Migrate(t.Context()))
	require.NoError(t, db.Close())
	return d
}

const (
	readCounter = "SELECT n FROM counter WHERE id = 1"
	addOne      = "UPDATE counter SET n = n + 1 WHERE id = 1"
)

func increment(ctx context.Context, tx *sql.Tx) error {
	_, err := tx.ExecContext(ctx, addOne)
	return err
}

func idle(context.Context) error { return nil }

// wrapped returns a pool on d behind the middleware.
func wrapped(t *testing.T, d *testdb.Database) *sql.DB {
	t.Helper()
	db, err := txlock.Open(d.Driver, d.DSN)
	require.NoError(t, err)
	t.Cleanup(func() { db.Close() })
	return db
}

func begin(t *testing.T, db *sql.DB, level sql.IsolationLevel) *sql.Tx {
	t.Helper()
	tx, err := db.BeginTx(context.Background(), &sql.TxOptions{Isolation: level})
	require.NoError(t, err)
	t.Cleanup(func() { tx.Rollback() })
	return tx
}

func run(t *testing.T, h interface {
	Exec(string, ...any) (sql.Result, error)
}, statements ...string,
) {
	t.Helper()
	for _, statement := range statements {
		_, err := h.Exec(statement)
		require.NoError(t, err, statement)
	}
}
