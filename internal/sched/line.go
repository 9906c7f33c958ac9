package sched

import (
	"cmp"
	"container/list"
	"fmt"
	"slices"
	"time"

	"github.com/txlock/txlock/internal/lock"
)

// lineKey says what a line's callers wait for. Callers with different limits
// wait for different things, and so do leases.
type lineKey struct {
	id    lock.ID
	limit int
	table string
}

// A line keeps its callers apart by what they need from the pool, so that one
// for whom the pool has no room does not hold up those who could go.
const (
	needsPermit     = iota
	needsLongPermit // a job
	hasConnection   // it holds earlier keys of the same call
)

// line is the callers of one key.
type line struct {
	key     lineKey
	queues  [3]list.List // of *Ticket, oldest first
	members int          // in the queues, or with the turn
	writers int          // members that are not Shared
	turns   int          // more than 1 only for readers
	overCap list.List    // readers past their MaxWaiters, who stay unless the key proves busy

	asker       *Ticket       // the last to get the turn, while it has it
	blocked     *Ticket       // it has the turn, and the server said that the key is busy
	readersPass bool          // the server's last answer admitted a reader
	busyUntil   time.Time     // when the key was last known to be taken, or when a wait for it is due to end
	answered    chan struct{} // closed at the server's next answer; nil if nobody waits for that

	pollEvery time.Duration // the shortest that a waiter for the lease has asked for
	keptSince time.Time     // the lease has passed from hand to hand in this process since then

	holders, jobs holders // in this process; jobs are among the holders
}

// holders counts the holders of a key by their mode.
type holders struct{ shared, exclusive int }

func (h *holders) add(shared bool, n int) {
	if shared {
		h.shared += n
	} else {
		h.exclusive += n
	}
}

func (h holders) exclude(t *Ticket) bool {
	return h.exclusive >= t.limit() || h.shared > 0 && !t.Shared
}

func (s *Scheduler) line(key lineKey) *line {
	l := s.lines[key]
	if l == nil {
		if s.lines == nil {
			s.lines = make(map[lineKey]*line)
		}
		l = &line{key: key}
		s.lines[key] = l
		s.mostLines = max(s.mostLines, len(s.lines))
	}
	return l
}

// recently is how long a key counts as taken after it was last seen so. That
// covers the moments between one holder and the next.
const recently = time.Second

// contended reports whether t is known to be kept from the key by a holder, and
// not by an outage.
func (l *line) contended(t *Ticket) bool {
	return l.holders.exclude(t) || l.holders.shared > 0 && l.writers > 0 || time.Since(l.busyUntil) < recently
}

func (l *line) noteBusy(until time.Time) {
	if until.After(l.busyUntil) {
		l.busyUntil = until
	}
}

// enter makes t a member of l.
func (l *line) enter(t *Ticket) {
	l.members++
	if !t.Shared {
		l.writers++
	}
	t.line = l
	l.enqueue(t)
}

// enqueue puts t at the back, unless it has had a turn and so keeps its place.
func (l *line) enqueue(t *Ticket) {
	t.queue = &l.queues[needsPermit]
	if t.connected {
		t.queue = &l.queues[hasConnection]
	} else if t.Kind == Job {
		t.queue = &l.queues[needsLongPermit]
	}
	if t.hadTurn {
		for e := t.queue.Front(); e != nil; e = e.Next() {
			if behind := ticketAt(e); t.number < behind.number {
				if !behind.connected {
					t.s.dropPermit(behind) // Only the first of a queue needs one.
				}
				t.place = t.queue.InsertBefore(t, e)
				return
			}
		}
	}
	t.place = t.queue.PushBack(t)
}

func ticketAt(e *list.Element) *Ticket { return e.Value.(*Ticket) }

// stepBack takes t out of its queue, or ends its turn. It stays a member.
func (l *line) stepBack(t *Ticket) {
	if t.place != nil {
		t.queue.Remove(t.place)
		t.place = nil
	}
	if t.hasTurn {
		t.hasTurn = false
		l.turns--
	}
	if l.asker == t {
		l.asker = nil
	}
	if l.blocked == t {
		l.blocked = nil
		if now := time.Now(); now.Before(l.busyUntil) {
			l.busyUntil = now
		}
	}
}

