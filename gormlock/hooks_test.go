package gormlock_test

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	"gorm.io/gorm"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/gormlock"
)

type createHookKey struct{}

func (*Author) BeforeCreate(tx *gorm.DB) error {
	if hook, ok := tx.Statement.Context.Value(createHookKey{}).(func(*gorm.DB) error); ok {
		return hook(tx)
	}
	return nil
}

func TestHookLocksOnlyInTheDefaultTransaction(t *testing.T) {
	eachLibrary(t, func(t *testing.T, l library) {
		db := l.db.WithContext(context.WithValue(t.Context(), createHookKey{}, func(tx *gorm.DB) error {
			if err := errors.Join(gormlock.XactLock(tx, txlock.ID(7)), tx.Scopes(gormlock.ForUpdate()).First(&Book{}, 2).Error); err != nil {
				return err
			}
			require.True(t, l.locked(t, "books"))
			return nil
		}))
		require.NoError(t, db.Create(&Author{ID: 4}).Error)
		skipping := db.Session(&gorm.Session{SkipDefaultTransaction: true})
		require.ErrorIs(t, skipping.Create(&Author{ID: 5}).Error, txlock.ErrNoTransaction)
	})
}

func TestOneLockServesManyQueries(t *testing.T) {
	wanted := gormlock.ForUpdate(gormlock.Of("books"))
	eachLibrary(t, func(t *testing.T, l library) {
		var group errgroup.Group
		for range 4 {
			group.Go(func() error {
				return l.db.Transaction(func(tx *gorm.DB) error { return tx.Clauses(wanted).First(&Book{}).Error })
			})
		}
		require.NoError(t, group.Wait())

		chain := l.begin(t).Model(&Book{}).Clauses(wanted).Where("id = 1")
		require.NoError(t, chain.Find(new([]Book)).Error)
		rows, err := chain.Or("id = 2").Rows()
		require.NoError(t, err)
		defer rows.Close()
		n := 0
		for rows.Next() {
			n++
		}
		require.NoError(t, rows.Err())
		require.Equal(t, 2, n)
		require.True(t, l.locked(t, "books"))
	})
}

func TestBadArgumentsAreNamed(t *testing.T) {
	db, _ := mockDatabase()
	work := func(*gorm.DB, []Book) error { return nil }
	_, err := gormlock.Claim(nil, 1, work)
	require.ErrorContains(t, err, "nil")
	_, err = gormlock.Claim[Book](db, 1, nil)
	require.ErrorContains(t, err, "fn is nil")
	_, err = gormlock.Claim(db.Clauses(gormlock.ForShare()), 1, work)
	require.ErrorContains(t, err, "no lock of its own")
	require.ErrorContains(t, gormlock.WithXactLock(db, txlock.ID(1), nil), "fn is nil")
	require.ErrorContains(t, gormlock.New(nil).Transact(t.Context(), txlock.ID(1), func(context.Context, *gorm.DB) error { return nil }), "nil")

	broken := db.Where("id = 1")
	failure := broken.AddError(errors.New("earlier"))
	_, err = gormlock.TryXactLock(broken, txlock.ID(1))
	require.ErrorIs(t, err, failure)
}
