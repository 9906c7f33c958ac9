package gormlock_test

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/require"
	"gorm.io/driver/mysql"
	"gorm.io/driver/postgres"
	"gorm.io/driver/sqlite"
	"gorm.io/gorm"
	"gorm.io/gorm/clause"
	"gorm.io/gorm/logger"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/gormlock"
	"github.com/txlock/txlock/internal/lock"
	"github.com/txlock/txlock/internal/testdb"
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

type hookKey struct{}

func (*Author) AfterFind(tx *gorm.DB) error {
	if hook, ok := tx.Statement.Context.Value(hookKey{}).(func(*gorm.DB) error); ok {
		return hook(tx)
	}
	return nil
}

// library has authors 1 to 3, each with the book of the same number.
type library struct {
	db      *gorm.DB
	dialect lock.Dialect
}

func eachLibrary(t *testing.T, fn func(*testing.T, library)) {
	t.Helper()
	targets := []testdb.Target{testdb.PostgresPgx, testdb.MariaDB, testdb.MySQL, testdb.SQLiteModernc}
	testdb.Each(t, targets, func(t *testing.T, d *testdb.Database) {
		pool, err := txlock.Open(d.Driver, d.DSN)
		require.NoError(t, err)
		t.Cleanup(func() { pool.Close() })
		db, err := gorm.Open(map[lock.Dialect]gorm.Dialector{
			lock.Postgres: postgres.New(postgres.Config{Conn: pool}),
			lock.MariaDB:  mysql.New(mysql.Config{Conn: pool, SkipInitializeWithVersion: true}),
			lock.MySQL:    mysql.New(mysql.Config{Conn: pool}),
			lock.SQLite:   sqlite.New(sqlite.Config{Conn: pool}),
		}[d.Dialect], &gorm.Config{Logger: logger.Discard})
		require.NoError(t, err)
		for _, query := range []string{
			"CREATE TABLE authors (id int PRIMARY KEY, name varchar(20))",
			"CREATE TABLE books (id int PRIMARY KEY, author_id int)",
			"INSERT INTO authors VALUES (1, 'a'), (2, 'b'), (3, 'c')",
			"INSERT INTO books VALUES (1, 1), (2, 2), (3, 3)",
		} {
			require.NoError(t, db.Exec(query).Error)
		}
		fn(t, library{db, d.Dialect})
	})
}

func (l library) begin(t *testing.T) *gorm.DB {
	t.Helper()
	tx := l.db.Begin()
	require.NoError(t, tx.Error)
	t.Cleanup(func() { tx.Rollback() })
	return tx
}

// locked asks a second connection whether row 2 of table is locked.
func (l library) locked(t *testing.T, table string) bool {
	t.Helper()
	witness := l.db.Begin()
	defer witness.Rollback()
	var err error
	if l.dialect == lock.SQLite {
		err = gormlock.XactLock(witness, txlock.ID(1), txlock.NoWait)
	} else {
		err = txlock.Classify(witness.Exec("SELECT id FROM " + table + " WHERE id = 2 FOR UPDATE NOWAIT").Error)
	}
	if err != nil {
		require.ErrorIs(t, err, txlock.ErrNotAcquired)
	}
	return err != nil
}

