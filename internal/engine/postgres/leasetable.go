package postgres

import (
	"context"
	"database/sql"

	"github.com/txlock/txlock/internal/driver"
	"github.com/txlock/txlock/internal/lock"
)

const leaseSchemaSQL = `CREATE TABLE IF NOT EXISTS {table} (
	lock_key    text COLLATE "C" PRIMARY KEY,
	name        text NOT NULL DEFAULT '',
	token_hash  text COLLATE "C" NOT NULL DEFAULT '',
	fence       bigint NOT NULL DEFAULT 0,
	acquired_at timestamptz NOT NULL DEFAULT 'epoch',
	expires_at  timestamptz NOT NULL DEFAULT 'epoch',
	next_run_at timestamptz NOT NULL DEFAULT 'epoch',
	UNIQUE (lock_key, token_hash)
)`

const (
	leaseCheckSQL = `SELECT lock_key, name, token_hash, fence, acquired_at, expires_at, next_run_at FROM {table} WHERE false AND ` + onPrimary
	leaseSeedSQL  = `INSERT INTO {table} (lock_key) VALUES ('floor') ON CONFLICT DO NOTHING`
	leaseListSQL  = `SELECT lock_key, name, fence, (extract(epoch FROM acquired_at) * 1000000)::int8, (extract(epoch FROM expires_at) * 1000000)::int8
FROM {table} WHERE ` + leaseLive

	leaseSpent      = `lock_key <> 'floor' AND NOT (` + leaseLive + `) AND next_run_at <= clock_timestamp()`
	leaseHighestSQL = `SELECT coalesce(max(fence), 0) FROM {table} WHERE ` + leaseSpent
	leaseRaiseSQL   = `INSERT INTO {table} AS floor (lock_key, fence) VALUES ('floor', $1)
ON CONFLICT (lock_key) DO UPDATE SET fence = greatest(floor.fence, excluded.fence)`
	leasePageSQL  = `SELECT max(lock_key) FROM (SELECT lock_key FROM {table} WHERE lock_key > $1 AND ` + onPrimary + ` ORDER BY lock_key LIMIT $2) AS page`
	leasePruneSQL = `DELETE FROM {table} WHERE lock_key = ANY (ARRAY(
	SELECT lock_key FROM {table} WHERE lock_key > $1 AND lock_key <= $2 AND fence <= $3 AND ` + leaseSpent + ` FOR UPDATE SKIP LOCKED
))`
)

// leaseFindSQL selects how many tables of the search path have that name, and their
// qualified names. A name that has a schema matches none.
const leaseFindSQL = `SELECT count(*), coalesce(string_agg(format('%I.%I', nspname, relname), ' and ' ORDER BY nspname), '')
FROM pg_catalog.pg_class AS c JOIN pg_catalog.pg_namespace AS n ON n.oid = relnamespace
WHERE nspname = ANY (current_schemas(true)) AND relkind IN ('r', 'p', 'v', 'f')
	AND relname = (SELECT parts[1] FROM parse_ident($1) AS parts WHERE cardinality(parts) = 1)::name AND ` + onPrimary

const (
	uniqueViolation = "23505"
	duplicateTable  = "42P07"
	duplicateObject = "42710"
)

func (l Leases) create() lock.Statement  { return l.table.Statement("create", leaseSchemaSQL) }
func (l Leases) check() lock.Statement   { return l.table.Statement("check", leaseCheckSQL) }
func (l Leases) list() lock.Statement    { return l.table.Statement("list", leaseListSQL) }
func (l Leases) highest() lock.Statement { return l.table.Statement("prune", leaseHighestSQL) }

// Schema returns the statement that creates the table.
func (l Leases) Schema() string { return l.table.In(leaseSchemaSQL) }

func (l Leases) find(ctx context.Context, db driver.Pool) (count int, names string, err error) {
	err = db.ScanRow(ctx, l.table.Statement("find", leaseFindSQL, string(l.table)), &count, &names)
	return count, names, err
}

// Create creates the table unless queries see one. IF NOT EXISTS alone looks only
// in the first schema of the search path.
func (l Leases) Create(ctx context.Context, db driver.Pool) error {
	switch count, name, err := l.find(ctx, db); {
	case err != nil || count > 1:
		return err
	case count == 1:
		l.table = lock.LeaseTable(name) // The statement still finds out a standby.
	}
	_, err := write(ctx, db, l.create())
	switch SQLState(err) {
	case uniqueViolation, duplicateTable, duplicateObject:
		// IF NOT EXISTS does not cover a creator that has yet to commit. These
		// errors come once it has.
		_, err = write(ctx, db, l.create())
	}
	return err
}

// Check fails unless queries see one table, which has its columns.
func (l Leases) Check(ctx context.Context, db driver.Pool) error {
	switch count, names, err := l.find(ctx, db); {
	case err != nil:
		return err
	case count > 1:
		return lock.SeveralLeaseTables(names)
	}
	_, err := driver.Run(ctx, db, l.check())
	return err
}

// List returns the live leases.
func (l Leases) List(ctx context.Context, db driver.Pool) ([]lock.LeaseRow, error) {
	return driver.Leases(ctx, db, l.list())
}

// RaiseFloor waits for the keys that are being added.
func (l Leases) RaiseFloor(ctx context.Context, db driver.Pool) (floor int64, err error) {
	if err = db.ScanRow(ctx, l.highest(), &floor); err == nil && floor > 0 {
		_, err = write(ctx, db, l.table.Statement("raise", leaseRaiseSQL, floor))
	}
	return floor, err
}

// Prune deletes the spent rows of one page.
func (l Leases) Prune(ctx context.Context, db driver.Pool, floor int64, after string, size int) (deleted int64, next string, err error) {
	var last sql.NullString
	if err = db.ScanRow(ctx, l.table.Statement("page", leasePageSQL, after, size), &last); err == nil && last.Valid {
		deleted, err = write(ctx, db, l.table.Statement("delete", leasePruneSQL, after, last.String, floor))
	}
	return deleted, last.String, err
}
