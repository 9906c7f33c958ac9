package mysql

import (
	"context"
	"errors"

	"github.com/txlock/txlock/internal/driver"
	"github.com/txlock/txlock/internal/lock"
)

// leaseModeSQL is a value that says what, if anything, keeps a lease from being
// written on this connection.
const leaseModeSQL = `CASE WHEN NOT ` + hasSkipLocked + ` THEN 1 WHEN @@autocommit = 0 THEN 2 WHEN @@completion_type = 'CHAIN' THEN 3 WHEN ` + isReadOnly + ` THEN 4 ELSE 0 END`

type leaseMode int

const (
	modeWritable leaseMode = iota
	modeTooOld
	modeNoAutocommit // a write would seem to succeed, and never commit
	modeChained      // the same, once the application has committed on the connection
	modeReadOnly
)

var errChained = errors.New("completion_type is CHAIN")

func leasesTooOld() *lock.Failure { return tooOld("a lease", "8.0", "10.6") }

func (m leaseMode) err() error {
	switch m {
	case modeTooOld:
		return leasesTooOld()
	case modeNoAutocommit:
		return &lock.Failure{Outcome: lock.Unsupported, Reason: "autocommit is off, so nobody else would see the lease; add autocommit=1 to the DSN"}
	case modeChained:
		return errChained
	case modeReadOnly:
		return &lock.Failure{Outcome: lock.Replica}
	}
	return nil
}

// leaseConn is the connection on which one call of a lease table runs.
type leaseConn struct {
	driver.Conn

	dirty bool // a setting may not have been restored
}

const (
	endChainSQL = `COMMIT AND NO CHAIN`
	unchainSQL  = `SET SESSION completion_type = 'NO_CHAIN'`
	rechainSQL  = `SET SESSION completion_type = 'CHAIN'`
)

// onConn calls use with a connection. It drops one whose server is read-only,
// since after a switchover only a new one reaches the primary.
//
// If use meets completion_type=CHAIN, onConn ends the transaction that the last
// commit began, as the application's next BEGIN would, and calls it again.
func (l Leases) onConn(ctx context.Context, db driver.Pool, use func(*leaseConn) error) error {
	return driver.OnLiveConn(ctx, db, func(pooled driver.Conn) (bool, error) {
		conn := &leaseConn{Conn: pooled}
		err := use(conn)
		// The transaction that follows a read-only one is read-only too.
		if errors.Is(err, errChained) || Number(err) == errReadOnlyTransaction && errors.Is(l.checkMode(ctx, conn), errChained) {
			if _, err = conn.Exec(ctx, endChainSQL); err == nil {
				err = conn.withSetting(ctx, unchainSQL, rechainSQL, func() error { return use(conn) })
			}
		}
		return conn.dirty || lock.Is(err, lock.Replica) || refusedAsReadOnly(err), err
	})
}

// checkMode fails unless leases can be written on conn.
func (l Leases) checkMode(ctx context.Context, conn *leaseConn) error {
	var mode leaseMode
	if err := conn.ScanRow(ctx, l.table.Statement("mode", `SELECT `+leaseModeSQL), &mode); err != nil {
		return err
	}
	return mode.err()
}

// withSetting runs fn between the statements set and restore.
func (c *leaseConn) withSetting(ctx context.Context, set, restore string, fn func() error) error {
	if _, err := c.Exec(ctx, set); err != nil {
		c.dirty = true
		return err
	}
	err := fn()
	if _, restoreErr := c.Exec(ctx, restore); restoreErr != nil {
		c.dirty = true
	}
	return err
}

const (
	setLockWaitSQL     = `SET @txlock_lease_wait = @@innodb_lock_wait_timeout, innodb_lock_wait_timeout = `
	restoreLockWaitSQL = `SET innodb_lock_wait_timeout = @txlock_lease_wait`

	shortestLockWait, longLockWait = "1", "86400" // seconds
)

// withLockWait runs fn while the connection waits that long for a row.
func (c *leaseConn) withLockWait(ctx context.Context, seconds string, fn func() error) error {
	return c.withSetting(ctx, setLockWaitSQL+seconds, restoreLockWaitSQL, fn)
}