func TestEveryReadLocksOrSaysWhyNot(t *testing.T) {
	ctx, wanted := t.Context(), gormlock.ForUpdate(gormlock.NoWait)
	books := func(tx *gorm.DB) *gorm.DB { return tx.Model(&Book{}).Scopes(wanted) }
	reads := map[string]func(*gorm.DB) error{
		"Find":        func(tx *gorm.DB) error { return books(tx).Find(new([]Book)).Error },
		"Clauses":     func(tx *gorm.DB) error { return tx.Clauses(wanted).WithContext(ctx).First(&Book{}, 2).Error },
		"FirstOrInit": func(tx *gorm.DB) error { return books(tx).FirstOrInit(&Book{}, 2).Error },
		"Count":       func(tx *gorm.DB) error { return books(tx).Count(new(int64)).Error },
		"Pluck":       func(tx *gorm.DB) error { return books(tx).Pluck("id", new([]int)).Error },
		"Scan":        func(tx *gorm.DB) error { return books(tx).Scan(new([]Book)).Error },
		"Row":         func(tx *gorm.DB) error { return books(tx).Select("id").Where("id = 2").Row().Scan(new(int)) },
		"comment":     func(tx *gorm.DB) error { return books(tx).Order("id -- oldest").Find(new([]Book)).Error },
		"Joins":       func(tx *gorm.DB) error { return books(tx).Joins("Author").Find(new([]Book)).Error },
		"Preload":     func(tx *gorm.DB) error { return tx.Preload("Books", wanted).Find(new([]Author)).Error },
		"generics":    func(tx *gorm.DB) error { _, err := gorm.G[Book](tx, wanted).Find(ctx); return err },
		"Association": func(tx *gorm.DB) error {
			return tx.Model(&Author{ID: 2}).Clauses(wanted).Association("Books").Find(new([]Book))
		},
		"FindInBatches": func(tx *gorm.DB) error {
			return books(tx).FindInBatches(new([]Book), 1, func(tx *gorm.DB, _ int) error { return tx.Exec("SELECT 1").Error }).Error
		},
		"PrepareStmt": func(tx *gorm.DB) error {
			return tx.Clauses(wanted).Session(&gorm.Session{PrepareStmt: true}).Find(new([]Book)).Error
		},
		"alias": func(tx *gorm.DB) error {
			return tx.Table("books b").Clauses(gormlock.ForNoKeyUpdate(gormlock.NoWait, gormlock.Of(clause.CurrentTable))).Find(new([]Book)).Error
		},
		"share": func(tx *gorm.DB) error { return tx.Clauses(gormlock.ForShare(gormlock.NoWait)).Find(new([]Book)).Error },
	}
	eachLibrary(t, func(t *testing.T, l library) {
		for name, read := range reads {
			t.Run(name, func(t *testing.T) {
				require.ErrorIs(t, read(l.db), txlock.ErrNoTransaction)
				tx := l.begin(t)
				require.False(t, l.locked(t, "books"))
				require.NoError(t, read(tx))
				require.True(t, l.locked(t, "books"))
				tx.Rollback()

				// Row 2 is held, so the error arrives after row 1.
				require.NoError(t, l.begin(t).Exec("UPDATE books SET author_id = 2 WHERE id = 2").Error)
				require.ErrorIs(t, read(l.begin(t)), txlock.ErrNotAcquired)
			})
		}
	})
}

func TestDroppedLockIsRefused(t *testing.T) {
	const query = "SELECT id FROM books"
	calls := map[string]func(*gorm.DB) error{
		"Raw":     func(tx *gorm.DB) error { return tx.Raw(query).Scan(new([]int)).Error },
		"Raw Row": func(tx *gorm.DB) error { return tx.Raw(query).Row().Scan(new(int)) },
		"prepared Raw": func(tx *gorm.DB) error {
			return tx.Session(&gorm.Session{PrepareStmt: true}).Raw(query).Scan(new([]int)).Error
		},
		"Exec":          func(tx *gorm.DB) error { return tx.Exec("DELETE FROM books").Error },
		"Update":        func(tx *gorm.DB) error { return tx.Model(&Book{ID: 1}).Update("author_id", 3).Error },
		"Save":          func(tx *gorm.DB) error { return tx.Save(&Book{ID: 9}).Error },
		"Delete":        func(tx *gorm.DB) error { return tx.Delete(&Book{ID: 1}).Error },
		"FirstOrCreate": func(tx *gorm.DB) error { return tx.FirstOrCreate(&Book{}, Book{ID: 9}).Error },
		"two locks":     func(tx *gorm.DB) error { return tx.Scopes(gormlock.ForKeyShare()).Find(new([]Book)).Error },
		"plain lock":    func(tx *gorm.DB) error { return tx.Clauses(clause.Locking{Strength: "SHARE"}).Find(new([]Book)).Error },
		"Or":            func(tx *gorm.DB) error { return tx.Where("id = 1").Or(gormlock.ForUpdate()).Find(new([]Book)).Error },
	}
	eachLibrary(t, func(t *testing.T, l library) {
		tx, wanted := l.begin(t), gormlock.ForUpdate()
		for name, call := range calls {
			require.ErrorIs(t, call(tx.Scopes(wanted)), errors.ErrUnsupported, name)
			require.ErrorIs(t, call(tx.Clauses(wanted)), errors.ErrUnsupported, name)
		}
		require.ErrorIs(t, tx.Delete(&Book{}, wanted).Error, errors.ErrUnsupported)
		grouped := tx.Scopes(wanted).Model(&Book{}).Distinct().Pluck("author_id", new([]int)).Error
		require.Equal(t, l.dialect == lock.Postgres, errors.Is(grouped, errors.ErrUnsupported))
		derived := tx.Scopes(wanted).Table("(?) t", tx.Model(&Book{})).Find(new([]Book)).Error
		require.Equal(t, l.dialect.Family() == lock.MySQL, errors.Is(derived, errors.ErrUnsupported))
		contradictory := tx.Model(&Book{}).Select("id").Scopes(gormlock.ForUpdate(gormlock.NoWait, gormlock.SkipLocked))
		require.Contains(t, tx.ToSQL(func(tx *gorm.DB) *gorm.DB { return tx.Find(new([]Book), "id IN (?)", contradictory) }), "txlock_refused")

		var n int64
		require.NoError(t, tx.Model(&Book{}).Scopes(wanted).Limit(1).Where("id = author_id").Count(&n).Error)
		require.EqualValues(t, 3, n)
		require.Same(t, gorm.ErrRecordNotFound, tx.Scopes(wanted).First(&Book{}, 9).Error)
		require.NoError(t, tx.Clauses(wanted).Commit().Error)
	})
}

