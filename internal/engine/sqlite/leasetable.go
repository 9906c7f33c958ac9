package sqlite

import (
	"context"
	"database/sql"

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
	leasePageSQL    = `SELECT max(lock_key) FROM (SELECT lock_key FROM {table} WHERE lock_key > ? ORDER BY lock_key LIMIT ?)`
	leasePruneSQL   = `DELETE FROM {table} WHERE lock_key > ? AND lock_key <= ? AND fence <= ? AND ` + leaseSpent

	// leaseFindSQL selects how many databases of the connection have a table of that
	// name, and the tables' qualified names. A name that has a schema matches none.
	leaseFindSQL = `SELECT count(*), coalesce(group_concat(schema || '.' || name, ' and '), '') FROM pragma_table_list WHERE name = ? COLLATE NOCASE`
)

func (l Leases) create() lock.Statement  { return l.table.Statement("create", leaseSchemaSQL) }
func (l Leases) check() lock.Statement   { return l.table.Statement("check", leaseCheckSQL) }
func (l Leases) list() lock.Statement    { return l.table.Statement("list", leaseListSQL) }
func (l Leases) highest() lock.Statement { return l.table.Statement("prune", leaseHighestSQL) }

// Schema returns the statement that creates the table.
func (l Leases) Schema() string { return l.table.In(leaseSchemaSQL) }

func (l Leases) find(ctx context.Context, conn driver.Conn) (count int, names string, err error) {
	err = conn.ScanRow(ctx, l.table.Statement("find", leaseFindSQL, l.name), &count, &names)
	if Code(err) == codeError { // There is no such list before SQLite 3.37.
		return 0, "", nil
	}
	return count, names, err
}

// Create creates the table unless queries see one. IF NOT EXISTS alone does not
// look in attached databases.
func (l Leases) Create(ctx context.Context, db driver.Pool) error {
	_, err := briefly(ctx, db, func(ctx context.Context, conn driver.Conn) (int64, error) {
		if count, _, err := l.find(ctx, conn); err != nil || count > 0 {
			return 0, err
		}
		return driver.Run(ctx, conn, l.create())
	})
	return err
}

// Check fails unless queries see one table, which has its columns.
func (l Leases) Check(ctx context.Context, db driver.Pool) error {
	_, err := briefly(ctx, db, func(ctx context.Context, conn driver.Conn) (int64, error) {
		switch count, names, err := l.find(ctx, conn); {
		case err != nil:
			return 0, err
		case count > 1:
			return 0, lock.SeveralLeaseTables(names)
		}
		return driver.Run(ctx, conn, l.check())
	})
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

// Prune deletes the spent rows of one page.
func (l Leases) Prune(ctx context.Context, db driver.Pool, floor int64, after string, size int) (deleted int64, next string, err error) {
	var last sql.NullString
	deleted, err = briefly(ctx, db, func(ctx context.Context, conn driver.Conn) (int64, error) {
		if err := conn.ScanRow(ctx, l.table.Statement("page", leasePageSQL, after, size), &last); err != nil || !last.Valid {
			return 0, err
		}
		return driver.Run(ctx, conn, l.table.Statement("delete", leasePruneSQL, after, last.String, floor))
	})
	return deleted, last.String, err
}
