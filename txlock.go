package txlock

import (
	"context"
	"database/sql"
	"errors"

	"github.com/txlock/txlock/internal/driver"
	"github.com/txlock/txlock/internal/engine"
	"github.com/txlock/txlock/internal/lock"
	"github.com/txlock/txlock/internal/sched"
	"github.com/txlock/txlock/internal/sqldriver"
)

// Tx is an open transaction: a *sql.Tx, or anything shaped like one. The
// library never calls Commit or Rollback on it; they are here so that a
// *sql.DB or *sql.Conn, on which a lock would end at once, does not compile.
// Where the type does not prove that there is a transaction, the server is asked.
type Tx interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
	QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row
	Commit() error
	Rollback() error
}

// Querier is a handle that may or may not be in a transaction, such as sqlc's
// DBTX, an *ent.Tx or a bun.IDB.
type Querier interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
}

// From returns q as a [Tx], to be passed to this library. If q is a pool, or
// otherwise outside a transaction, the lock gives [ErrNoTransaction]. End the
// transaction through q and not through the result.
func From(q Querier) Tx {
	if tx, ok := q.(Tx); ok {
		return tx
	}
	return sqldriver.Foreign{Handle: q}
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
		return subjectOf(key).Refuse("fn is nil")
	}
	c := call{settings: with(defaultSettings, opts), name: "WithXactLock", keys: []Key{key}}
	if err := xactLock(ctx, tx, &c); err != nil {
		return err
	}
	return c.traceHold(ctx, func(context.Context) error { return fn(tx) })
}

// XactLock waits for key and holds it until tx ends. A transaction may take a
// key again.
//
// [NoWait] gives [ErrNotAcquired]. A [Timeout] gives [ErrTimeout], and so does
// ctx's deadline, whose error also matches [context.DeadlineExceeded]. After
// any of these tx is as it was. Cancelling ctx during the wait may close the
// connection; like every failure that ends tx, that matches [ErrTxAborted]. A
// cancellation that races with the grant may leave tx open with the key held,
// so roll back after one.
//
// Where the lock would protect nothing the call fails with [ErrNoTransaction],
// [ErrStaleSnapshot], [ErrReplica] or [errors.ErrUnsupported]. A wait for the key
// of the [Locker.Do] that ctx comes from, on the same database, gives [ErrNested].
//
// PostgreSQL also drops the lock, together with the writes made under it, when
// a statement fails or an earlier savepoint is rolled back. Guard side effects
// outside the database with [Locker.Do].
func XactLock(ctx context.Context, tx Tx, key Key, opts ...Option) error {
	return xactLock(ctx, tx, &call{settings: with(defaultSettings, opts), name: "XactLock", keys: []Key{key}})
}

// TryXactLock takes key until tx ends if it is free, and reports whether it
// did. A held key is not an error. See [XactLock].
func TryXactLock(ctx context.Context, tx Tx, key Key, opts ...TryOption) (bool, error) {
	s := with(defaultSettings, opts)
	s.timeout = NoWait
	return tried(xactLock(ctx, tx, &call{settings: s, name: "TryXactLock", keys: []Key{key}}))
}

// XactLockAll is [XactLock] for 1 to [MaxKeys] keys, which it takes all or
// none. It takes them in the order of [Key.Compare], so its calls cannot
// deadlock with each other. Duplicates are ignored and keys is not modified.
func XactLockAll(ctx context.Context, tx Tx, keys []Key, opts ...Option) error {
	return xactLock(ctx, tx, &call{settings: with(defaultSettings, opts), name: "XactLockAll", keys: keys})
}

// tried turns the error of a NoWait call into the results of a try.
func tried(err error) (bool, error) {
	if errors.Is(err, ErrNotAcquired) && !errors.Is(err, ErrTimeout) {
		return false, nil
	}
	return err == nil, err
}

func xactLock(ctx context.Context, handle Tx, c *call) error {
	if err := c.plan(ctx); err != nil {
		return err
	}
	tx := sqldriver.TxOf(handle, c.dialect)
	if tx == nil {
		return c.subject().Refuse("the transaction is nil", ErrNoTransaction)
	}
	c.startWait(ctx)
	return c.endWait(ctx, lockIn(ctx, tx, c.request), true)
}

func lockIn(ctx context.Context, tx driver.Tx, req lock.Request) error {
	if err := expired(ctx); err != nil {
		return err
	}
	statements := newStatementContext(ctx, req.Until)
	if !req.Try {
		if waitsForOwnJob(statements.ctx, tx, req) {
			return statements.finish(&lock.Failure{Outcome: lock.Nested, Reason: nestedKey})
		}
		defer sched.Waits(ctx)()
	}
	err := statements.finish(tx.Lock(statements.ctx, req))
	// Whether a cancellation closes the connection depends on its moment.
	if f := lock.FailureOf(err); f != nil && f.Aborted && lock.Canceled(ctx) {
		return &lock.Failure{Outcome: f.Outcome, Reason: f.Reason, Err: f.Err, Aborted: !engine.Survived(ctx, tx)}
	}
	return err
}

// waitsForOwnJob reports whether a Do around ctx certainly holds one of req's
// keys. tx may be on another database, so both connections are asked where they are.
func waitsForOwnJob(ctx context.Context, tx driver.Tx, req lock.Request) bool {
	for job := range sched.JobsExcluding(ctx, req) {
		if job.SameDatabase(ctx, tx) {
			return true
		}
	}
	return false
}
