// Package testdb gives a test a fresh database on a real engine.
//
// Servers are found through TXLOCK_POSTGRES_DSN, TXLOCK_PGBOUNCER_DSN,
// TXLOCK_STANDBY_DSN, TXLOCK_PGPOOL_DSN, TXLOCK_MARIADB_DSN and
// TXLOCK_MYSQL_DSN, which make test sets. A variable that is unset or "off"
// skips the tests that need it, as TXLOCK_SQLITE=off does for SQLite. A server
// that does not answer fails them.
package testdb

import (
	"slices"
	"testing"

	_ "github.com/go-sql-driver/mysql" // driver "mysql"
	_ "github.com/jackc/pgx/v5/stdlib" // driver "pgx"
	_ "github.com/lib/pq"              // driver "postgres"

	"github.com/txlock/txlock/internal/lock"
)

// A Target is an engine and the driver that reaches it.
type Target struct {
	Name     string
	Driver   string // for sql.Open
	Dialect  lock.Dialect
	Pooled   bool // through PgBouncer in transaction mode
	Balanced bool // through Pgpool-II, which sends reads to a lagging standby
}

// The targets.
var (
	PostgresPgx    = Target{Name: "postgres-pgx", Driver: "pgx", Dialect: lock.Postgres}
	PostgresPq     = Target{Name: "postgres-pq", Driver: "postgres", Dialect: lock.Postgres}
	BouncerPgx     = Target{Name: "pgbouncer-pgx", Driver: "pgx", Dialect: lock.Postgres, Pooled: true}
	BouncerPq      = Target{Name: "pgbouncer-pq", Driver: "postgres", Dialect: lock.Postgres, Pooled: true}
	PgpoolPgx      = Target{Name: "pgpool-pgx", Driver: "pgx", Dialect: lock.Postgres, Balanced: true}
	PgpoolPq       = Target{Name: "pgpool-pq", Driver: "postgres", Dialect: lock.Postgres, Balanced: true}
	MariaDB        = Target{Name: "mariadb", Driver: "mysql", Dialect: lock.MariaDB}
	MySQL          = Target{Name: "mysql", Driver: "mysql", Dialect: lock.MySQL}
	SQLiteModernc  = Target{Name: "sqlite-modernc", Driver: "sqlite", Dialect: lock.SQLite}
	SQLiteMattn    = Target{Name: "sqlite-mattn", Driver: "sqlite3", Dialect: lock.SQLite}
	SQLiteGlebarez = Target{Name: "sqlite-glebarez", Driver: "sqlite", Dialect: lock.SQLite}
	SQLiteNcruces  = Target{Name: "sqlite-ncruces", Driver: "sqlite3", Dialect: lock.SQLite}
)

// Groups of targets, besides SQLites. Servers is all but SQLite, and Direct is Servers without
// PgBouncer. The Pgpools are in no other group, since a test on them must call
// AwaitReplay after it has made its tables.
var (
	Pgpools  = []Target{PgpoolPgx, PgpoolPq}
	Postgres = []Target{PostgresPgx, PostgresPq, BouncerPgx, BouncerPq}
	MySQLs   = []Target{MariaDB, MySQL}
	Direct   = []Target{PostgresPgx, PostgresPq, MariaDB, MySQL}
	Servers  = slices.Clip(slices.Concat(Postgres, MySQLs))
	All      = slices.Clip(slices.Concat(Servers, SQLites))
)

// Each runs fn in a subtest for each target, on a database made by New.
func Each(t *testing.T, targets []Target, fn func(t *testing.T, d *Database)) {
	t.Helper()
	for _, target := range targets {
		t.Run(target.Name, func(t *testing.T) { fn(t, New(t, target)) })
	}
}

// EachInParallel is Each for subtests that may run at the same time as each
// other, and as those of other tests. It returns before they have run.
func EachInParallel(t *testing.T, targets []Target, fn func(t *testing.T, d *Database)) {
	t.Helper()
	t.Parallel()
	for _, target := range targets {
		t.Run(target.Name, func(t *testing.T) {
			t.Parallel()
			fn(t, New(t, target))
		})
	}
}
