package gormlock

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"fmt"

	"gorm.io/gorm"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/lease"
)

// Locker is a [txlock.Locker] that hands its functions a *gorm.DB. Make one for
// a database with [New] and share it; it is safe for concurrent use.
type Locker struct {
	*core

	db   *gorm.DB
	pool *sql.DB
}

type core = txlock.Locker

// New returns a Locker on db's pool. Its defaults override the plugin's, and a
// call's options override both. If db is inside a transaction, each call gives
// [txlock.ErrNested].
func New(db *gorm.DB, defaults ...txlock.LockerOption) *Locker {
	pool, err := poolOf(db)
	if err != nil {
		pool = sql.OpenDB(broken{err})
		return &Locker{core: txlock.New(pool), pool: pool}
	}
	return &Locker{core: txlock.New(pool, withDefaults(db, defaults)...), db: db, pool: pool}
}

func poolOf(db *gorm.DB) (*sql.DB, error) {
	if !opened(db) {
		return nil, errNoHandle
	}
	if _, inTx := txOf(db.Statement.ConnPool); inTx {
		return nil, fmt.Errorf("%w: a Locker begins transactions of its own, so it cannot be made from one; use XactLock there", txlock.ErrNested)
	}
	return db.DB()
}

// broken is a connector that gives the reason why there is no pool.
type broken struct{ err error }

func (b broken) Connect(context.Context) (driver.Conn, error) { return nil, b.err }
func (broken) Driver() driver.Driver                          { return nil }

// Transact begins a transaction, takes key, runs fn on a clean handle that
// carries ctx, and commits. See [txlock.Locker.Transact].
func (l *Locker) Transact(ctx context.Context, key txlock.Key, fn func(ctx context.Context, tx *gorm.DB) error, opts ...txlock.TransactOption) error {
	return l.TransactAll(ctx, []txlock.Key{key}, fn, opts...)
}

// TransactAll is [Locker.Transact] for several keys, taken all or none.
func (l *Locker) TransactAll(ctx context.Context, keys []txlock.Key, fn func(ctx context.Context, tx *gorm.DB) error, opts ...txlock.TransactOption) error {
	var run func(context.Context, *sql.Tx) error
	if fn != nil {
		run = func(ctx context.Context, tx *sql.Tx) error { return fn(ctx, handleOn(ctx, l.db, tx)) }
	}
	return l.core.TransactAll(ctx, keys, run, opts...)
}

// Leases returns a lease store on the Locker's database.
func (l *Locker) Leases(opts ...lease.StoreOption) *lease.Store { return lease.New(l.pool, opts...) }
