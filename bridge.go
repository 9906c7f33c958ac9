package txlock

import (
	"context"

	"github.com/txlock/txlock/internal/bridge"
	"github.com/txlock/txlock/internal/driver"
	"github.com/txlock/txlock/internal/lock"
	"github.com/txlock/txlock/internal/sched"
)

func init() { bridge.Core = core{} }

// core is what the adapters in this module get through package adapter.
type core struct{}

// NewLocker is New on any driver.
func (core) NewLocker(pool driver.Beginner, defaults []LockerOption) *Locker {
	return newLocker(pool, defaults)
}

// Transact is TransactAll with the driver's own kind of transaction.
func (core) Transact(ctx context.Context, l *Locker, keys []Key, fn step, opts []TransactOption) error {
	return l.transact(ctx, keys, fn, opts)
}

// Claim is Transact without keys or retries.
func (core) Claim(ctx context.Context, pool driver.Beginner, opts driver.TxOptions, fn step) error {
	return claim(ctx, pool, opts, fn)
}

// SessionOn is SessionOn for the connection that borrow returns.
func (core) SessionOn(ctx context.Context, borrow func(lock.Dialect) (driver.Conn, lock.Dialect, error), defaults []LockerOption) (*Session, error) {
	return sessionOn(ctx, borrow, defaults)
}

// Plan checks a lock that the adapter sends itself. report turns its result into
// the call's error, and tells the observer and the tracer.
func (core) Plan(key Key, opts []Option) (_ lock.Request, _ lock.Dialect, report func(error) error, _ error) {
	ctx, c := context.Background(), &call{settings: with(defaultSettings, opts), name: "Queue", keys: []Key{key}}
	err := c.plan(ctx)
	return c.request, c.dialect, func(err error) error {
		c.startWait(ctx)
		return c.endWait(ctx, err, true)
	}, err
}

// ID returns all of key's identity.
func (core) ID(key Key) lock.ID { return key.id }

// Scheduler returns l's, for tests to look into.
func (core) Scheduler(l *Locker) *sched.Scheduler { return l.scheduler }
