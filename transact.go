package txlock

import (
	"context"
	"database/sql"
	"errors"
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
			err = t.run(ctx, &a, fn)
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
