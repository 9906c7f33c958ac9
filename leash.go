package txlock

import (
	"context"
	"errors"
	"time"

	"github.com/txlock/txlock/internal/lock"
)

// grace is how long past its own timeout the server may take to answer.
const grace = 2 * time.Second

// leash is the context of the statements that take a lock. A driver closes the
// connection when a statement's context ends, so a deadline must not end it:
// the server's timeout does that job. It ends only if the caller cancels or
// the server stays silent.
type leash struct {
	ctx    context.Context
	cancel context.CancelFunc

	caller  context.Context
	unwatch func() bool
	timer   *time.Timer
}

// newLeash returns the leash for a wait until then. Without a limit there is no
// deadline to keep from the driver, and the caller's own context serves.
func newLeash(caller context.Context, until time.Time) leash {
	if until.IsZero() {
		return leash{ctx: caller, cancel: func() {}, caller: caller}
	}
	ctx, cancel := context.WithCancel(context.WithoutCancel(caller))
	l := leash{ctx: ctx, cancel: cancel, caller: caller, timer: time.AfterFunc(max(0, time.Until(until))+grace, cancel)}
	if caller.Done() != nil {
		l.unwatch = context.AfterFunc(caller, func() {
			if canceled(caller) {
				cancel()
			}
		})
	}
	return l
}

func canceled(ctx context.Context) bool { return errors.Is(ctx.Err(), context.Canceled) }

// drop stops watching, and returns what became of the statements that ended
// with err.
func (l leash) drop(err error) error {
	silent := l.timer != nil && !l.timer.Stop()
	if l.unwatch != nil {
		l.unwatch()
	}
	switch {
	case silent:
		return &lock.Failure{Outcome: lock.TimedOut, Aborted: true, Dirty: true, Reason: "the server did not answer in time"}
	case err == nil && (canceled(l.caller) || l.ctx.Err() != nil):
		// A driver may close the connection for that even after its answer.
		return &lock.Failure{Aborted: true, Dirty: true, Err: l.caller.Err()}
	}
	return err
}
