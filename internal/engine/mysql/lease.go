package mysql

import (
	"cmp"
	"context"
	"time"

	"github.com/txlock/txlock/internal/driver"
	"github.com/txlock/txlock/internal/lock"
)

// Leases is a lease table.
//
// UPDATE cannot skip a locked row, so a write that must not wait is an INSERT
// that selects the row with SKIP LOCKED and then meets its key. A row count is
// only ever compared with zero, and a matched row always changes, so
// clientFoundRows makes no difference.
type Leases struct{ table lock.LeaseTable }

// NewLeases returns the table of that name.
func NewLeases(name string) Leases { return Leases{lock.QuoteTable(name, "`")} }

const (
	// leaseNow is the time in UTC at which it is evaluated. Only SYSDATE moves
	// during a statement, and it is in the session's zone, so its distance from
	// NOW is what counts.
	leaseNow = `(UTC_TIMESTAMP(6) + INTERVAL ABS(TIMESTAMPDIFF(MICROSECOND, NOW(6), SYSDATE(6))) MICROSECOND)`
	// These two keep a change to or from summer time out of a write.
	leaseZoneMariaDB = `/*M! SET STATEMENT time_zone = '+00:00' FOR */ `
	leaseZoneMySQL   = ` /*+ SET_VAR(time_zone = '+00:00') */ `

	leaseInsert = leaseZoneMariaDB + `INSERT` + leaseZoneMySQL + `INTO {table} `
	leaseUpdate = leaseZoneMariaDB + `UPDATE` + leaseZoneMySQL + `{table} SET `

	// Under MariaDB's EMPTY_STRING_IS_NULL only X'' is the empty string.
	leaseLive     = `token_hash <> X'' AND expires_at > UTC_TIMESTAMP(6)`
	leaseExpiry   = leaseNow + ` + INTERVAL ? MICROSECOND`
	leaseMine     = `lock_key = ? AND token_hash = ? AND (? OR expires_at > UTC_TIMESTAMP(6))`
	leaseWritable = ` AND ` + leaseModeSQL + ` = 0`

	leaseIfUnlocked = leaseInsert + `(lock_key) SELECT found FROM (SELECT lock_key AS found FROM {table} WHERE `
	leaseThenSet    = leaseWritable + ` LIMIT 1 FOR UPDATE SKIP LOCKED) AS unlocked ON DUPLICATE KEY UPDATE `
)

const leaseLookSQL = `SELECT COALESCE(fence, 0), COALESCE(token_hash = ?, 0), COALESCE(token_hash <> X'', 0), COALESCE(` + leaseLive + `, 0),
	COALESCE(next_run_at > UTC_TIMESTAMP(6), 0), ` + leaseModeSQL + `
FROM (SELECT 1) AS one LEFT JOIN {table} ON lock_key = ?`

// leaseView is a key's row as last committed. Its fence is 0 if there is none.
type leaseView struct {
	fence                         int64
	mine, unreleased, live, early bool
}

func (l Leases) looking(verb string, c lock.Claim) lock.Statement {
	return l.table.Statement(verb, leaseLookSQL, c.Digest, c.Key)
}

func (l Leases) look(ctx context.Context, conn *leaseConn, verb string, c lock.Claim) (v leaseView, err error) {
	var mode leaseMode
	if err := conn.ScanRow(ctx, l.looking(verb, c), &v.fence, &v.mine, &v.unreleased, &v.live, &v.early, &mode); err != nil {
		return v, err
	}
	return v, mode.err()
}

// leaseTakeSQL takes a row whose fence has not moved since it was seen.
const leaseTakeSQL = leaseIfUnlocked + `lock_key = ? AND fence = ? AND NOT (` + leaseLive + `) AND (NOT ? OR next_run_at <= UTC_TIMESTAMP(6))` +
	leaseThenSet + `name = ?, token_hash = ?, fence = fence + 1, acquired_at = ` + leaseNow + `, expires_at = ` + leaseExpiry

// Acquire reads the row, and writes it if it is free.
func (l Leases) Acquire(ctx context.Context, db driver.Pool, c lock.Claim) (fence int64, err error) {
	err = l.onConn(ctx, db, func(conn *leaseConn) (err error) {
		fence, err = l.acquire(ctx, conn, c)
		return err
	})
	return fence, err
}

func (l Leases) acquire(ctx context.Context, conn *leaseConn, c lock.Claim) (int64, error) {
	v, err := l.look(ctx, conn, c.Verb("acquire"), c)
	switch {
	case err != nil:
		return 0, err
	case v.mine:
		return v.fence, nil
	case v.live, v.early && c.Period > 0:
		return 0, lock.ErrHeld
	case v.fence == 0:
		return l.add(ctx, conn, c)
	}
	rows, err := driver.Run(ctx, conn, l.table.Statement("take", leaseTakeSQL, c.Key, v.fence, c.Period > 0, c.Name, c.Digest, lock.Ceil(c.TTL, time.Microsecond)))
	switch {
	case err != nil || rows > 0:
		return v.fence + 1, err
	case v.unreleased:
		return 0, lock.ErrRowLocked
	}
	return 0, lock.ErrAgain // A released lease has no guard.
}

const leaseAddSQL = leaseInsert + `(lock_key, name, token_hash, fence, acquired_at, expires_at)
SELECT ?, ?, ?, LAST_INSERT_ID(fence + 1), ` + leaseNow + `, ` + leaseExpiry + ` FROM {table} WHERE lock_key = 'floor' LOCK IN SHARE MODE`

const addedFenceSQL = `SELECT LAST_INSERT_ID()`

// add inserts a key's first row. No INSERT can skip the gap lock that a guard
// of a missing key leaves, so its wait is cut short.
func (l Leases) add(ctx context.Context, conn *leaseConn, c lock.Claim) (fence int64, err error) {
	err = conn.withLockWait(ctx, shortestLockWait, func() error {
		rows, err := driver.Run(ctx, conn, l.table.Statement("add", leaseAddSQL, c.Key, c.Name, c.Digest, lock.Ceil(c.TTL, time.Microsecond)))
		switch {
		case Number(err) == errDuplicateEntry:
			return lock.ErrAgain
		case err != nil:
			return err
		case rows > 0:
			return conn.ScanRow(ctx, lock.Statement{SQL: addedFenceSQL}, &fence)
		}
		return cmp.Or(l.raise(ctx, conn, 0), lock.ErrAgain)
	})
	return fence, err
}

// Explain takes a deadlock or a lock wait timeout as passing.
func (l Leases) Explain(err error) error {
	switch Number(err) {
	case errDeadlock, errRecordChanged, errLockWaitTimeout:
		return lock.ErrAgain
	case errSyntax:
		f := leasesTooOld()
		f.Err = err
		return f
	case errNoSuchTable:
		return lock.NoLeaseTable(l.table, err)
	}
	if refusedAsReadOnly(err) {
		return &lock.Failure{Outcome: lock.Replica, Err: err}
	}
	return err
}
