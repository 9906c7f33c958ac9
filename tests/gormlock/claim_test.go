package gormlock_test

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/gormlock"
	"github.com/txlock/txlock/tests/testdb"
)

func finish(tx *gorm.DB, books []Book) error { return tx.Model(&books).Update("author_id", 0).Error }

func TestClaimCommitsOrFreesItsRows(t *testing.T) {
	libraries(t, drivers, func(t *testing.T, l library) {
		query, failure := l.db.Where("author_id > 0").Order("id"), errors.New("failure")
		_, err := gormlock.Claim(query, 2, func(tx *gorm.DB, books []Book) error {
			require.True(t, l.locked(t, "books"))
			require.NoError(t, finish(tx, books))
			return failure
		})
		require.Same(t, failure, err)
		require.False(t, l.locked(t, "books"))

		require.PanicsWithValue(t, "boom", func() {
			_, _ = gormlock.Claim(query, 2, func(tx *gorm.DB, books []Book) error {
				require.NoError(t, finish(tx, books))
				panic("boom")
			})
		})
		require.False(t, l.locked(t, "books"))

		for _, want := range []int{2, 1, 0} {
			n, err := gormlock.Claim(query, 2, func(tx *gorm.DB, books []Book) error {
				require.NotEmpty(t, books)
				return finish(tx, books)
			})
			require.NoError(t, err)
			require.Equal(t, want, n)
		}
		require.Equal(t, 3, l.witness.Int("SELECT count(*) FROM books WHERE author_id = 0"))
	})
}

// requireClean checks that no session of tx has a condition, a table or a lock.
func requireClean(t *testing.T, l library, tx *gorm.DB) {
	t.Helper()
	for _, handle := range []*gorm.DB{tx, tx.WithContext(t.Context()), tx.Session(&gorm.Session{}), tx} {
		var authors []Author
		require.NoError(t, handle.Find(&authors).Error)
		require.Equal(t, []Author{{ID: 1, Name: "a"}, {ID: 2, Name: "b"}, {ID: 3, Name: "c"}}, authors)
	}
	require.Equal(t, l.Target == testdb.SQLiteModernc, l.locked(t, "authors"))
}

func TestClaimHandsOverACleanHandle(t *testing.T) {
	eachLibrary(t, func(t *testing.T, l library) {
		for _, db := range []*gorm.DB{l.db, l.open(t, gorm.Config{PrepareStmt: true})} {
			query := db.Table("books").Where("id = 2").Scopes(gormlock.ForUpdate(gormlock.SkipLocked)).Preload("Author")
			n, err := gormlock.Claim(query, 5, func(tx *gorm.DB, books []Book) error {
				require.Equal(t, "b", books[0].Author.Name)
				require.True(t, l.locked(t, "books"))
				requireClean(t, l, tx)
				return nil
			})
			require.NoError(t, err)
			require.Equal(t, 1, n)
		}
	})
}

func TestClaimIgnoresConditionsThatNewDBDiscarded(t *testing.T) {
	eachLibrary(t, func(t *testing.T, l library) {
		n, err := gormlock.Claim(l.db.Where("id = 2").Session(&gorm.Session{NewDB: true}), 5, finish)
		require.NoError(t, err)
		require.Equal(t, 3, n)
	})
}

func TestClaimKeepsItsLimitOverAScopes(t *testing.T) {
	eachLibrary(t, func(t *testing.T, l library) {
		page := func(db *gorm.DB) *gorm.DB { return db.Limit(100) }
		n, err := gormlock.Claim(l.db.Scopes(page).Order("id"), 2, finish)
		require.NoError(t, err)
		require.Equal(t, 2, n)
	})
}

func TestClaimRefuses(t *testing.T) {
	eachLibrary(t, func(t *testing.T, l library) {
		claim := func(query *gorm.DB, limit int) error {
			n, err := gormlock.Claim(query, limit, func(*gorm.DB, []Book) error {
				t.Error("fn ran")
				return nil
			})
			require.Zero(t, n)
			return err
		}
		requireRefusal(t, claim(l.db, 0), nil, "at least 1")
		requireRefusal(t, claim(l.db, -1), nil, "at least 1")
		requireRefusal(t, claim(nil, 1), nil, "gorm.Open")
		requireRefusal(t, claim(l.db.Clauses(gormlock.ForShare()), 1), nil, "row lock")
		requireRefusal(t, claim(l.db.Scopes(gormlock.ForShare()), 1), errors.ErrUnsupported, "keep one")
		requireRefusal(t, claim(l.db.Raw("SELECT * FROM books"), 1), errors.ErrUnsupported, "Raw")
		requireRefusal(t, l.db.Connection(func(conn *gorm.DB) error { return claim(conn, 1) }), nil, "db.Connection")
		_, err := gormlock.Claim[Book](l.db, 1, nil)
		requireRefusal(t, err, nil, "fn is nil")

		nested := map[string]error{
			"Transaction": l.db.Transaction(func(tx *gorm.DB) error { return claim(tx.Where("id > 0"), 1) }),
			"PrepareStmt": l.open(t, gorm.Config{PrepareStmt: true}).Transaction(func(tx *gorm.DB) error { return claim(tx, 1) }),
			"Transact's context": gormlock.New(l.db).Transact(t.Context(), key, func(ctx context.Context, _ *gorm.DB) error {
				return claim(l.db.WithContext(ctx), 1)
			}),
		}
		_, nested["Claim's context"] = gormlock.Claim(l.db, 1, func(tx *gorm.DB, _ []Book) error {
			return claim(l.db.WithContext(tx.Statement.Context), 1)
		})
		for name, err := range nested {
			t.Run(name, func(t *testing.T) { requireRefusal(t, err, txlock.ErrNested, "ForUpdate(SkipLocked)") })
		}
	})
}
