package lease

import (
	"context"
	"crypto/rand"
	"errors"
	"strings"
	"time"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/internal/lock"
)

// Lock waits for key and takes a lease on it, which lasts until it is released
// or its [TTL] has passed. Waiters poll, so they are served in no set order.
//
// [NoWait] gives [txlock.ErrNotAcquired]. The [Timeout] gives
// [txlock.ErrTimeout], and so does ctx's deadline, whose error also matches
// [context.DeadlineExceeded]. If the database may have granted the lease to a
// call that fails, the store releases it.
//
// A database or pool that does not answer gives [txlock.ErrTimeout] a second
// after the timeout, or after five seconds with NoWait.
//
// A lease is not re-entrant. Asking for the key of the [Store.Do] or
// [Store.Once] that ctx comes from gives [txlock.ErrNested].
func (s *Store) Lock(ctx context.Context, key txlock.Key, opts ...Option) (*Lease, error) {
	g, err := s.acquire(ctx, key, with(s.defaults, opts), 0)
	return g.lease, err
}

// TryLock takes a lease on key if it is free, and otherwise gives
// [txlock.ErrNotAcquired]. See [Store.Lock].
func (s *Store) TryLock(ctx context.Context, key txlock.Key, opts ...TryOption) (*Lease, error) {
	terms := with(s.defaults, opts)
	terms.timeout = 0
	g, err := s.acquire(ctx, key, terms, 0)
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
}

func (s *Store) acquire(ctx context.Context, key txlock.Key, terms settings, period time.Duration) (grant, error) {
	token := rand.Text()
	c, err := s.claim(ctx, key, token)
	if err != nil {
		return grant{}, err
	}
	if problem := terms.termsProblem(); problem != "" {
		return grant{}, about(key).refuse(problem)
	}
	if s.keptIn(ctx, c.Key) {
		return grant{}, about(key).refuse("the caller's own Do or Once holds this lease, so it would wait for itself", txlock.ErrNested)
	}
	c.Name = strings.ReplaceAll(strings.ToValidUTF8(key.String(), "?"), "\x00", "?")
	c.TTL, c.Period = terms.ttl, period

	var g grant
	start := time.Now()
	fence, asked, err := s.await(ctx, c, terms)
	switch {
	case err == nil:
		c.Period = 0
		g = grant{&Lease{Key: key, Token: token, Fence: fence}, c, asked}
	case lock.FailureOf(err) == nil && errors.Is(ctx.Err(), context.DeadlineExceeded):
		err = about(key).report(ctx, &lock.Failure{Outcome: lock.TimedOut, Err: ctx.Err()})
	default:
		err = about(key).report(ctx, err)
	}
	if terms.observer != nil {
		terms.observer(ctx, txlock.Event{Keys: []txlock.Key{key}, Waited: time.Since(start), Outcome: outcomeOf(err), Err: err})
	}
	return g, err
}

// await tries for c until it is granted or terms allow no more.
func (s *Store) await(ctx context.Context, c lock.Claim, terms settings) (fence int64, asked time.Time, err error) {
	var hindered time.Time // since when the key has looked free
	for start := time.Now(); ; {
		var limit time.Duration
		if terms.timeout <= 0 {
			limit = noWaitLimit
		} else if terms.timeout <= lock.MaxWait {
			limit = max(0, terms.timeout-time.Since(start)) + patience
		}
		asked = time.Now()
		fence, err = s.try(ctx, c, limit)

		var allowed time.Duration
		switch {
		case errors.Is(err, lock.ErrHeld):
			hindered = time.Time{}
		case errors.Is(err, lock.ErrRowLocked):
			allowed = rowPatience
		case errors.Is(err, lock.ErrAgain):
			allowed = patience
		default:
			return fence, asked, err
		}
		if allowed > 0 && hindered.IsZero() {
			hindered = time.Now()
		}
		wait := min(terms.retry, max(0, terms.timeout)-time.Since(start))
		if allowed > 0 && time.Since(hindered) < allowed {
			wait = moment
		}
		if wait <= 0 {
			return 0, asked, gaveUp(err, terms)
		}
		if err := pause(ctx, wait); err != nil {
			return 0, asked, err
		}
	}
}

func gaveUp(last error, terms settings) *lock.Failure {
	if terms.timeout > 0 || errors.Is(last, lock.ErrAgain) {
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
		err = &lock.Failure{Outcome: lock.TimedOut, Reason: "the database, or its connection pool, did not answer in time"}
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
	return err != nil && lock.FailureOf(err) == nil &&
		!errors.Is(err, lock.ErrHeld) && !errors.Is(err, lock.ErrRowLocked) && !errors.Is(err, lock.ErrAgain)
}
