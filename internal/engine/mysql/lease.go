package mysql

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"time"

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
	leaseNow = `(UTC_TIMESTAMP(6) + INTERVAL TIMESTAMPDIFF(MICROSECOND, NOW(6), SYSDATE(6)) MICROSECOND)`
	// These two keep a change to or from summer time out of that distance.
	leaseZoneMariaDB = `/*M! SET STATEMENT time_zone = '+00:00' FOR */ `
	leaseZoneMySQL   = ` /*+ SET_VAR(time_zone = '+00:00') */ `

	leaseSelect = leaseZoneMariaDB + `SELECT` + leaseZoneMySQL
	leaseInsert = leaseZoneMariaDB + `INSERT` + leaseZoneMySQL + `INTO {table} `
	leaseUpdate = leaseZoneMariaDB + `UPDATE` + leaseZoneMySQL + `{table} SET `

	leaseLive   = `token_hash <> '' AND expires_at > UTC_TIMESTAMP(6)`
	leaseExpiry = leaseNow + ` + INTERVAL ? MICROSECOND`
	leaseMine   = `lock_key = ? AND token_hash = ? AND (? OR expires_at > UTC_TIMESTAMP(6))`
	// read_only is a number on some servers and a word on others.
	leaseReadOnly = `(CONCAT(@@global.read_only) NOT IN ('0', 'OFF'))`
	// With autocommit off a write would seem to succeed, and never commit.
	leaseWritable = ` AND @@autocommit AND NOT ` + leaseReadOnly

	leaseIfUnlocked = leaseInsert + `(lock_key) SELECT found FROM (SELECT lock_key AS found FROM {table} WHERE `
	leaseThenSet    = leaseWritable + ` LIMIT 1 FOR UPDATE SKIP LOCKED) AS unlocked ON DUPLICATE KEY UPDATE `
)

const leaseLookSQL = `SELECT COALESCE(fence, 0), COALESCE(token_hash = ?, 0), COALESCE(` + leaseLive + `, 0),
	COALESCE(next_run_at > UTC_TIMESTAMP(6), 0), @@autocommit + 0, ` + leaseReadOnly + `
FROM (SELECT 1) AS one LEFT JOIN {table} ON lock_key = ?`

// leaseView is a key's row as last committed. Its fence is 0 if there is none.
type leaseView struct {
	fence             int64
	mine, live, early bool
}

func (l Leases) looking(verb string, c lock.Claim) lock.Statement {
	return l.table.Statement(verb, leaseLookSQL, c.Digest, c.Key)
}

func (l Leases) look(ctx context.Context, db *sql.DB, verb string, c lock.Claim) (v leaseView, err error) {
	var autocommit, readOnly bool
	switch err := lock.ScanRow(ctx, db, l.looking(verb, c), &v.fence, &v.mine, &v.live, &v.early, &autocommit, &readOnly); {
	case err != nil:
		return v, err
	case readOnly:
		return v, &lock.Failure{Outcome: lock.Replica}
	case !autocommit:
		return v, &lock.Failure{Outcome: lock.Unsupported, Reason: "autocommit is off, so nobody else would see the lease; add autocommit=1 to the DSN"}
	}
	return v, nil
}

// leaseTakeSQL takes a row whose fence has not moved since it was seen.
const leaseTakeSQL = leaseIfUnlocked + `lock_key = ? AND fence = ? AND NOT (` + leaseLive + `) AND (NOT ? OR next_run_at <= UTC_TIMESTAMP(6))` +
	leaseThenSet + `name = ?, token_hash = ?, fence = fence + 1, acquired_at = ` + leaseNow + `, expires_at = ` + leaseExpiry

// Acquire reads the row, and writes it if it is free.
func (l Leases) Acquire(ctx context.Context, db *sql.DB, c lock.Claim) (int64, error) {
	v, err := l.look(ctx, db, c.Verb("acquire"), c)
	switch {
	case err != nil:
		return 0, err
	case v.mine:
		return v.fence, nil
	case v.live, v.early && c.Period > 0:
		return 0, lock.ErrHeld
	case v.fence == 0:
		return l.add(ctx, db, c)
	}
	rows, err := lock.Changed(ctx, db, l.table.Statement("take", leaseTakeSQL, c.Key, v.fence, c.Period > 0, c.Name, c.Digest, lock.Ceil(c.TTL, time.Microsecond)))
	if err == nil && rows == 0 {
		err = lock.ErrRowLocked
	}
	return v.fence + 1, err
}

const (
	leaseAddSQL = leaseInsert + `(lock_key, name, token_hash, fence, acquired_at, expires_at)
SELECT ?, ?, ?, LAST_INSERT_ID(fence + 1), ` + leaseNow + `, ` + leaseExpiry + ` FROM {table} WHERE lock_key = 'floor' LOCK IN SHARE MODE`
	leaseHurrySQL   = `SET @txlock_lease_wait = @@innodb_lock_wait_timeout, innodb_lock_wait_timeout = 1`
	leaseUnhurrySQL = `SET innodb_lock_wait_timeout = @txlock_lease_wait`
)

