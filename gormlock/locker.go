package gormlock

import (
	"context"

	"gorm.io/gorm"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/internal/adapter"
	"github.com/txlock/txlock/internal/driver"
	"github.com/txlock/txlock/lease"
)

// Locker is a [txlock.Locker] that hands its functions a *gorm.DB. Make one for
// a database with [New] and share it; it is safe for concurrent use.
type Locker struct {
	core  *txlock.Locker
	timed *txlock.Locker // core with GORM's limit on a statement as its Timeout
	db    *gorm.DB
	pool  driver.Pool
	err   error // why there is no pool
}

// New returns a Locker on db's pool. Its defaults override the plugin's, and a
// call's options override both. If db is inside a transaction, each call gives
// [txlock.ErrNested].
func New(db *gorm.DB, defaults ...txlock.LockerOption) *Locker {
	pool, err := poolOf(db, "New")
	if err != nil {
		return &Locker{err: err}
	}
	defaults = withDefaults(db, defaults)
	l := &Locker{core: adapter.Core.NewLocker(pool, defaults), db: db, pool: pool}
	if limit := statementTimeout(db); limit > 0 {
		l.timed = adapter.Core.NewLocker(pool, append([]txlock.LockerOption{txlock.Timeout(limit)}, defaults...))
	}
	return l
}

// Transact begins a transaction as db.Transaction would, takes key, runs fn on a
// clean handle that carries ctx, and commits. Unless ctx has a deadline, GORM's
// DefaultTransactionTimeout limits all of that, and its DefaultContextTimeout is
// the default [txlock.Timeout]. See [txlock.Locker.Transact].
func (l *Locker) Transact(ctx context.Context, key txlock.Key, fn func(ctx context.Context, tx *gorm.DB) error, opts ...txlock.TransactOption) error {
	return l.TransactAll(ctx, []txlock.Key{key}, fn, opts...)
}

// TransactAll is [Locker.Transact] for several keys, taken all or none.
func (l *Locker) TransactAll(ctx context.Context, keys []txlock.Key, fn func(ctx context.Context, tx *gorm.DB) error, opts ...txlock.TransactOption) error {
	if l.err != nil {
		return l.err
	}
	var run func(context.Context, gorm.ConnPool) error
	if fn != nil {
		run = func(ctx context.Context, tx gorm.ConnPool) error { return fn(ctx, handleOn(ctx, l.db, tx)) }
	}
	core := l.core
	if l.timed != nil && ctx != nil && !hasDeadline(ctx) {
		core = l.timed
	}
	ctx, cancel := withDefaultTimeout(ctx, l.db.DefaultTransactionTimeout)
	defer cancel()
	return adapter.Core.Transact(ctx, core, keys, adapter.WithHandle(run), opts)
}

// Do holds key while fn runs, outside any transaction of fn's. See
// [txlock.Locker.Do].
func (l *Locker) Do(ctx context.Context, key txlock.Key, fn func(ctx context.Context) error, opts ...txlock.DoOption) error {
	if l.err != nil {
		return l.err
	}
	return l.core.Do(ctx, key, fn, opts...)
}

// Session pins a connection for the engine's own session locks. See
// [txlock.Locker.Session].
func (l *Locker) Session(ctx context.Context) (*txlock.Session, error) {
	if l.err != nil {
		return nil, l.err
	}
	return l.core.Session(ctx)
}

// Locks lists the holders and waiters of every key in the database. See
// [txlock.Locker.Locks].
func (l *Locker) Locks(ctx context.Context) ([]txlock.LockInfo, error) {
	if l.err != nil {
		return nil, l.err
	}
	return l.core.Locks(ctx)
}

// Holders lists who holds key, without taking it. See [txlock.Locker.Holders].
func (l *Locker) Holders(ctx context.Context, key txlock.Key) ([]txlock.LockInfo, error) {
	if l.err != nil {
		return nil, l.err
	}
	return l.core.Holders(ctx, key)
}

// Leases returns a lease store on the Locker's database. Its Guard takes the
// transaction that [Tx] returns. If [New] had no pool, the store's calls fail.
func (l *Locker) Leases(opts ...lease.StoreOption) *lease.Store {
	if l.err == nil {
		opts = append([]lease.StoreOption{lease.Dialect(txlock.Dialect(familyOf(l.db)))}, opts...)
	}
	return adapter.NewStore(l.pool, opts)
}
