package simulation_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/internal/adapter"
	"github.com/txlock/txlock/internal/lock"
)

// model is the contract. It sees the calls, the pools and the server, and
// nothing of the scheduler.
type model struct {
	calls       []*call             // from their start until they return, oldest first
	lastHeld    map[int64]time.Time // at the server, or by a Do that has lost it and is still running
	outageEnded time.Time
	lastEvent   time.Time
	abandoned   bool           // it hung, and all calls were cancelled
	seen        map[string]int // how often each outcome and each exception came up
}

func newModel() model {
	return model{lastEvent: time.Now(), lastHeld: map[int64]time.Time{}, seen: map[string]int{}}
}

type state int

const (
	waiting state = iota
	holding
	ending
)

// call is a step that has started.
type call struct {
	*step

	pool    *pool
	outer   *call
	ctx     context.Context
	session *txlock.Session

	state          state
	slots          []int64 // the server's keys that it could take
	startedAt      time.Time
	conn           *conn // that it took from the pool
	connectedAt    time.Time
	lastWaitInside time.Time // when a call inside it was last waiting

	// What it met while it waited.
	metHolder, metWaiter, metOutage bool
	mostWaiters                     int
	lastNoRoom                      time.Time
	noRoom                          bool
	heldHereAllAlong                bool      // by a Transact or a Do on its own pool
	couldGoSince                    time.Time // zero unless its keys are free and the pool has room
}

const (
	// moment is enough for the few round trips that end a call or a try.
	moment = 30 * longestTrip
	// handover is how soon a free key or slot must be taken.
	handover = 100 * time.Millisecond
	// recently is how long a key's waiters count as contention after it was last known to be held.
	recently = time.Second
)

func (c *call) connectionOwner() *call {
	if c.kind == xactLock || c.kind == sessionLock {
		return c.outer.connectionOwner()
	}
	return c
}

func (c *call) connection() *conn { return c.connectionOwner().conn }

// insideLibrary reports whether c's context comes from a function that the library called.
func (c *call) insideLibrary() bool {
	return c.outer != nil && !c.detached && (c.outer.scheduled() || c.outer.kind == claim || c.outer.insideLibrary())
}

func (c *call) scheduled() bool { return c.kind == transact || c.kind == do }

// inLine reports whether c waits its turn for exactly one key.
func (c *call) inLine() bool {
	return c.scheduled() && c.state == waiting && len(c.keys) == 1 && c.timeout != txlock.NoWait
}

func (c *call) sameLine(o *call) bool {
	return o != c && o.inLine() && o.pool == c.pool && o.keys[0] == c.keys[0] && o.limit == c.limit
}

func (c *call) sharesKey(o *call) bool {
	return o != c && slices.ContainsFunc(c.keys, func(key int64) bool { return slices.Contains(o.keys, key) })
}

func (c *call) excludes(o *call) bool { return c.sharesKey(o) && (!c.shared || !o.shared) }

func (w *world) count(match func(*call) bool) (n int) {
	for _, c := range w.calls {
		if match(c) {
			n++
		}
	}
	return n
}

func (w *world) started(c *call) {
	w.note(c, "starts", nil)
	c.startedAt, c.heldHereAllAlong, c.slots = time.Now(), c.scheduled(), c.keys
	if c.limit > 1 {
		c.slots = nil
		for _, id := range (lock.ID{N: c.keys[0]}).Slots(c.limit) {
			c.slots = append(c.slots, id.N)
		}
	}
	w.calls = append(w.calls, c)
}

// hasRoom reports whether the pool has a connection for c. A Do must also leave
// one that no Do, no Session and no transaction around a Do has or is about to get.
func (w *world) hasRoom(c *call) bool {
	p := c.pool
	if p.size == 0 || c.connection() != nil {
		return true
	}
	long := w.count(func(o *call) bool {
		return o != c && o.pool == p && (o.conn != nil || p.awaitedBy(o)) && (o.kind == do || o.kind == session || w.hasDoInside(o))
	})
	reserved := w.count(func(o *call) bool { return o != c && o.pool == p && w.hasReservation(o) })
	return len(p.taken)+reserved < p.size && (c.kind != do || long+reserved < p.size-1)
}