// add inserts a key's first row. No INSERT can skip the gap lock that a guard
// of a missing key leaves, so its wait is cut to the least that MySQL allows.
func (l Leases) add(ctx context.Context, db *sql.DB, c lock.Claim) (int64, error) {
	conn, err := db.Conn(ctx)
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	if _, err := conn.ExecContext(ctx, leaseHurrySQL); err != nil {
		return 0, err
	}
	defer func() {
		if _, err := conn.ExecContext(ctx, leaseUnhurrySQL); err != nil {
			_ = conn.Raw(func(any) error { return driver.ErrBadConn })
		}
	}()

	s := l.table.Statement("add", leaseAddSQL, c.Key, c.Name, c.Digest, lock.Ceil(c.TTL, time.Microsecond))
	result, err := conn.ExecContext(ctx, s.SQL, s.Args...)
	switch {
	case Number(err) == errDuplicateEntry:
		return 0, lock.ErrAgain
	case Number(err) == errLockWaitTimeout:
		return 0, lock.ErrRowLocked
	case err != nil:
		return 0, err
	}
	if rows, err := result.RowsAffected(); err != nil || rows > 0 {
		fence, idErr := result.LastInsertId()
		return fence, errors.Join(err, idErr)
	}
	if err := l.raise(ctx, conn, 0); err != nil {
		return 0, err
	}
	return 0, lock.ErrAgain
}

const (
	leaseSetExtended = `expires_at = GREATEST(expires_at + INTERVAL 1 MICROSECOND, ` + leaseExpiry + `)`
	leaseSetReleased = `token_hash = '', next_run_at = GREATEST(next_run_at, acquired_at + INTERVAL ? MICROSECOND)`
)

// change returns the statement that applies set to c's row. set takes d.
func (l Leases) change(verb, set string, d time.Duration, c lock.Claim) lock.Statement {
	micros := lock.Ceil(d, time.Microsecond)
	if c.Wait {
		return l.table.Statement(verb, leaseUpdate+set+` WHERE `+leaseMine+leaseWritable, micros, c.Key, c.Digest, c.Late)
	}
	return l.table.Statement(verb, leaseIfUnlocked+leaseMine+leaseThenSet+set, c.Key, c.Digest, c.Late, micros)
}

func (l Leases) extend(c lock.Claim) lock.Statement {
	return l.change("extend", leaseSetExtended, c.TTL, c)
}

func (l Leases) release(c lock.Claim) lock.Statement {
	return l.change(c.Verb("release"), leaseSetReleased, c.Period, c)
}

// Extend, when it waits, is next in InnoDB's queue: no rival gets the row
// between the end of a guard and the renewal.
func (l Leases) Extend(ctx context.Context, db *sql.DB, c lock.Claim) error {
	return l.write(ctx, db, l.extend(c), c)
}

// Release ends the lease.
func (l Leases) Release(ctx context.Context, db *sql.DB, c lock.Claim) error {
	return l.write(ctx, db, l.release(c), c)
}

func (l Leases) write(ctx context.Context, db *sql.DB, s lock.Statement, c lock.Claim) error {
	if rows, err := lock.Changed(ctx, db, s); err != nil || rows > 0 {
		return err
	}
	switch holds, err := l.Holds(ctx, db, c); {
	case err != nil:
		return err
	case holds:
		return lock.ErrRowLocked
	}
	return lock.NoLease()
}

// Holds reads the latest commit.
func (l Leases) Holds(ctx context.Context, db *sql.DB, c lock.Claim) (bool, error) {
	v, err := l.look(ctx, db, "holds", c)
	return v.mine && (v.live || c.Late), err
}

const leaseGuardSQL = leaseSelect + `token_hash = ? AND (? OR expires_at > ` + leaseNow + `), ` + leaseReadOnly + `
FROM {table} WHERE lock_key = ? LOCK IN SHARE MODE`

func (l Leases) guard(c lock.Claim) lock.Statement {
	return l.table.Statement("guard", leaseGuardSQL, c.Digest, c.Late, c.Key)
}

// Guard is a locking read, which sees the latest commit at every level.
func (l Leases) Guard(ctx context.Context, tx lock.Handle, c lock.Claim) error {
	var live, readOnly bool
	switch err := lock.ScanRow(ctx, tx, l.guard(c), &live, &readOnly); {
	case Number(err) == errRecordChanged: // under innodb_snapshot_isolation
		return &lock.Failure{Outcome: lock.Stale, Aborted: true, Err: err}
	case err != nil && !errors.Is(err, sql.ErrNoRows):
		return err
	case readOnly:
		return &lock.Failure{Outcome: lock.Replica}
	case !live:
		return lock.NoLease()
	}
	return nil
}

const (
	errDuplicateEntry      = 1062
	errNoSuchTable         = 1146
	errOptionPrevents      = 1290
	errReadOnlyTransaction = 1792
	errReadOnlyMode        = 1836
)

// Explain takes a lock wait timeout as passing, since a guard may last longer.
func (l Leases) Explain(err error) error {
	switch Number(err) {
	case errDeadlock, errRecordChanged, errLockWaitTimeout:
		return lock.ErrAgain
	case errNoSuchTable:
		return lock.NoLeaseTable(l.table, err)
	case errOptionPrevents, errReadOnlyTransaction, errReadOnlyMode:
		return &lock.Failure{Outcome: lock.Replica, Err: err}
	}
	return err
}

// Script returns what a call that succeeds sends.
func (l Leases) Script(call lock.LeaseCall, c lock.Claim) []lock.Step {
	return [...][]lock.Step{
		lock.LeaseMigrate: {{Statement: l.create()}, {Statement: l.check()}},
		lock.LeaseAcquire: {lock.Answered(l.looking(c.Verb("acquire"), c), 1, true, true, false, true, false)},
		lock.LeaseExtend:  {{Statement: l.extend(c)}},
		lock.LeaseRelease: {{Statement: l.release(c)}},
		lock.LeaseGuard:   {lock.Answered(l.guard(c), true, false)},
		lock.LeaseList:    {{Statement: l.list()}},
		lock.LeasePrune:   {lock.Answered(l.highest(), 0)},
	}[call]
}
