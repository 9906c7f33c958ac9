package lease

import (
	"context"
	"crypto/rand"
	"errors"
	"strings"
	"time"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/internal/lock"
	"github.com/txlock/txlock/internal/sched"
)

// Lock waits for key and takes a lease on it, which lasts until it is released
// or its [TTL] has passed. A pool's waiters for a key are served in order, and
// only the first of them polls. Among processes there is no set order.
//
// [NoWait] gives [txlock.ErrNotAcquired]. The [Timeout] gives
// [txlock.ErrTimeout], and so does ctx's deadline, whose error also matches
// [context.DeadlineExceeded]. If the database may have granted the lease to a
// call that fails, the store releases it.
//
// A database or pool that does not answer gives [txlock.ErrUnavailable] and
// [txlock.ErrTimeout] a second after the timeout, or after five seconds with NoWait.
//
// A lease is not re-entrant. Asking for the key of the [Store.Do] or
// [Store.Once] that ctx comes from gives [txlock.ErrNested].
func (s *Store) Lock(ctx context.Context, key txlock.Key, opts ...Option) (*Lease, error) {
	g, err := s.acquire(ctx, "lease.Lock", key, with(s.defaults, opts), 0)
	return g.lease, err
}

// TryLock takes a lease on key if it is free, and otherwise gives
// [txlock.ErrNotAcquired]. See [Store.Lock].
func (s *Store) TryLock(ctx context.Context, key txlock.Key, opts ...TryOption) (*Lease, error) {
	terms := with(s.defaults, opts)
	terms.timeout = 0
	g, err := s.acquire(ctx, "lease.TryLock", key, terms, 0)
	return g.lease, err
}

const (
	// rowPatience is how long a try waits for an expired lease's row that is
	// locked. A rival or Prune is done by then, and a guard may never be.
	rowPatience = 100 * time.Millisecond
	// patience is how long a busy or silent database is given.
	patience = time.Second
	// noWaitLimit is how long a call that does not wait gives a silent database.
	// It covers a new connection and a commit on a loaded machine.
	noWaitLimit = 5 * time.Second
	// cleanUp limits work that nobody waits for.
	cleanUp = 5 * time.Second
)

// grant is a lease that has just been taken.
type grant struct {
	lease *Lease
	claim lock.Claim
	asked time.Time // the TTL began no earlier

	call   txlock.Call
	tracer txlock.Tracer
}

func (s *Store) acquire(ctx context.Context, name string, key txlock.Key, terms settings, period time.Duration) (grant, error) {
	token := rand.Text()
	c, err := s.claim(ctx, key, token)
	if err != nil {
		return grant{}, err
	}
	if problem := terms.termsProblem(); problem != "" {
		return grant{}, about(key).Refuse(problem)
	}
	if s.scheduler.Holds(ctx, s.defaults.table, []lock.ID{lock.IDOf(key)}) {
		return grant{}, about(key).Refuse("the caller's own Do or Once holds this lease, so it would wait for itself", txlock.ErrNested)
	}
	c.Name = strings.ReplaceAll(strings.ToValidUTF8(key.String(), "?"), "\x00", "?")
	c.TTL, c.Period = terms.ttl, period

	g := grant{tracer: terms.tracer}
	if terms.tracer != nil || terms.observer != nil {
		g.call = txlock.Call{Name: name, Keys: []txlock.Key{key}}
	}
	endTrace := func(txlock.Event) {}
	if g.tracer != nil {
		endTrace = g.tracer.StartWait(ctx, g.call)
	}
	start := time.Now()
	fence, asked, err := s.await(ctx, lock.IDOf(key), c, terms)
	if err == nil {
		c.Period = 0
		g.lease, g.claim, g.asked = &Lease{Key: key, Token: token, Fence: fence}, c, asked
	}
	err = report(ctx, about(key), err)
	event := txlock.Event{Keys: g.call.Keys, Waited: time.Since(start), Outcome: txlock.Outcome(lock.OutcomeName(err)), Err: err}
	if endTrace(event); terms.observer != nil {
		terms.observer(ctx, event)
	}
	return g, err
}

