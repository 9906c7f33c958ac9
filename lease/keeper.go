package lease

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/internal/lock"
)

// certain returns how long after asking for ttl a holder may count on it. The
// rest is for clocks that run apart, and for fn to stop.
func certain(ttl time.Duration) time.Duration { return ttl - ttl/10 }

// keeper renews a lease, and says when it can no longer be counted on. Its
// loop never waits for the database, so nothing there can delay that.
type keeper struct {
	store   *Store
	name    lock.Subject
	claim   lock.Claim
	answers chan renewal

	inQueue      atomic.Bool               // the engine's word that the queued renewal is waiting
	excusedUntil atomic.Pointer[time.Time] // see excused
	stopping     chan struct{}
	stopped      chan struct{}
	lost         error // set before stopped is closed
}

// keepers has the running keepers by their token's digest, so that a guard
// finds its lease's through any store and any context.
var keepers sync.Map

// renewal is one try at extending the lease.
type renewal struct {
	asked  time.Time
	queued bool // it waits for the row
	backed bool // a queued one was waiting when it was sent
	err    error
}

// keep starts renewing g with statements under ctx, and calls lose on a loss.
func (s *Store) keep(ctx context.Context, g grant, lose func(cause error)) *keeper {
	k := &keeper{
		store: s, name: about(g.lease.Key), claim: g.claim,
		answers: make(chan renewal), stopping: make(chan struct{}), stopped: make(chan struct{}),
	}
	keepers.Store(k.claim.Digest, k)
	go func() {
		defer close(k.stopped)
		defer keepers.Delete(k.claim.Digest)
		if k.lost = k.run(ctx, g.asked); k.lost != nil {
			lose(k.lost)
		}
	}()
	return k
}

// stop ends the renewals, and returns an error unless the lease held until now.
func (k *keeper) stop() error {
	close(k.stopping)
	<-k.stopped
	return k.lost
}

// excused reports whether a renewal is known to be waiting for the lease's
// row, whose expiry is then out of date.
func (k *keeper) excused() bool {
	until := k.excusedUntil.Load()
	return until != nil && time.Now().Before(*until)
}

// run returns the loss, or nil once it is stopped.
//
// A locked row cannot be taken, and a queued renewal is the next to get it. So
// while one is queued, finding the row locked proves as much as a renewal does.
func (k *keeper) run(ctx context.Context, asked time.Time) error {
	var (
		ttl     = k.claim.TTL
		renewed = asked.Add(certain(ttl)) // the deadline by renewals alone
		backed  time.Time                 // and by a queued one
		queued  bool
		failure error
	)
	deadline := func() time.Time { return later(renewed, backed) }
	expiry := time.NewTimer(time.Until(renewed))
	defer expiry.Stop()
	next := time.NewTimer(time.Until(asked.Add(ttl / 3)))
	defer next.Stop()

	for stopping := false; ; {
		if !time.Now().Before(deadline()) {
			return k.overdue(failure)
		}
		if stopping {
			return nil
		}
		expiry.Reset(time.Until(deadline()))
		select {
		case <-k.stopping:
			stopping = true
		case <-expiry.C:
		case <-next.C:
			// The last try may hang, so the next does not depend on its answer.
			go k.renew(ctx, renewal{asked: time.Now(), backed: k.inQueue.Load()})
			next.Reset(ttl / 6)
		case r := <-k.answers:
			switch {
			case lock.Is(r.err, lock.Lost):
				return report(ctx, k.name, r.err)
			case r.err == nil:
				renewed, failure = later(renewed, r.asked.Add(certain(ttl))), nil
				if r.queued {
					renewed = deadline()
				}
				next.Reset(time.Until(renewed) - certain(ttl) + ttl/3)
			case r.queued || !errors.Is(r.err, lock.ErrRowLocked):
				failure = r.err
			case !queued:
				queued = true
				go k.renew(ctx, renewal{asked: time.Now(), queued: true})
			case r.backed && k.inQueue.Load():
				backed = later(backed, r.asked.Add(certain(ttl)))
			}
			if r.queued {
				queued, backed = false, time.Time{}
			}
			var until *time.Time
			if queued {
				end := deadline()
				until = &end
			}
			k.excusedUntil.Store(until)
		}
	}
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

// renew makes the try r, and hands it back to run.
func (k *keeper) renew(ctx context.Context, r renewal) {
	c := k.claim
	c.Wait, c.Late = r.queued, r.queued || r.backed
	if r.queued {
		c.Queued = &k.inQueue
	} else {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, c.TTL)
		defer cancel()
	}
	r.err = k.store.persist(ctx, func(t *table) error { return t.Extend(ctx, k.store.db, c) })
	c.SetQueued(false)
	select {
	case k.answers <- r:
	case <-k.stopped:
	}
}

// overdue quotes the last failure, and does not match it: a renewal's own
// deadline is not the caller's.
func (k *keeper) overdue(failure error) error {
	why := "the database, or its connection pool, did not answer"
	if failure != nil {
		why = failure.Error()
	}
	return k.name.Refuse("the lease could not be renewed before its expiry: "+why, txlock.ErrLockLost)
}
