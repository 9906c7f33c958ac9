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
// the server stays silent, and after [leash.drop] not even then.
type leash struct {
	ctx    context.Context
	cancel context.CancelFunc

	caller  context.Context
	unwatch func() bool
	timer   *time.Timer
}

func newLeash(caller context.Context, until time.Time) *leash {
	l := &leash{ctx: caller, cancel: func() {}, caller: caller}
	if caller.Done() == nil && until.IsZero() {
		return l
	}
	l.ctx, l.cancel = context.WithCancel(context.WithoutCancel(caller))
	if caller.Done() != nil {
		l.unwatch = context.AfterFunc(caller, func() {
			if l.canceled() || until.IsZero() {
				l.cancel()
			}
		})
	}
	if !until.IsZero() {
		l.timer = time.AfterFunc(max(0, time.Until(until))+grace, l.cancel)
	}
	return l
}

func (l *leash) canceled() bool { return errors.Is(l.caller.Err(), context.Canceled) }

// drop stops watching, and returns what became of the statements that ended
// with err. If it returns nil, only cancel can end the context.
func (l *leash) drop(err error) error {
	silent := l.timer != nil && !l.timer.Stop()
	ended := l.unwatch != nil && !l.unwatch() && (l.canceled() || l.timer == nil)
	switch {
	case silent:
		return &lock.Failure{Outcome: lock.TimedOut, Aborted: true, Dirty: true, Reason: "the server did not answer in time"}
	case ended && err == nil:
		return &lock.Failure{Aborted: true, Dirty: true, Err: l.caller.Err()}
	}
	return err
}
