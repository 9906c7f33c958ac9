package gormlock_test

import (
	"context"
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

func TestTwoDifferentLocksAreRefusedInAnyOrder(t *testing.T) {
	update, share := gormlock.ForUpdate(), gormlock.ForShare()
	queries := map[string]func(*gorm.DB) *gorm.DB{
		"weaker":       func(tx *gorm.DB) *gorm.DB { return tx.Scopes(update, share) },
		"stronger":     func(tx *gorm.DB) *gorm.DB { return tx.Clauses(share, update) },
		"and back":     func(tx *gorm.DB) *gorm.DB { return tx.Scopes(update, share, share, update) },
		"wait":         func(tx *gorm.DB) *gorm.DB { return tx.Scopes(update, gormlock.ForUpdate(gormlock.SkipLocked)) },
		"plain before": func(tx *gorm.DB) *gorm.DB { return tx.Clauses(plain, share) },
		"plain after":  func(tx *gorm.DB) *gorm.DB { return tx.Clauses(update, clause.Locking{Strength: "SHARE"}) },
		"Preload":      func(tx *gorm.DB) *gorm.DB { return tx.Preload("Author", update, share) },
	}
	eachLibrary(t, func(t *testing.T, l library) {
		for name, query := range queries {
			t.Run(name, func(t *testing.T) {
				requireRefusal(t, query(l.begin(t)).Find(new([]Book)).Error, errors.ErrUnsupported, "")
				require.False(t, l.locked(t, "books"))
			})
		}
	})
}

func TestFirstOrCreateInsertsNothingUnderARowLock(t *testing.T) {
	eachLibrary(t, func(t *testing.T, l library) {
		l.witness.Exec("UPDATE books SET author_id = 8 WHERE id = 2")
		for _, config := range []gorm.Config{{}, {PrepareStmt: true}, {SkipDefaultTransaction: true}} {
			holder, tx := l.begin(t), begin(t, l.open(t, config))
			authors := []int{9}
			if l.Dialect != lock.SQLite {
				require.NoError(t, holder.Scopes(gormlock.ForUpdate()).First(&Book{}, 2).Error)
				authors = append(authors, 8) // Its book is skipped, and looks missing.
			}
			for _, author := range authors {
				err := tx.Scopes(gormlock.ForUpdate(gormlock.SkipLocked)).Attrs(Book{ID: 4}).FirstOrCreate(&Book{}, Book{AuthorID: author}).Error
				requireRefusal(t, err, errors.ErrUnsupported, "XactLock")
			}
			require.NoError(t, errors.Join(tx.Commit().Error, holder.Commit().Error))
			require.Equal(t, 3, l.witness.Int("SELECT count(*) FROM books"))
		}
	})
}

func TestLockOutsideItsPlacesIsAnError(t *testing.T) {
	ctx, wanted := t.Context(), gormlock.ForUpdate()
	calls := map[string]func(*gorm.DB) error{
		"generics Raw": func(tx *gorm.DB) error {
			_, err := gorm.G[Book](tx, wanted).Raw("SELECT * FROM books").Find(ctx)
			return err
		},
		"generics Exec":   func(tx *gorm.DB) error { return gorm.G[Book](tx, wanted).Exec(ctx, "DELETE FROM books") },
		"generics Create": func(tx *gorm.DB) error { return gorm.G[Book](tx, wanted).Create(ctx, &Book{ID: 4}) },
		"generics Delete": func(tx *gorm.DB) error { _, err := gorm.G[Book](tx, wanted).Where("id = 1").Delete(ctx); return err },
		"generics handle": func(tx *gorm.DB) error { _, err := gorm.G[Book](tx.Clauses(wanted)).Find(ctx); return err },
		"NewDB": func(tx *gorm.DB) error {
			return tx.Clauses(wanted).Session(&gorm.Session{NewDB: true}).Find(new([]Book)).Error
		},
		"batches": func(tx *gorm.DB) error { return tx.Scopes(wanted).CreateInBatches([]Book{{ID: 4}, {ID: 5}}, 1).Error },
		"Append": func(tx *gorm.DB) error {
			return tx.Model(&Author{ID: 1}).Scopes(wanted).Association("Books").Append(&Book{ID: 4})
		},
		"Not":     func(tx *gorm.DB) error { return tx.Not(wanted).Find(new([]Book)).Error },
		"value":   func(tx *gorm.DB) error { return tx.Find(new([]Book), "id = ?", wanted).Error },
		"Raw arg": func(tx *gorm.DB) error { return tx.Raw("SELECT id FROM books ?", wanted).Scan(new([]int)).Error },
		"ON":      func(tx *gorm.DB) error { return tx.Joins("Author", tx.Where(wanted)).Find(new([]Book)).Error },
	}
	eachLibrary(t, func(t *testing.T, l library) {
		for name, call := range calls {
			t.Run(name, func(t *testing.T) {
				tx := l.begin(t)
				require.ErrorIs(t, call(tx), errors.ErrUnsupported)
				require.NoError(t, tx.Commit().Error)
				require.Equal(t, 3, l.witness.Int("SELECT count(*) FROM books"))
			})
		}
		requireRefusal(t, l.db.Clauses(wanted).Begin().Error, errors.ErrUnsupported, "Begin")
		require.Error(t, l.begin(t).Preload("Books", "id > ?", 0, wanted).Find(new([]Author)).Error, "the driver refuses the argument")
	})
}

// The package's documentation lists these. One that starts to lock or to fail
// can leave that list.
func TestLocksThatGORMDiscardsUnseen(t *testing.T) {
	ctx, wanted := t.Context(), gormlock.ForUpdate()
	calls := map[string]func(*gorm.DB) error{
		"generics": func(tx *gorm.DB) error { _, err := gorm.G[Book](tx.Scopes(wanted)).Find(ctx); return err },
		"NewDB": func(tx *gorm.DB) error {
			return tx.Scopes(wanted).Session(&gorm.Session{NewDB: true}).Find(new([]Book)).Error
		},
		"group":  func(tx *gorm.DB) error { return tx.Where(tx.Scopes(wanted).Where("id = 2")).Find(new([]Book)).Error },
		"Joins":  func(tx *gorm.DB) error { return tx.Joins("Author", wanted).Find(new([]Book)).Error },
		"joined": func(tx *gorm.DB) error { return tx.Joins("Author").Preload("Author", wanted).Find(new([]Book)).Error },
		"named": func(tx *gorm.DB) error {
			return tx.Preload("Books", "id = @ID", Book{ID: 2}, wanted).Find(new([]Author)).Error
		},
		"subquery": func(tx *gorm.DB) error {
			return tx.Find(new([]Author), "id IN (?)", tx.Scopes(wanted).Raw("SELECT id FROM books")).Error
		},
	}
	eachLibrary(t, func(t *testing.T, l library) {
		for name, call := range calls {
			t.Run(name, func(t *testing.T) {
				require.NoError(t, call(l.begin(t)))
				require.False(t, l.locked(t, "books") || l.locked(t, "authors"))
			})
		}
	})
}

func TestDeadlineEndsTheWaitForARow(t *testing.T) {
	libraries(t, drivers, func(t *testing.T, l library) {
		require.NoError(t, l.begin(t).Scopes(gormlock.ForUpdate()).First(&Book{}, 2).Error)
		for name, read := range map[string]func(*gorm.DB) error{
			"Find": func(q *gorm.DB) error { return q.Find(new([]Book)).Error },
			"Scan": func(q *gorm.DB) error { return q.Scan(new([]Book)).Error },
			"Row":  func(q *gorm.DB) error { return q.Select("id").Row().Scan(new(int)) },
		} {
			t.Run(name, func(t *testing.T) {
				tx := l.begin(t)
				ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
				defer cancel()
				err := read(tx.WithContext(ctx).Table("books").Where("id = 2").Scopes(gormlock.ForUpdate()))
				requireRefusal(t, err, txlock.ErrTimeout, "")
				require.ErrorIs(t, err, context.DeadlineExceeded)
				if tx.Exec("SELECT 1").Error != nil {
					require.ErrorIs(t, err, txlock.ErrTxAborted)
				}
			})
		}
	})
}

func TestHooksErrorsAreNotTheLocks(t *testing.T) {
	libraries(t, testdb.Direct, func(t *testing.T, l library) {
		require.NoError(t, l.begin(t).Scopes(gormlock.ForUpdate()).First(&Book{}, 2).Error)
		err := afterFind.on(l.begin(t), func(tx *gorm.DB) error {
			return tx.Exec("SELECT id FROM books FOR UPDATE NOWAIT").Error
		}).Scopes(gormlock.ForUpdate()).First(&Author{}).Error
		require.NotErrorIs(t, err, txlock.ErrNotAcquired)
		require.ErrorIs(t, txlock.Classify(err), txlock.ErrNotAcquired)
	})
}
