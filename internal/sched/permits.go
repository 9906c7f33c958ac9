package sched

import (
	"container/list"
	"time"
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