// exit takes t out of its line, if it is in one, and returns the line for
// [Scheduler.advance].
func (t *Ticket) exit() *line {
	l := t.line
	if l == nil {
		return nil
	}
	l.stepBack(t)
	if t.overCap != nil {
		l.overCap.Remove(t.overCap)
		t.overCap = nil
	}
	l.members--
	if !t.Shared {
		l.writers--
	}
	t.line = nil
	return l
}

// advance hands out l's turn if it can, and forgets l once it is unused.
func (s *Scheduler) advance(l *line) {
	if l == nil {
		return
	}
	for t := s.next(l); t != nil; t = s.next(l) {
		l.stepBack(t)
		l.turns++
		l.readersPass = l.readersPass && t.Shared
		l.asker, t.hasTurn, t.hadTurn = t, true, true
		t.signal()
	}
	if l.members == 0 && l.holders == (holders{}) && s.lines[l.key] == l {
		delete(s.lines, l.key)
		// A map keeps the size of its busiest moment.
		if len(s.lines) == 0 && s.mostLines > 64 {
			s.lines, s.mostLines = nil, 0
		}
	}
}

// next returns the oldest of l's callers that can go to the server now, with
// its permit, or nil.
func (s *Scheduler) next(l *line) *Ticket {
	heads := make([]*Ticket, 0, len(l.queues))
	for i := range l.queues {
		if front := l.queues[i].Front(); front != nil {
			heads = append(heads, ticketAt(front))
		}
	}
	slices.SortFunc(heads, func(a, b *Ticket) int { return cmp.Compare(a.number, b.number) })
	// A caller that could not use a permit now must not keep one from other keys.
	open, poolFull := true, false
	for _, t := range heads {
		open = open && s.mayAsk(l, t)
		switch {
		case t.connected && open:
			return t
		case t.connected:
		case open && !poolFull:
			if s.requestPermit(t) {
				return t
			}
			// Only a job can lack room that a later caller has.
			poolFull = t.Kind != Job
		case !s.keepsPermit(l, t):
			s.dropPermit(t)
		}
	}
	return nil
}

// mayAsk reports whether t could have the turn, if it were first and had a permit.
func (s *Scheduler) mayAsk(l *line, t *Ticket) bool {
	return !s.waitsForJob(l, t) && (l.turns == 0 || t.Shared && l.readersPass)
}

// waitsForJob reports whether a job in this process keeps t from l's key. Then t
// stays away from the server, where it could take the connection that the job needs.
func (s *Scheduler) waitsForJob(l *line, t *Ticket) bool { return s.limit > 0 && l.jobs.exclude(t) }

// keepsPermit reports whether t is a job that was passed for lack of room. It
// goes on waiting for a permit, and keeps one until the turn is free. Otherwise
// it would need both to come free at the same moment, which may never happen.
func (s *Scheduler) keepsPermit(l *line, t *Ticket) bool {
	return t.Kind == Job && l.asker != nil && t.number < l.asker.number && !s.waitsForJob(l, t)
}

// foundBusy notes that the server refused l's key.
func (s *Scheduler) foundBusy(l *line) {
	l.readersPass = false
	l.noteBusy(time.Now())
	l.announceAnswer()
	for l.overCap.Len() > 0 {
		t := ticketAt(l.overCap.Front())
		l.overCap.Remove(t.overCap)
		t.overCap, t.refusal = nil, t.tooManyWaiters()
		t.signal()
	}
}

func (t *Ticket) tooManyWaiters() *lock.Failure {
	return &lock.Failure{Outcome: lock.Busy, Reason: fmt.Sprintf("%d callers are waiting for it already, the most that MaxWaiters allows", t.MaxWaiters)}
}

func (l *line) announceAnswer() {
	if l.answered != nil {
		close(l.answered)
		l.answered = nil
	}
}

// wakePoller cuts short the current or next pause of the caller that polls.
func (l *line) wakePoller() {
	if l.asker != nil {
		l.asker.signal()
	}
}
