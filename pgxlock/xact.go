package pgxlock

import (
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/internal/pgxdriver"
	"github.com/txlock/txlock/internal/sqldriver"
)

// Querier is a handle that should be in a transaction: a pgx.Tx, sqlc's DBTX or a
// wrapper of either. A pool or an idle connection gives [txlock.ErrNoTransaction].
type Querier interface {
	Exec(ctx context.Context, sql string, args ...any) (pgconn.CommandTag, error)
	Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error)
}

// Tx returns tx for calls that take a [txlock.Tx], such as a lease's Guard. The
// result is only for passing on: its own methods fail.
func Tx(tx Querier) txlock.Tx { return sqldriver.Foreign{Tx: pgxdriver.TxOf(tx)} }

// WithXactLock takes key and runs fn, and the lock outlives fn: it lasts until
// tx commits or rolls back, which is left to the caller. fn runs only with the
// lock held, and its error comes back as it is. See [txlock.XactLock].
func WithXactLock[T Querier](ctx context.Context, tx T, key txlock.Key, fn func(tx T) error, opts ...txlock.Option) error {
	var run func(txlock.Tx) error
	if fn != nil {
		run = func(txlock.Tx) error { return fn(tx) }
	}
	return txlock.WithXactLockContext(ctx, Tx(tx), key, run, opts...)
}

// XactLock waits for key and holds it until tx ends. See [txlock.XactLock].
func XactLock(ctx context.Context, tx Querier, key txlock.Key, opts ...txlock.Option) error {
	return txlock.XactLock(ctx, Tx(tx), key, opts...)
}

// TryXactLock takes key until tx ends if it is free, and reports whether it
// did. A held key is not an error. See [txlock.TryXactLock].
func TryXactLock(ctx context.Context, tx Querier, key txlock.Key, opts ...txlock.TryOption) (bool, error) {
	return txlock.TryXactLock(ctx, Tx(tx), key, opts...)
}

// XactLockAll takes all of keys or none, in an order that cannot deadlock, and
// holds them until tx ends. See [txlock.XactLockAll].
func XactLockAll(ctx context.Context, tx Querier, keys []txlock.Key, opts ...txlock.Option) error {
	return txlock.XactLockAll(ctx, Tx(tx), keys, opts...)
}
