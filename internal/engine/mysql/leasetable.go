package mysql

import (
	"context"
	"database/sql"

	"github.com/txlock/txlock/internal/driver"
	"github.com/txlock/txlock/internal/lock"
)

const leaseSchemaSQL = `CREATE TABLE IF NOT EXISTS {table} (
	lock_key    VARBINARY(32) NOT NULL PRIMARY KEY,
	name        VARBINARY(255) NOT NULL DEFAULT X'',
	token_hash  VARBINARY(64) NOT NULL DEFAULT X'',
	fence       BIGINT NOT NULL DEFAULT 0,
	acquired_at DATETIME(6) NOT NULL DEFAULT '1970-01-01',
	expires_at  DATETIME(6) NOT NULL DEFAULT '1970-01-01',
	next_run_at DATETIME(6) NOT NULL DEFAULT '1970-01-01'
) ENGINE = InnoDB`

const (
	leaseCheckSQL = `SELECT lock_key, name, token_hash, fence, acquired_at, expires_at, next_run_at FROM {table} WHERE FALSE`
	leaseListSQL  = `SELECT lock_key, name, fence, TIMESTAMPDIFF(MICROSECOND, '1970-01-01', acquired_at), TIMESTAMPDIFF(MICROSECOND, '1970-01-01', expires_at)
FROM {table} WHERE ` + leaseLive + everyRow

	leaseSpent      = `lock_key <> 'floor' AND NOT (` + leaseLive + `) AND next_run_at <= UTC_TIMESTAMP(6)`
	leaseHighestSQL = `SELECT COALESCE(MAX(fence), 0) FROM {table} WHERE ` + leaseSpent
	leaseRaiseSQL   = `INSERT INTO {table} (lock_key, fence) VALUES ('floor', ?) ON DUPLICATE KEY UPDATE fence = GREATEST(fence, ?)`
	leasePageSQL    = `SELECT MAX(lock_key) FROM (SELECT lock_key FROM {table} WHERE lock_key > ? ORDER BY lock_key LIMIT ?) AS page`
	// The join's order and index are forced, as a scan would wait for guards.
	// Safe-updates mode would take the derived table for a missing WHERE.
	leasePruneSQL = `/*M! SET STATEMENT sql_safe_updates = 0 FOR */ DELETE /*+ SET_VAR(sql_safe_updates = OFF) */ {table} FROM (
	SELECT lock_key AS found FROM {table} WHERE lock_key > ? AND lock_key <= ? AND fence <= ? AND ` + leaseSpent + everyRow + ` FOR UPDATE SKIP LOCKED
) AS unlocked STRAIGHT_JOIN {table} FORCE INDEX (PRIMARY) ON lock_key = found`
)

func (l Leases) create() lock.Statement  { return l.table.Statement("create", leaseSchemaSQL) }
func (l Leases) check() lock.Statement   { return l.table.Statement("check", leaseCheckSQL) }
func (l Leases) list() lock.Statement    { return l.table.Statement("list", leaseListSQL) }
func (l Leases) highest() lock.Statement { return l.table.Statement("prune", leaseHighestSQL) }

// Schema returns the statement that creates the table.
func (l Leases) Schema() string { return l.table.In(leaseSchemaSQL) }

// Create creates the table if it is missing.
func (l Leases) Create(ctx context.Context, db driver.Pool) error {
	return l.onConn(ctx, db, func(conn *leaseConn) error {
		_, err := driver.Run(ctx, conn, l.create())
		return err
	})
}

// Check fails unless the table has its columns.
func (l Leases) Check(ctx context.Context, db driver.Pool) error {
	_, err := driver.Run(ctx, db, l.check())
	return err
}

// List returns the live leases. A replica may list them too.
func (l Leases) List(ctx context.Context, db driver.Pool) (leases []lock.LeaseRow, err error) {
	err = l.onConn(ctx, db, func(conn *leaseConn) (err error) {
		// In a transaction that never ends, the list would never change.
		if err = l.checkMode(ctx, conn); err == nil || lock.Is(err, lock.Replica) {
			leases, err = driver.Leases(ctx, conn, l.list())
		}
		return err
	})
	return leases, err
}

// RaiseFloor waits for the keys that are being added.
func (l Leases) RaiseFloor(ctx context.Context, db driver.Pool) (floor int64, err error) {
	err = l.onConn(ctx, db, func(conn *leaseConn) error {
		if err := l.checkMode(ctx, conn); err != nil {
			return err
		}
		if err := conn.ScanRow(ctx, l.highest(), &floor); err != nil || floor == 0 {
			return err
		}
		return l.raise(ctx, conn, floor)
	})
	return floor, err
}

func (l Leases) raise(ctx context.Context, h driver.Querier, floor int64) error {
	_, err := driver.Run(ctx, h, l.table.Statement("raise", leaseRaiseSQL, floor, floor))
	return err
}

// Prune deletes the spent rows of one page.
func (l Leases) Prune(ctx context.Context, db driver.Pool, floor int64, after string, size int) (deleted int64, next string, err error) {
	var last sql.NullString
	err = l.onConn(ctx, db, func(conn *leaseConn) (err error) {
		if err := l.checkMode(ctx, conn); err != nil {
			return err
		}
		if err = conn.ScanRow(ctx, l.table.Statement("page", leasePageSQL, after, size), &last); err == nil && last.Valid {
			deleted, err = driver.Run(ctx, conn, l.table.Statement("delete", leasePruneSQL, after, last.String, floor))
		}
		return err
	})
	return deleted, last.String, err
}
