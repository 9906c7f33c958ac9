package replacing_test

import (
	"testing"

	"github.com/jmoiron/sqlx"
	"github.com/stretchr/testify/require"
	"gorm.io/driver/mysql"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"
	"gorm.io/gorm/clause"
	"gorm.io/gorm/logger"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/gormlock"
	"github.com/txlock/txlock/sqlxlock"
	"github.com/txlock/txlock/tests/testdb"
)

type Book struct{ ID, AuthorID int }

// A rowLock is one way to write a lock on a GORM query.
type rowLock = func(*gorm.DB) *gorm.DB

func locking(strength, options string) rowLock {
	return func(tx *gorm.DB) *gorm.DB { return tx.Clauses(clause.Locking{Strength: strength, Options: options}) }
}

// library is a database with one book and its author.
type library struct {
	*testdb.Database
	db *gorm.DB
}

func eachLibrary(t *testing.T, fn func(t *testing.T, l library)) {
	testdb.Each(t, []testdb.Target{testdb.PostgresPgx, testdb.MariaDB, testdb.MySQL}, func(t *testing.T, d *testdb.Database) {
		d.Watch(t).Exec("CREATE TABLE authors (id int PRIMARY KEY)", "CREATE TABLE books (id int PRIMARY KEY, author_id int)",
			"INSERT INTO authors VALUES (1)", "INSERT INTO books VALUES (1, 1)")
		dialector := mysql.New(mysql.Config{Conn: d.Open(t)})
		if d.Target == testdb.PostgresPgx {
			dialector = postgres.New(postgres.Config{Conn: d.Open(t)})
		}
		db, err := gorm.Open(dialector, &gorm.Config{Logger: logger.Discard})
		require.NoError(t, err)
		fn(t, library{d, db})
	})
}

// hold runs held while a transaction has run its query for the book under lock.
func (l library) hold(t *testing.T, lock rowLock, join string, held func()) {
	t.Helper()
	tx := l.db.Begin()
	defer tx.Rollback()
	if join != "" {
		tx = tx.Joins(join)
	}
	require.NoError(t, tx.Scopes(lock).Take(new(Book)).Error)
	held()
}

// busy reports whether lock, which must not wait, fails to get table's row.
func (l library) busy(t *testing.T, lock rowLock, table string) bool {
	t.Helper()
	tx := l.db.Begin()
	defer tx.Rollback()
	var ids []int
	if err := tx.Table(table).Scopes(lock).Pluck("id", &ids).Error; err != nil {
		// MariaDB reports NOWAIT as a timeout, which matches too.
		require.ErrorIs(t, txlock.Classify(err), txlock.ErrNotAcquired)
	}
	return len(ids) == 0
}

func TestLockingClauseAndItsReplacementExcludeEachOther(t *testing.T) {
	eachLibrary(t, func(t *testing.T, l library) {
		for _, try := range []rowLock{
			locking("UPDATE", "NOWAIT"), gormlock.ForUpdate(gormlock.NoWait), locking("UPDATE", "SKIP LOCKED"), gormlock.ForUpdate(gormlock.SkipLocked),
		} {
			require.False(t, l.busy(t, try, "books"), "control: nobody holds the row")
			for _, holder := range []rowLock{locking("UPDATE", ""), gormlock.ForUpdate(), locking("SHARE", ""), gormlock.ForShare(), try} {
				l.hold(t, holder, "", func() { require.True(t, l.busy(t, try, "books")) })
			}
		}
		l.hold(t, locking("SHARE", ""), "", func() { require.False(t, l.busy(t, gormlock.ForShare(gormlock.NoWait), "books")) })
		l.hold(t, locking("UPDATE", ""), "", func() { require.True(t, l.busy(t, gormlock.ForShare(gormlock.NoWait), "books")) })
	})
}

func TestJoinedRowsStayLockedOnlyWithOf(t *testing.T) {
	const join = "JOIN authors ON authors.id = books.author_id"
	eachLibrary(t, func(t *testing.T, l library) {
		authorIsLocked := func(lock rowLock) (locked bool) {
			l.hold(t, lock, join, func() {
				require.True(t, l.busy(t, locking("UPDATE", "NOWAIT"), "books"))
				locked = l.busy(t, locking("UPDATE", "NOWAIT"), "authors")
			})
			return locked
		}
		require.True(t, authorIsLocked(locking("UPDATE", "")))
		require.Equal(t, l.Target == testdb.MariaDB, authorIsLocked(gormlock.ForUpdate()))
		require.True(t, authorIsLocked(gormlock.ForUpdate(gormlock.Of("books", "authors"))))
	})
}

func TestForUpdateAndSqlxlockExcludeEachOther(t *testing.T) {
	eachLibrary(t, func(t *testing.T, l library) {
		db := sqlx.NewDb(l.Open(t), l.Driver)
		get := func(held func()) error {
			tx := db.MustBegin()
			defer tx.Rollback()
			err := sqlxlock.Get(t.Context(), tx, new(int), sqlxlock.ForUpdate(sqlxlock.NoWait), "SELECT id FROM books")
			if err == nil {
				held()
			}
			return err
		}
		require.NoError(t, get(func() { require.True(t, l.busy(t, locking("UPDATE", "NOWAIT"), "books")) }))
		l.hold(t, locking("UPDATE", ""), "", func() { require.ErrorIs(t, get(func() {}), txlock.ErrNotAcquired) })
	})
}
