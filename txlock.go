package txlock

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"reflect"

	"github.com/txlock/txlock/internal/engine"
	"github.com/txlock/txlock/internal/lock"
)

// Tx is an open transaction: a *sql.Tx, or anything shaped like one. The
// library never calls Commit or Rollback on it; they are here so that a
// *sql.DB or *sql.Conn, on which a lock would end at once, does not compile.
type Tx interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
	QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row
	Commit() error
	Rollback() error
}

// WithXactLock takes key and runs fn, and the lock outlives fn: it lasts until
// tx commits or rolls back, which is left to the caller. fn runs only with the
// lock held, and its error comes back as it is. See [XactLock].
func WithXactLock[T Tx](tx T, key Key, fn func(tx T) error, opts ...Option) error {
	return WithXactLockContext(context.Background(), tx, key, fn, opts...)
}

// WithXactLockContext is [WithXactLock] with a context for the wait. The lock
// outlives fn and ctx, and lasts until tx ends.
func WithXactLockContext[T Tx](ctx context.Context, tx T, key Key, fn func(tx T) error, opts ...Option) error {
	if fn == nil {
		return newError(subjectOf(key), "fn is nil")
	}
	if err := XactLock(ctx, tx, key, opts...); err != nil {
		return err
	}
	return fn(tx)
}

// XactLock waits for key and holds it until tx ends. A transaction may take a
// key again.
//
// [NoWait] gives [ErrNotAcquired]. A [Timeout] gives [ErrTimeout], and so does
// ctx's deadline, whose error also matches [context.DeadlineExceeded]. After
// any of these tx is as it was. Cancelling ctx during the wait closes the
// connection; like every failure that ends tx, that matches [ErrTxAborted]. A
// cancellation that races with the grant may leave tx open with the key held,
// so roll back after one.
//
// Where the lock would protect nothing the call fails with [ErrNoTransaction],
// [ErrStaleSnapshot], [ErrReplica] or [errors.ErrUnsupported].
//
// PostgreSQL also drops the lock, together with the writes made under it, when
// a statement fails or an earlier savepoint is rolled back. Guard side effects
// outside the database with [Locker.Do].
func XactLock(ctx context.Context, tx Tx, key Key, opts ...Option) error {
	return xactLock(ctx, tx, []Key{key}, with(defaultSettings, opts))
}

// TryXactLock takes key until tx ends if it is free, and reports whether it
// did. A held key is not an error. See [XactLock].
func TryXactLock(ctx context.Context, tx Tx, key Key, opts ...TryOption) (bool, error) {
	s := with(defaultSettings, opts)
	s.timeout = NoWait
	return tried(xactLock(ctx, tx, []Key{key}, s))
}

// XactLockAll is [XactLock] for 1 to [MaxKeys] keys, which it takes all or
// none. It takes them in the order of [Key.Compare], so its calls cannot
// deadlock with each other. Duplicates are ignored and keys is not modified.
func XactLockAll(ctx context.Context, tx Tx, keys []Key, opts ...Option) error {
	return xactLock(ctx, tx, keys, with(defaultSettings, opts))
}

// tried turns the error of a NoWait call into the results of a try.
func tried(err error) (bool, error) {
	if errors.Is(err, ErrNotAcquired) && !errors.Is(err, ErrTimeout) {
		return false, nil
	}
	return err == nil, err
}

func xactLock(ctx context.Context, tx Tx, keys []Key, s settings) error {
	a := attempt{settings: s, keys: keys}
	if err := a.plan(ctx); err != nil {
		return err
	}
	if v := reflect.ValueOf(tx); !v.IsValid() || v.Kind() == reflect.Pointer && v.IsNil() {
		return a.refuse("the transaction is nil", ErrNoTransaction)
	}
	err := expired(ctx)
	if err == nil {
		l := newLeash(ctx, a.request.Until)
		defer l.cancel()
		call := &lock.Call{Context: l.ctx, Guess: cmp.Or(s.dialect, lock.Postgres), Request: &a.request}
		err = lockIn(call, tx)
		if call.Misdirected() && s.dialect == 0 {
			call.Guess = call.Actual
			err = lockIn(call, tx)
		}
		err = l.drop(err)
		// Whether a cancellation closes the connection depends on its moment.
		if f := lock.FailureOf(err); f != nil && f.Aborted && canceled(ctx) {
			err = &lock.Failure{Outcome: f.Outcome, Reason: f.Reason, Err: f.Err, Aborted: !engine.Survived(ctx, lock.SQL(tx))}
		}
	}
	return a.conclude(ctx, err, true)
}

// lockIn has the engine that call guesses take its request in tx.
func lockIn(call *lock.Call, tx Tx) error {
	err := engine.For(call.Guess).Lock(call, lock.SQL(tx), *call.Request)
	switch {
	case call.Misdirected():
		return wrongDialect(call.Guess, call.Actual, &lock.Failure{})
	case errors.Is(err, sql.ErrTxDone):
		return sql.ErrTxDone
	case errors.Is(err, ErrTxAborted):
		// The middleware's refusal quotes the error of an earlier statement.
		return err
	}
	return checkDialect(call.Guess, err)
}
