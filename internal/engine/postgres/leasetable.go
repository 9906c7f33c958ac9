package postgres

import (
	"context"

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
	leaseCheckSQL = `SELECT lock_key, name, token_hash, fence, acquired_at, expires_at, next_run_at FROM {table} WHERE false`
	leaseSeedSQL  = `INSERT INTO {table} (lock_key) VALUES ('floor') ON CONFLICT DO NOTHING`
	leaseListSQL  = `SELECT lock_key, name, fence, (extract(epoch FROM acquired_at) * 1000000)::int8, (extract(epoch FROM expires_at) * 1000000)::int8
FROM {table} WHERE ` + leaseLive

	leaseSpent      = `lock_key <> 'floor' AND NOT (` + leaseLive + `) AND next_run_at <= clock_timestamp()`
	leaseHighestSQL = `SELECT coalesce(max(fence), 0) FROM {table} WHERE ` + leaseSpent
	leaseRaiseSQL   = `INSERT INTO {table} AS floor (lock_key, fence) VALUES ('floor', $1)
ON CONFLICT (lock_key) DO UPDATE SET fence = greatest(floor.fence, excluded.fence)`
	leasePruneSQL = `DELETE FROM {table} WHERE lock_key = ANY (ARRAY(
	SELECT lock_key FROM {table} WHERE fence <= $1 AND ` + leaseSpent + ` LIMIT $2 FOR UPDATE SKIP LOCKED
))`
)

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

// Create creates the table if it is missing.
func (l Leases) Create(ctx context.Context, db driver.Pool) error {
	_, err := driver.Run(ctx, db, l.create())
	switch SQLState(err) {
	case uniqueViolation, duplicateTable, duplicateObject:
		// IF NOT EXISTS does not cover a creator that has yet to commit. These
		// errors come once it has.
		_, err = driver.Run(ctx, db, l.create())
	}
	return err
}

// Check fails unless the table has its columns.
func (l Leases) Check(ctx context.Context, db driver.Pool) error {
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
		_, err = driver.Run(ctx, db, l.table.Statement("raise", leaseRaiseSQL, floor))
	}
	return floor, err
}

// Prune deletes spent rows.
func (l Leases) Prune(ctx context.Context, db driver.Pool, floor, limit int64) (int64, error) {
	return driver.Run(ctx, db, l.table.Statement("delete", leasePruneSQL, floor, limit))
}
