package testdb

import (
	"context"
	"database/sql"
	"errors"
	"strings"
	"testing"
	"time"
)

// Creating a PostgreSQL database copies 7 MB, which each standby then replays,
// and dropping one forces a checkpoint. So a test's database is renamed to a
// spare, which a later test, in any process, renames again and empties.
// Every test thus has a name of its own, for which no pooler has connections.
const (
	inUsePrefix = "txlock_test_"
	sparePrefix = "txlock_spare_"
)

const (
	// The lock lasts as long as the connection, and keeps two tests from
	// reaching for the same spare.
	pickSpareSQL = `SELECT datname FROM (
		SELECT datname, oid FROM pg_database WHERE starts_with(datname, '` + sparePrefix + `') OFFSET 0
	) spares WHERE pg_try_advisory_lock('pg_database'::regclass::int, oid::int) LIMIT 1`

	// A database whose own settings or rights have changed is not reused.
	unchangedSQL = `SELECT datacl IS NULL AND datallowconn AND datconnlimit = -1 AND datdba = to_regrole(quote_ident(current_user))
		AND NOT EXISTS (SELECT FROM pg_db_role_setting WHERE setdatabase = d.oid)
		FROM pg_database d WHERE datname = $1`

	disconnectSQL = `SELECT count(pg_terminate_backend(pid)) FROM pg_stat_activity WHERE datname = $1`

	emptySQL = `DO $$ DECLARE name text; BEGIN
		FOR name IN SELECT nspname FROM pg_namespace WHERE nspname !~ '^(pg_|information_schema$)' LOOP
			EXECUTE format('DROP SCHEMA %I CASCADE', name);
		END LOOP;
		CREATE SCHEMA public;
		GRANT USAGE ON SCHEMA public TO PUBLIC;
	END $$`
)

// createPostgres makes d's database, from a spare if there is one.
func createPostgres(t testing.TB, admin string, d *Database) {
	t.Helper()
	reused := false
	administer(t, "pgx", admin, func(ctx context.Context, db *sql.DB) error {
		var spare string
		// The rename fails if another test took the spare just before we locked it.
		reused = db.QueryRowContext(ctx, pickSpareSQL).Scan(&spare) == nil && rename(ctx, db, spare, d.Name) == nil
		if reused {
			return nil
		}
		return execute("CREATE DATABASE "+d.Name)(ctx, db)
	})
	t.Cleanup(func() { administer(t, "pgx", admin, retirePostgres(d.Name)) })
	if reused {
		administer(t, "pgx", d.DirectDSN, execute(emptySQL))
	}
}

// retirePostgres makes a database a spare, or else drops it.
func retirePostgres(name string) task {
	return func(ctx context.Context, db *sql.DB) error {
		var unchanged bool
		if err := db.QueryRowContext(ctx, unchangedSQL, name).Scan(&unchanged); err != nil {
			return err
		}
		if unchanged && disconnect(ctx, db, name) == nil && rename(ctx, db, name, sparePrefix+strings.TrimPrefix(name, inUsePrefix)) == nil {
			return nil
		}
		return execute("DROP DATABASE "+name+" WITH (FORCE)")(ctx, db)
	}
}

// disconnect ends a database's connections and waits until they are gone. A
// rename would wait too, but in steps of 100 ms.
func disconnect(ctx context.Context, db *sql.DB, name string) error {
	for range 500 {
		var left int
		if err := db.QueryRowContext(ctx, disconnectSQL, name).Scan(&left); err != nil || left == 0 {
			return err
		}
		time.Sleep(2 * time.Millisecond)
	}
	return errors.New("a client keeps connecting")
}

func rename(ctx context.Context, db *sql.DB, from, to string) error {
	return execute("ALTER DATABASE "+from+" RENAME TO "+to)(ctx, db)
}
