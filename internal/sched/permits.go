package sched

import (
	"container/list"
	"time"

	"github.com/txlock/txlock/internal/lock"
)

// share is a part of the pool's connections. Every permit comes out of the share
// "all". Those of jobs and sessions, and of a transaction with a job inside, also
// come out of the share "long", and a job gets one only if that leaves the pool
// a connection for the jobs' own statements.
type share struct {
	taken   int
	active  int       // permits whose holders can be expected to finish
	waiters list.List // of *Ticket, first come first served

	progressed bool // since the last look for a stall
	stalledFor int  // looks in a row that found none active, and no progress
}

// count adds t's permit to the shares, or with -1 takes it out. Whatever changes
// the way that a permit counts goes between the two.
func (s *Scheduler) count(t *Ticket, n int) {
	if !t.hasPermit {
		return
	}
	active := n
	// A session's owner may be any of the callers that wait.
	if t.waitsInside > 0 || t.Kind == Session {
		active = 0
	}
	s.all.taken, s.all.active = s.all.taken+n, s.all.active+active
	if t.long() {
		s.long.taken, s.long.active = s.long.taken+n, s.long.active+active
	}
}

func (t *Ticket) long() bool { return t.Kind == Job || t.Kind == Session || t.jobsInside > 0 }

func (s *Scheduler) noteProgress(t *Ticket) {
	s.all.progressed = true
	s.long.progressed = s.long.progressed || t.long()
}

func (s *Scheduler) hasRoom(t *Ticket) bool {
	return s.limit == 0 || s.all.taken < s.limit && (t.Kind != Job || s.long.taken < s.limit-1)
}

func (s *Scheduler) shareFor(t *Ticket) *share {
	if t.Kind == Job {
		return &s.long
	}
	return &s.all
}

// requestPermit reports whether t has a permit, and otherwise has it wait for one.
func (s *Scheduler) requestPermit(t *Ticket) bool {
	if t.hasPermit || t.Kind == Lease {
		return true
	}
	if t.permitPlace != nil {
		return false
	}
	waiters := &s.shareFor(t).waiters
	if waiters.Len() == 0 && s.hasRoom(t) && s.nextForPermit() == nil {
		t.hasPermit = true
		s.count(t, 1)
		return true
	}
	t.permitNumber, t.permitPlace = s.number(), waiters.PushBack(t)
	if s.stallTimer == nil {
		s.stallTimer = time.AfterFunc(stallCheck, s.checkStall)
	}
	return false
}

// dropPermit gives back t's permit, or its place in the wait for one.
func (s *Scheduler) dropPermit(t *Ticket) {
	if t.permitPlace != nil {
		s.shareFor(t).waiters.Remove(t.permitPlace)
		t.permitPlace = nil
	}
	if t.hasPermit {
		s.count(t, -1)
		s.noteProgress(t)
		t.hasPermit = false
	}
}

// nextForPermit returns the longest waiter for whom there is room, or nil.
func (s *Scheduler) nextForPermit() (next *Ticket) {
	for _, sh := range [...]*share{&s.all, &s.long} {
		if front := sh.waiters.Front(); front != nil {
			if t := ticketAt(front); s.hasRoom(t) && (next == nil || t.permitNumber < next.permitNumber) {
				next = t
			}
		}
	}
	return next
}

// unlock hands out the permits that have come free, and unlocks s.
func (s *Scheduler) unlock() {
	defer s.mu.Unlock()
	s.grantPermits()
	if s.stallTimer != nil && s.all.waiters.Len() == 0 && s.long.waiters.Len() == 0 {
		s.stallTimer.Stop()
		s.stallTimer, s.all.stalledFor, s.long.stalledFor = nil, 0, 0
	}
}

func (s *Scheduler) grantPermits() {
	for t := s.nextForPermit(); t != nil; t = s.nextForPermit() {
		s.dropPermit(t)
		t.hasPermit = true
		s.count(t, 1)
		if t.line == nil {
			t.signal()
		}
		s.advance(t.line)
	}
}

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
