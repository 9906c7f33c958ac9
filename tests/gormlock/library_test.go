package gormlock_test

import (
	"context"
	"database/sql"
	"slices"
	"strings"
	"testing"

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

type Author struct {
	ID    int
	Name  string
	Books []Book
}

type Book struct {
	ID, AuthorID int
	Author       *Author
}

// hook names a hook of Author, and is the context key of what it runs.
type hook string

func (h hook) on(db *gorm.DB, fn func(*gorm.DB) error) *gorm.DB {
	return db.WithContext(context.WithValue(db.Statement.Context, h, fn))
}

func (h hook) run(tx *gorm.DB) error {
	if fn, ok := tx.Statement.Context.Value(h).(func(*gorm.DB) error); ok {
		return fn(tx)
	}
	return nil
}

const (
	afterFind    hook = "AfterFind"
	beforeCreate hook = "BeforeCreate"
	afterUpdate  hook = "AfterUpdate"
	beforeDelete hook = "BeforeDelete"
)

func (*Author) AfterFind(tx *gorm.DB) error    { return afterFind.run(tx) }
func (*Author) BeforeCreate(tx *gorm.DB) error { return beforeCreate.run(tx) }
func (*Author) AfterUpdate(tx *gorm.DB) error  { return afterUpdate.run(tx) }
func (*Author) BeforeDelete(tx *gorm.DB) error { return beforeDelete.run(tx) }

var (
	engines = []testdb.Target{testdb.PostgresPgx, testdb.MariaDB, testdb.MySQL, testdb.SQLiteModernc}
	drivers = slices.Concat(engines, []testdb.Target{testdb.PostgresPq, testdb.BouncerPgx})

	// key is the one that library.held asks about.
	key = txlock.ID(7)
)

// library has authors 1 to 3, each with the book of the same number.
type library struct {
	*testdb.Database

	db      *gorm.DB
	pool    *sql.DB
	witness *testdb.Watcher
}

func eachLibrary(t *testing.T, fn func(*testing.T, library)) {
	t.Helper()
	libraries(t, engines, fn)
}

func libraries(t *testing.T, targets []testdb.Target, fn func(*testing.T, library)) {
	t.Helper()
	testdb.Each(t, targets, func(t *testing.T, d *testdb.Database) {
		pool, err := txlock.Open(d.Driver, d.DSN)
		require.NoError(t, err)
		t.Cleanup(func() { pool.Close() })
		l := library{Database: d, pool: pool, witness: d.Watch(t)}
		l.db = l.open(t, gorm.Config{})
		l.witness.Exec(
			"CREATE TABLE authors (id int PRIMARY KEY, name varchar(20))",
			"CREATE TABLE books (id int PRIMARY KEY, author_id int)",
			"INSERT INTO authors VALUES (1, 'a'), (2, 'b'), (3, 'c')",
			"INSERT INTO books VALUES (1, 1), (2, 2), (3, 3)",
		)
		fn(t, l)
	})
}

// open returns another GORM on the library's pool. MariaDB's dialector is not
// told the version, so that gormlock has to ask for it.
func (l library) open(t *testing.T, config gorm.Config) *gorm.DB {
	t.Helper()
	config.Logger = logger.Discard
	db, err := gorm.Open(map[lock.Dialect]gorm.Dialector{
		lock.Postgres: postgres.New(postgres.Config{Conn: l.pool}),
		lock.MariaDB:  mysql.New(mysql.Config{Conn: l.pool, SkipInitializeWithVersion: true}),
		lock.MySQL:    mysql.New(mysql.Config{Conn: l.pool}),
		lock.SQLite:   sqlite.New(sqlite.Config{Conn: l.pool}),
	}[l.Dialect], &config)
	require.NoError(t, err)
	return db
}

func (l library) begin(t *testing.T) *gorm.DB {
	t.Helper()
	return begin(t, l.db)
}

func begin(t *testing.T, db *gorm.DB) *gorm.DB {
	t.Helper()
	tx := db.Begin()
	require.NoError(t, tx.Error)
	t.Cleanup(func() { tx.Rollback() })
	return tx
}

// held asks a second connection whether key is held.
func (l library) held() bool { return l.witness.Held(key) }

// locked asks a second connection whether row 2 of table is locked.
func (l library) locked(t *testing.T, table string) bool {
	t.Helper()
	if l.Dialect == lock.SQLite {
		return l.held()
	}
	_, err := l.witness.DB.ExecContext(t.Context(), "SELECT * FROM "+table+" WHERE id = 2 FOR UPDATE NOWAIT")
	if err != nil {
		require.ErrorIs(t, txlock.Classify(err), txlock.ErrNotAcquired)
	}
	return err != nil
}

// requireRefusal checks that err is the library's, matches sentinel if there
// is one, and names the fix.
func requireRefusal(t *testing.T, err, sentinel error, fix string) {
	t.Helper()
	require.ErrorContains(t, err, fix)
	if sentinel != nil {
		require.ErrorIs(t, err, sentinel)
	}
	require.Zero(t, strings.LastIndex(err.Error(), "txlock: "), "the prefix comes first, and once: %v", err)
}
