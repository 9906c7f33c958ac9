package postgres

import (
	"context"
	"database/sql"
	"time"

	"github.com/txlock/txlock/internal/driver"
	"github.com/txlock/txlock/internal/lock"
)

// Leases is a lease table.
//
// A guard holds its row FOR KEY SHARE, and the unique constraint makes the
// token part of a key. So a guard excludes any change of holder, also one that
// its snapshot cannot see, while renewals pass it.
type Leases struct{ table lock.LeaseTable }

// NewLeases returns the table of that name.
func NewLeases(name string) Leases { return Leases{lock.QuoteTable(name, `"`)} }

const (
	leaseLive  = `token_hash <> '' AND expires_at > clock_timestamp()`
	leaseFree  = `(token_hash = $2 OR NOT (` + leaseLive + `) AND (NOT $5::bool OR next_run_at <= clock_timestamp()))`
	leaseMicro = `::int8 * interval '1 microsecond'`
)

// onConn calls use with a connection. It drops one that may not write, since after
// a switchover only a new one reaches the primary.
func onConn(ctx context.Context, db driver.Pool, use func(driver.Conn) error) error {
	return driver.OnLiveConn(ctx, db, func(conn driver.Conn) (bool, error) {
		err := use(conn)
		return SQLState(err) == readOnlyTransaction, err
	})
}

func write(ctx context.Context, db driver.Pool, s lock.Statement) (rows int64, err error) {
	err = onConn(ctx, db, func(conn driver.Conn) (err error) {
		rows, err = driver.Run(ctx, conn, s)
		return err
	})
	return rows, err
}

// leaseAcquireSQL selects the fence, or one of the answers below.
const leaseAcquireSQL = `WITH taken AS (
	UPDATE {table} SET name = $3, token_hash = $2, fence = fence + 1,
		acquired_at = clock_timestamp(), expires_at = clock_timestamp() + $4` + leaseMicro + `
	WHERE lock_key = (SELECT lock_key FROM {table} WHERE lock_key = $1 AND ` + leaseFree + ` FOR UPDATE SKIP LOCKED)
	RETURNING fence
), seen AS (
	SELECT CASE WHEN NOT ` + leaseFree + ` THEN 0 WHEN token_hash <> '' THEN -1 ELSE -3 END AS answer FROM {table} WHERE lock_key = $1
), added AS (
	INSERT INTO {table} (lock_key, name, token_hash, fence, acquired_at, expires_at)
	SELECT $1, $3, $2, fence + 1, clock_timestamp(), clock_timestamp() + $4` + leaseMicro + `
	FROM (SELECT fence FROM {table} WHERE lock_key = 'floor' AND NOT EXISTS (SELECT FROM taken) AND NOT EXISTS (SELECT FROM seen) FOR SHARE) AS floor
	ON CONFLICT DO NOTHING
	RETURNING fence
)
SELECT coalesce((SELECT fence FROM taken), (SELECT fence FROM added), (SELECT answer FROM seen), -2)`

const (
	leaseHeld     = 0
	leaseGuarded  = -1 // expired, and locked
	leaseNotAdded = -2 // another caller added the key first, or there is no floor yet
	leaseRaced    = -3 // released, so locked by no guard
)

func (l Leases) acquire(c lock.Claim) lock.Statement {
	return l.table.Statement(c.Verb("acquire"), leaseAcquireSQL, c.Key, c.Digest, c.Name, lock.Ceil(c.TTL, time.Microsecond), c.Period > 0)
}

// Acquire takes the lease in one statement.
func (l Leases) Acquire(ctx context.Context, db driver.Pool, c lock.Claim) (int64, error) {
	var fence int64
	if err := onConn(ctx, db, func(conn driver.Conn) error { return conn.ScanRow(ctx, l.acquire(c), &fence) }); err != nil {
		return 0, err
	}
	switch fence {
	case leaseHeld:
		return 0, lock.ErrHeld
	case leaseGuarded:
		return 0, lock.ErrRowLocked
	case leaseRaced:
		return 0, lock.ErrAgain
	case leaseNotAdded:
		if _, err := write(ctx, db, l.table.Statement("seed", leaseSeedSQL)); err != nil {
			return 0, err
		}
		return 0, lock.ErrAgain
	}
	return fence, nil
}

