package sqlxlock_test

import (
	"context"
	"errors"
	"testing"

	"github.com/jmoiron/sqlx"
	"github.com/stretchr/testify/require"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/sqlxlock"
	"github.com/txlock/txlock/tests/testdb"
)

func TestClaimOfLeavesTheSharedParentFree(t *testing.T) {
	each(t, []testdb.Target{testdb.PostgresPgx, testdb.MySQL}, func(t *testing.T, s site) {
		s.witness.Exec("CREATE TABLE owners (id int PRIMARY KEY)", "INSERT INTO owners VALUES (2)")
		query := sqlxlock.Query{SQL: "SELECT j.id FROM jobs j, owners WHERE j.id = 2", Of: []string{"j"}}
		n, err := sqlxlock.Claim(t.Context(), s.db, query, func(*sqlx.Tx, []int) error {
			require.True(t, s.locked("jobs"))
			require.False(t, s.locked("owners"))
			return nil
		})
		require.NoError(t, err)
		require.Equal(t, 1, n)
	})
}

func TestClaimRefusesWhatItCannotDo(t *testing.T) {
	each(t, []testdb.Target{testdb.SQLiteModernc}, func(t *testing.T, s site) {
		claim := func(ctx context.Context, db *sqlx.DB, query string) error {
			_, err := sqlxlock.Claim(ctx, db, sqlxlock.Query{SQL: query}, func(*sqlx.Tx, []int) error { panic("fn ran") })
			return err
		}
		require.ErrorContains(t, claim(nil, s.db, secondJob), "context is nil")
		require.ErrorContains(t, claim(t.Context(), nil, secondJob), "*sqlx.DB is nil")
		require.ErrorIs(t, claim(t.Context(), s.db, "DELETE FROM jobs"), errors.ErrUnsupported)
		_, err := sqlxlock.Claim[int](t.Context(), s.db, sqlxlock.Query{SQL: secondJob}, nil)
		require.ErrorContains(t, err, "fn is nil")
		require.ErrorIs(t, sqlxlock.New(s.db).Transact(t.Context(), key, func(ctx context.Context, _ *sqlx.Tx) error {
			return claim(ctx, s.db, secondJob)
		}), txlock.ErrNested)
	})
}
