// Package adapter is what the adapters may use of the core besides its API: the
// same calls on any implementation of package driver.
package adapter

import (
	"context"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/internal/bridge"
	"github.com/txlock/txlock/internal/driver"
	"github.com/txlock/txlock/internal/lock"
	"github.com/txlock/txlock/internal/sched"
	"github.com/txlock/txlock/lease"
)

// Step is the work of a transaction that the library runs.
type Step = func(context.Context, driver.OwnedTx) error

// Core is package txlock's side. Its file bridge.go describes each function.
var Core = bridge.Core.(interface {
	NewLocker(pool driver.Beginner, defaults []txlock.LockerOption) *txlock.Locker
	Transact(ctx context.Context, l *txlock.Locker, keys []txlock.Key, step Step, opts []txlock.TransactOption) error
	Claim(ctx context.Context, pool driver.Beginner, opts driver.TxOptions, step Step) error
	SessionOn(ctx context.Context, borrow func(lock.Dialect) (driver.Conn, lock.Dialect, error), defaults []txlock.LockerOption) (*txlock.Session, error)
	Plan(key txlock.Key, opts []txlock.Option) (req lock.Request, d lock.Dialect, report func(error) error, err error)
	ID(key txlock.Key) lock.ID
	Scheduler(l *txlock.Locker) *sched.Scheduler
})

// NewStore returns a lease store on pool.
var NewStore = bridge.Leases.(func(pool driver.Pool, opts []lease.StoreOption) *lease.Store)

// WithHandle returns the step that calls fn with the transaction's handle, which
// must be a T. It is nil if fn is.
func WithHandle[T any](fn func(context.Context, T) error) Step {
	if fn == nil {
		return nil
	}
	return func(ctx context.Context, tx driver.OwnedTx) error { return fn(ctx, tx.Handle().(T)) }
}
