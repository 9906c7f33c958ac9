package gormlock_test

import (
	"context"
	"database/sql"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/gormlock"
	"github.com/txlock/txlock/internal/lock"
	"github.com/txlock/txlock/tests/testdb"
)

func TestOptionsOverrideThePluginsDefaults(t *testing.T) {
	libraries(t, drivers, func(t *testing.T, l library) {
		const brief = txlock.Timeout(10 * time.Millisecond)
		require.NoError(t, l.db.Use(gormlock.NewPlugin(txlock.NoWait, txlock.Retry(1))))
		require.NoError(t, gormlock.XactLock(l.begin(t), key))
		waited := func(err error) bool {
			require.ErrorIs(t, err, txlock.ErrNotAcquired)
			return errors.Is(err, txlock.ErrTimeout)
		}
		tx := l.begin(t)
		require.False(t, waited(gormlock.XactLock(tx, key)))
		require.False(t, waited(gormlock.XactLockAll(tx.WithContext(t.Context()), []txlock.Key{key})))
		require.True(t, waited(gormlock.XactLock(tx, key, brief)))

		ctx, work := t.Context(), func(context.Context, *gorm.DB) error { return nil }
		require.False(t, waited(gormlock.New(l.db).Transact(ctx, key, work)))
		require.True(t, waited(gormlock.New(l.db, brief).Transact(ctx, key, work)))
		require.False(t, waited(gormlock.New(l.db, brief).Transact(ctx, key, work, txlock.NoWait)))
	})
}

func TestDefaultsBelongToOneDatabase(t *testing.T) {
	libraries(t, testdb.Postgres, func(t *testing.T, l library) {
		sharing := l.open(t, gorm.Config{})
		require.NoError(t, sharing.Use(gormlock.NewPlugin(txlock.Shared, txlock.Timeout(time.Hour))))
		require.NoError(t, gormlock.XactLock(begin(t, sharing), key))
		try := func(db *gorm.DB, opts ...txlock.TryOption) bool {
			taken, err := gormlock.TryXactLock(begin(t, db), key, opts...)
			require.NoError(t, err)
			return taken
		}
		require.True(t, try(sharing))
		require.False(t, try(sharing, txlock.Exclusive))
		require.False(t, try(l.db))
	})
}

var plain = clause.Locking{Strength: "UPDATE"}

func TestStrictModeFindsPlainLocksOutsideATransaction(t *testing.T) {
	calls := map[string]func(*gorm.DB) error{
		"First":    func(db *gorm.DB) error { return db.Clauses(plain).First(&Book{}).Error },
		"pointer":  func(db *gorm.DB) error { return db.Clauses(&plain).First(&Book{}).Error },
		"Scan":     func(db *gorm.DB) error { return db.Clauses(plain).Table("books").Scan(new([]Book)).Error },
		"Row":      func(db *gorm.DB) error { return db.Clauses(plain).Table("books").Select("id").Row().Scan(new(int)) },
		"Rows":     func(db *gorm.DB) error { return drain(db.Clauses(plain).Table("books").Rows()) },
		"Exec":     func(db *gorm.DB) error { return db.Clauses(plain).Exec("SELECT 1").Error },
		"Save":     func(db *gorm.DB) error { return db.Clauses(plain).Save([]Book{{ID: 1}}).Error },
		"Update":   func(db *gorm.DB) error { return db.Clauses(plain).Model(&Book{ID: 1}).Update("author_id", 1).Error },
		"Delete":   func(db *gorm.DB) error { return db.Clauses(plain).Delete(&Book{ID: 9}).Error },
		"generics": func(db *gorm.DB) error { _, err := gorm.G[Book](db, plain).First(t.Context()); return err },
		"Preload": func(db *gorm.DB) error {
			return db.Preload("Books", func(db *gorm.DB) *gorm.DB { return db.Clauses(plain) }).First(&Author{}).Error
		},
		"Connection": func(db *gorm.DB) error {
			return db.Connection(func(conn *gorm.DB) error { return conn.Clauses(plain).First(&Book{}).Error })
		},
	}
	eachLibrary(t, func(t *testing.T, l library) {
		strict := l.open(t, gorm.Config{})
		require.NoError(t, strict.Use(gormlock.NewPlugin().Strict()))
		require.NoError(t, l.db.Use(gormlock.NewPlugin()))
		for name, call := range calls {
			t.Run(name, func(t *testing.T) {
				require.NoError(t, call(l.db), "strict mode is opt-in")
				requireRefusal(t, call(strict), txlock.ErrNoTransaction, "db.Transaction")
			})
		}
		require.NoError(t, strict.Session(&gorm.Session{DryRun: true}).Clauses(plain).First(&Book{}).Error)
		require.NoError(t, strict.Create(&Book{ID: 4}).First(&Book{}).Error)
	})
}

func TestStrictModeFindsDeadLocksInATransaction(t *testing.T) {
	eachLibrary(t, func(t *testing.T, l library) {
		require.NoError(t, l.db.Use(gormlock.NewPlugin().Strict()))
		tx, wanted := l.begin(t), gormlock.ForUpdate()
		v1 := tx.Set("gorm:query_option", "FOR UPDATE").Table("books").Session(&gorm.Session{})
		requireRefusal(t, v1.First(&Book{}).Error, errors.ErrUnsupported, "gormlock.ForUpdate")
		requireRefusal(t, v1.Row().Scan(), errors.ErrUnsupported, "gormlock.ForUpdate")
		requireRefusal(t, tx.Clauses(plain).Exec("SELECT 1").Error, errors.ErrUnsupported, "Find")
		requireRefusal(t, tx.Clauses(plain).Raw("SELECT 1").Scan(new(int)).Error, errors.ErrUnsupported, "Find")

		for _, query := range []*gorm.DB{
			tx.Preload("Author", "id = @id", sql.Named("id", 2), wanted),
			tx.Preload("Author", wanted, "id = ?", 2),
			tx.Joins("Author").Preload("Author", wanted),
		} {
			requireRefusal(t, query.Find(new([]Book)).Error, errors.ErrUnsupported, "Preload")
		}
		require.False(t, l.locked(t, "books"))

		require.NoError(t, tx.Clauses(plain).Delete(&Book{ID: 3}).Error, "a write locks its rows by itself")
		err := tx.Clauses(plain).First(&Book{}, 2).Error
		if l.Dialect == lock.SQLite {
			requireRefusal(t, err, errors.ErrUnsupported, "gormlock.ForUpdate")
		} else {
			require.NoError(t, err)
		}
		require.NoError(t, tx.Scopes(wanted).Preload("Author", wanted, Author{Name: "a"}).First(&Book{}).Error)
	})
}
