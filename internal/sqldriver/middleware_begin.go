package sqldriver

import (
	"context"
	"database/sql"
	"database/sql/driver"

	"github.com/txlock/txlock/internal/engine/postgres"
	"github.com/txlock/txlock/internal/lock"
)

// beginLocked opens a PostgreSQL transaction that holds call's locks. Whatever a
// wrapper outside sends after its BEGIN then lands in the right transaction. At
// the default level the lock also costs no round trip.
func (c *conn) beginLocked(ctx context.Context, opts driver.TxOptions, call *call) (driver.Tx, error) {
	together, err := c.beginsWithLock(ctx, opts)
	if err != nil {
		return nil, err
	}
	var (
		req, inner = *call.begin.request, innerConn{c.inner}
		opened     driver.Tx
		rows       int64
	)
	if together {
		opened, c.inTx = &handmadeTx{c, ctx}, true
		rows, err = inner.Exec(ctx, postgres.BeginWithAttempt(opts.ReadOnly, req))
	} else {
		if opened, err = c.begin(ctx, opts); err != nil {
			return nil, err
		}
		attempt := postgres.Attempt(req)
		rows, err = inner.Exec(ctx, attempt.SQL, attempt.Args...)
	}
	call.answered, call.begin.renewed = true, postgres.HasSnapshot(rows)
	if call.err = postgres.LockAndRenew(ctx, inner, req, rows, err); call.err == nil {
		return opened, nil
	}
	// After a ROLLBACK a pooler would keep its connection to the server, with any
	// session lock on it.
	if lock.Dirty(call.err) || opened.Rollback() != nil {
		_ = c.Close()
	}
	return nil, call.err
}

// beginsWithLock reports whether BEGIN and the lock may share a message. A proxy
// need not send every read to its standby, so one that went there counts for the whole pool.
func (c *conn) beginsWithLock(ctx context.Context, opts driver.TxOptions) (bool, error) {
	if sql.IsolationLevel(opts.Isolation) != sql.LevelDefault || c.pool.statementsApart.Load() {
		return false, nil
	}
	if !c.readsPrimary {
		standby, err := postgres.ReachesStandby(ctx, innerConn{c.inner})
		if err != nil {
			return false, err
		}
		c.readsPrimary = !standby
		c.pool.statementsApart.CompareAndSwap(false, standby)
	}
	return c.readsPrimary, nil
}

// handmadeTx is a PostgreSQL transaction that was begun together with its lock,
// and so without the driver's BeginTx.
type handmadeTx struct {
	conn *conn
	ctx  context.Context
}

func (t *handmadeTx) Commit() error {
	if t.conn.inTx = false; t.conn.closed {
		return driver.ErrBadConn
	}
	return t.conn.closeIfDirty(postgres.Commit(t.ctx, innerConn{t.conn.inner}))
}

func (t *handmadeTx) Rollback() error {
	if t.conn.inTx = false; t.conn.closed {
		return driver.ErrBadConn
	}
	return t.conn.closeIfDirty(postgres.Rollback(t.ctx, innerConn{t.conn.inner}))
}

// holdingTx is a transaction that took the locks of a call as it began.
type holdingTx struct {
	driver.Tx

	call *beginCall
}

func (t holdingTx) Commit() error {
	t.call.holder.Store(nil)
	return t.Tx.Commit()
}

func (t holdingTx) Rollback() error {
	t.call.holder.Store(nil)
	return t.Tx.Rollback()
}