// await polls for c, whenever it is first in the key's line, until it is granted
// or terms allow no more.
func (s *Store) await(ctx context.Context, id lock.ID, c lock.Claim, terms settings) (fence int64, asked time.Time, err error) {
	if err := ctx.Err(); err != nil {
		return 0, asked, lock.Interrupted(err)
	}
	if terms.timeout <= 0 {
		fence, asked, err = s.ask(ctx, c, func() time.Duration { return noWaitLimit })
		return fence, asked, gaveUp(ctx, err, terms)
	}
	queue, limit := ctx, func() time.Duration { return 0 }
	if end := time.Now().Add(min(terms.timeout, lock.MaxWait)); terms.timeout <= lock.MaxWait {
		var cancel context.CancelFunc
		queue, cancel = context.WithDeadline(ctx, end)
		defer cancel()
		limit = func() time.Duration { return max(0, time.Until(end)) + patience }
	}
	ticket, err := s.scheduler.Join(ctx, sched.Call{Kind: sched.Lease, IDs: []lock.ID{id}, Table: s.defaults.table, PollEvery: terms.retry})
	if err != nil {
		return 0, asked, err
	}
	defer ticket.Leave()
	for {
		if err := ticket.Wait(queue); err != nil {
			return 0, asked, err
		}
		last := queue.Err() != nil
		fence, asked, err = s.ask(ctx, c, limit)
		switch {
		case err == nil:
			ticket.Granted()
			return fence, asked, nil
		case ctx.Err() != nil && errors.Is(err, ctx.Err()):
			return 0, asked, ticket.Interrupted(ctx)
		case !passing(err) || last:
			return 0, asked, gaveUp(ctx, err, terms)
		}
		ticket.Busy(ctx, 0)
		ticket.Yield(queue)
	}
}

// passing reports whether err is an answer that a later try may not get.
func passing(err error) bool {
	return errors.Is(err, lock.ErrHeld) || errors.Is(err, lock.ErrRowLocked) || errors.Is(err, lock.ErrAgain)
}

// ask tries for c, and again for a short while if the key looks free and only
// another statement is in the way.
func (s *Store) ask(ctx context.Context, c lock.Claim, limit func() time.Duration) (fence int64, asked time.Time, err error) {
	var hindered time.Time
	for {
		asked = time.Now()
		fence, err = s.try(ctx, c, limit())
		allowed := patience
		if errors.Is(err, lock.ErrRowLocked) {
			allowed = rowPatience
		} else if !errors.Is(err, lock.ErrAgain) {
			return fence, asked, err
		}
		if hindered.IsZero() {
			hindered = time.Now()
		}
		if time.Since(hindered) >= allowed {
			return 0, asked, err
		}
		if err := pause(ctx, retryDelay); err != nil {
			return 0, asked, err
		}
	}
}

// gaveUp turns the last answer, which may be nil, into the call's result.
func gaveUp(ctx context.Context, last error, terms settings) error {
	switch {
	case lock.FailureOf(last) == nil && last != nil && errors.Is(ctx.Err(), context.DeadlineExceeded):
		return &lock.Failure{Outcome: lock.TimedOut, Unavailable: !passing(last), Err: ctx.Err()}
	case !passing(last):
		return last
	case errors.Is(last, lock.ErrAgain):
		return &lock.Failure{Outcome: lock.TimedOut, Unavailable: !errors.Is(last, lock.ErrHeld), Reason: "timed out: " + last.Error()}
	case terms.timeout > 0:
		return &lock.Failure{Outcome: lock.TimedOut, Reason: "timed out: " + last.Error()}
	}
	return &lock.Failure{Outcome: lock.Busy, Reason: last.Error()}
}

// try asks for c once, and waits for the answer until ctx ends or any limit
// has passed. The statement outlives both: cancelling it would lose the answer,
// and with it the knowledge that there is a lease to release.
func (s *Store) try(ctx context.Context, c lock.Claim, limit time.Duration) (int64, error) {
	if err := ctx.Err(); err != nil {
		return 0, err
	}
	var (
		fence    int64
		answer   = make(chan error)
		unwanted = make(chan struct{})
		settled  = make(chan struct{})
		undo     = lock.Claim{Key: c.Key, Digest: c.Digest}
	)
	steady, cancel := context.WithCancel(context.WithoutCancel(ctx))
	go func() {
		defer close(settled)
		defer cancel()
		err := s.run(steady, func(t *table) (err error) {
			fence, err = t.Acquire(steady, s.db, c)
			return err
		})
		if inDoubt(err) {
			_ = s.surrender(ctx, undo, patience)
		}
		select {
		case answer <- err:
		case <-unwanted:
			if err == nil {
				_ = s.surrender(ctx, undo, cleanUp)
			}
		}
	}()

	var silence <-chan time.Time
	if limit > 0 {
		silence = time.After(limit)
	}
	var err error
	select {
	case err := <-answer:
		return fence, err
	case <-ctx.Done():
		err = ctx.Err()
	case <-silence:
		err = &lock.Failure{Outcome: lock.TimedOut, Unavailable: true, Reason: "the database, or its connection pool, did not answer in time"}
	}
	close(unwanted)
	select {
	case <-settled:
	case <-time.After(rowPatience):
		time.AfterFunc(cleanUp, cancel)
	}
	return 0, err
}

// inDoubt reports whether a write that ended with err may have taken effect.
func inDoubt(err error) bool {
	return err != nil && lock.FailureOf(err) == nil && !passing(err)
}
