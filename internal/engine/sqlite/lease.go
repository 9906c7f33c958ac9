package sqlite

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"

	"github.com/txlock/txlock/internal/driver"
	"github.com/txlock/txlock/internal/lock"
)

// Leases is a lease table. Every row's lock is the database's write lock.
type Leases struct {
	name  string
	table lock.LeaseTable
}

// NewLeases returns the table of that name.
func NewLeases(name string) Leases { return Leases{name, lock.QuoteTable(name, "`")} }

const (
	// leaseNow is in Unix milliseconds, and is read after the write lock is taken.
	leaseNow  = `CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER)`
	leaseLive = `token_hash <> '' AND expires_at > ` + leaseNow
	leaseMine = ` WHERE lock_key = ? AND token_hash = ? AND (? OR expires_at > ` + leaseNow + `)`
)

// leaseMillis adds the fraction of a millisecond that leaseNow cuts off.
func leaseMillis(d time.Duration) int64 { return lock.Ceil(d, time.Millisecond) + 1 }

// leaseBusyTimeout, in milliseconds, is long enough to outlast readers and too
// short to matter to a context, which SQLite's own wait ignores.
const leaseBusyTimeout = 5

// briefly runs fn on a connection that has leaseBusyTimeout. Its statements
// are not interrupted, so their outcome is always known.
func briefly[T any](ctx context.Context, db driver.Pool, fn func(context.Context, driver.Conn) (T, error)) (result T, err error) {
	connErr := driver.OnConn(ctx, db, func(conn driver.Conn) (discard bool) {
		ctx := context.WithoutCancel(ctx)
		discard, err = withBusyTimeout(ctx, conn, leaseBusyTimeout, func() (err error) {
			result, err = fn(ctx, conn)
			return err
		})
		return discard
	})
	return result, cmp.Or(connErr, err)
}

func changeBriefly(ctx context.Context, db driver.Pool, s lock.Statement) (int64, error) {
	return briefly(ctx, db, func(ctx context.Context, conn driver.Conn) (int64, error) { return driver.Run(ctx, conn, s) })
}

func isBusy(err error) bool {
	code := Code(err) & 0xff
	return code == codeBusy || code == codeLocked
}

const (
	leaseFloor   = `(SELECT fence FROM {table} WHERE lock_key = 'floor')`
	leaseLookSQL = `SELECT coalesce(fence, ` + leaseFloor + `, 0), coalesce(token_hash = ?, 0), coalesce(token_hash <> '', 0),
	coalesce(` + leaseLive + `, 0), coalesce(next_run_at > ` + leaseNow + `, 0)
FROM (SELECT 1) LEFT JOIN {table} ON lock_key = ?`
)

// leaseView is a key's row as last committed, or else the floor's fence.
type leaseView struct {
	fence                         int64
	mine, unreleased, live, early bool
}

func (l Leases) looking(verb string, c lock.Claim) lock.Statement {
	return l.table.Statement(verb, leaseLookSQL, c.Digest, c.Key)
}

func (l Leases) look(ctx context.Context, db driver.Pool, verb string, c lock.Claim) (leaseView, error) {
	return briefly(ctx, db, func(ctx context.Context, conn driver.Conn) (v leaseView, err error) {
		err = conn.ScanRow(ctx, l.looking(verb, c), &v.fence, &v.mine, &v.unreleased, &v.live, &v.early)
		return v, err
	})
}

const (
	// leaseTakeSQL takes a key whose fence has not moved since it was seen.
	leaseTakeSQL = `INSERT INTO {table} (lock_key, name, token_hash, fence, acquired_at, expires_at)
SELECT ?, ?, ?, ? + 1, ` + leaseNow + `, ` + leaseNow + ` + ?
WHERE ? = coalesce((SELECT fence FROM {table} WHERE lock_key = ?), ` + leaseFloor + `, 0)
ON CONFLICT (lock_key) DO UPDATE SET name = excluded.name, token_hash = excluded.token_hash, fence = excluded.fence,
	acquired_at = excluded.acquired_at, expires_at = excluded.expires_at
WHERE NOT (` + leaseLive + `) AND (NOT ? OR next_run_at <= ` + leaseNow + `)`
	// leaseWritableSQL needs the write lock, and changes nothing.
	leaseWritableSQL = `DELETE FROM {table} WHERE 0`
)

// leaseHeadStart is how long the write lock is left to a renewal that a guard
// has kept waiting. SQLite has no queue in which it would be next.
const leaseHeadStart = 100 * time.Millisecond

