package sqlxlock

import (
	"context"
	"database/sql"

	"github.com/jmoiron/sqlx"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/internal/adapter"
	"github.com/txlock/txlock/internal/engine"
	"github.com/txlock/txlock/internal/sqldriver"
	"github.com/txlock/txlock/lease"
)

// Locker is a [txlock.Locker] that hands its functions a *sqlx.Tx. Make one for
// a database with [New] and share it; it is safe for concurrent use.
type Locker struct {
	core *txlock.Locker
	db   *sqlx.DB
}

// New returns a Locker on db. A call's options override the defaults.
func New(db *sqlx.DB, defaults ...txlock.LockerOption) *Locker {
	if db == nil || db.DB == nil {
		return &Locker{}
	}
	dialect := txlock.Dialect(engine.OfName(db.DriverName()))
	return &Locker{adapter.Core.NewLocker(poolOf(db), append([]txlock.LockerOption{dialect}, defaults...)), db}
}

// poolOf returns db as a pool whose transactions are *sqlx.Tx.
func poolOf(db *sqlx.DB) *sqldriver.Pool {
	return sqldriver.NewPool(db.DB, func(wait context.Context) (*sql.Conn, sqldriver.BeginFunc, error) {
		conn, err := db.Connx(wait)
		if err != nil {
			return nil, nil, err
		}
		return conn.Conn, func(ctx context.Context, opts *sql.TxOptions) (sqldriver.Transaction, any, error) {
			tx, err := conn.BeginTxx(ctx, opts)
			if err != nil {
				return nil, nil, err
			}
			return tx.Tx, tx, nil
		}, nil
	})
}

// inner is nil for a Locker with no database, which the core reports.
func (l *Locker) inner() *txlock.Locker {
	if l == nil {
		return nil
	}
	return l.core
}

// Transact begins a transaction, takes key, runs fn and commits. An error or a
// panic in fn rolls back. tx has the database's driver name, Mapper and Unsafe
// setting. See [txlock.Locker.Transact].
func (l *Locker) Transact(ctx context.Context, key txlock.Key, fn func(ctx context.Context, tx *sqlx.Tx) error, opts ...txlock.TransactOption) error {
	return l.TransactAll(ctx, []txlock.Key{key}, fn, opts...)
}

// TransactAll is [Locker.Transact] for several keys, taken all or none.
func (l *Locker) TransactAll(ctx context.Context, keys []txlock.Key, fn func(ctx context.Context, tx *sqlx.Tx) error, opts ...txlock.TransactOption) error {
	return adapter.Core.Transact(ctx, l.inner(), keys, adapter.WithHandle(fn), opts)
}

// Do holds key while fn runs, outside any transaction of fn's. See
// [txlock.Locker.Do].
func (l *Locker) Do(ctx context.Context, key txlock.Key, fn func(ctx context.Context) error, opts ...txlock.DoOption) error {
	return l.inner().Do(ctx, key, fn, opts...)
}

// Session pins a connection for the engine's own session locks. See
// [txlock.Locker.Session].
func (l *Locker) Session(ctx context.Context) (*txlock.Session, error) { return l.inner().Session(ctx) }

// Locks lists the holders and waiters of every key in the database. See
// [txlock.Locker.Locks].
func (l *Locker) Locks(ctx context.Context) ([]txlock.LockInfo, error) { return l.inner().Locks(ctx) }

// Holders lists who holds key, without taking it. See [txlock.Locker.Holders].
func (l *Locker) Holders(ctx context.Context, key txlock.Key) ([]txlock.LockInfo, error) {
	return l.inner().Holders(ctx, key)
}

// Leases returns a lease store on the Locker's database. Its Guard takes a
// *sqlx.Tx as it is. If [New] had no database, the store's calls fail.
func (l *Locker) Leases(opts ...lease.StoreOption) *lease.Store {
	if l.inner() == nil {
		return lease.New(nil, opts...)
	}
	dialect := lease.Dialect(txlock.Dialect(engine.OfName(l.db.DriverName())))
	return lease.New(l.db.DB, append([]lease.StoreOption{dialect}, opts...)...)
}
