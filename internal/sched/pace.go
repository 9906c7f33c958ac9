package sched

import (
	"cmp"
	"context"
	"math/rand/v2"
	"time"

	"github.com/txlock/txlock/internal/lock"
)

// shortSlice is the first slice on a full pool, and the longest pause between two
// polls for a lock.
const shortSlice = 50 * time.Millisecond

// Busy implements [lock.Pacer].
func (t *Ticket) Busy(ctx context.Context, i int) time.Time {
	s := t.s
	inUse := s.pool.InUse()
	s.mu.Lock()
	defer s.unlock()
	full := s.limit > 0 && max(inUse, s.all.taken) >= s.limit
	now := time.Now()
	if t.firstBusy.IsZero() {
		t.firstBusy = now
	}
	// No statement waits for whichever slot or lease comes free.
	t.polling = t.Limit > 1 || t.Kind == Lease || now.Before(t.pollUntil)
	end := now
	if !t.polling {
		if t.slice = min(max(2*t.slice, shortSlice), t.maxSlice); !full {
			t.slice = max(t.slice, lock.FirstSlice)
		}
		end = now.Add(t.slice)
		if t.sessionLimit > 0 {
			end = now.Add(max(time.Millisecond, min(t.slice, t.sessionLimit-now.Sub(t.firstBusy))))
		}
	}
	if t.line.key != t.key(i) && !t.changeLine(ctx, i, end) {
		return now
	}
	l := t.line
	s.foundBusy(l)
	if l.blocked != nil && l.blocked != t || s.waitsForJob(l, t) {
		t.slice = 0
		return now
	}
	l.blocked = t
	l.noteBusy(end)
	return end
}

// changeLine moves t to the line of its i-th key, and reports whether it got the
// turn there by end. It keeps its connection for that only if it holds earlier
// keys and has waited once already: otherwise two busy keys could each send it to
// the other's line for ever.
func (t *Ticket) changeLine(ctx context.Context, i int, end time.Time) bool {
	s, l := t.s, t.s.line(t.key(i))
	s.advance(t.exit())
	if l.members > 0 && (i == 0 || !t.moved) {
		t.hadTurn, t.moved, t.slice = t.moved, true, 0
		if !t.hadTurn {
			t.number = s.number()
		}
		l.enter(t)
		return false
	}
	t.connected = true
	l.enter(t)
	s.advance(l)
	s.unlock()
	ctx, cancel := context.WithDeadline(ctx, end)
	defer cancel()
	start := time.Now()
	err := t.waitForTurn(ctx, nil)
	s.mu.Lock()
	t.connected, t.idled = false, t.idled || time.Since(start) >= shortSlice
	return err == nil
}

// Again reports whether a wait at the server that failed with err was only cut
// short by [Ticket.Busy].
func (t *Ticket) Again(err error) bool {
	f, idled := lock.FailureOf(err), t.idled
	t.idled = false
	switch {
	case f == nil || t.firstBusy.IsZero():
		return false
	case idled && f.Outcome == lock.Failed && (f.Aborted || f.Dirty):
		// The server may have ended the transaction for being idle.
		return true
	case f.Dirty && f.Outcome == lock.Failed && t.slice > lock.FirstSlice && t.maxSlice == lock.LongestSlice:
		// The slice may have outgrown the driver's read timeout.
		t.maxSlice = t.slice / 2
		return true
	}
	t.sessionLimit = cmp.Or(f.SessionLimit, t.sessionLimit)
	// If the connection broke after the wait, the next try finds out what is the matter.
	return f.Outcome == lock.TimedOut && !f.Unavailable && (f.SessionLimit == 0 || time.Since(t.firstBusy) < f.SessionLimit)
}

// Yield follows a wait that was cut short, once the connection is released. t
// is first in its line again, and must [Ticket.Wait]. A caller that polls pauses
// first, until a release in this process at the latest.
func (t *Ticket) Yield(ctx context.Context) {
	s := t.s
	// The holder may need the connection, so it gets as long as this wait had.
	if !t.polling && s.pool.Limit() > 0 && s.pool.InUse()+1 >= s.pool.Limit() {
		t.pollUntil = time.Now().Add(t.slice)
	}
	s.mu.Lock()
	defer s.unlock()
	s.dropPermit(t)
	l := t.line
	if t.polling && l.blocked == t {
		pause := cmp.Or(l.pollEvery, shortSlice)
		l.noteBusy(time.Now().Add(pause))
		s.unlock()
		timer := time.NewTimer(pause - rand.N(pause/2+1)) // so that rivals fall out of step
		select {
		case <-timer.C:
		case <-t.wake:
		case <-ctx.Done():
		}
		timer.Stop()
		s.mu.Lock()
	}
	if l = t.line; l != nil {
		l.stepBack(t)
		l.enqueue(t)
		s.advance(l)
	}
}