// leaseExtendSQL locks the row in a subquery, since an UPDATE by itself
// computes its values before it waits.
const leaseExtendSQL = `UPDATE {table} SET expires_at = greatest(expires_at, clock_timestamp() + $3` + leaseMicro + `)
WHERE lock_key = (
	SELECT CASE WHEN expires_at > clock_timestamp() THEN lock_key END
	FROM (SELECT lock_key, expires_at FROM {table} WHERE lock_key = $1 AND token_hash = $2 FOR NO KEY UPDATE) AS mine
)`

func (l Leases) extend(c lock.Claim) lock.Statement {
	return l.table.Statement("extend", leaseExtendSQL, c.Key, c.Digest, lock.Ceil(c.TTL, time.Microsecond))
}

// Extend never meets a guard's lock.
func (l Leases) Extend(ctx context.Context, db driver.Pool, c lock.Claim) error {
	return changeLease(ctx, db, l.extend(c))
}

const (
	leaseMine       = ` WHERE lock_key = $1 AND token_hash = $2 AND expires_at > statement_timestamp()`
	leaseReleaseSQL = `UPDATE {table} SET token_hash = ''` + leaseMine
	leaseFinishSQL  = `UPDATE {table} SET token_hash = '', next_run_at = acquired_at + $3` + leaseMicro + leaseMine
	leaseHoldsSQL   = `SELECT EXISTS (SELECT FROM {table}` + leaseMine + ` AND ` + onPrimary + `)`
)

func (l Leases) release(c lock.Claim) lock.Statement {
	if c.Period > 0 {
		return l.table.Statement(c.Verb("release"), leaseFinishSQL, c.Key, c.Digest, lock.Ceil(c.Period, time.Microsecond))
	}
	return l.table.Statement("release", leaseReleaseSQL, c.Key, c.Digest)
}

// Release waits for the holder's guards.
func (l Leases) Release(ctx context.Context, db driver.Pool, c lock.Claim) error {
	return changeLease(ctx, db, l.release(c))
}

func changeLease(ctx context.Context, db driver.Pool, s lock.Statement) error {
	rows, err := write(ctx, db, s)
	if err == nil && rows == 0 {
		return lock.NoLease()
	}
	return err
}

// Holds reads the latest commit.
func (l Leases) Holds(ctx context.Context, db driver.Pool, c lock.Claim) (holds bool, err error) {
	err = db.ScanRow(ctx, l.table.Statement("holds", leaseHoldsSQL, c.Key, c.Digest), &holds)
	return holds, err
}

// leaseGuardSQL selects whether the lease is live, or NULL if the token is not
// in its row, and whether the snapshot may be older than the statement.
const leaseGuardSQL = `SELECT (
	SELECT expires_at > clock_timestamp()
	FROM (SELECT expires_at FROM {table} WHERE lock_key = $1 AND token_hash = $2 FOR KEY SHARE) AS mine
), current_setting('transaction_isolation') IN ('repeatable read', 'serializable')`

func (l Leases) guard(c lock.Claim) lock.Statement {
	return l.table.Statement("guard", leaseGuardSQL, c.Key, c.Digest)
}

// Guard locks no row that has another token.
func (l Leases) Guard(ctx context.Context, tx driver.Querier, c lock.Claim) error {
	var (
		live     sql.NullBool
		snapshot bool
	)
	switch err := tx.ScanRow(ctx, l.guard(c), &live, &snapshot); {
	case SQLState(err) == serializationFailure:
		return &lock.Failure{Outcome: lock.Stale, Aborted: true, Err: err}
	case err != nil:
		return err
	case live.Bool:
		return nil
	case !snapshot:
		return lock.NoLease()
	case live.Valid:
		return lock.ErrSeemsExpired
	}
	return &lock.Failure{Outcome: lock.Stale}
}

const undefinedTable = "42P01"

// Explain takes a lock timeout as passing: the session's lock_timeout is meant
// for the application's own statements.
func (l Leases) Explain(err error) error {
	switch SQLState(err) {
	case serializationFailure, deadlockDetected, lockNotAvailable:
		return lock.ErrAgain
	case undefinedTable:
		return lock.NoLeaseTable(l.table, err)
	case readOnlyTransaction:
		return &lock.Failure{Outcome: lock.Replica, Err: err,
			Reason: "the transaction is read-only, or the server is a replica; use a read-write transaction on the primary"}
	}
	return err
}
