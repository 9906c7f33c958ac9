package txlocktest

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"fmt"
	"regexp"

	"github.com/txlock/txlock/internal/adapter"
	"github.com/txlock/txlock/internal/lock"
	"github.com/txlock/txlock/internal/rowlock"
	"github.com/txlock/txlock/internal/sqldriver"
	"github.com/txlock/txlock/internal/sqltext"
)

// fakeConn is a connection of [Fake]. It takes keys from locks, and passes the
// code's own statements to the mock.
type fakeConn struct {
	sqlmockConn

	locks  *Locks
	begins *mockBegins
	tx     *fakeTx // nil outside a transaction
}

var _ sqldriver.Fake = (*fakeConn)(nil)

func (c *fakeConn) LockXact(ctx context.Context, req lock.Request, hasRead bool) error {
	if c.locks.dialect == lock.SQLite && !req.Owned && len(req.IDs) == 1 && req.IDs[0] == adapter.Core.ID(rowlock.WriteKey) {
		return nil // It stands for a row lock, which is not the fake's to keep.
	}
	if c.hasSnapshot(hasRead) && !req.Owned && !req.AllowStale && !c.locks.holdsAll(c, req) {
		return &lock.Failure{Outcome: lock.Stale, Reason: "at this isolation level the transaction's snapshot would be older than the lock, " +
			"so it would not see the previous holder's writes; " + lock.StaleAdvice(false, "")}
	}
	if _, err := c.locks.acquire(ctx, c, req, true); err != nil {
		// After any other timeout the scheduler tries again.
		c.tx.gaveUp = req.Spent() || !lock.Is(err, lock.TimedOut)
		return err
	}
	if err := c.tx.begin(); err != nil {
		return &lock.Failure{Err: err}
	}
	return nil
}

func (c *fakeConn) hasSnapshot(hasRead bool) bool {
	level := sql.IsolationLevel(c.tx.opts.Isolation)
	switch c.locks.dialect.Family() {
	case lock.Postgres:
		return level >= sql.LevelRepeatableRead
	case lock.MySQL:
		return hasRead && (level == sql.LevelDefault || level == sql.LevelRepeatableRead)
	default:
		return false
	}
}

func (c *fakeConn) LockSession(ctx context.Context, req lock.Request) (lock.ID, error) {
	granted, err := c.locks.acquire(ctx, c, req, false)
	if err != nil {
		return lock.ID{}, err
	}
	return granted[0].id, nil
}

func (c *fakeConn) UnlockSession(id lock.ID, shared bool) {
	unlocked := false
	c.locks.release(func(h *hold) bool {
		first := !unlocked && *h == hold{owner: c, id: id, shared: c.locks.shares(shared)}
		unlocked = unlocked || first
		return first
	})
}

func (c *fakeConn) UnlockAll() {
	c.locks.release(func(h *hold) bool { return h.owner == c && !h.xact })
}

func (c *fakeConn) Database() string { return fmt.Sprintf("%p", c.locks) }

func (c *fakeConn) Close() error {
	c.locks.release(func(h *hold) bool { return h.owner == c })
	return nil
}

func (c *fakeConn) ExecContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Result, error) {
	if err := c.tx.begin(); err != nil {
		return nil, err
	}
	return c.sqlmockConn.ExecContext(ctx, plainSQL(query), args)
}

func (c *fakeConn) QueryContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Rows, error) {
	if err := c.tx.begin(); err != nil {
		return nil, err
	}
	return c.sqlmockConn.QueryContext(ctx, plainSQL(query), args)
}

func (c *fakeConn) PrepareContext(ctx context.Context, query string) (driver.Stmt, error) {
	if err := c.tx.begin(); err != nil {
		return nil, err
	}
	return c.sqlmockConn.PrepareContext(ctx, plainSQL(query))
}

var (
	// rowLockTag is the comment by which expectations recognise a row lock.
	rowLockTag = regexp.MustCompile(` ?/\*\.\* txlock:\S+ \.\*/`)
	// rowTimeout is the two comments that carry its Timeout on MySQL and MariaDB.
	rowTimeout = regexp.MustCompile(`(?s)^` + regexp.QuoteMeta(sqltext.TimeoutsOpen) + `[^*]*\*/ (.*?) /\*\+ MAX_EXECUTION_TIME\(\d+\) \*/`)
)

// plainSQL returns query as a person would have written it.
func plainSQL(query string) string {
	return rowTimeout.ReplaceAllString(rowLockTag.ReplaceAllString(query, ""), "$1")
}
