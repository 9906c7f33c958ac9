package sqldriver

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"io"
	"strings"
	"time"

	"github.com/txlock/txlock/internal/engine"
	"github.com/txlock/txlock/internal/engine/mysql"
	"github.com/txlock/txlock/internal/engine/sqlite"
	"github.com/txlock/txlock/internal/lock"
	"github.com/txlock/txlock/internal/sqltext"
)

// releaseTimeout bounds the release, after which closing the connection frees
// the locks instead.
const releaseTimeout = 5 * time.Second

// tx follows one transaction.
type tx struct {
	inner driver.Tx
	conn  *conn
	ctx   context.Context
	named mysql.Tx

	failed  error // of the last statement, not yet examined
	aborted error // what statements get once the server has rolled back
}

func (c *conn) Begin() (driver.Tx, error) {
	return c.BeginTx(context.Background(), driver.TxOptions{})
}

func (c *conn) BeginTx(ctx context.Context, opts driver.TxOptions) (driver.Tx, error) {
	if c.closed {
		return nil, driver.ErrBadConn
	}
	call := callOf(ctx)
	if call == nil || call.begin == nil {
		return c.begin(ctx, opts)
	}
	call.begin.reached()
	// The application's BeginTx may begin more than one transaction with this context.
	if call.begin.holder.Load() != nil {
		return c.begin(ctx, opts)
	}
	call.begin.conn, call.begin.statementsBefore = c, c.statements.Load()
	var (
		opened driver.Tx
		err    error
	)
	switch {
	case c.plainPostgres && call.begin.request != nil:
		opened, err = c.beginLocked(ctx, opts, call)
	case call.begin.direct != nil:
		opened, err = c.beginDirect(ctx, opts, call)
	default:
		return c.begin(ctx, opts)
	}
	if err != nil || !call.answered {
		return opened, err
	}
	call.begin.holder.Store(c)
	return holdingTx{opened, call.begin}, nil
}

func (c *conn) begin(ctx context.Context, opts driver.TxOptions) (driver.Tx, error) {
	inner, err := begin(ctx, c.inner, opts)
	if err != nil {
		return nil, err
	}
	level := sql.IsolationLevel(opts.Isolation)
	if level == sql.LevelDefault && c.nextRepeatableRead {
		level = sql.LevelRepeatableRead
	}
	t := &tx{inner: inner, conn: c, ctx: ctx, named: mysql.Tx{Level: level, Shortcut: &c.shortcut}}
	c.inTx, c.nextRepeatableRead = true, false
	// PostgreSQL itself refuses statements after a failure, and frees the locks.
	if c.pool.dialect() != lock.Postgres {
		c.tx = t
	}
	return t, nil
}

// usable returns the error that the next statement gets without being sent.
func (c *conn) usable(ctx context.Context) error {
	switch {
	case c.closed:
		return driver.ErrBadConn
	case c.tx != nil:
		return c.tx.check(ctx)
	}
	return nil
}

// ran notes a statement of the user's, and its error.
func (c *conn) ran(query string, err error) {
	if errors.Is(err, driver.ErrSkip) {
		return
	}
	c.statements.Add(1)
	t := c.tx
	if t != nil {
		t.fail(err)
	}
	if d := c.pool.dialect(); d != 0 && d.Family() != lock.MySQL {
		return
	}
	if sqltext.SetsIsolation(query) {
		c.settings = mysql.Settings{}
		c.nextRepeatableRead = strings.Contains(strings.ToUpper(query), "REPEATABLE")
		// The session's level no longer tells this transaction's.
		if t != nil && t.named.Level == sql.LevelDefault {
			t.named.Level = sql.LevelRepeatableRead
		}
	}
	if t != nil && !t.named.HasRead {
		t.named.HasRead = sqltext.MayOpenSnapshot(query)
	}
	if t != nil && !t.named.HasTouched {
		t.named.HasTouched, t.named.Settings = t.named.HasRead || sqltext.MayTouchTable(query), &c.settings
	}
}

func (t *tx) fail(err error) {
	if err != nil && t.failed == nil && !errors.Is(err, io.EOF) {
		t.failed = err
	}
}

// check returns an error if the server has rolled the transaction back, after
// which a statement would run, and commit, on its own.
func (t *tx) check(ctx context.Context) error {
	if t.failed == nil || t.aborted != nil {
		return t.aborted
	}
	cause, conn := t.failed, innerConn{t.conn.inner}
	t.failed = nil
	f, family := engine.Classify(cause)
	if f == nil {
		f, family = &lock.Failure{Err: cause}, t.conn.pool.dialect()
	}
	if family == lock.MySQL && mysql.RolledBack(ctx, conn, cause) || family == lock.SQLite && sqlite.RolledBack(context.WithoutCancel(ctx), conn) {
		f.Aborted, f.Reason = true, "the server rolled this transaction back when an earlier statement failed"
		t.aborted = lock.Subject("").Explain(f)
	}
	return t.aborted
}

func (t *tx) Commit() error {
	if t.conn.closed {
		return driver.ErrBadConn
	}
	if aborted := t.check(t.ctx); aborted != nil {
		_ = t.Rollback()
		return aborted
	}
	return t.end(t.inner.Commit())
}

func (t *tx) Rollback() error {
	if t.conn.closed {
		return driver.ErrBadConn
	}
	// The driver's ROLLBACK needs a transaction to end, which check restores.
	if t.conn.pool.dialect() == lock.SQLite {
		_ = t.check(t.ctx)
	}
	err := t.end(t.inner.Rollback())
	// After a cancellation database/sql keeps only a connection that can vouch
	// for itself, and this wrapper always seems to.
	_, validates := t.conn.inner.(driver.Validator)
	_, resets := t.conn.inner.(driver.SessionResetter)
	if t.ctx.Err() != nil && (!validates || !resets) {
		_ = t.conn.Close()
	}
	return err
}

// end releases the named locks, now that the commit or rollback is through. A
// failed release is not the transaction's failure.
func (t *tx) end(err error) error {
	t.conn.inTx, t.conn.tx = false, nil
	if t.named.OnReplica {
		_ = t.conn.Close() // After a switchover only a new connection reaches the primary.
		return err
	}
	if !t.named.Holds() {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), releaseTimeout)
	defer cancel()
	if err != nil || t.named.Release(ctx, innerConn{t.conn.inner}) != nil {
		_ = t.conn.Close()
	}
	return err
}
