package gormlock_test

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/gormlock"
	"github.com/txlock/txlock/internal/lock"
)

func TestTransactHandsOverACleanHandle(t *testing.T) {
	type marker struct{}
	eachLibrary(t, func(t *testing.T, l library) {
		for _, db := range []*gorm.DB{l.db, prepared(l.db), l.open(t, gorm.Config{PrepareStmt: true})} {
			locker := gormlock.New(db.Table("books").Where("id = 2").Scopes(gormlock.ForUpdate()))
			ctx := context.WithValue(t.Context(), marker{}, "mine")
			require.NoError(t, locker.Transact(ctx, key, func(_ context.Context, tx *gorm.DB) error {
				require.True(t, l.held())
				require.Equal(t, "mine", tx.Statement.Context.Value(marker{}))
				_, caches := tx.Statement.ConnPool.(*gorm.PreparedStmtTX)
				require.Equal(t, db.PrepareStmt, caches)
				requireClean(t, l, tx)
				return nil
			}))
			require.False(t, l.held())
		}
	})
}

func TestTransactOwnsGORMsWrites(t *testing.T) {
	libraries(t, drivers, func(t *testing.T, l library) {
		failure := errors.New("failure")
		for want, outcome := range []error{failure, nil} {
			err := gormlock.New(l.db).Transact(t.Context(), key, func(_ context.Context, tx *gorm.DB) error {
				require.NoError(t, tx.Create(&Author{ID: 4, Books: []Book{{ID: 4}}}).Error)
				require.Same(t, failure, tx.Transaction(func(tx *gorm.DB) error {
					require.NoError(t, tx.Create(&Book{ID: 5}).Error)
					return failure
				}))
				require.True(t, l.held())
				return outcome
			})
			require.Equal(t, outcome, err)
			require.Equal(t, want, l.witness.Int("SELECT count(*) FROM books WHERE id > 3"))
		}
	})
}

func TestDoHoldsItsKeyAcrossTransactions(t *testing.T) {
	libraries(t, drivers, func(t *testing.T, l library) {
		locker := gormlock.New(l.db)
		err := locker.Do(t.Context(), key, func(ctx context.Context) error {
			require.NoError(t, l.db.WithContext(ctx).Create(&Book{ID: 4}).Error)
			require.True(t, l.held())
			require.ErrorIs(t, takers["TryXactLock"](l.begin(t)), txlock.ErrNotAcquired)
			require.ErrorIs(t, locker.Transact(ctx, key, func(context.Context, *gorm.DB) error { return nil }), txlock.ErrNested)
			return nil
		})
		if l.Dialect == lock.SQLite {
			requireRefusal(t, err, errors.ErrUnsupported, "lease")
			return
		}
		require.NoError(t, err)
		require.False(t, l.held())
	})
}

func TestLeaseGuardsAGORMTransaction(t *testing.T) {
	eachLibrary(t, func(t *testing.T, l library) {
		ctx, store := t.Context(), gormlock.New(prepared(l.db)).Leases()
		require.NoError(t, store.Migrate(ctx))
		mine, err := store.TryLock(ctx, key)
		require.NoError(t, err)
		_, err = gormlock.New(l.db).Leases().TryLock(ctx, key)
		require.ErrorIs(t, err, txlock.ErrNotAcquired)

		guard := func(tx *gorm.DB) error {
			inner, err := gormlock.Tx(tx)
			require.NoError(t, err)
			return store.Guard(ctx, inner, key, mine.Token)
		}
		require.NoError(t, prepared(l.db).Transaction(guard))
		require.NoError(t, store.Release(ctx, key, mine.Token))
		require.ErrorIs(t, l.db.Transaction(guard), txlock.ErrLockLost)
	})
}

func TestLockerNeedsAPool(t *testing.T) {
	refuses := func(t *testing.T, db *gorm.DB, sentinel error, fix string) {
		t.Helper()
		ctx, locker := t.Context(), gormlock.New(db)
		requireRefusal(t, locker.Transact(ctx, key, func(context.Context, *gorm.DB) error { return nil }), sentinel, fix)
		requireRefusal(t, locker.Do(ctx, key, func(context.Context) error { return nil }), sentinel, fix)
		_, err := locker.Session(ctx)
		requireRefusal(t, err, sentinel, fix)
		_, err = locker.Locks(ctx)
		requireRefusal(t, err, sentinel, fix)
		_, err = locker.Holders(ctx, key)
		requireRefusal(t, err, sentinel, fix)
		_, err = locker.Leases().TryLock(ctx, key)
		require.Error(t, err)
	}
	refuses(t, nil, nil, "gorm.Open")
	eachLibrary(t, func(t *testing.T, l library) {
		refuses(t, l.begin(t), txlock.ErrNested, "XactLock")
		require.NoError(t, l.db.Connection(func(conn *gorm.DB) error {
			refuses(t, conn, gorm.ErrInvalidDB, "db.Connection")
			return nil
		}))
		requireRefusal(t, gormlock.New(l.db).Transact(t.Context(), key, nil), nil, "fn is nil")
	})
}
