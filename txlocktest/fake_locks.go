package txlocktest

import (
	"context"
	"slices"
	"time"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/internal/engine"
	"github.com/txlock/txlock/internal/lock"
)

// hold is one grant of one lock.
type hold struct {
	owner  *fakeConn // nil for Locks.Hold
	id     lock.ID
	shared bool
	xact   bool // it ends with its owner's transaction
}

func (h *hold) excludes(owner *fakeConn, id lock.ID, shared bool) bool {
	return h.id == id && h.owner != owner && (!h.shared || !shared)
}

// acquire waits until all of req's keys are free, and takes them.
func (l *Locks) acquire(ctx context.Context, owner *fakeConn, req lock.Request, xact bool) ([]*hold, error) {
	req.Shared = l.shares(req.Shared)
	defer l.stopWaiting(owner)
	var timeUp <-chan time.Time
	for paced := false; ; paced = true {
		l.mu.Lock()
		granted, busy := l.try(owner, req, xact)
		deadlock := granted == nil && l.startWaiting(owner, req)
		changed := l.changed
		l.mu.Unlock()
		if granted != nil {
			return granted, nil
		}
		if deadlock {
			return nil, &lock.Failure{Outcome: lock.Deadlock, Aborted: xact && l.dialect == lock.Postgres && req.Blocks()}
		}
		if !paced {
			wait := req.WaitFor(ctx, busy)
			if wait.Spent() {
				return nil, req.GaveUp(nil)
			} else if !wait.Blocks() {
				timeUp = time.After(time.Until(wait.Until))
			}
		}
		select {
		case <-changed:
		case <-timeUp:
			return nil, req.GaveUp(nil)
		case <-ctx.Done():
			return nil, lock.Interrupted(ctx.Err())
		}
	}
}

func (l *Locks) shares(shared bool) bool { return shared && engine.For(l.dialect).Shares() }

// try takes req's keys, or returns the index of the first that is busy.
func (l *Locks) try(owner *fakeConn, req lock.Request, xact bool) (granted []*hold, busy int) {
	for i, id := range req.IDs {
		slots := id.Slots(req.Limit)
		free := slices.IndexFunc(slots, func(slot lock.ID) bool {
			return !slices.ContainsFunc(l.holds, func(h *hold) bool { return h.excludes(owner, slot, req.Shared) })
		})
		if free < 0 {
			return nil, i
		}
		granted = append(granted, &hold{owner, slots[free], req.Shared, xact})
	}
	l.holds = append(l.holds, granted...)
	delete(l.waiting, owner)
	l.taken = append(l.taken, keysOf(req)...)
	return granted, 0
}

// keysOf returns req's keys as the call named them, in the order of taking.
func keysOf(req lock.Request) []txlock.Key {
	keys, _ := req.Keys.([]txlock.Key)
	return slices.CompactFunc(slices.SortedStableFunc(slices.Values(keys), txlock.Key.Compare), txlock.Key.Equal)
}

// startWaiting notes that owner waits for req, and reports whether that closes a cycle.
func (l *Locks) startWaiting(owner *fakeConn, req lock.Request) (deadlock bool) {
	if owner == nil || req.Try || req.Limit > 1 {
		return false
	}
	l.waiting[owner] = req
	for reached, i := []*fakeConn{owner}, 0; i < len(reached); i++ {
		wanted := l.waiting[reached[i]]
		for _, h := range l.holds {
			if !slices.ContainsFunc(wanted.IDs, func(id lock.ID) bool { return h.excludes(reached[i], id, wanted.Shared) }) {
				continue
			}
			if h.owner == owner {
				delete(l.waiting, owner)
				return true
			}
			if !slices.Contains(reached, h.owner) {
				reached = append(reached, h.owner)
			}
		}
	}
	return false
}

func (l *Locks) stopWaiting(owner *fakeConn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.waiting, owner)
}

// release ends the holds that match.
func (l *Locks) release(match func(*hold) bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.holds = slices.DeleteFunc(l.holds, match)
	close(l.changed)
	l.changed = make(chan struct{})
}

// holdsAll reports whether owner's transaction has all of req's keys already.
func (l *Locks) holdsAll(owner *fakeConn, req lock.Request) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return !slices.ContainsFunc(req.IDs, func(id lock.ID) bool {
		return !slices.ContainsFunc(l.holds, func(h *hold) bool {
			return h.owner == owner && h.xact && h.id == id && (!h.shared || req.Shared)
		})
	})
}
