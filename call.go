package txlock

import (
	"context"
	"fmt"
	"time"

	"github.com/txlock/txlock/internal/engine"
	"github.com/txlock/txlock/internal/lock"
)

// MaxKeys is the most keys that one call takes. A full lock table fails other
// clients' queries too.
const MaxKeys = 1000

// call is one attempt to take some keys, from checking it to reporting it.
type call struct {
	settings

	name       string // for a Tracer
	keys       []Key
	request    lock.Request
	start      time.Time
	byDeadline bool        // the context's deadline, not the Timeout, limits the wait
	endTrace   func(Event) // of the wait
}

const nestedKey = "the Do or Transact that this call runs in holds the key, so it would wait for itself; " +
	"use another key, or inside Transact use XactLock or TransactAll"

func (c *call) subject() lock.Subject {
	if c.name == "Claim" {
		return "Claim"
	}
	return subjectOf(c.keys...)
}

// check refuses a call whose context or options are unusable.
func (s *settings) check(ctx context.Context, subject lock.Subject) error {
	if ctx == nil {
		return subject.Refuse("the context is nil")
	}
	if problem := s.problem(); problem != "" {
		return subject.Refuse(problem)
	}
	return nil
}

// plan checks the call and works out its request.
func (c *call) plan(ctx context.Context) error {
	if ctx == nil || c.problem() != "" {
		return c.check(ctx, c.subject())
	}
	if n := len(c.keys); n == 0 || n > MaxKeys {
		return c.subject().Refuse(fmt.Sprintf("a call takes from 1 to %d keys, not %d", MaxKeys, n), ErrInvalidKey)
	}
	ids := make([]lock.ID, len(c.keys))
	for i, key := range c.keys {
		if !key.valid {
			return subjectOf(key).InvalidKey()
		}
		ids[i] = key.id
	}
	c.request = lock.Request{IDs: lock.Sorted(ids), Shared: c.mode == Shared, Try: c.timeout <= NoWait, AllowStale: c.allowStale, Limit: c.limit, Keys: c.keys}
	if c.limit > 1 && (c.request.Shared || len(c.request.IDs) > 1) {
		return c.subject().Refuse(fmt.Sprintf("Limit(%d) does not combine with Shared or with several keys; pass Limit(1) to this call", c.limit))
	}

	c.start = time.Now()
	limit := time.Duration(c.timeout)
	if c.request.Try {
		limit = time.Duration(Forever)
	}
	if deadline, ok := ctx.Deadline(); ok {
		// The server gives up a little early, so that the answer is back in time.
		left := deadline.Sub(c.start)
		left -= min(left/5, 50*time.Millisecond)
		c.byDeadline, limit = left < limit && left <= lock.MaxWait, min(left, limit)
	}
	if limit <= lock.MaxWait {
		c.request.Until = c.start.Add(limit)
	}
	return nil
}

func (c *call) startWait(ctx context.Context) {
	if c.tracer != nil {
		c.endTrace = c.tracer.StartWait(ctx, Call{Name: c.name, Keys: c.keys, Mode: c.mode})
	}
}

// endWait turns the result of the wait into the call's error, and reports it.
// inTx says whether the caller has a transaction that a failure can abort.
func (c *call) endWait(ctx context.Context, err error, inTx bool) error {
	if err != nil && c.byDeadline && lock.Is(err, lock.TimedOut) && !time.Now().Before(c.request.Until) && !lock.Canceled(ctx) {
		err = engine.Explain(ctx, c.subject(), err, inTx, context.DeadlineExceeded)
	} else if err != nil {
		err = engine.Explain(ctx, c.subject(), err, inTx)
	}
	if c.observer == nil && c.endTrace == nil {
		return err
	}
	event := Event{Keys: c.keys, Mode: c.mode, Waited: time.Since(c.start), Outcome: Outcome(lock.OutcomeName(err)), Err: err}
	if c.endTrace != nil {
		c.endTrace(event)
	}
	if c.observer != nil {
		c.observer(ctx, event)
	}
	return err
}

// expired returns the failure of a call whose context has ended before it
// reached the server, or nil.
func expired(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return lock.Interrupted(err)
	}
	return nil
}

// withDeadline is [context.WithDeadline], for which the zero time means none.
func withDeadline(ctx context.Context, until time.Time) (context.Context, context.CancelFunc) {
	if until.IsZero() {
		return ctx, func() {}
	}
	return context.WithDeadline(ctx, until)
}

// statementContext is the context of the statements that take a lock. A driver
// closes the connection when a statement's context ends, so a deadline must not
// end it: the server's timeout does that job. It ends only if the caller cancels
// or the server stays silent.
type statementContext struct {
	ctx    context.Context
	caller context.Context

	cancel  context.CancelFunc
	unwatch func() bool
	timer   *time.Timer
}

// newStatementContext returns the context for a wait until then. Without a limit
// there is no deadline to keep from the driver, and the caller's own serves.
func newStatementContext(caller context.Context, until time.Time) statementContext {
	if until.IsZero() {
		return statementContext{ctx: caller, caller: caller}
	}
	ctx, cancel := context.WithCancel(context.WithoutCancel(caller))
	return statementContext{
		ctx: ctx, caller: caller, cancel: cancel,
		timer: time.AfterFunc(max(0, time.Until(until))+lock.Grace, cancel),
		unwatch: context.AfterFunc(caller, func() {
			if lock.Canceled(caller) {
				cancel()
			}
		}),
	}
}

// finish stops the timer. If that has fired, or the caller has cancelled, the
// driver may have closed the connection, so finish reports an aborted transaction
// even when err is nil.
func (s statementContext) finish(err error) error {
	silent := false
	if s.timer != nil {
		silent = !s.timer.Stop()
		s.unwatch()
		defer s.cancel()
	}
	switch {
	case silent:
		return &lock.Failure{Outcome: lock.TimedOut, Unavailable: true, Aborted: true, Dirty: true, Reason: "the server did not answer in time"}
	case err == nil && (lock.Canceled(s.caller) || s.ctx.Err() != nil):
		return lock.Broken(s.caller.Err())
	}
	return err
}
