package gormlock_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"
	"gorm.io/plugin/dbresolver"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/gormlock"
	"github.com/txlock/txlock/internal/testdb"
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
