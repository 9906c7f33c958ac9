package gormlock_test

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/require"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"
	"gorm.io/plugin/dbresolver"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/gormlock"
	"github.com/txlock/txlock/tests/testdb"
)

func TestResolverKeepsLocksOnThePrimary(t *testing.T) {
	d := testdb.New(t, testdb.PostgresPgx)
	db, err := gorm.Open(postgres.New(postgres.Config{Conn: d.Open(t)}), &gorm.Config{Logger: logger.Discard})
	require.NoError(t, err)
	require.NoError(t, db.Exec("CREATE TABLE books AS SELECT 2 AS id, 2 AS author_id").Error)
	standby := postgres.New(postgres.Config{Conn: d.Standby(t).Open(t)})
	require.NoError(t, db.Use(dbresolver.Register(dbresolver.Config{Replicas: []gorm.Dialector{standby}})))

	wanted := gormlock.ForUpdate()
	require.ErrorIs(t, db.Scopes(wanted).First(&Book{}).Error, txlock.ErrNoTransaction)
	require.NoError(t, gormlock.New(db).Transact(t.Context(), txlock.ID(1), func(_ context.Context, tx *gorm.DB) error {
		require.NoError(t, tx.Scopes(wanted).First(&Book{}).Error)
		require.True(t, library{Database: d, witness: d.Watch(t)}.locked(t, "books"))
		return nil
	}))
	replica := db.Clauses(dbresolver.Read).Begin()
	defer replica.Rollback()
	require.ErrorIs(t, replica.Scopes(wanted).First(&Book{}).Error, txlock.ErrReplica)
}

func TestResolverClaimsAndLocksKeysOnThePrimary(t *testing.T) {
	libraries(t, []testdb.Target{testdb.PostgresPgx}, func(t *testing.T, l library) {
		replicas := []gorm.Dialector{postgres.New(postgres.Config{Conn: l.Standby(t).Open(t)})}
		for _, prepare := range []bool{false, true} {
			db := l.open(t, gorm.Config{PrepareStmt: prepare})
			require.NoError(t, db.Use(dbresolver.Register(dbresolver.Config{Replicas: replicas})))
			require.NoError(t, db.Use(gormlock.NewPlugin().Strict()))
			var onReplica bool
			require.NoError(t, db.Raw("SELECT pg_is_in_recovery()").Scan(&onReplica).Error)
			require.True(t, onReplica)

			n, err := gormlock.Claim(db.Order("id"), 2, func(tx *gorm.DB, _ []Book) error {
				require.True(t, l.locked(t, "books"))
				require.NoError(t, gormlock.XactLock(tx.Clauses(dbresolver.Read), key))
				require.True(t, l.held())
				require.NoError(t, tx.Scopes(gormlock.ForShare()).Clauses(dbresolver.Read).First(&Author{}, 2).Error)
				require.True(t, l.locked(t, "authors"))
				return nil
			})
			require.NoError(t, err)
			require.Equal(t, 2, n)

			require.ErrorIs(t, db.Scopes(gormlock.ForUpdate()).Raw("SELECT id FROM books").Scan(new([]int)).Error, errors.ErrUnsupported)
			require.ErrorIs(t, db.Preload("Books", gormlock.ForUpdate()).First(&Author{}).Error, txlock.ErrNoTransaction)
			require.ErrorIs(t, db.Clauses(plain).Delete(&Book{ID: 9}).Error, txlock.ErrNoTransaction)
			require.ErrorIs(t, db.Clauses(dbresolver.Read).Transaction(takers["XactLock"]), txlock.ErrReplica)
			_, err = gormlock.Claim(db.Clauses(dbresolver.Read), 1, finish)
			require.ErrorIs(t, err, txlock.ErrReplica)
		}
	})
}
