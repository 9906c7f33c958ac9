package sqldriver

import (
	"context"
	"database/sql"
	"errors"
	"io"
	"time"

	"github.com/txlock/txlock/internal/driver"
	"github.com/txlock/txlock/internal/engine"
	"github.com/txlock/txlock/internal/engine/sqlite"
	"github.com/txlock/txlock/internal/lock"
)

// ownedTx is a [driver.OwnedTx].
type ownedTx struct {
	pool    *Pool
	conn    *sql.Conn // nil if the application's BeginTx chose it
	beginTx BeginFunc
	opts    driver.TxOptions

	tx       Transaction
	handle   any
	cancel   context.CancelFunc // interrupts the commit or rollback
	followed bool               // by the middleware
	restore  string             // a statement that undoes a setting of the connection, or ""

	middlewareCanLock bool // on PostgreSQL, beneath a wrapper
}

func (t *ownedTx) Handle() any { return t.handle }

func (t *ownedTx) release(discard bool) {
	if t.conn != nil {
		t.pool.release(t.conn, discard)
	}
	t.cancel()
}

// abandon ends a transaction that failed to begin with err.
func (t *ownedTx) abandon(err error) error {
	// After a switchover only a new connection reaches the primary.
	discard := lock.Dirty(err) || lock.Is(err, lock.Replica)
	if t.tx != nil {
		if lock.Dirty(err) && t.opts.Dialect == lock.Postgres && t.conn != nil && t.pool.beneath == nil {
			// After a ROLLBACK a pooler would keep its connection to the server,
			// with any session lock on it.
			_ = t.conn.Raw(closeDriverConn)
		}
		defer time.AfterFunc(lock.Grace, t.cancel).Stop()
		if rollbackErr := t.tx.Rollback(); errors.Is(rollbackErr, sql.ErrTxDone) {
			// database/sql is rolling back, and Close is the one safe way to wait.
			discard = false
		} else if rollbackErr != nil {
			discard = true
		}
	}
	t.release(discard)
	return err
}

func closeDriverConn(conn any) error {
	if closer, ok := conn.(io.Closer); ok {
		_ = closer.Close()
	}
	return nil
}

// unrestored undoes the transaction's setting, and reports whether that failed.
func (t *ownedTx) unrestored() bool {
	if t.restore == "" {
		return false
	}
	_, err := t.tx.ExecContext(context.Background(), t.restore)
	return err != nil
}

func (t *ownedTx) Rollback(ctx context.Context, discard bool) {
	defer lock.AfterGrace(ctx, t.cancel)()
	discard = t.unrestored() || discard
	err := t.tx.Rollback()
	t.release(discard || err != nil && !errors.Is(err, sql.ErrTxDone))
}

func (t *ownedTx) Commit(ctx context.Context) error {
	stop := lock.AfterGrace(ctx, t.cancel)
	discard := t.unrestored()
	err := t.tx.Commit()
	interrupted := !stop()
	if interrupted && err == nil && t.opts.Dialect == lock.Postgres {
		// lib/pq has cancelled the wait for a synchronous standby, and the server
		// then reports success for a commit that a failover would lose.
		err = lock.Broken(context.Canceled)
	}
	if err != nil {
		err = t.explainCommit(ctx, err, interrupted)
	}
	t.release(discard || lock.Dirty(err))
	return err
}

// explainCommit tells a refused commit from one whose answer was lost.
func (t *ownedTx) explainCommit(ctx context.Context, err error, interrupted bool) *lock.Failure {
	switch {
	case errors.Is(err, sql.ErrTxDone):
		return engine.EndedByFn(err)
	case errors.Is(err, lock.ErrTxAborted):
		return &lock.Failure{Aborted: true, Err: err}
	case !t.followed && sqlite.NothingToCommit(err):
		return &lock.Failure{Outcome: lock.Lost, Err: err, Reason: "a failed statement rolled the transaction back, and any after it ran without the lock and are committed; " +
			"open the database with txlock.Open, which refuses those"}
	}
	return engine.CommitFailure(err, func() bool {
		if t.conn == nil || interrupted {
			return engine.Answered(err)
		}
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), lock.Grace)
		defer cancel()
		return t.conn.PingContext(ctx) == nil
	})
}