// hasReservation reports whether c is the first Do of its line, and a transaction
// may have passed it for lack of room. Room is then kept for it as soon as there is some.
func (w *world) hasReservation(c *call) bool {
	if c.kind != do || !c.inLine() || c.conn != nil || c.lastNoRoom.IsZero() {
		return false
	}
	return w.count(func(o *call) bool { return o.kind == do && c.sameLine(o) && o.startedAt.Before(c.startedAt) }) == 0 &&
		w.count(func(o *call) bool {
			return o.kind == transact && o.state == waiting && o.pool == c.pool && c.sharesKey(o)
		}) > 0
}

func (p *pool) awaitedBy(c *call) bool {
	return slices.ContainsFunc(p.waiters, func(w poolWaiter) bool { return w.conn.owner == c })
}

func (w *world) hasDoInside(c *call) bool {
	return c.state != waiting && (c.kind == transact || c.kind == claim) && slices.ContainsFunc(w.calls, func(o *call) bool {
		for job := o.kind == do; job && o != c && o.outer != nil && !o.detached; {
			if o = o.outer; o == c {
				return true
			}
		}
		return false
	})
}

// observe follows every change.
func (w *world) observe() {
	now := time.Now()
	for key := range w.server {
		w.lastHeld[key] = now
	}
	for _, c := range w.calls {
		if c.state != waiting {
			for _, key := range c.keys {
				w.lastHeld[key] = now
			}
			continue
		}
		for o := c.outer; o != nil; o = o.outer {
			o.lastWaitInside = now
		}
		if c.noRoom { // until this change
			c.lastNoRoom = now
		}
		c.noRoom = !w.hasRoom(c)
		cutOff := c.pool.outage != nil || c.pool == w.pools[0] && now.Sub(w.outageEnded) < moment
		c.metOutage = c.metOutage || cutOff
		w.observeKeys(c, now, cutOff)
		w.checkOneConnection(c, now)
	}
}

func (w *world) observeKeys(c *call, now time.Time, cutOff bool) {
	if len(c.keys) == 0 {
		return
	}
	busy, used, own := 0, 0, c.connection()
	for _, key := range c.slots {
		if w.server.busy(&request{conn: own, key: key, shared: c.shared}) {
			busy++
		}
		if w.server.busy(&request{conn: own, key: key}) {
			used++
		}
	}
	waiters, holdersHere := 0, 0
	for _, o := range w.calls {
		switch {
		case o.pool != c.pool || !o.scheduled() || !c.sharesKey(o):
		case o.state == waiting:
			waiters++
		case c.excludes(o) && o.limit == c.limit:
			holdersHere++
		case o.shared && c.shared:
			used++ // even if it has lost its lock
		}
	}
	c.metHolder = c.metHolder || busy >= c.limit || holdersHere >= c.limit
	c.metWaiter, c.mostWaiters = c.metWaiter || waiters > 0, max(c.mostWaiters, waiters)
	c.heldHereAllAlong = c.heldHereAllAlong && holdersHere >= c.limit

	if !c.couldGoSince.IsZero() && now.Sub(c.couldGoSince) > handover {
		w.fail("no added wait: %v has had free keys and room in the pool since %v", c, c.couldGoSince.Sub(w.start))
	}
	if used >= c.limit || holdersHere >= c.limit || c.noRoom || cutOff {
		c.couldGoSince = time.Time{}
	} else if c.couldGoSince.IsZero() {
		c.couldGoSince = now
	}
}

// checkOneConnection allows a second waiter a connection only for a moment:
// readers go to the server together while it admits them.
func (w *world) checkOneConnection(c *call, now time.Time) {
	waitsOnOne := func(c *call) bool {
		return c.conn != nil && c.inLine() && !slices.ContainsFunc(c.slots, func(key int64) bool { return w.server.holds(c.conn, key) })
	}
	if !waitsOnOne(c) {
		return
	}
	for _, o := range w.calls {
		if !waitsOnOne(o) || !c.sameLine(o) {
			continue
		}
		if !c.shared && !o.shared || now.Sub(c.connectedAt) > moment && now.Sub(o.connectedAt) > moment && !c.metOutage && !o.metOutage {
			w.fail("one connection: %v and %v both wait on one", c, o)
		}
	}
}

