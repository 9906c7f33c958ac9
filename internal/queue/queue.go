// Package queue lines up the callers of one process before they take a
// connection.
//
// Each key has a turnstile. A caller holds it from its turn until the server
// has granted or refused the lock, not while it works. So one waiter stands in
// the server's queue, ready for the handover, and the others cost no
// connection. The queue grants nothing itself.
package queue

import (
	"container/list"
	"context"
	"errors"
	"sync"

	"github.com/txlock/txlock/internal/lock"
)

// ErrFull refuses a caller for whom the line has no room.
var ErrFull = errors.New("the key's line is full")

// Queue is the turnstiles of one Locker. The zero value is ready.
type Queue struct {
	mu    sync.Mutex
	lines map[lock.ID]*line // only of the keys whose turnstile is held
	peak  int
}

// Ticket describes a caller.
type Ticket struct {
	IDs    []lock.ID // sorted, which keeps callers from deadlocking here
	Shared bool      // its lock can overlap with other shared ones
	Again  bool      // it has had a turn, and goes to the front
	Cap    int       // the most waiters that a key may have; 0 for no cap
}

type waiter struct {
	reader  bool
	called  bool
	tryOnly bool
	ready   chan struct{}
}

type line struct {
	through int       // callers that hold the turnstile
	waiters list.List // of *waiter
}

func (l *line) length() int { return l.through + l.waiters.Len() }

func (l *line) front() *waiter {
	w, _ := l.waiters.Front().Value.(*waiter)
	return w
}

// Turn is permission to ask the server.
type Turn struct {
	// TryOnly is set for all but one of the readers that share a turn. They
	// must not wait at the server, where each would cost a connection.
	TryOnly bool

	queue  *Queue
	ids    []lock.ID
	reader bool
}

// Enter waits for t's turn, first come first served. It fails with [ErrFull]
// or with ctx's error.
func (q *Queue) Enter(ctx context.Context, t Ticket) (Turn, error) {
	turn := Turn{queue: q, reader: t.Shared && len(t.IDs) == 1}
	for i, id := range t.IDs {
		tryOnly, err := q.pass(ctx, id, turn.reader, t)
		if err != nil {
			turn.Leave(false)
			return Turn{}, err
		}
		turn.TryOnly, turn.ids = tryOnly, t.IDs[:i+1]
	}
	return turn, nil
}

func (q *Queue) pass(ctx context.Context, id lock.ID, reader bool, t Ticket) (tryOnly bool, err error) {
	q.mu.Lock()
	l, taken := q.lines[id]
	if !taken {
		if q.lines == nil {
			q.lines = make(map[lock.ID]*line)
		}
		q.lines[id] = &line{through: 1}
		q.peak = max(q.peak, len(q.lines))
		q.mu.Unlock()
		return false, nil
	}
	if t.Cap > 0 && !t.Again && l.length() >= t.Cap {
		q.mu.Unlock()
		return false, ErrFull
	}
	w := &waiter{reader: reader, ready: make(chan struct{})}
	place := l.waiters.PushBack(w)
	if t.Again {
		l.waiters.MoveToFront(place)
	}
	q.mu.Unlock()

	select {
	case <-w.ready:
		return w.tryOnly, nil
	case <-ctx.Done():
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if w.called {
		q.leave(id, false)
	} else {
		l.waiters.Remove(place)
	}
	return false, ctx.Err()
}

// Leave ends the turn, once. granted says whether the server gave the lock.
func (t Turn) Leave(granted bool) {
	t.queue.mu.Lock()
	defer t.queue.mu.Unlock()
	for _, id := range t.ids {
		t.queue.leave(id, granted && t.reader)
	}
}

// leave hands id's turnstile on, once all who had it are through. After a
// granted reader, the readers at the front get it together.
func (q *Queue) leave(id lock.ID, readersGo bool) {
	l := q.lines[id]
	if l.through--; l.through > 0 {
		return
	}
	if l.waiters.Len() == 0 {
		delete(q.lines, id)
		// A map keeps the size of its busiest moment.
		if len(q.lines) == 0 && q.peak > 64 {
			q.lines, q.peak = nil, 0
		}
		return
	}
	for more := true; more; l.through++ {
		w := l.front()
		l.waiters.Remove(l.waiters.Front())
		more = readersGo && w.reader && l.waiters.Len() > 0 && l.front().reader
		w.called, w.tryOnly = true, more
		close(w.ready)
	}
}

// Waiting returns how many callers wait for id, here or at the server.
func (q *Queue) Waiting(id lock.ID) int {
	q.mu.Lock()
	defer q.mu.Unlock()
	if l := q.lines[id]; l != nil {
		return l.length()
	}
	return 0
}
