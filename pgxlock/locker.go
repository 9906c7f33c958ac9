package pgxlock

import (
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/internal/adapter"
	"github.com/txlock/txlock/internal/driver"
	"github.com/txlock/txlock/internal/lock"
	"github.com/txlock/txlock/internal/pgxdriver"
	"github.com/txlock/txlock/lease"
)

// Locker is a [txlock.Locker] that hands its functions a pgx.Tx. It is safe for
// concurrent use and needs no closing.
type Locker struct {
	core *txlock.Locker // nil if there is no pool, which the core reports
	pool driver.Pool
}

// New returns a Locker on pool. A call's options override the defaults.
func New(pool *pgxpool.Pool, defaults ...txlock.LockerOption) *Locker {
	if pool == nil {
		return new(Locker)
	}
	p := pgxdriver.NewPool(pool)
	return &Locker{adapter.Core.NewLocker(p, defaults), p}
}

// Transact begins a transaction, takes key, runs fn and commits. An error or a
// panic in fn rolls back. See [txlock.Locker.Transact].
func (l *Locker) Transact(ctx context.Context, key txlock.Key, fn func(ctx context.Context, tx pgx.Tx) error, opts ...txlock.TransactOption) error {
	return l.TransactAll(ctx, []txlock.Key{key}, fn, opts...)
}

// TransactAll is [Locker.Transact] for several keys, taken all or none.
func (l *Locker) TransactAll(ctx context.Context, keys []txlock.Key, fn func(ctx context.Context, tx pgx.Tx) error, opts ...txlock.TransactOption) error {
	return adapter.Core.Transact(ctx, l.core, keys, adapter.WithHandle(fn), opts)
}

// Do holds key while fn runs, outside any transaction of fn's. See
// [txlock.Locker.Do].
func (l *Locker) Do(ctx context.Context, key txlock.Key, fn func(ctx context.Context) error, opts ...txlock.DoOption) error {
	return l.core.Do(ctx, key, fn, opts...)
}

// Session pins a connection for PostgreSQL's session locks. See
// [txlock.Locker.Session].
func (l *Locker) Session(ctx context.Context) (*txlock.Session, error) { return l.core.Session(ctx) }

// Locks lists the holders and waiters of every key in the database. See
// [txlock.Locker.Locks].
func (l *Locker) Locks(ctx context.Context) ([]txlock.LockInfo, error) { return l.core.Locks(ctx) }

// Holders lists who holds key, without taking it. See [txlock.Locker.Holders].
func (l *Locker) Holders(ctx context.Context, key txlock.Key) ([]txlock.LockInfo, error) {
	return l.core.Holders(ctx, key)
}

// Leases returns a lease store on the Locker's pool. Its Guard takes the
// transaction that [Tx] returns. If [New] had no pool, the store's calls fail.
func (l *Locker) Leases(opts ...lease.StoreOption) *lease.Store {
	return adapter.NewStore(l.pool, append([]lease.StoreOption{lease.Dialect(txlock.Postgres)}, opts...))
}

// SessionOn returns a session on the caller's own connection. See
// [txlock.SessionOn].
func SessionOn(ctx context.Context, conn *pgx.Conn, defaults ...txlock.LockerOption) (*txlock.Session, error) {
	return adapter.Core.SessionOn(ctx, func(chosen lock.Dialect) (driver.Conn, lock.Dialect, error) {
		if conn == nil {
			return nil, 0, &lock.Failure{Reason: "the connection is nil"}
		}
		return pgxdriver.Borrow(conn), lock.Postgres, pgxdriver.CheckDialect(chosen)
	}, defaults)
}
