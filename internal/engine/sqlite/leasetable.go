package sqlite

import (
	"context"

	"github.com/txlock/txlock/internal/driver"
	"github.com/txlock/txlock/internal/lock"
)

const leaseSchemaSQL = `CREATE TABLE IF NOT EXISTS {table} (
	lock_key    TEXT NOT NULL PRIMARY KEY,
	name        TEXT NOT NULL DEFAULT '',
	token_hash  TEXT NOT NULL DEFAULT '',
	fence       INTEGER NOT NULL DEFAULT 0,
	acquired_at INTEGER NOT NULL DEFAULT 0,
	expires_at  INTEGER NOT NULL DEFAULT 0,
	next_run_at INTEGER NOT NULL DEFAULT 0
) WITHOUT ROWID`

const (
	leaseCheckSQL = `SELECT lock_key, name, token_hash, fence, acquired_at, expires_at, next_run_at FROM {table} WHERE 0`
	leaseListSQL  = `SELECT lock_key, name, fence, acquired_at * 1000, expires_at * 1000 FROM {table} WHERE ` + leaseLive

	leaseSpent      = `lock_key <> 'floor' AND NOT (` + leaseLive + `) AND next_run_at <= ` + leaseNow
	leaseHighestSQL = `SELECT coalesce(max(fence), 0) FROM {table} WHERE ` + leaseSpent
	leaseRaiseSQL   = `INSERT INTO {table} (lock_key, fence) VALUES ('floor', ?) ON CONFLICT (lock_key) DO UPDATE SET fence = max(fence, excluded.fence)`
	leasePruneSQL   = `DELETE FROM {table} WHERE lock_key IN (SELECT lock_key FROM {table} WHERE fence <= ? AND ` + leaseSpent + ` LIMIT ?)`
)

func (l Leases) create() lock.Statement  { return l.table.Statement("create", leaseSchemaSQL) }
func (l Leases) check() lock.Statement   { return l.table.Statement("check", leaseCheckSQL) }
func (l Leases) list() lock.Statement    { return l.table.Statement("list", leaseListSQL) }
func (l Leases) highest() lock.Statement { return l.table.Statement("prune", leaseHighestSQL) }

// Schema returns the statement that creates the table.
func (l Leases) Schema() string { return l.table.In(leaseSchemaSQL) }

// Create creates the table if it is missing.
func (l Leases) Create(ctx context.Context, db driver.Pool) error {
	_, err := changeBriefly(ctx, db, l.create())
	return err
}

// Check fails unless the table has its columns.
func (l Leases) Check(ctx context.Context, db driver.Pool) error {
	_, err := changeBriefly(ctx, db, l.check())
	return err
}

// List returns the live leases.
func (l Leases) List(ctx context.Context, db driver.Pool) ([]lock.LeaseRow, error) {
	return briefly(ctx, db, func(ctx context.Context, conn driver.Conn) ([]lock.LeaseRow, error) {
		return driver.Leases(ctx, conn, l.list())
	})
}

// RaiseFloor needs the write lock only if there is something to prune.
func (l Leases) RaiseFloor(ctx context.Context, db driver.Pool) (int64, error) {
	return briefly(ctx, db, func(ctx context.Context, conn driver.Conn) (floor int64, err error) {
		if err = conn.ScanRow(ctx, l.highest(), &floor); err == nil && floor > 0 {
			_, err = driver.Run(ctx, conn, l.table.Statement("raise", leaseRaiseSQL, floor))
		}
		return floor, err
	})
}

// Prune deletes spent rows.
func (l Leases) Prune(ctx context.Context, db driver.Pool, floor, limit int64) (int64, error) {
	return changeBriefly(ctx, db, l.table.Statement("delete", leasePruneSQL, floor, limit))
}
