package sched

import (
	"container/list"
	"time"

	"github.com/txlock/txlock/internal/lock"
)

// A share has stalled after stallChecks looks, stallCheck apart: two seconds.
const stallCheck, stallChecks = 500 * time.Millisecond, 4

func (s *Scheduler) checkStall() {
	s.mu.Lock()
	defer s.unlock()
	if s.stallTimer == nil {
		return
	}
	s.stallTimer.Reset(stallCheck)
	s.limit = s.pool.Limit()
	s.grantPermits()
	for _, sh := range [...]*share{&s.all, &s.long} {
		if sh.stalledFor++; sh.progressed || sh.waiters.Len() == 0 || !s.stuck(sh) {
			sh.stalledFor = 0
		}
		sh.progressed = false
		if sh.stalledFor >= stallChecks {
			s.breakStall(sh)
		}
	}
}

// stuck reports whether sh's waiters depend on callers that all wait themselves.
func (s *Scheduler) stuck(sh *share) bool {
	return s.all.active == 0 && s.all.taken >= s.limit || sh == &s.long && sh.active == 0 && sh.taken >= s.limit-1
}

// breakStall refuses a waiter that runs inside a holder, which can then go on.
// If there is none, any waiter may be what the holders are waiting for.
func (s *Scheduler) breakStall(sh *share) {
	for e := sh.waiters.Back(); e != nil; e = e.Prev() {
		if t := ticketAt(e); t.nested() {
			s.refuse(t)
			return
		}
	}
	// A refusal brings the next of that line to the back of the list.
	var spared list.List
	for sh.waiters.Len() > 0 {
		if t := ticketAt(sh.waiters.Front()); t.Kind == Session {
			// It only asks the pool for a connection, as hand-written code would.
			spared.PushBack(sh.waiters.Remove(t.permitPlace))
		} else {
			s.refuse(t)
		}
	}
	for e := spared.Front(); e != nil; e = e.Next() {
		ticketAt(e).permitPlace = sh.waiters.PushBack(e.Value)
	}
}

func (s *Scheduler) refuse(t *Ticket) {
	t.refusal = poolTooSmall("the pool is too small: the connections that this call could get all belong to sessions, or to calls that are waiting themselves")
	s.dropPermit(t)
	s.advance(t.exit())
	t.signal()
}

func poolTooSmall(reason string) *lock.Failure {
	return &lock.Failure{Unavailable: true, Reason: reason + "; raise SetMaxOpenConns, or pgxpool's MaxConns"}
}

func lastConnection() *lock.Failure {
	return poolTooSmall("the pool is too small: Do would take its last connection, which fn needs")
}
