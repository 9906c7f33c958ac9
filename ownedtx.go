package txlock

import (
	"context"
	"database/sql"
	"errors"
	"io"
	"time"

	"github.com/txlock/txlock/internal/engine"
	"github.com/txlock/txlock/internal/held"
	"github.com/txlock/txlock/internal/lock"
	"github.com/txlock/txlock/internal/queue"
)

// ownedTx is a transaction that the library began, with its locks held.
//
// Its context is not the caller's: database/sql would roll back as soon as that
// ended, under a running fn, and at the same time as the clean-up here.
type ownedTx struct {
	db     *sql.DB
	conn   *sql.Conn
	tx     *sql.Tx
	ctx    context.Context
	cancel context.CancelFunc

	followed bool // by the middleware
}

func (l *Locker) begin(ctx context.Context, a *attempt) (*ownedTx, error) {
	if err := expired(ctx); err != nil {
		return nil, err
	}
	wait, cancel := a.waiting(ctx)
	defer cancel()
	d, err := l.dialect(wait, a.dialect)
	if err != nil {
		return nil, err
	}
	a.request.Owned, a.request.AllowStale = true, false
	t, e := new(ownedTx), engine.For(d)
	return t, l.inTurn(wait, a, e, func(req lock.Request) error {
		if !req.Try && !await(wait, func() <-chan struct{} { return l.behindJob(req.IDs, req.Shared && e.Shares()) }) {
			return expired(wait)
		}
		return l.connect(wait, req.Try, func(conn *sql.Conn) error {
			*t = ownedTx{db: l.db, conn: conn, ctx: ctx, cancel: func() {}}
			return t.open(lock.Call{Guess: d, Request: &req}, a.isolation)
		})
	})
}

// behindJob returns a channel to wait on if a Do on the same limited pool has
// one of ids. Waiting at the server could take the connection that its fn needs.
func (l *Locker) behindJob(ids []lock.ID, shared bool) <-chan struct{} {
	freed := queue.Conflict(l.db, ids, shared)
	if freed == nil || l.db.Stats().MaxOpenConnections == 0 {
		return nil
	}
	return freed
}

// open begins and locks, or leaves no transaction open.
func (t *ownedTx) open(call lock.Call, level sql.IsolationLevel) error {
	l := newLeash(t.ctx, call.Request.Until)
	defer l.cancel()
	untie := func() bool { return true }
	if l.ctx.Done() != nil {
		t.ctx, t.cancel = context.WithCancel(context.WithoutCancel(t.ctx))
		untie = context.AfterFunc(l.ctx, t.cancel)
	}
	// The transaction keeps the call that begins it, so that one stays as it is.
	opening := call
	opening.Context = t.ctx
	var tx *sql.Tx
	err := engine.Begin(t.ctx, t.db.Driver(), lock.SQL(t.conn), *call.Request, func() (err error) {
		tx, err = t.conn.BeginTx(&opening, &sql.TxOptions{Isolation: level})
		return err
	})
	interrupted := !untie()
	if err != nil || interrupted {
		t.cancel()
		if tx != nil {
			// database/sql may be rolling back, and Close is the one safe way to wait.
			_ = tx.Rollback()
			_ = t.conn.Close()
		}
		return l.drop(err)
	}
	t.tx, call = tx, opening
	call.Context = l.ctx
	if err := l.drop(lockIn(&call, tx)); err != nil {
		return t.abandon(err, call.Guess)
	}
	t.followed = call.Actual != 0
	return nil
}

// abandon rolls back after a lock has failed with err.
func (t *ownedTx) abandon(err error, d lock.Dialect) error {
	defer t.cancel()
	f := failureOf(err)
	if f.Dirty && d == lock.Postgres {
		// After a ROLLBACK a pooler would keep its connection to the server,
		// with any session lock on it.
		_ = t.conn.Raw(closeDriverConn)
	}
	defer time.AfterFunc(grace, t.cancel).Stop()
	f.Dirty = t.tx.Rollback() != nil || f.Dirty
	return &f
}

func closeDriverConn(conn any) error {
	if closer, ok := conn.(io.Closer); ok {
		_ = closer.Close()
	}
	return nil
}

// run reports the lock, runs fn and ends the transaction.
func (t *ownedTx) run(ctx context.Context, a *attempt, fn func(context.Context, *sql.Tx) error) error {
	scope := held.Scope{DB: t.db, IDs: a.request.IDs, Transaction: true}
	committed := false
	defer func() {
		scope.End()
		if !committed {
			defer t.bound(ctx)()
			if err := t.tx.Rollback(); err != nil && !errors.Is(err, sql.ErrTxDone) {
				discard(t.conn)
			}
		}
		_ = t.conn.Close()
		t.cancel()
	}()
	_ = a.conclude(ctx, nil, false)
	if err := fn(scope.Enter(ctx), t.tx); err != nil {
		return err
	}
	if err := ctx.Err(); err != nil {
		return a.refuse("rolled back, as the context ended before the commit: "+err.Error(), err, ErrTxAborted)
	}
	committed = true
	defer t.bound(ctx)()
	if err := t.tx.Commit(); err != nil {
		return t.explainCommit(a, err)
	}
	return nil
}

// bound lets the end of ctx interrupt a commit or rollback, but only once the
// server has had time to answer.
func (t *ownedTx) bound(ctx context.Context) (stop func() bool) {
	if ctx.Done() == nil {
		return func() bool { return true }
	}
	return context.AfterFunc(ctx, func() {
		select {
		case <-t.ctx.Done():
		case <-time.After(grace):
			t.cancel()
		}
	})
}

// explainCommit tells a refused commit from one whose answer was lost. If the
// connection still works, the error was the server's answer.
func (t *ownedTx) explainCommit(a *attempt, err error) error {
	switch {
	case errors.Is(err, sql.ErrTxDone):
		return a.refuse("fn committed or rolled back the transaction; leave that to Transact", ErrNoTransaction, err)
	case errors.Is(err, ErrTxAborted):
		return a.refuse("commit: "+err.Error(), err)
	case !t.followed && engine.NothingToCommit(err):
		return a.refuse("a failed statement rolled the transaction back, and any after it ran without the lock and are committed; "+
			"open the database with txlock.Open, which refuses those: "+err.Error(), ErrLockLost, err)
	}
	f, _ := engine.Classify(err)
	if f == nil {
		f = &lock.Failure{Err: err}
	}
	if f.Outcome != lock.Serialization && f.Outcome != lock.Deadlock {
		ctx, cancel := context.WithTimeout(t.ctx, grace)
		defer cancel()
		if t.conn.PingContext(ctx) != nil {
			discard(t.conn)
			return a.refuse("the connection broke during the commit, which may or may not have happened: "+err.Error(), err)
		}
	}
	f.Aborted = true
	if f.Outcome == lock.TimedOut {
		// The key was acquired and fn has run, which ErrTimeout would deny.
		f.Outcome = lock.Failed
	}
	return explain(subjectOf(a.keys...)+": commit", f)
}
