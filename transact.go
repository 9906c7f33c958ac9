package txlock

import (
	"context"
	"database/sql"
	"errors"
	"io"
	"math/rand/v2"
	"time"

	"github.com/txlock/txlock/internal/engine"
	"github.com/txlock/txlock/internal/held"
	"github.com/txlock/txlock/internal/lock"
)

// Transact begins a transaction, takes key, runs fn and commits. An error from
// fn rolls back and comes back as it is; a panic rolls back and goes on. The
// lock is taken before the snapshot, so fn sees the previous holder's writes at
// every isolation level. fn must not commit or roll back.
//
// A [Timeout] covers the waits for the Locker's queue, the pool and the server
// together. Cancelling ctx ends the wait, but does not release the lock under a
// running fn: the transaction rolls back when fn returns.
//
// nil means that the transaction committed. A failed commit matches
// [ErrTxAborted] if it certainly did not; otherwise the connection broke and
// the outcome is unknown. [Retry] reruns fn only after a deadlock or a
// serialization failure.
//
// Inside another Transact on the same database, or for a key that ctx holds
// through [Locker.Do], it gives [ErrNested].
func (l *Locker) Transact(ctx context.Context, key Key, fn func(ctx context.Context, tx *sql.Tx) error, opts ...TransactOption) error {
	return l.TransactAll(ctx, []Key{key}, fn, opts...)
}

// TransactAll is [Locker.Transact] for 1 to [MaxKeys] keys, which it takes as
// [XactLockAll] does.
func (l *Locker) TransactAll(ctx context.Context, keys []Key, fn func(ctx context.Context, tx *sql.Tx) error, opts ...TransactOption) error {
	s := settingsOf(l, opts)
	for run := 0; ; run++ {
		a := attempt{settings: s, keys: keys}
		if err := l.admit(ctx, &a, fn == nil); err != nil {
			return err
		}
		if held.Transaction(ctx, l.db) {
			return a.refuse("Transact inside Transact could wait for itself, where no server sees the cycle; "+
				"take all the keys with TransactAll, or call XactLock on the open transaction", ErrNested)
		}
		t, err := l.begin(ctx, &a)
		if s.timeout > NoWait && s.timeout != Forever {
			s.timeout = max(1, s.timeout-Timeout(time.Since(a.start)))
		}
		if err == nil {
			err = t.run(ctx, l.db, &a, fn)
		} else {
			err = a.conclude(ctx, err, false)
		}
		if err == nil || run >= s.retries || !retryable(err) {
			return err
		}
		if !backOff(ctx, run) {
			return errors.Join(err, ctx.Err())
		}
	}
}

// admit checks a call of Transact or Do.
func (l *Locker) admit(ctx context.Context, a *attempt, noFn bool) error {
	if l == nil || l.db == nil {
		return l.check(subjectOf(a.keys...))
	}
	if err := a.plan(ctx); err != nil {
		return err
	}
	if noFn {
		return a.refuse("fn is nil")
	}
	return a.checkNested(ctx, l.db)
}

func (a *attempt) checkNested(ctx context.Context, db *sql.DB) error {
	if held.Key(ctx, db, a.request.IDs) {
		return a.refuse("the Do or Transact that this call runs in holds the key, so it would wait for itself; "+
			"use another key, or inside Transact use XactLock or TransactAll", ErrNested)
	}
	return nil
}

// retryable reports whether the server undid the transaction because of
// another one.
func retryable(err error) bool {
	f, _ := engine.Classify(err)
	return errors.Is(err, ErrDeadlock) || f != nil && (f.Outcome == lock.Deadlock || f.Outcome == lock.Serialization)
}

// backOff pauses for about 5 ms, doubling with each run up to a second, and
// reports whether ctx is still alive.
func backOff(ctx context.Context, run int) bool {
	pause := min(5*time.Millisecond<<min(run, 8), time.Second)
	select {
	case <-ctx.Done():
	case <-time.After(pause/2 + rand.N(pause/2)):
	}
	return ctx.Err() == nil
}

// ownedTx is a transaction that the library began, with its locks held.
type ownedTx struct {
	conn  *sql.Conn
	tx    *sql.Tx
	leash *leash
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
	a.request.Owned = true
	t := new(ownedTx)
	return t, l.inTurn(wait, a, engine.For(d), func(req lock.Request) error {
		return l.connect(wait, req.Try, func(conn *sql.Conn) error {
			*t = ownedTx{conn: conn, leash: newLeash(ctx, req.Until)}
			return t.open(&lock.Call{Context: t.leash.ctx, Guess: d, Request: &req}, a.isolation)
		})
	})
}

// open begins and locks, or leaves no transaction open.
func (t *ownedTx) open(call *lock.Call, level sql.IsolationLevel) error {
	var err error
	if t.tx, err = t.conn.BeginTx(call, &sql.TxOptions{Isolation: level}); err == nil {
		err = lockIn(call, t.tx)
	} else {
		err = engine.ExplainBegin(err)
	}
	if err = t.leash.drop(err); err == nil {
		return nil
	}
	defer t.leash.cancel()
	if t.tx == nil {
		return err
	}
	f := lock.FailureOf(err)
	if f != nil && f.Dirty && call.Guess == lock.Postgres {
		// After a ROLLBACK a pooler would keep its connection to the server,
		// with any session lock on it.
		_ = t.conn.Raw(closeDriverConn)
	}
	if t.tx.Rollback() != nil && f != nil {
		dirty := *f
		dirty.Dirty = true
		return &dirty
	}
	return err
}

func closeDriverConn(conn any) error {
	if closer, ok := conn.(io.Closer); ok {
		_ = closer.Close()
	}
	return nil
}

// run reports the lock, runs fn and ends the transaction.
func (t *ownedTx) run(ctx context.Context, db *sql.DB, a *attempt, fn func(context.Context, *sql.Tx) error) error {
	scope := held.Scope{DB: db, IDs: a.request.IDs, Transaction: true}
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
		t.leash.cancel()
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
		case <-t.leash.ctx.Done():
		case <-time.After(grace):
			t.leash.cancel()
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
	}
	f, _ := engine.Classify(err)
	if f == nil {
		f = &lock.Failure{Err: err}
	}
	if f.Outcome != lock.Serialization && f.Outcome != lock.Deadlock {
		ctx, cancel := context.WithTimeout(t.leash.ctx, grace)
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
