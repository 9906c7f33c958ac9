package txlock

import (
	"context"

	"github.com/txlock/txlock/internal/lock"
)

// Tracer is told when a wait for a lock starts and ends, and when a hold does.
// Package otellock has one for OpenTelemetry. Its methods run on the caller's
// goroutine, so they should be quick.
type Tracer interface {
	// StartWait is called before the wait, and end once with its result.
	StartWait(ctx context.Context, call Call) (end func(Event))
	// StartHold is called once the lock is held, where the library can see the
	// hold end: around fn, with its commit or release, and from a session's Lock
	// to its unlock. fn gets the returned context, if it takes one. end gets the
	// call's error, which matches [ErrLockLost] if the lock was lost.
	StartHold(ctx context.Context, call Call) (_ context.Context, end func(error))
}

// Call describes a call to a [Tracer].
type Call struct {
	Name string // such as "Transact", "XactLock" or "lease.Do"
	Keys []Key  // as the call gave them; not to be modified
	Mode Mode
}

// Trace reports each wait and hold to t. A nil t turns a default tracer off.
func Trace(t Tracer) CommonOption { return trace{t} }

type trace struct{ Tracer }

func (t trace) apply(s *settings) { s.tracer = t.Tracer }
func (trace) xactOption()         {}
func (trace) tryOption()          {}
func (trace) transactOption()     {}
func (trace) doOption()           {}
func (trace) sessionOption()      {}

func (c *call) startHold(ctx context.Context) (context.Context, func(error)) {
	if c.tracer == nil {
		return ctx, func(error) {}
	}
	return c.tracer.StartHold(ctx, Call{Name: c.name, Keys: c.keys, Mode: c.mode})
}

// traceHold runs hold as a hold of the call.
func (c *call) traceHold(ctx context.Context, hold func(context.Context) error) error {
	ctx, end := c.startHold(ctx)
	err := lock.ErrPanicked
	defer func() { end(err) }()
	err = hold(ctx)
	return err
}
