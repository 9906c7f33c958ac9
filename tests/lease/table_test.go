package lease_test

import (
	"context"
	"database/sql"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/internal/lock"
	"github.com/txlock/txlock/tests/testdb"
	"github.com/txlock/txlock/lease"
)

func TestMissingTableNamesMigrate(t *testing.T) {
	each(t, testdb.All, func(t *testing.T, s *site) {
		ctx := t.Context()
		store := lease.New(s.db, lease.Table("absent"))
		_, locked := store.Lock(ctx, key)
		_, listed := store.List(ctx)
		_, pruned := store.Prune(ctx)
		for _, err := range []error{locked, listed, pruned, store.Release(ctx, key, "token"), store.Guard(ctx, s.begin(t, sql.LevelDefault), key, "token")} {
			require.ErrorContains(t, err, "Store.Migrate")
		}
	})
}

func TestMigrateExplainsATableItCannotUseOrCreate(t *testing.T) {
	each(t, engines, func(t *testing.T, s *site) {
		mustExec(t, s.witness, "CREATE TABLE accounts (id int)")
		require.ErrorContains(t, lease.New(s.db, lease.Table("accounts")).Migrate(t.Context()), "lease.Table")
		err := lease.New(s.db, lease.Table("no_such_schema.leases")).Migrate(t.Context())
		require.ErrorContains(t, err, "no_such_schema")
		require.NotContains(t, err.Error(), "Store.Migrate")
	})
}

func TestMigrateWaitsForAnotherCreator(t *testing.T) {
	each(t, testdb.Postgres, func(t *testing.T, s *site) {
		ddl, err := lease.Schema(txlock.Postgres, "raced")
		require.NoError(t, err)
		tx := s.begin(t, sql.LevelDefault)
		mustExec(t, tx, ddl)
		migrated := make(chan error, 1)
		go func() { migrated <- lease.New(s.db, lease.Table("raced")).Migrate(t.Context()) }()
		require.Eventually(t, func() bool {
			return s.witness.QueryRow("SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'").Scan(new(int)) == nil
		}, long, short)
		require.NoError(t, tx.Commit())
		require.NoError(t, <-migrated)
	})
}

func TestTableNameStaysAName(t *testing.T) {
	each(t, engines, func(t *testing.T, s *site) {
		schema := map[lock.Dialect]string{lock.Postgres: "public", lock.MySQL: s.Name, lock.SQLite: "main"}[s.Dialect.Family()]
		mustLock(t, s.store, otherKey) // The default table is a space apart.
		for _, name := range []string{"select", "a\"b`c'; -- ?$1 é", schema + ".Leases"} {
			ddl, err := lease.Schema(txlock.Dialect(s.Dialect), lease.Table(name))
			require.NoError(t, err)
			mustExec(t, s.witness, ddl)
			s.store, s.rival = lease.New(s.db, lease.Table(name)), lease.New(s.witness, lease.Table(name))
			requireFree(t, s.store, otherKey)
			lifeCycle(t, s)
		}
	})
}

func TestListGivesKeysTheirNamesOldestFirst(t *testing.T) {
	each(t, testdb.All, func(t *testing.T, s *site) {
		named := []txlock.Key{key, txlock.HashText("héllo 世界'"), txlock.ID(-1), txlock.Pair(-1, 2), txlock.Pair(0, 42), txlock.ID(42)}
		keys := append([]txlock.Key{txlock.Name("\x00\xff"), txlock.Name(strings.Repeat("é", 500))}, named...)
		for _, key := range keys {
			mustLock(t, s.store, key, lease.TTL(1<<63-1))
			time.Sleep(time.Millisecond) // SQLite's clock is no finer.
		}
		leases := s.live(t)
		require.Len(t, leases, len(keys))
		for i, key := range keys {
			require.True(t, key.Equal(leases[i].Key), key)
		}
		for i, key := range named {
			require.Equal(t, key.String(), leases[i+2].Key.String())
		}
	})
}

func TestPruneDeletesEveryFreeRowAndFencesGoOn(t *testing.T) {
	each(t, engines, func(t *testing.T, s *site) {
		held := mustLock(t, s.store, key)
		rows := make([]string, 2500)
		for i := range rows {
			rows[i] = fmt.Sprintf("('%d', %d)", i, i+1)
		}
		mustExec(t, s.witness, "INSERT INTO txlock_leases (lock_key, fence) VALUES "+strings.Join(rows, ", "))
		pruned, err := s.store.Prune(t.Context())
		require.NoError(t, err)
		require.EqualValues(t, len(rows), pruned)
		require.Greater(t, mustLock(t, s.store, txlock.ID(2499)).Fence, int64(2500))
		require.NoError(t, s.store.Release(t.Context(), key, held.Token))
	})
}

func TestNewKeyStartsAboveAFloorThatRoseDuringItsStatement(t *testing.T) {
	each(t, testdb.Direct, func(t *testing.T, s *site) {
		requireFree(t, s.store, otherKey)
		pruner := s.begin(t, sql.LevelDefault)
		mustExec(t, pruner, "UPDATE txlock_leases SET fence = 100 WHERE lock_key = 'floor'")
		time.AfterFunc(200*time.Millisecond, func() { _ = pruner.Commit() })
		require.EqualValues(t, 101, mustLock(t, s.store, key).Fence)
	})
}

func TestStoredFormat1Opens(t *testing.T) {
	each(t, testdb.All, func(t *testing.T, s *site) {
		ctx := t.Context()
		fixture, err := os.ReadFile("testdata/format1." + strings.ToLower(s.Dialect.Family().String()) + ".sql")
		require.NoError(t, err)
		mustExec(t, s.witness, "DROP TABLE txlock_leases")
		for statement := range strings.SplitSeq(strings.TrimSuffix(strings.TrimSpace(string(fixture)), ";"), ";") {
			mustExec(t, s.witness, statement)
		}
		require.NoError(t, s.store.Migrate(ctx))

		leases := s.live(t)
		require.Len(t, leases, 1)
		require.Equal(t, "{nightly-report 7 2020-01-01 00:00:00 +0000 UTC 2200-01-01 00:00:00 +0000 UTC}", fmt.Sprint(leases[0]))
		requireHeld(t, s.store, key)
		require.NoError(t, s.store.Release(ctx, key, "FIXTURETOKENFIXTURETOKEN22"))
		require.EqualValues(t, 901, mustLock(t, s.store, txlock.Pair(1, 2)).Fence)
		require.EqualValues(t, 501, mustLock(t, s.store, otherKey).Fence)
		ran, err := s.store.Once(ctx, txlock.ID(42), time.Hour, func(context.Context) error { return nil })
		require.NoError(t, err)
		require.False(t, ran)
	})
}

func TestMigrateOfAnExistingTableNeedsNoRightToCreate(t *testing.T) {
	each(t, []testdb.Target{testdb.PostgresPgx}, func(t *testing.T, s *site) {
		mustExec(t, s.witness, "REVOKE CREATE ON SCHEMA public FROM PUBLIC")
		reader := s.With("role", "pg_read_all_data").Open(t)
		require.NoError(t, lease.New(reader).Migrate(t.Context()))
		require.ErrorContains(t, lease.New(reader, lease.Table("fresh")).Migrate(t.Context()), "42501", "control")
	})
}
