package lease_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/internal/lock"
	"github.com/txlock/txlock/lease"
	"github.com/txlock/txlock/tests/testdb"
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

func TestMigrateUsesTheTableThatQueriesSee(t *testing.T) {
	each(t, testdb.Direct[:2], func(t *testing.T, s *site) {
		mustExec(t, s.witness, "CREATE SCHEMA app")
		requireOneTable(t, s, s.With("search_path", "app, public").Open(t), "app.txlock_leases", "public.txlock_leases")
	})
}

func TestMigrateUsesTheTableOfAnAttachedDatabase(t *testing.T) {
	each(t, testdb.SQLites, func(t *testing.T, s *site) {
		db := testdb.New(t, s.Target).Open(t)
		db.SetMaxOpenConns(1)
		mustExec(t, db, "ATTACH '"+s.Name+"' AS attached")
		requireOneTable(t, s, db, "main.txlock_leases", "attached.txlock_leases")
	})
}

// requireOneTable takes a pool that sees the site's table as existing, and would create one as first.
func requireOneTable(t *testing.T, s *site, db *sql.DB, first, existing string) {
	t.Helper()
	ctx, store := t.Context(), lease.New(db)
	held := mustLock(t, s.rival, key)
	require.NoError(t, store.Migrate(ctx))
	requireHeld(t, store, key)
	require.NoError(t, store.Release(ctx, key, held.Token))
	require.Greater(t, mustLock(t, store, key).Fence, held.Fence)

	require.NoError(t, lease.New(db, lease.Table(first)).Migrate(ctx))
	err := store.Migrate(ctx)
	require.ErrorIs(t, err, errors.ErrUnsupported)
	require.ErrorContains(t, err, first+" and "+existing)
	require.NoError(t, lease.New(db, lease.Table(existing)).Migrate(ctx))
}

func TestMigrateThroughPgpoolSeesItsOwnTable(t *testing.T) {
	each(t, testdb.Pgpools, func(t *testing.T, s *site) {
		store := lease.New(s.db, lease.Table("fresh"))
		require.NoError(t, store.Migrate(t.Context()))
		requireFree(t, store, key)
		pruned, err := store.Prune(t.Context())
		require.NoError(t, err)
		require.EqualValues(t, 1, pruned)
	})
}

func TestPruneReadsEachRowAFewTimes(t *testing.T) {
	each(t, []testdb.Target{testdb.PostgresPgx, testdb.MariaDB, testdb.MySQL}, func(t *testing.T, s *site) {
		// The free rows lie behind as many that must stay.
		const free = 10000
		var rows []string
		for i := range free {
			rows = append(rows, fmt.Sprintf("('-%d', 1, '2200-01-01')", i+1))
		}
		for i := range free {
			rows = append(rows, fmt.Sprintf("('%d', 1, '2000-01-01')", i))
		}
		mustExec(t, s.witness, "INSERT INTO txlock_leases (lock_key, fence, next_run_at) VALUES "+strings.Join(rows, ", "))

		s.db.SetMaxOpenConns(1)
		pruned, err := s.store.Prune(t.Context())
		require.NoError(t, err)
		require.EqualValues(t, free, pruned)

		var read int
		if s.Dialect == lock.Postgres {
			require.NoError(t, s.db.Close()) // A session reports its counts when it ends.
			testdb.Await(t, "the counts arrive", func() bool {
				return s.witness.QueryRow("SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_user_tables WHERE n_tup_del = $1", free).Scan(&read) == nil
			})
		} else {
			for _, counter := range []string{"Handler_read_next", "Handler_read_rnd_next"} {
				var n int
				require.NoError(t, s.db.QueryRow("SHOW SESSION STATUS LIKE '"+counter+"'").Scan(new(string), &n))
				read += n
			}
		}
		t.Log("rows read:", read)
		require.Greater(t, read, len(rows))
		require.Less(t, read, 5*len(rows))
	})
}