// Acquire reads the row, and writes it if it is free.
func (l Leases) Acquire(ctx context.Context, db driver.Pool, c lock.Claim) (int64, error) {
	v, err := l.look(ctx, db, c.Verb("acquire"), c)
	switch {
	case err != nil:
		return 0, err
	case v.mine:
		return v.fence, nil
	case v.live, v.early && c.Period > 0:
		return 0, lock.ErrHeld
	case v.unreleased:
		if _, err := changeBriefly(ctx, db, l.table.Statement("writable", leaseWritableSQL)); isBusy(err) {
			// The writer may be a guard, or have nothing to do with the key.
			return 0, fmt.Errorf("%w, perhaps because %w", lock.ErrAgain, lock.ErrHeld)
		}
		time.Sleep(leaseHeadStart)
	}
	rows, err := changeBriefly(ctx, db, l.table.Statement("take", leaseTakeSQL,
		c.Key, c.Name, c.Digest, v.fence, leaseMillis(c.TTL), v.fence, c.Key, c.Period > 0))
	if err == nil && rows == 0 {
		err = lock.ErrAgain
	}
	return v.fence + 1, err
}

const (
	leaseExtendSQL  = `UPDATE {table} SET expires_at = max(expires_at, ` + leaseNow + ` + ?)` + leaseMine
	leaseReleaseSQL = `UPDATE {table} SET token_hash = ''` + leaseMine
	leaseFinishSQL  = `UPDATE {table} SET token_hash = '', next_run_at = acquired_at + ?` + leaseMine
	leaseGuardSQL   = `UPDATE {table} SET fence = fence` + leaseMine
)

func (l Leases) extend(c lock.Claim) lock.Statement {
	return l.table.Statement("extend", leaseExtendSQL, leaseMillis(c.TTL), c.Key, c.Digest, c.Late)
}

func (l Leases) release(c lock.Claim) lock.Statement {
	if c.Period > 0 {
		return l.table.Statement(c.Verb("release"), leaseFinishSQL, leaseMillis(c.Period), c.Key, c.Digest, c.Late)
	}
	return l.table.Statement("release", leaseReleaseSQL, c.Key, c.Digest, c.Late)
}

// Extend waits by giving [lock.ErrAgain].
func (l Leases) Extend(ctx context.Context, db driver.Pool, c lock.Claim) error {
	return l.write(ctx, db, l.extend(c), c)
}

// Release waits as Extend does.
func (l Leases) Release(ctx context.Context, db driver.Pool, c lock.Claim) error {
	return l.write(ctx, db, l.release(c), c)
}

func (l Leases) write(ctx context.Context, db driver.Pool, s lock.Statement, c lock.Claim) error {
	rows, err := changeBriefly(ctx, db, s)
	if isBusy(err) {
		var holds bool
		if holds, err = l.Holds(ctx, db, c); holds && c.Wait {
			c.SetQueued(true)
			return lock.ErrAgain
		} else if holds {
			return lock.ErrRowLocked
		}
	}
	if err == nil && rows == 0 {
		return lock.NoLease()
	}
	return err
}

// Holds reads the latest commit.
func (l Leases) Holds(ctx context.Context, db driver.Pool, c lock.Claim) (bool, error) {
	v, err := l.look(ctx, db, "holds", c)
	return v.mine && (v.live || c.Late), err
}

func (l Leases) guard(c lock.Claim) lock.Statement {
	return l.table.Statement("guard", leaseGuardSQL, c.Key, c.Digest, c.Late)
}

// Guard waits for the write lock, which no stale transaction can get.
func (l Leases) Guard(ctx context.Context, tx driver.Querier, c lock.Claim) error {
	if err := Lock(ctx, tx, lock.Request{}); err != nil {
		if errors.Is(err, sql.ErrTxDone) || Code(err)&0xff == codeReadOnly {
			return errors.Unwrap(err)
		}
		return err
	}
	rows, err := driver.Run(context.WithoutCancel(ctx), tx, l.guard(c))
	if err == nil && rows == 0 {
		return lock.NoLease()
	}
	return err
}

const codeReadOnly = 8

// Explain can only suspect a missing table, which has no code of its own.
func (l Leases) Explain(err error) error {
	switch code := Code(err) & 0xff; {
	case isBusy(err):
		return lock.ErrAgain
	case code == codeReadOnly:
		return &lock.Failure{Outcome: lock.Replica, Err: err}
	case code == codeError:
		return &lock.Failure{Err: err, Reason: "the table " + string(l.table) + " cannot be used; if it does not exist, call Store.Migrate, or run the SQL of lease.Schema"}
	}
	return err
}