func (w *world) granted(c *call) {
	w.note(c, "holds", nil)
	w.seen["granted"]++
	w.checkExclusion(c)
	if c.inLine() {
		w.checkOrder(c)
	}
	c.state = holding
	if jobs := w.count(func(o *call) bool { return o.pool == c.pool && o.kind == do && o.state == holding }); c.pool.size > 0 && jobs >= c.pool.size {
		w.fail("no added deadlock: %v took the last connection", c)
	}
}

// alive reports whether c's connection is open. A lock ends with its connection.
func (c *call) alive() bool { return c.connection() != nil && !c.connection().closed }

func (w *world) checkExclusion(c *call) {
	if !c.alive() {
		return
	}
	held := 0
	for _, key := range c.slots {
		if w.server.holds(c.connection(), key) {
			held++
		}
	}
	if held != len(c.keys) {
		w.fail("exclusion: %v runs with %d locks at the server", c, held)
	}
	// A plain lock is the first slot, so it may overlap with holders of the others.
	rivals := w.count(func(o *call) bool { return o.state == holding && o.alive() && c.excludes(o) && o.limit == c.limit })
	if rivals >= c.limit {
		w.fail("exclusion: %v runs beside %d others", c, rivals)
	}
}

// checkOrder is for calls with one key that wait. NoWait does not queue, and a
// call for several keys is in one line at a time.
func (w *world) checkOrder(c *call) {
	for _, o := range w.calls {
		switch {
		case !c.sameLine(o) || !c.excludes(o) || !o.startedAt.Before(c.startedAt) || o.givingUp():
		case o.kind == do && c.kind != do && (o.noRoom || !o.lastNoRoom.IsZero()):
			w.seen["a Do without room was passed"]++
		default:
			w.fail("order: %v went ahead of %v", c, o)
		}
	}
}

func (c *call) givingUp() bool {
	deadline, ok := c.ctx.Deadline()
	return c.ctx.Err() != nil || ok && time.Until(deadline) <= 50*time.Millisecond ||
		c.timeout != txlock.Forever && time.Since(c.startedAt) >= time.Duration(c.timeout)
}

func (w *world) finished(c *call) {
	w.note(c, "is done", nil)
	w.checkExclusion(c)
	c.state = ending
}

func (w *world) returned(c *call, err error) {
	w.observe()
	if err != nil {
		w.note(c, "fails", err)
	}
	if c.state == waiting && c.kind != ownTx && !w.abandoned {
		w.checkRefusal(c, err)
	}
	w.calls = slices.DeleteFunc(w.calls, func(o *call) bool { return o == c })
}

// checkRefusal checks that err is true of what c met.
func (w *world) checkRefusal(c *call, err error) {
	busy, unavailable := errors.Is(err, txlock.ErrNotAcquired), errors.Is(err, txlock.ErrUnavailable)
	timedOut := errors.Is(err, txlock.ErrTimeout)
	switch {
	case err == nil || busy && unavailable:
		w.fail("%v did not run, and gave %v", c, err)
	case c.ctx.Err() != nil && (!busy && !unavailable || c.expiredFromStart()):
		w.seen["context ended"]++
	case c.connectionOwner() != c && !c.alive():
		w.seen["connection closed"]++
	case timedOut && !c.givingUp():
		w.fail("%v timed out early", c)
	case busy && strings.Contains(err.Error(), "MaxWaiters"):
		w.seen["too many waiters"]++
		if c.mostWaiters < c.maxWaiters || c.maxWaiters == 0 || c.shared && !c.metHolder && !w.hasWriter(c) {
			w.fail("MaxWaiters: %v was refused with %d waiters", c, c.mostWaiters)
		}
	case busy:
		w.seen["busy"]++
		if !c.metHolder && (!c.metWaiter || !w.recentlyHeld(c)) {
			w.fail("an outage passed for contention: %v met no holder", c)
		}
	case !unavailable:
		w.fail("%v gave an error that matches no sentinel", c)
	case c.metOutage:
		w.seen["outage"]++
	case c.ctx.Err() != nil && time.Since(c.startedAt) < moment:
		w.seen["deadline before any answer"]++
	case c.lastNoRoom.IsZero() || time.Since(c.lastNoRoom) > moment && !c.noRoom:
		w.fail("contention passed for an outage: %v had a server, and room in the pool", c)
	case timedOut && c.heldHereAllAlong:
		w.fail("contention passed for an outage: the key of %v was held in its own process", c)
	case timedOut:
		w.seen["pool full"]++
	default:
		w.seen["pool too small"]++
		w.checkTooSmall(c)
	}
	if c.timeout != txlock.Forever && !c.metOutage && time.Since(c.startedAt) > time.Duration(c.timeout)+lock.Grace+moment {
		w.fail("%v gave up late", c)
	}
}

