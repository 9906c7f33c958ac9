package gormlock_test

import (
	"database/sql"
	"errors"
	"testing"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/gormlock"
	"github.com/txlock/txlock/internal/lock"
)

// drain reads rows to their end, where the caller classifies the error.
func drain(rows *sql.Rows, err error) error {
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		continue
	}
	return txlock.Classify(rows.Err())
}

func TestEveryReadLocksOrSaysWhyNot(t *testing.T) {
	ctx, wanted := t.Context(), gormlock.ForUpdate(gormlock.NoWait)
	books := func(tx *gorm.DB) *gorm.DB { return tx.Model(&Book{}).Scopes(wanted) }
	session := func(tx *gorm.DB) *gorm.DB { return tx.Session(&gorm.Session{QueryFields: true}) }
	withContext := func(tx *gorm.DB) *gorm.DB { return tx.WithContext(ctx) }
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
		"Last":                   func(tx *gorm.DB) error { return books(tx).Where("id < 3").Last(&Book{}).Error },
		"Take":                   func(tx *gorm.DB) error { return books(tx).Take(&map[string]any{}, 2).Error },
		"twice":                  func(tx *gorm.DB) error { return books(tx).Clauses(wanted).Find(new([]Book)).Error },
		"called":                 func(tx *gorm.DB) error { return wanted(tx).Find(new([]Book)).Error },
		"Rows":                   func(tx *gorm.DB) error { return drain(books(tx).Rows()) },
		"Assign":                 func(tx *gorm.DB) error { return books(tx).Assign(Book{AuthorID: 3}).FirstOrInit(&Book{}, 2).Error },
		"existing FirstOrCreate": func(tx *gorm.DB) error { return books(tx).FirstOrCreate(&Book{}, Book{ID: 2}).Error },
		"subquery in Where": func(tx *gorm.DB) error {
			return books(tx).Where("author_id IN (?)", tx.Model(&Author{}).Distinct("id")).Find(new([]Book)).Error
		},
		"Preload function": func(tx *gorm.DB) error {
			return tx.Preload("Books", func(tx *gorm.DB) *gorm.DB { return tx.Scopes(wanted).Where("id > ?", 0) }).Find(new([]Author)).Error
		},
		"Preload condition": func(tx *gorm.DB) error {
			return tx.Preload("Books", wanted, gorm.Expr("id > ?", 0)).Find(new([]Author)).Error
		},
		"Preload all":    func(tx *gorm.DB) error { return tx.Preload(clause.Associations, wanted).Find(new([]Author)).Error },
		"Preload nested": func(tx *gorm.DB) error { return tx.Preload("Author.Books", wanted).Find(new([]Book)).Error },
		"generics First": func(tx *gorm.DB) error { _, err := gorm.G[Book](tx, wanted).Where("id = 2").First(ctx); return err },
		"generics Rows":  func(tx *gorm.DB) error { return drain(gorm.G[Book](tx, wanted).Table("books").Rows(ctx)) },
		"generics Scopes": func(tx *gorm.DB) error {
			_, err := gorm.G[Book](tx).Scopes(wanted.ModifyStatement).Find(ctx)
			return err
		},
		"generics Joins": func(tx *gorm.DB) error {
			_, err := gorm.G[Book](tx, wanted).Joins(clause.LeftJoin.Association("Author"), nil).Find(ctx)
			return err
		},
		"generics Preload": func(tx *gorm.DB) error {
			_, err := gorm.G[Author](tx).Preload("Books", func(b gorm.PreloadBuilder) error { b.Where(wanted); return nil }).Find(ctx)
			return err
		},
		"generics FindInBatches": func(tx *gorm.DB) error {
			return gorm.G[Book](tx, wanted).FindInBatches(ctx, 1, func([]Book, int) error { return nil })
		},
		"session scope after":  func(tx *gorm.DB) error { return books(tx).Scopes(session).Find(new([]Book)).Error },
		"session scope before": func(tx *gorm.DB) error { return tx.Scopes(session, wanted).Find(new([]Book)).Error },
		"session scope Scan":   func(tx *gorm.DB) error { return books(tx).Scopes(session).Scan(new([]Book)).Error },
		"session scope Clauses": func(tx *gorm.DB) error {
			return tx.Clauses(wanted).Scopes(session).Find(new([]Book)).Error
		},
		"context scope": func(tx *gorm.DB) error { return books(tx).Scopes(withContext).Find(new([]Book)).Error },
		"context scope in Preload": func(tx *gorm.DB) error {
			return tx.Preload("Books", wanted, func(tx *gorm.DB) *gorm.DB { return tx.Scopes(withContext) }).Find(new([]Author)).Error
		},
		"alias": func(tx *gorm.DB) error {
			return tx.Table("books b").Clauses(gormlock.ForNoKeyUpdate(gormlock.NoWait, gormlock.Of(clause.CurrentTable))).Find(new([]Book)).Error
		},
		"share": func(tx *gorm.DB) error { return tx.Clauses(gormlock.ForShare(gormlock.NoWait)).Find(new([]Book)).Error },
	}
	libraries(t, drivers, func(t *testing.T, l library) {
		for name, read := range reads {
			t.Run(name, func(t *testing.T) {
				requireRefusal(t, read(l.db), txlock.ErrNoTransaction, "db.Transaction")
				tx := l.begin(t)
				require.False(t, l.locked(t, "books"))
				require.NoError(t, read(tx))
				require.True(t, l.locked(t, "books"))
				tx.Rollback()

				// Row 2 is held, so the error arrives after row 1.
				require.NoError(t, l.begin(t).Exec("UPDATE books SET author_id = 2 WHERE id = 2").Error)
				requireRefusal(t, read(l.begin(t)), txlock.ErrNotAcquired, "")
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
		require.Equal(t, l.Dialect == lock.Postgres, errors.Is(grouped, errors.ErrUnsupported))
		derived := tx.Scopes(wanted).Table("(?) t", tx.Model(&Book{})).Find(new([]Book)).Error
		require.Equal(t, l.Dialect.Family() == lock.MySQL, errors.Is(derived, errors.ErrUnsupported))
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
		hooking := afterFind.on(tx, func(hooked *gorm.DB) error {
			hooks++
			require.Same(t, l.db.Dialector, hooked.Dialector)
			return hooked.Exec("UPDATE authors SET name = 'seen' WHERE id = 2").Error
		})
		var author Author
		require.NoError(t, hooking.Scopes(gormlock.ForUpdate()).Preload("Books").First(&author, 2).Error)
		require.Equal(t, 1, hooks)
		require.Len(t, author.Books, 1)
		require.Equal(t, l.Dialect == lock.SQLite, l.locked(t, "books"))
		tx.Rollback()

		require.NoError(t, l.begin(t).Scopes(gormlock.ForUpdate()).Joins("Author").First(&Book{}, 2).Error)
		require.Equal(t, l.Dialect == lock.SQLite || l.Dialect == lock.MariaDB, l.locked(t, "authors"))
	})
}
