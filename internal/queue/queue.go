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
	lines map[lock.ID]*list.List // of *waiter; a key is present while its turnstile is held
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
	reader bool
	called bool
	beside bool
	ready  chan struct{}
}

// Turn is permission to ask the server.
type Turn struct {
	// Beside is set for a reader that was let past the turnstile because the
	// reader before it got the lock. It may only try, and must not wait there.
	Beside bool

	queue  *Queue
	ids    []lock.ID
	reader bool
}

// Enter waits for t's turn, first come first served. It fails with [ErrFull]
// or with ctx's error.
func (q *Queue) Enter(ctx context.Context, t Ticket) (Turn, error) {
	turn := Turn{queue: q, reader: t.Shared && len(t.IDs) == 1}
	for i, id := range t.IDs {
		beside, err := q.pass(ctx, id, turn.reader, t)
		if err != nil {
			turn.Leave(false)
			return Turn{}, err
		}
		if turn.Beside = beside; !beside {
			turn.ids = t.IDs[:i+1]
		}
	}
	return turn, nil
}

func (q *Queue) pass(ctx context.Context, id lock.ID, reader bool, t Ticket) (beside bool, err error) {
	q.mu.Lock()
	line, taken := q.lines[id]
	if !taken {
		if q.lines == nil {
			q.lines = make(map[lock.ID]*list.List)
		}
		q.lines[id] = nil
		q.peak = max(q.peak, len(q.lines))
		q.mu.Unlock()
		return false, nil
	}
	if line == nil {
		line = list.New()
		q.lines[id] = line
	}
	// Whoever holds the turnstile is a waiter too.
	if t.Cap > 0 && !t.Again && line.Len()+1 >= t.Cap {
		q.mu.Unlock()
		return false, ErrFull
	}
	w := &waiter{reader: reader, ready: make(chan struct{})}
	place := line.PushBack(w)
	if t.Again {
		line.MoveToFront(place)
	}
	q.mu.Unlock()

	select {
	case <-w.ready:
		return w.beside, nil
	case <-ctx.Done():
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if !w.called {
		line.Remove(place)
	} else if !w.beside {
		q.next(id, false)
	}
	return false, ctx.Err()
}

// Leave ends the turn, once. granted says whether the server gave the lock.
func (t Turn) Leave(granted bool) {
	t.queue.mu.Lock()
	defer t.queue.mu.Unlock()
	for _, id := range t.ids {
		t.queue.next(id, granted && t.reader)
	}
}

// next hands id's turnstile on. After a granted reader, the readers at the
// front go together and the last of them takes the turnstile, so that a writer
// behind them is next.
func (q *Queue) next(id lock.ID, readersGo bool) {
	line := q.lines[id]
	if line == nil || line.Len() == 0 {
		delete(q.lines, id)
		// A map keeps the size of its busiest moment.
		if len(q.lines) == 0 && q.peak > 64 {
			q.lines, q.peak = nil, 0
		}
		return
	}
	for beside := true; beside; {
		w := front(line)
		line.Remove(line.Front())
		beside = readersGo && w.reader && line.Len() > 0 && front(line).reader
		w.called, w.beside = true, beside
		close(w.ready)
	}
}

func front(line *list.List) *waiter {
	w, _ := line.Front().Value.(*waiter)
	return w
}

// Waiting returns how many callers wait for id, here or at the server.
func (q *Queue) Waiting(id lock.ID) int {
	q.mu.Lock()
	defer q.mu.Unlock()
	switch line, taken := q.lines[id]; {
	case !taken:
		return 0
	case line == nil:
		return 1
	default:
		return 1 + line.Len()
	}
}
