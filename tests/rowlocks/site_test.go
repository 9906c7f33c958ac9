// Package rowlocks_test tests what sqlxlock and gormlock promise alike about row
// locks, with the same queries through both.
package rowlocks_test

import (
	"context"
	"database/sql"
	"testing"

	"github.com/jmoiron/sqlx"
	"github.com/stretchr/testify/require"
	"gorm.io/driver/mysql"
	"gorm.io/driver/postgres"
	"gorm.io/driver/sqlite"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/internal/lock"
	"github.com/txlock/txlock/tests/testdb"
)

var servers = []testdb.Target{testdb.PostgresPgx, testdb.MariaDB, testdb.MySQL}

// site is a database with both adapters on one pool.
type site struct {
	*testdb.Database

	sqlx    *sqlx.DB
	gorm    *gorm.DB
	witness *testdb.Watcher
}

// eachSite runs test with the middleware, on a database that schema has filled.
func eachSite(t *testing.T, targets []testdb.Target, schema []string, test func(*testing.T, site)) {
	t.Helper()
	testdb.Each(t, targets, func(t *testing.T, d *testdb.Database) {
		pool, err := txlock.Open(d.Driver, d.DSN)
		require.NoError(t, err)
		t.Cleanup(func() { _ = pool.Close() })
		s := site{Database: d, witness: d.Watch(t)}.on(t, pool)
		s.witness.Exec(schema...)
		d.AwaitReplay(t)
		test(t, s)
	})
}

// on returns s with its adapters on another pool.
func (s site) on(t *testing.T, pool *sql.DB) site {
	t.Helper()
	pool.SetMaxIdleConns(8)
	var err error
	s.sqlx = sqlx.NewDb(pool, s.Driver)
	s.gorm, err = gorm.Open(dialector(s.Dialect, pool), &gorm.Config{Logger: logger.Discard})
	require.NoError(t, err)
	return s
}

func dialector(d lock.Dialect, pool *sql.DB) gorm.Dialector {
	switch d.Family() {
	case lock.Postgres:
		return postgres.New(postgres.Config{Conn: pool})
	case lock.MySQL:
		return mysql.New(mysql.Config{Conn: pool})
	}
	return sqlite.New(sqlite.Config{Conn: pool})
}

var readCommitted = &sql.TxOptions{Isolation: sql.LevelReadCommitted}

// free returns the ids in table that a second connection can lock.
func (s site) free(t *testing.T, table string) []int {
	t.Helper()
	var ids []int
	require.NoError(t, sqlx.NewDb(s.witness.DB, s.Driver).SelectContext(context.Background(), &ids,
		"SELECT id + 0 * n FROM "+table+" FOR UPDATE SKIP LOCKED"))
	return ids
}

// awaitBlocked waits until a statement that contains text is stuck at the server.
func (s site) awaitBlocked(t *testing.T, text string) {
	t.Helper()
	query := "SELECT count(*) FROM information_schema.processlist WHERE db = database() AND id <> connection_id() AND info LIKE ?"
	if s.Dialect == lock.Postgres {
		query = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock' AND query LIKE $1"
	}
	testdb.Await(t, text+" to wait", func() bool { return s.witness.Int(query, "%"+text+"%") > 0 })
}
