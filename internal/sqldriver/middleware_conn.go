package sqldriver

import (
	"cmp"
	"context"
	"database/sql/driver"
	"strings"
	"sync/atomic"

	"github.com/txlock/txlock/internal/engine/mysql"
	"github.com/txlock/txlock/internal/lock"
)

// conn has every optional method of a connection. Where the inner one lacks
// it, it does what database/sql would do without.
type conn struct {
	inner         driver.Conn
	pool          *connector
	plainPostgres bool // inner is pgx or lib/pq itself, with no wrapper between
	readsPrimary  bool // it has been asked, and no standby answered

	inTx               bool           // between BeginTx and the end of that transaction
	tx                 *tx            // the open transaction, if it needs following
	nextRepeatableRead bool           // SET TRANSACTION chose a level that the session does not show
	settings           mysql.Settings // what the session's variables mean for a snapshot
	shortcut           mysql.Shortcut
	closed             bool
	closeErr           error

	// statements counts those that came from outside. Who began a transaction reads it
	// afterwards, when the connection may be somebody else's.
	statements atomic.Uint64
}

// Unwrap returns the driver's own connection if c is the middleware's.
func Unwrap(c any) any {
	if c, ok := c.(*conn); ok {
		return c.inner
	}
	return c
}

// Unwrap serves libraries that look through wrappers.
func (c *conn) Unwrap() driver.Conn { return c.inner }

// Close also discards a connection that may hold a lock, at once: a wrapper
// outside this one may not pass IsValid on.
func (c *conn) Close() error {
	if !c.closed {
		c.closed, c.closeErr = true, c.inner.Close()
	}
	return c.closeErr
}

// closeIfDirty discards the connection if err calls for it, and returns err.
func (c *conn) closeIfDirty(err error) error {
	if f := lock.FailureOf(err); f != nil && f.Dirty {
		_ = c.Close()
	}
	return err
}

func (c *conn) IsValid() bool {
	validator, ok := c.inner.(driver.Validator)
	return !c.closed && (!ok || validator.IsValid())
}

func (c *conn) ResetSession(ctx context.Context) error {
	if c.closed {
		return driver.ErrBadConn
	}
	if resetter, ok := c.inner.(driver.SessionResetter); ok {
		return resetter.ResetSession(ctx)
	}
	return nil
}

func (c *conn) CheckNamedValue(value *driver.NamedValue) error {
	if checker, ok := c.inner.(driver.NamedValueChecker); ok {
		return checker.CheckNamedValue(value)
	}
	return driver.ErrSkip
}

func (c *conn) Ping(ctx context.Context) error {
	if c.closed {
		return driver.ErrBadConn
	}
	if call := callOf(ctx); call != nil {
		return c.pool.tellDialect(call, innerConn{c.inner})
	}
	if pinger, ok := c.inner.(driver.Pinger); ok {
		return pinger.Ping(ctx)
	}
	return nil
}

func (c *conn) ExecContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Result, error) {
	if err := c.usable(ctx); err != nil {
		return nil, err
	}
	if answered, err := c.answer(ctx, query); answered || err != nil {
		return driver.RowsAffected(1), err // To an engine, one row means that the lock is taken.
	}
	if c.pool.onMock && ctx.Value(undeclaredKey{}) != nil {
		return nil, errUndeclared
	}
	execer, ok := c.inner.(driver.ExecerContext)
	if !ok {
		return nil, driver.ErrSkip
	}
	result, err := execer.ExecContext(ctx, query, args)
	c.ran(query, err)
	return result, err
}

func (c *conn) QueryContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Rows, error) {
	if err := c.usable(ctx); err != nil {
		return nil, err
	}
	if answered, err := c.answer(ctx, query); answered || err != nil {
		return nil, cmp.Or(err, errAnswered)
	}
	queryer, ok := c.inner.(driver.QueryerContext)
	if !ok {
		return nil, driver.ErrSkip
	}
	inner, err := queryer.QueryContext(ctx, query, args)
	c.ran(query, err)
	return c.follow(inner, err)
}

func (c *conn) Prepare(query string) (driver.Stmt, error) {
	return c.PrepareContext(context.Background(), query)
}

func (c *conn) PrepareContext(ctx context.Context, query string) (driver.Stmt, error) {
	if err := c.usable(ctx); err != nil {
		return nil, err
	}
	c.statements.Add(1)
	inner, err := prepare(ctx, c.inner, query)
	// MySQL takes metadata locks to prepare, so a deadlock can strike here.
	if c.tx != nil {
		c.tx.fail(err)
	}
	if err != nil || c.pool.dialect() == lock.Postgres {
		return inner, err
	}
	return wrapStmt(c, inner, query), nil
}

// answer reports whether the middleware has answered a statement of the
// library's in place of the server. The answer goes into the call and not into an
// error, so that a tracer outside does not record a busy lock as a failure.
func (c *conn) answer(ctx context.Context, query string) (bool, error) {
	call := callOf(ctx)
	if call == nil || call.begin != nil || !strings.Contains(query, call.opening) {
		return false, nil
	}
	if call.locked != nil {
		call.answered = call.locked.holder.Load() == c
		return true, nil
	}
	if err := c.pool.tellDialect(call, innerConn{c.inner}); err != nil {
		return false, err
	}
	switch {
	case call.misdirected(), call.exact, call.confirm && c.inTx:
	case call.rowLock != "" && c.tx != nil:
		call.err = c.tx.named.CheckSnapshot(ctx, innerConn{c.inner}, call.rowLock)
	case c.answerByFake(call):
	case call.named.IDs == nil, call.guess.Family() != lock.MySQL:
		return false, nil
	case c.tx == nil:
		call.err = &lock.Failure{Outcome: lock.NoTransaction}
	default:
		call.err = c.closeIfDirty(explainUnexpected(c.tx.named.Lock(ctx, innerConn{c.inner}, call.named)))
	}
	call.answered = true
	return true, nil
}
