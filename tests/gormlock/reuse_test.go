package gormlock_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/gormlock"
	"github.com/txlock/txlock/internal/lock"
	"github.com/txlock/txlock/tests/testdb"
)

func TestOneLockValueLosesNoUpdateAcrossGoroutines(t *testing.T) {
	const rounds = 10
	wanted := gormlock.ForUpdate(gormlock.Of(clause.CurrentTable))
	reads := []func(*gorm.DB, *Book) error{
		func(tx *gorm.DB, b *Book) error { return tx.Scopes(wanted).First(b, 2).Error },
		func(tx *gorm.DB, b *Book) error {
			return tx.Clauses(wanted).Table("books b").Where("id = 2").Scan(b).Error
		},
		func(tx *gorm.DB, b *Book) error { return prepared(tx).Scopes(wanted).Joins("Author").First(b, 2).Error },
		func(tx *gorm.DB, b *Book) (err error) {
			*b, err = gorm.G[Book](tx, wanted).Where("id = 2").First(t.Context())
			return err
		},
	}
	write := func(tx *gorm.DB, b Book) error { return tx.Model(&Book{ID: 2}).Update("author_id", b.AuthorID+1).Error }
	eachLibrary(t, func(t *testing.T, l library) {
		var group errgroup.Group
		for _, read := range reads {
			group.Go(func() (err error) {
				for range rounds {
					err = errors.Join(err, l.db.Transaction(func(tx *gorm.DB) error {
						var b Book
						if err := read(tx, &b); err != nil {
							return err
						}
						return write(tx, b)
					}))
				}
				return err
			})
		}
		require.NoError(t, group.Wait())
		const total = "SELECT author_id - 2 FROM books WHERE id = 2"
		require.Equal(t, rounds*len(reads), l.witness.Int(total))

		// The control: with no lock, two writers of what they read make one increment.
		var first, second Book
		require.NoError(t, errors.Join(l.db.First(&first, 2).Error, l.db.First(&second, 2).Error, write(l.db, first), write(l.db, second)))
		require.Equal(t, rounds*len(reads)+1, l.witness.Int(total))
	})
}

func TestSharedSessionIsRefusedInEveryGoroutine(t *testing.T) {
	db, _ := mockDatabase()
	wanted := gormlock.ForUpdate()
	var group errgroup.Group
	for _, shared := range []*gorm.DB{db.Scopes(wanted).Session(&gorm.Session{}), db.Clauses(wanted).WithContext(t.Context())} {
		for range 8 {
			group.Go(func() error {
				if err := shared.First(&Book{}).Error; !errors.Is(err, txlock.ErrNoTransaction) {
					return errors.Join(errors.New("not refused"), err)
				}
				return nil
			})
		}
		defer func() { require.NoError(t, shared.Error) }()
	}
	require.NoError(t, group.Wait())
}

func TestEveryQueryOfALockingHandleLocks(t *testing.T) {
	wanted := gormlock.ForUpdate()
	handles := map[string]func(*gorm.DB) *gorm.DB{
		"chain":           func(tx *gorm.DB) *gorm.DB { return tx.Scopes(wanted) },
		"Scopes session":  func(tx *gorm.DB) *gorm.DB { return tx.Scopes(wanted).Session(&gorm.Session{}) },
		"Clauses session": func(tx *gorm.DB) *gorm.DB { return tx.Clauses(wanted).WithContext(t.Context()) },
	}
	eachLibrary(t, func(t *testing.T, l library) {
		for name, handleOf := range handles {
			t.Run(name, func(t *testing.T) {
				tx := l.begin(t)
				handle := handleOf(tx.Model(&Author{}).Select("id").Where("id = 1"))
				require.NoError(t, handle.Row().Scan(new(int)))
				require.Equal(t, l.Dialect == lock.SQLite, l.locked(t, "authors"))

				var authors []Author
				require.NoError(t, afterFind.on(handle, func(hooked *gorm.DB) error {
					require.Same(t, l.db.Dialector, hooked.Dialector)
					return nil
				}).Or("id = 2").Find(&authors).Error)
				require.Len(t, authors, 2)
				require.True(t, l.locked(t, "authors"))

				require.NoError(t, tx.Find(new([]Book)).Error)
				require.Equal(t, l.Dialect == lock.SQLite, l.locked(t, "books"), "tx itself has no lock")
				require.NoError(t, tx.Create(&Book{ID: 4}).Error)
			})
		}
	})
}

func TestHandleThatScannedKeepsItsDialectorsAbilities(t *testing.T) {
	libraries(t, []testdb.Target{testdb.PostgresPgx, testdb.MySQL}, func(t *testing.T, l library) {
		tx, failure := begin(t, l.open(t, gorm.Config{TranslateError: true})), errors.New("failure")
		result := tx.Table("books").Scopes(gormlock.ForUpdate()).Scan(new([]Book))
		require.NoError(t, result.Error)
		derived := result.Session(&gorm.Session{NewDB: true})
		require.Same(t, failure, derived.Transaction(func(tx *gorm.DB) error {
			require.NoError(t, tx.Delete(&Book{ID: 1}).Error)
			return failure
		}))
		require.ErrorIs(t, derived.Create(&Book{ID: 1}).Error, gorm.ErrDuplicatedKey)
	})
}