// checkTooSmall checks that a call that had been waiting was not refused while
// somebody was at work on a connection that it could have had next.
func (w *world) checkTooSmall(c *call) {
	for _, o := range w.calls {
		working := o.pool == c.pool && o.state == holding && (o.scheduled() || o.kind == claim) && time.Since(o.lastWaitInside) > 0
		if working && (c.kind != do || o.kind == do) && time.Since(c.startedAt) > 0 && time.Since(o.connectedAt) > moment {
			w.fail("contention passed for an outage: %v could have waited for %v", c, o)
		}
	}
}

func (c *call) expiredFromStart() bool {
	deadline, ok := c.ctx.Deadline()
	return ok && !deadline.After(c.startedAt)
}

func (w *world) hasWriter(c *call) bool {
	return w.count(func(o *call) bool { return c.excludes(o) }) > 0 ||
		slices.ContainsFunc(c.keys, func(key int64) bool { return c.pool.toldBusy[key].After(c.startedAt.Add(-handover)) })
}

func (w *world) recentlyHeld(c *call) bool {
	since := c.startedAt.Add(-recently - handover)
	return slices.ContainsFunc(c.keys, func(key int64) bool { return w.lastHeld[key].After(since) || c.pool.toldBusy[key].After(since) })
}

const (
	// longestPause is more than any caller works or any Timeout lasts.
	longestPause = 7 * time.Second
	// hangsAfter is more than the scheduler's longest wait at the server, twice.
	hangsAfter = 70 * time.Second
)

// hung reports whether nothing happens any more.
func (w *world) hung() bool {
	quiet := time.Since(w.lastEvent)
	if w.abandoned || quiet < longestPause || w.pools[0].outage != nil {
		return w.abandoned
	}
	if excuse := w.excuseForHang(); excuse != "" {
		w.seen["hung on "+excuse]++
		w.abandoned = true
	} else if quiet > hangsAfter {
		w.fail("no added deadlock: nothing has happened for %v", hangsAfter)
		w.abandoned = true
	}
	return w.abandoned
}

// excuseForHang looks for a pool that has run out of connections, none of them to
// a waiter, and has a call that the library cannot see or does not refuse.
func (w *world) excuseForHang() string {
	for _, c := range w.calls {
		p := c.pool
		short := w.count(func(o *call) bool { return o.pool == p && o.state == waiting && o.noRoom }) > 0
		byWaiter := p.full() && slices.ContainsFunc(p.taken, func(c *conn) bool { return c.owner.state == waiting })
		switch {
		case !short || byWaiter:
		case c.kind == ownTx:
			return "the application's own connections"
		case c.kind == session && c.state == waiting && c.outer != nil && !c.insideLibrary():
			return "a Session that waits for the pool"
		case c.detached:
			return "a call without its caller's context"
		}
	}
	return ""
}

func (w *world) checkNothingKept() {
	for i, p := range w.pools {
		if len(p.taken) > 0 || len(w.server) > 0 || !adapter.Core.Scheduler(w.lockers[i]).Idle() {
			w.fail("nothing kept: %d connections, %d locks, or something in the scheduler", len(p.taken), len(w.server))
		}
	}
}