func TestLockStaysOutOfHooksPreloadsAndJoinedRows(t *testing.T) {
	eachLibrary(t, func(t *testing.T, l library) {
		tx, hooks := l.begin(t), 0
		ctx := context.WithValue(t.Context(), hookKey{}, func(hooked *gorm.DB) error {
			hooks++
			require.Same(t, l.db.Dialector, hooked.Dialector)
			return hooked.Exec("UPDATE authors SET name = 'seen' WHERE id = 2").Error
		})
		var author Author
		require.NoError(t, tx.WithContext(ctx).Scopes(gormlock.ForUpdate()).Preload("Books").First(&author, 2).Error)
		require.Equal(t, 1, hooks)
		require.Len(t, author.Books, 1)
		require.Equal(t, l.dialect == lock.SQLite, l.locked(t, "books"))
		tx.Rollback()

		require.NoError(t, l.begin(t).Scopes(gormlock.ForUpdate()).Joins("Author").First(&Book{}, 2).Error)
		require.Equal(t, l.dialect == lock.SQLite || l.dialect == lock.MariaDB, l.locked(t, "authors"))
	})
}

func TestClaimCommitsOrFreesItsRows(t *testing.T) {
	eachLibrary(t, func(t *testing.T, l library) {
		query, failure := l.db.Where("author_id > 0").Order("id"), errors.New("failure")
		_, err := gormlock.Claim(query, 2, func(*gorm.DB, []Book) error {
			require.True(t, l.locked(t, "books"))
			return failure
		})
		require.Same(t, failure, err)
		require.False(t, l.locked(t, "books"))

		finish := func(tx *gorm.DB, books []Book) error { return tx.Model(&books).Update("author_id", 0).Error }
		for _, want := range []int{2, 1, 0} {
			n, err := gormlock.Claim(query, 2, finish)
			require.NoError(t, err)
			require.Equal(t, want, n)
		}
		_, err = gormlock.Claim(l.begin(t), 1, finish)
		require.ErrorIs(t, err, txlock.ErrNested)
		_, err = gormlock.Claim(query, 0, finish)
		require.ErrorContains(t, err, "at least 1")
	})
}

func TestStrictModeFindsDeadLocks(t *testing.T) {
	eachLibrary(t, func(t *testing.T, l library) {
		plain := clause.Locking{Strength: "UPDATE"}
		require.NoError(t, l.db.Clauses(plain).First(&Book{}).Error)
		require.NoError(t, l.db.Use(gormlock.NewPlugin().Strict()))
		require.ErrorIs(t, l.db.Clauses(plain).First(&Book{}).Error, txlock.ErrNoTransaction)
		require.ErrorIs(t, l.db.Clauses(plain).Table("books").Row().Scan(), txlock.ErrNoTransaction)
		tx := l.begin(t)
		require.ErrorIs(t, tx.Set("gorm:query_option", "FOR UPDATE").First(&Book{}).Error, errors.ErrUnsupported)
		require.ErrorIs(t, tx.Clauses(plain).Exec("SELECT 1").Error, errors.ErrUnsupported)
		require.Equal(t, l.dialect == lock.SQLite, tx.Clauses(plain).First(&Book{}).Error != nil)
		require.NoError(t, tx.Scopes(gormlock.ForUpdate()).First(&Book{}).Error)
	})
}

func TestKeysFollowTheHandleAndThePluginsDefaults(t *testing.T) {
	eachLibrary(t, func(t *testing.T, l library) {
		require.NoError(t, l.db.Use(gormlock.NewPlugin(txlock.NoWait, txlock.Retry(1))))
		key, other := txlock.Name("k"), l.begin(t)
		require.ErrorIs(t, gormlock.XactLock(l.db, key), txlock.ErrNoTransaction)
		require.ErrorIs(t, gormlock.XactLockAll(nil, []txlock.Key{key, key}), txlock.ErrNoTransaction)
		prepared := l.db.Session(&gorm.Session{PrepareStmt: true})
		require.NoError(t, gormlock.New(prepared).Transact(t.Context(), key, func(_ context.Context, tx *gorm.DB) error {
			return tx.Transaction(func(tx *gorm.DB) error {
				return gormlock.WithXactLock(tx, key, func(*gorm.DB) error {
					require.ErrorIs(t, gormlock.XactLockAll(other, []txlock.Key{key}), txlock.ErrNotAcquired)
					return nil
				})
			})
		}))
		free, err := gormlock.TryXactLock(other, key)
		require.NoError(t, err)
		require.True(t, free)
	})
}
