package lease

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/internal/lock"
)

// Do takes a lease on key as [Store.Lock] does, renews it while fn runs, and
// releases it when fn returns or panics. fn's error comes back as it is.
//
// Renewals start after a third of the [TTL], and a failed one is repeated. If
// the lease is gone, or none has succeeded for nine tenths of the TTL, fn's
// context is cancelled with a cause that matches [txlock.ErrLockLost], and so
// does Do's error even if fn returns nil. Cancelling ctx cancels fn's context,
// but the lease is kept until fn returns.
//
// A renewal that waits for the holder's own [Store.Guard] is not a loss.
// Renewals need a free connection in the pool, and two while one of them waits.
func (s *Store) Do(ctx context.Context, key txlock.Key, fn func(ctx context.Context, l *Lease) error, opts ...Option) error {
	if fn == nil {
		return about(key).Refuse("fn is nil")
	}
	g, err := s.acquire(ctx, "lease.Do", key, with(s.defaults, opts), 0)
	if err != nil {
		return err
	}
	return s.hold(ctx, g, 0, fn)
}

// Once runs fn under a lease on key, as [Store.Do] does, unless the key is held
// or a successful run started less than its period ago. It reports whether it
// called fn, and never waits for another holder.
//
// A run is successful if fn returns nil with the lease held. After an error or
// a panic the next call may try again, and after a crash it may once the [TTL]
// has passed. A crash just after fn has returned counts as one too, so fn
// should be safe to repeat.
func (s *Store) Once(ctx context.Context, key txlock.Key, period time.Duration, fn func(ctx context.Context) error, opts ...TryOption) (ran bool, err error) {
	switch {
	case fn == nil:
		return false, about(key).Refuse("fn is nil")
	case period <= 0:
		return false, about(key).Refuse(fmt.Sprintf("the period must be positive, not %v", period))
	}
	terms := with(s.defaults, opts)
	terms.timeout = 0
	g, err := s.acquire(ctx, "lease.Once", key, terms, period)
	if txlock.Outcome(lock.OutcomeName(err)) == txlock.OutcomeBusy {
		return false, nil
	} else if err != nil {
		return false, err
	}
	err = s.hold(ctx, g, period, func(ctx context.Context, _ *Lease) error {
		ran = true
		return fn(ctx)
	})
	return ran, err
}

const unreleased = "fn has finished, but the lease may stay until it expires: "

// hold runs fn under g. If fn succeeds, the release records period.
func (s *Store) hold(ctx context.Context, g grant, period time.Duration, fn func(context.Context, *Lease) error) (err error) {
	name := about(g.lease.Key)
	returned := false
	if g.tracer != nil {
		var endTrace func(error)
		ctx, endTrace = g.tracer.StartHold(ctx, g.call)
		defer func() {
			if err == nil && !returned {
				endTrace(lock.ErrPanicked)
			} else {
				endTrace(err)
			}
		}()
	}
	if time.Since(g.asked) > g.claim.TTL/3 {
		// The answer was slow, so too little of the TTL is certain to be left.
		g.asked = time.Now()
		renewal, cancel := context.WithTimeout(ctx, g.claim.TTL)
		err := s.Extend(renewal, g.lease.Key, g.lease.Token, g.claim.TTL)
		cancel()
		if err != nil || time.Since(g.asked) >= certain(g.claim.TTL) {
			_ = s.surrender(ctx, g.claim, patience)
			if errors.Is(err, context.DeadlineExceeded) {
				err = nil // Only ctx's own deadline is the caller's.
			}
			return errors.Join(name.Refuse("the lease could not be confirmed within its TTL, so fn was not called", txlock.ErrLockLost), err, ctx.Err())
		}
	}

	fnCtx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	renewals, endRenewals := context.WithCancel(context.WithoutCancel(ctx))
	defer endRenewals()
	k := s.keep(renewals, g, cancel)

	end := g.claim
	defer func() {
		lost := k.stop()
		if lost != nil {
			// A renewal that is still on its way must not keep the lease alive.
			_ = s.surrender(ctx, g.claim, patience)
			err = besides(err, lost)
			return
		}
		end.Late = k.excused()
		limit := cleanUp
		if end.Period > 0 {
			limit = max(limit, end.TTL) // An unrecorded run would be repeated.
		}
		switch failed := s.surrender(ctx, end, limit); {
		case failed == nil:
		case lock.Is(failed, lock.Lost):
			err = besides(err, report(renewals, name, failed))
		case errors.Is(failed, context.DeadlineExceeded): // The deadline is not the caller's.
			err = besides(err, name.Refuse(unreleased+"a transaction still guards it, or the database did not answer"))
		default:
			err = besides(err, name.Refuse(unreleased+failed.Error(), failed))
		}
	}()
	fnCtx, leave := s.scheduler.EnterLease(fnCtx, s.defaults.table, lock.IDOf(g.lease.Key))
	defer leave()
	if err, returned = fn(fnCtx, g.lease), true; err == nil {
		end.Period = period
	}
	return err
}

// besides returns an error that matches both fn's, if any, and the store's.
func besides(fnErr, storeErr error) error {
	switch {
	case fnErr == nil:
		return storeErr
	case errors.Is(fnErr, storeErr):
		return fnErr
	}
	return errors.Join(storeErr, fnErr)
}
