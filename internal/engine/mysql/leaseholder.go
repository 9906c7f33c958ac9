package mysql

import (
	"context"
	"errors"
	"time"

	"github.com/txlock/txlock/internal/driver"
	"github.com/txlock/txlock/internal/lock"
)

const (
	leaseSetExtended = `expires_at = GREATEST(expires_at + INTERVAL 1 MICROSECOND, ` + leaseExpiry + `)`
	leaseSetReleased = `token_hash = X'', next_run_at = GREATEST(next_run_at, acquired_at + INTERVAL ? MICROSECOND)`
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
func (l Leases) Extend(ctx context.Context, db driver.Pool, c lock.Claim) error {
	return l.write(ctx, db, l.extend(c), c)
}

// Release ends the lease.
func (l Leases) Release(ctx context.Context, db driver.Pool, c lock.Claim) error {
	return l.write(ctx, db, l.release(c), c)
}

func (l Leases) write(ctx context.Context, db driver.Pool, s lock.Statement, c lock.Claim) error {
	return l.onConn(ctx, db, func(conn *leaseConn) (err error) {
		var rows int64
		if c.Wait {
			// A wait that timed out would lose its place in the queue.
			err = conn.withLockWait(ctx, longLockWait, func() (err error) {
				c.SetQueued(true)
				defer c.SetQueued(false)
				rows, err = driver.Run(ctx, conn, s)
				return err
			})
		} else {
			rows, err = driver.Run(ctx, conn, s)
		}
		if err != nil || rows > 0 {
			return err
		}
		switch holds, err := l.holds(ctx, conn, c); {
		case err != nil:
			return err
		case holds:
			return lock.ErrRowLocked
		}
		return lock.NoLease()
	})
}

// Holds reads the latest commit.
func (l Leases) Holds(ctx context.Context, db driver.Pool, c lock.Claim) (holds bool, err error) {
	err = l.onConn(ctx, db, func(conn *leaseConn) (err error) {
		holds, err = l.holds(ctx, conn, c)
		return err
	})
	return holds, err
}

func (l Leases) holds(ctx context.Context, conn *leaseConn, c lock.Claim) (bool, error) {
	v, err := l.look(ctx, conn, "holds", c)
	return v.mine && (v.live || c.Late), err
}

// leaseGuardSQL sets no time zone, which the middleware would have to take for
// a read. A change of summer time during its wait can only make it refuse.
const leaseGuardSQL = `SELECT token_hash = ? AND (? OR expires_at > ` + leaseNow + `), ` + isReadOnly + `
FROM {table} WHERE lock_key = ? LOCK IN SHARE MODE`

func (l Leases) guard(c lock.Claim) lock.Statement {
	return l.table.Statement("guard", leaseGuardSQL, c.Digest, c.Late, c.Key)
}

// Guard is a locking read, which sees the latest commit at every level.
func (l Leases) Guard(ctx context.Context, tx driver.Querier, c lock.Claim) error {
	var live, readOnly bool
	switch err := tx.ScanRow(ctx, l.guard(c), &live, &readOnly); {
	case Number(err) == errRecordChanged: // under innodb_snapshot_isolation
		return &lock.Failure{Outcome: lock.Stale, Aborted: true, Err: err}
	case err != nil && !errors.Is(err, driver.ErrNoRows):
		return err
	case readOnly:
		return &lock.Failure{Outcome: lock.Replica}
	case !live:
		return lock.NoLease()
	}
	return nil
}
