package sqlxlock_test

import (
	"context"
	"testing"

	"github.com/jmoiron/sqlx"
	"github.com/stretchr/testify/require"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/lease"
	"github.com/txlock/txlock/sqlxlock"
	"github.com/txlock/txlock/tests/testdb"
)

var key = txlock.Name("nightly-report")

func TestTransactKeepsTheDatabasesSettings(t *testing.T) {
	each(t, []testdb.Target{testdb.PostgresPgx, testdb.SQLiteModernc}, func(t *testing.T, s site) {
		db := s.db.Unsafe()
		db.MapperFunc(func(string) string { return "id" })
		var job struct{ Number int }
		require.NoError(t, sqlxlock.New(db).Transact(t.Context(), key, func(ctx context.Context, tx *sqlx.Tx) error {
			return sqlxlock.Get(ctx, tx, &job, sqlxlock.ForUpdate(), tx.Rebind("SELECT id, 1 AS extra FROM jobs WHERE id = ?"), 2)
		}))
		require.Equal(t, 2, job.Number)
	})
}

func TestLeasesShareTheLockersDatabase(t *testing.T) {
	each(t, engines, func(t *testing.T, s site) {
		ctx, store := t.Context(), sqlxlock.New(s.db).Leases()
		require.NoError(t, store.Migrate(ctx))
		held, err := store.TryLock(ctx, key)
		require.NoError(t, err)
		_, err = lease.New(s.witness.DB).TryLock(ctx, key)
		require.ErrorIs(t, err, txlock.ErrNotAcquired)
		require.NoError(t, store.Guard(ctx, begin(t, s.db), key, held.Token))
	})
}

func TestMissingHandlesAreErrors(t *testing.T) {
	for _, locker := range []*sqlxlock.Locker{nil, sqlxlock.New(nil), sqlxlock.New(new(sqlx.DB))} {
		require.Error(t, locker.Transact(t.Context(), key, func(context.Context, *sqlx.Tx) error { panic("fn ran") }))
		require.Error(t, locker.Transact(t.Context(), key, nil))
		require.ErrorContains(t, locker.Leases().Migrate(t.Context()), "the database is nil")
	}
	require.ErrorIs(t, sqlxlock.WithXactLock(nil, key, func(*sqlx.Tx) error { panic("fn ran") }), txlock.ErrNoTransaction)
}
