package sqldriver

import (
	"cmp"
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"

	"github.com/txlock/txlock/internal/engine/mysql"
	"github.com/txlock/txlock/internal/lock"
)

// beginDirect opens a MySQL transaction in the same message as the first statement
// of call's lock. Where it cannot, it only begins, and leaves call unanswered.
func (c *conn) beginDirect(ctx context.Context, opts driver.TxOptions, call *call) (driver.Tx, error) {
	call.answered = false
	level, inner := sql.IsolationLevel(opts.Isolation), innerConn{c.inner}
	opening := mysql.BeginSQL(level, opts.ReadOnly)
	if opening == nil || DialectOf(c.inner) != lock.MySQL || c.pool.statementsApart.Load() || c.nextRepeatableRead {
		return c.begin(ctx, opts)
	}
	call.exact = true
	err := c.pool.tellDialect(call, inner)
	if call.exact = false; err != nil {
		return nil, err
	}
	t := &tx{inner: endByHand{inner}, conn: c, ctx: ctx, named: mysql.Tx{Level: level, Shortcut: &c.shortcut}}
	joined := &joinedConn{innerConn: inner, dialect: call.actual, opening: opening}
	// The transaction's own context would make the driver close the connection
	// at a cancellation, which a MySQL wait must not.
	err = t.named.Lock(call.begin.statements, joined, *call.begin.direct)
	switch {
	case joined.refused:
		c.pool.statementsApart.Store(true)
		return c.begin(ctx, opts)
	case err == nil:
		c.inTx, c.tx, call.answered = true, t, true
		return directTx{t, call.actual}, nil
	case lock.Dirty(err) || t.inner.Rollback() != nil:
		_ = c.Close()
	}
	call.err = err
	return nil, err
}

// joinedConn sends the statements that open a transaction with its first query.
type joinedConn struct {
	innerConn

	dialect lock.Dialect
	opening []string
	refused bool // the connection takes one statement at a time
}

func (c *joinedConn) ScanRow(ctx context.Context, query lock.Statement, dest ...any) error {
	if c.opening == nil {
		return c.innerConn.ScanRow(ctx, query, dest...)
	}
	query.SQL, c.opening = mysql.Join(c.dialect, append(c.opening, query.SQL)...), nil
	err := c.innerConn.ScanRow(ctx, query, dest...)
	c.refused = mysql.RefusedJoin(err)
	return err
}

// endByHand ends a transaction that the driver did not begin, as the driver would.
type endByHand struct{ conn innerConn }

func (e endByHand) Commit() error   { return e.send(mysql.CommitSQL) }
func (e endByHand) Rollback() error { return e.send(mysql.RollbackSQL) }

func (e endByHand) send(statement string) error {
	_, err := e.conn.Exec(context.Background(), statement)
	return err
}

// directTx releases its locks in the same message as its commit, and after it.
type directTx struct {
	*tx

	dialect lock.Dialect
}

func (t directTx) Commit() error {
	queryer, ok := t.conn.inner.(driver.QueryerContext)
	if !ok || t.conn.closed || t.check(t.ctx) != nil {
		return t.tx.Commit()
	}
	t.conn.inTx, t.conn.tx = false, nil
	results, err := queryer.QueryContext(t.ctx, t.named.CommitAndRelease(t.dialect), nil)
	// A failed release is not the transaction's failure.
	if err != nil || cmp.Or(readRelease(results), results.Close()) != nil {
		_ = t.conn.Close()
	}
	return err
}

var errNotReleased = errors.New("a lock was not released")

func readRelease(results driver.Rows) error {
	sets, ok := results.(driver.RowsNextResultSet)
	if !ok {
		return errNotReleased
	}
	var (
		value  [1]driver.Value
		missed sql.NullInt64
	)
	if sets.NextResultSet() != nil || sets.Next(value[:]) != nil || missed.Scan(value[0]) != nil || !missed.Valid || missed.Int64 != 0 {
		return errNotReleased
	}
	return nil
}
