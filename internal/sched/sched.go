// Package sched decides which of a process's callers may take a connection and
// ask the server for a key. There is one Scheduler for each pool. It grants no
// lock itself: only the server does.
//
// A caller joins with a [Ticket] and waits in its key's line. The first in line
// gets the turn, and with it a permit for one connection. It keeps the turn
// until the server has answered, not while it works. So one waiter stands in
// the server's queue, ready for the handover, and the others cost nothing.
//
// Three rules keep the scheduler from adding a deadlock:
//
//   - A caller has the turn of one key at a time, and only to wait for that key.
//   - A wait at the server lasts for a slice of time. Then the caller gives up
//     its connection and any other keys, which a holder that the scheduler does
//     not know of may need, and asks again.
//   - Callers that wait for a permit are refused once every connection that
//     they could get belongs to a caller that is itself waiting.
package sched

import (
	"runtime"
	"sync"
	"time"
	"weak"

	"github.com/txlock/txlock/internal/lock"
)

// Pool is what the scheduler needs of a driver.Pool.
type Pool interface {
	Identity() any
	Limit() int
	InUse() int
}

// Scheduler orders the callers of one pool.
type Scheduler struct {
	pool Pool

	mu         sync.Mutex
	lines      map[lineKey]*line // only of keys that are held or wanted
	mostLines  int
	counter    uint64 // numbers the tickets, and the requests for permits
	limit      int    // the pool's, as last read
	all, long  share
	stallTimer *time.Timer
}

var registry = struct {
	sync.Mutex

	schedulers map[any]weak.Pointer[Scheduler]
}{schedulers: make(map[any]weak.Pointer[Scheduler])}

// For returns pool's scheduler. It lasts for as long as anybody refers to it.
func For(pool Pool) *Scheduler {
	identity := pool.Identity()
	registry.Lock()
	defer registry.Unlock()
	s := registry.schedulers[identity].Value()
	if s == nil {
		s = &Scheduler{pool: pool}
		registry.schedulers[identity] = weak.Make(s)
		runtime.AddCleanup(s, forget, identity)
	}
	return s
}

func forget(identity any) {
	registry.Lock()
	defer registry.Unlock()
	if registry.schedulers[identity].Value() == nil {
		delete(registry.schedulers, identity)
	}
}

func (s *Scheduler) number() uint64 {
	s.counter++
	return s.counter
}

// Waiting counts the callers that wait for the plain lock on id, in its line or
// at the server.
func (s *Scheduler) Waiting(id lock.ID) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	if l := s.lines[lineKey{id: id, limit: 1}]; l != nil {
		return l.members
	}
	return 0
}

// Idle reports whether the scheduler keeps nothing for any key or caller.
func (s *Scheduler) Idle() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.lines) == 0 && s.all.taken == 0 && s.long.taken == 0 && s.all.active == 0 && s.long.active == 0 &&
		s.all.waiters.Len() == 0 && s.long.waiters.Len() == 0
}

// A process that has kept a lease for keepLease leaves it free for up to leaseGap,
// which is the default pause of those that poll for it elsewhere.
const keepLease, leaseGap = time.Second, 100 * time.Millisecond

// LeaseReleased wakes the caller that polls for a lease.
func (s *Scheduler) LeaseReleased(table string, id lock.ID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	l := s.lines[lineKey{id: id, limit: 1, table: table}]
	if l == nil {
		return
	}
	if l.keptSince.IsZero() {
		l.keptSince = time.Now()
	}
	if time.Since(l.keptSince) < keepLease {
		l.wakePoller()
		return
	}
	l.keptSince = time.Now()
	time.AfterFunc(leaseGap, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		l.wakePoller()
	})
}
