package sched

import (
	"container/list"
	"context"
	"sync/atomic"
	"time"

	"github.com/txlock/txlock/internal/driver"
	"github.com/txlock/txlock/internal/lock"
)

// Kind is what a caller does with its connection.
type Kind uint8

// The kinds of caller.
const (
	Transaction Kind = iota // Transact or Claim
	Job                     // Do, whose function needs another connection
	Session                 // it keeps its connection until it is closed
	Lease                   // it polls on any connection, and needs no permit
)

// Call describes a caller.
type Call struct {
	Kind       Kind
	IDs        []lock.ID     // sorted; none for Claim and Session
	OneLock    bool          // all keys are the same lock, as on SQLite
	Shared     bool          // its lock can overlap with other shared ones
	Try        bool          // it does not wait for a key
	Limit      int           // the holders that the key admits, if more than 1
	MaxWaiters int           // 0 for no cap
	Table      string        // of a lease
	PollEvery  time.Duration // the longest pause between two polls for a lease
}

// Ticket is one caller, from [Scheduler.Join] to [Ticket.Leave]. Only that
// caller uses its methods.
type Ticket struct {
	Call
	// SameDatabase reports whether a job's lock is certainly the one that a
	// transaction would get for the same key.
	SameDatabase func(context.Context, driver.Tx) bool

	s      *Scheduler
	caller context.Context //nolint:containedctx // A ticket lasts for one call.
	outer  *Ticket         // the call that this one runs inside, on any pool
	number uint64
	wake   chan struct{}
	left   atomic.Bool

	// The rest is guarded by the scheduler's mutex.
	line      *line
	queue     *list.List
	place     *list.Element
	overCap   *list.Element
	hasTurn   bool
	hadTurn   bool
	moved     bool // it has gone to the back of a second key's line
	connected bool // it waits in a line while it holds earlier keys
	refusal   *lock.Failure

	hasPermit    bool
	permitPlace  *list.Element
	permitNumber uint64
	waitsInside  int // calls inside it that are waiting
	jobsInside   int

	joinedAt  time.Time
	grantedAt time.Time // zero until it holds its keys
	firstBusy time.Time
	slice     time.Duration // of the latest wait at the server
	maxSlice  time.Duration
	pollUntil time.Time // it leaves the connection to others until then
	polling   bool      // the latest wait was only a try
	idled     bool      // it has waited in a line with its transaction open

	sessionLimit time.Duration // the server's own timeout, which counts for all slices together
}

func (t *Ticket) limit() int { return max(1, t.Limit) }

func (t *Ticket) key(i int) lineKey {
	if t.OneLock {
		return lineKey{limit: 1}
	}
	return lineKey{t.IDs[i], t.limit(), t.Table}
}

func (t *Ticket) signal() {
	select {
	case t.wake <- struct{}{}:
	default:
	}
}

// Join returns a caller's ticket, which it must [Ticket.Leave], or refuses it.
// ctx shows which calls it runs inside.
func (s *Scheduler) Join(ctx context.Context, c Call) (*Ticket, error) {
	t := &Ticket{Call: c, s: s, caller: ctx, joinedAt: time.Now(), outer: innermost(ctx), wake: make(chan struct{}, 1), maxSlice: lock.LongestSlice}
	t.outer.noteWait(1)
	s.mu.Lock()
	s.limit, t.number = s.pool.Limit(), s.number()
	t.noteJob(1)
	refusal := s.admit(t)
	s.unlock()
	if refusal != nil {
		t.Leave()
		return nil, refusal
	}
	return t, nil
}

func (s *Scheduler) admit(t *Ticket) *lock.Failure {
	if t.Kind == Job && s.limit > 0 && (t.connectionsOutside()+1 >= s.limit || t.insideTransaction() && s.long.taken >= s.limit) {
		return lastConnection()
	}
	// It waits first for the first key that others want too.
	var first *line
	for i := range t.IDs {
		l := s.lines[t.key(i)]
		if l == nil {
			continue
		}
		if refusal := s.checkLine(l, t); refusal != nil {
			return refusal
		}
		if first == nil && (l.members > 0 || l.holders.exclude(t)) {
			first = l
		}
	}
	if t.Try || len(t.IDs) == 0 {
		if t.Try && t.Kind == Job && s.limit > 0 && s.long.taken >= s.limit-1 {
			return lastConnection()
		}
		s.requestPermit(t)
		return nil
	}
	if first == nil {
		first = s.line(t.key(0))
	}
	if t.MaxWaiters > 0 && first.members >= t.MaxWaiters {
		t.overCap = first.overCap.PushBack(t)
	}
	if t.PollEvery > 0 && (first.pollEvery == 0 || t.PollEvery < first.pollEvery) {
		first.pollEvery = t.PollEvery
		first.wakePoller()
	}
	first.enter(t)
	s.advance(first)
	return nil
}

// checkLine refuses t for what is known of one of its keys.
func (s *Scheduler) checkLine(l *line, t *Ticket) *lock.Failure {
	// Readers with no writer in sight are only passing through, as are callers for free slots.
	excluded := t.Limit <= 1 && (!t.Shared || l.writers > 0) || l.blocked != nil || l.holders.exclude(t)
	switch {
	case t.Try && excluded && l.members > 0 && l.contended(t), t.Try && !s.hasRoom(t) && l.holders.exclude(t):
		return &lock.Failure{Outcome: lock.Busy}
	case !t.Try && excluded && t.MaxWaiters > 0 && l.members >= t.MaxWaiters:
		return t.tooManyWaiters()
	}
	return nil
}

// Granted says that the server has given t its keys. The next caller gets the turn.
func (t *Ticket) Granted() {
	t.outer.noteWait(-1)
	s := t.s
	s.mu.Lock()
	defer s.unlock()
	t.grantedAt = time.Now()
	waitedIn := t.exit()
	if waitedIn != nil {
		waitedIn.readersPass = t.Shared
		waitedIn.announceAnswer()
		if t.Kind == Lease {
			waitedIn.noteBusy(t.grantedAt)
		}
	}
	t.noteHold(1)
	s.advance(waitedIn)
}

// noteHold counts t among the holders of its keys, or with -1 takes it out.
func (t *Ticket) noteHold(n int) {
	if t.Kind == Lease {
		return // Whoever has its token may release it.
	}
	for i := range t.IDs {
		l := t.s.line(t.key(i))
		if n < 0 && l.members > 0 {
			if l.holders.exclusive+l.holders.shared >= t.limit() && !t.Shared {
				l.noteBusy(time.Now())
			}
			// After a long hold, other processes' pollers get an even chance at a slot.
			if t.Limit <= 1 || time.Since(t.grantedAt) < shortSlice {
				l.wakePoller()
			}
		}
		l.holders.add(t.Shared, n)
		if t.Kind == Job {
			l.jobs.add(t.Shared, n)
		}
		t.s.advance(l)
	}
}

// Unlocked says that t's keys are gone, although it may still have its connection.
func (t *Ticket) Unlocked() {
	t.s.mu.Lock()
	defer t.s.unlock()
	t.unlocked()
}

func (t *Ticket) unlocked() {
	if !t.left.Swap(true) && !t.grantedAt.IsZero() {
		t.noteHold(-1)
	}
}

// Leave ends the call, once its connection is released.
func (t *Ticket) Leave() {
	if t.grantedAt.IsZero() {
		t.outer.noteWait(-1)
	}
	s := t.s
	s.mu.Lock()
	defer s.unlock()
	s.dropPermit(t)
	t.noteJob(-1)
	t.unlocked()
	s.advance(t.exit())
}
