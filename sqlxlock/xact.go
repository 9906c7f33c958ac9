package sqlxlock

import (
	"context"
	"database/sql"

	"github.com/jmoiron/sqlx"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/internal/engine"
)

// WithXactLock takes key and runs fn, and the lock outlives fn: it lasts until
// tx commits or rolls back, which is left to the caller. fn runs only with the
// lock held, and its error comes back as it is. See [txlock.XactLock].
func WithXactLock(tx *sqlx.Tx, key txlock.Key, fn func(tx *sqlx.Tx) error, opts ...txlock.Option) error {
	return WithXactLockContext(context.Background(), tx, key, fn, opts...)
}

// WithXactLockContext is [WithXactLock] with a context for the wait. The lock
// outlives fn and ctx, and lasts until tx ends.
func WithXactLockContext(ctx context.Context, tx *sqlx.Tx, key txlock.Key, fn func(tx *sqlx.Tx) error, opts ...txlock.Option) error {
	var run func(*sql.Tx) error
	if fn != nil {
		run = func(*sql.Tx) error { return fn(tx) }
	}
	inner, dialect := unwrap(tx)
	return txlock.WithXactLockContext(ctx, inner, key, run, append([]txlock.Option{dialect}, opts...)...)
}

// XactLock waits for key and holds it until tx ends. See [txlock.XactLock].
func XactLock(ctx context.Context, tx *sqlx.Tx, key txlock.Key, opts ...txlock.Option) error {
	inner, dialect := unwrap(tx)
	return txlock.XactLock(ctx, inner, key, append([]txlock.Option{dialect}, opts...)...)
}

// TryXactLock takes key until tx ends if it is free, and reports whether it
// did. A held key is not an error. See [txlock.TryXactLock].
func TryXactLock(ctx context.Context, tx *sqlx.Tx, key txlock.Key, opts ...txlock.TryOption) (bool, error) {
	inner, dialect := unwrap(tx)
	return txlock.TryXactLock(ctx, inner, key, append([]txlock.TryOption{dialect}, opts...)...)
}

// XactLockAll takes all of keys or none, in an order that cannot deadlock, and
// holds them until tx ends. See [txlock.XactLockAll].
func XactLockAll(ctx context.Context, tx *sqlx.Tx, keys []txlock.Key, opts ...txlock.Option) error {
	inner, dialect := unwrap(tx)
	return txlock.XactLockAll(ctx, inner, keys, append([]txlock.Option{dialect}, opts...)...)
}

// unwrap returns what the core needs of tx, which may be nil. The zero dialect
// leaves the choice to the core.
func unwrap(tx *sqlx.Tx) (*sql.Tx, txlock.Dialect) {
	if tx == nil {
		return nil, 0
	}
	return tx.Tx, txlock.Dialect(engine.OfName(tx.DriverName()))
}
