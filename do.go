package txlock

import (
	"cmp"
	"context"
	"errors"

	"github.com/txlock/txlock/internal/driver"
	"github.com/txlock/txlock/internal/engine"
	"github.com/txlock/txlock/internal/lock"
	"github.com/txlock/txlock/internal/sched"
)

// Do takes key, runs fn and releases it, also if fn panics. With [NoWait] it
// is the job that runs on one instance only. fn's error comes back as it is.
// The lock is on a connection of its own, so fn may run any transactions, and
// it is safe behind a transaction pooler. Cancelling ctx does not release it
// before fn returns.
//
// If the connection dies or stays silent for the [LossTimeout], fn's context is
// cancelled with a cause that matches [ErrLockLost], and Do returns such an
// error even if fn returns nil. A server that loses sight of the holder frees
// the key only after twice that time, so fn learns first. A server that
// restarts or ends the session frees it at once.
//
// Do never takes a pool's last connection, which fn would need: it waits for
// another Do to finish. With NoWait, or if the pool is too small for that to
// help, it gives [ErrUnavailable]. A key that ctx holds gives [ErrNested].
// SQLite gives [errors.ErrUnsupported]; use a lease there.
func (l *Locker) Do(ctx context.Context, key Key, fn func(ctx context.Context) error, opts ...DoOption) error {
	c, err := newCall(ctx, l, "Do", []Key{key}, fn == nil, opts)
	if err != nil {
		return err
	}
	c.startWait(ctx)
	j, err := l.startJob(ctx, c)
	if err != nil {
		return c.endWait(ctx, err, false)
	}
	defer j.release() //nolint:errcheck // An observer or a tracer has panicked, unless this is the second call.
	_ = c.endWait(ctx, nil, false)
	return c.traceHold(ctx, func(ctx context.Context) (err error) {
		ctx, cancel := context.WithCancelCause(j.ticket.Enter(ctx))
		defer cancel(nil)
		j.onLoss(cancel)
		defer func() {
			if lost := j.release(); lost != nil {
				err = errors.Join(lost, err)
			}
		}()
		return fn(ctx)
	})
}

func (l *Locker) startJob(ctx context.Context, c *call) (*job, error) {
	d, caller, err := l.prepare(ctx, c, sched.Job)
	if d == 0 {
		return nil, err
	}
	e, unsupported := sessions(d)
	if err = cmp.Or(err, unsupported); err != nil {
		return nil, err
	}
	j := &job{call: c, dialect: d, engine: e}
	j.ticket, err = l.acquire(ctx, c, caller, func(wait, statements context.Context, req *lock.Request) (undo func(), err error) {
		if j.conn, err = l.pool.Acquire(wait); err != nil {
			return nil, err
		}
		if err = engine.CheckDialect(d, j.take(statements, *req)); err != nil {
			// After a switchover only a new connection reaches the primary.
			j.conn.Release(lock.Dirty(err) || lock.Is(err, lock.Replica))
		}
		return func() { j.conn.Release(true) }, err
	})
	if err != nil {
		return nil, err
	}
	j.start()
	// Otherwise only a goroutine of its own lets a release be abandoned.
	if pool, ok := l.pool.(driver.Interrupter); ok && pool.Interrupts() {
		l.unwatched.add(j)
	} else {
		j.watch()
	}
	return j, nil
}
