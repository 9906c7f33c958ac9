package txlock

import (
	"context"
	"database/sql"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/txlock/txlock/internal/driver"
	"github.com/txlock/txlock/internal/engine"
	"github.com/txlock/txlock/internal/lock"
	"github.com/txlock/txlock/internal/sched"
)

// Transact begins a transaction, takes key, runs fn and commits. An error from
// fn rolls back and comes back as it is; a panic rolls back and goes on. The
// lock is taken before the snapshot, so fn sees the previous holder's writes at
// every isolation level. fn must not commit or roll back.
//
// A [Timeout] covers the waits for the process's queue, the pool and the server
// together. Cancelling ctx ends the wait, but does not release the lock under a
// running fn: the transaction rolls back when fn returns.
//
// nil means that the transaction committed. A failed commit matches
// [ErrTxAborted] if it certainly did not; otherwise, as when the connection
// broke, the outcome is unknown. [Retry] reruns fn only after a deadlock or a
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
	var run step
	if fn != nil {
		run = func(ctx context.Context, tx driver.OwnedTx) error { return fn(ctx, tx.Handle().(*sql.Tx)) }
	}
	return l.transact(ctx, keys, run, opts)
}

// step is the work of a transaction that the library runs.
type step = func(context.Context, driver.OwnedTx) error

func (l *Locker) transact(ctx context.Context, keys []Key, fn step, opts []TransactOption) error {
	c, err := newCall(ctx, l, "Transact", keys, fn == nil, opts)
	if err != nil {
		return err
	}
	if l.scheduler.InTransaction(ctx) {
		return c.subject().Refuse("Transact inside Transact could wait for itself, where no server sees the cycle; "+
			"take all the keys with TransactAll, or call XactLock on the open transaction", ErrNested)
	}
	for run := 0; ; run++ {
		c.startWait(ctx)
		c.request.Owned = true
		d, caller, err := l.prepare(ctx, c, sched.Transaction)
		var tx ownedTx
		if err == nil {
			options := sql.TxOptions{Isolation: c.isolation, ReadOnly: c.readOnly}
			tx, err = l.begin(ctx, c, caller, driver.TxOptions{TxOptions: options, Dialect: d, Request: &c.request, Direct: c.direct})
		}
		// The Timeout covers the waits of all runs.
		if c.timeout > NoWait && c.timeout != Forever {
			c.timeout = max(1, c.timeout-Timeout(time.Since(c.start)))
		}
		if err == nil {
			err = tx.run(ctx, c, fn)
		} else {
			err = c.endWait(ctx, err, false)
		}
		if err == nil || run >= c.retries || !retryable(err) {
			return err
		}
		if !backOff(ctx, run) {
			return errors.Join(err, ctx.Err())
		}
		if err := c.plan(ctx); err != nil {
			return err
		}
	}
}

// claim runs fn in a transaction that takes no key.
func claim(ctx context.Context, pool driver.Beginner, opts driver.TxOptions, fn step) error {
	l, c := newLocker(pool, nil), &call{name: "Claim"}
	if l.scheduler.InTransaction(ctx) {
		return lock.ErrClaimNested
	}
	err := expired(ctx)
	var tx ownedTx
	if err == nil {
		tx, err = l.begin(ctx, c, sched.Call{Kind: sched.Transaction}, opts)
	}
	if err != nil {
		return c.endWait(ctx, err, false)
	}
	return tx.run(ctx, c, fn)
}

// ownedTx is a transaction that the library began, with its locks held.
type ownedTx struct {
	driver.OwnedTx

	ticket *sched.Ticket
}

func (l *Locker) begin(ctx context.Context, c *call, caller sched.Call, opts driver.TxOptions) (tx ownedTx, err error) {
	tx.ticket, err = l.acquire(ctx, c, caller, func(wait, statements context.Context, _ *lock.Request) (undo func(), err error) {
		tx.OwnedTx, err = l.pool.Begin(wait, statements, opts)
		return func() { tx.Rollback(ctx, false) }, err
	})
	return tx, err
}

// run reports the lock, runs fn and ends the transaction.
func (tx ownedTx) run(ctx context.Context, c *call, fn step) error {
	open, onReplica := true, false
	end := func() {
		if open {
			open = false
			tx.Rollback(ctx, onReplica)
		}
	}
	defer tx.ticket.Leave()
	defer end() // An observer or a tracer may panic too.
	_ = c.endWait(ctx, nil, false)
	return c.traceHold(ctx, func(held context.Context) error {
		defer end()
		if err := fn(tx.ticket.Enter(held), tx.OwnedTx); err != nil {
			// After a switchover only a new connection reaches the primary.
			onReplica = errors.Is(err, ErrReplica)
			return err
		}
		if err := ctx.Err(); err != nil {
			return c.subject().Refuse("rolled back, as the context ended before the commit: "+err.Error(), err, ErrTxAborted)
		}
		open = false
		if err := tx.Commit(ctx); err != nil {
			return (c.subject() + ": commit").Explain(engine.FailureOf(err))
		}
		return nil
	})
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
