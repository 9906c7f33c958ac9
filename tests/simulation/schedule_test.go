package simulation_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/txlock/txlock"
)

type kind int

const (
	transact kind = iota // TransactAll if it has several keys
	do
	claim
	session     // opens one, and closes it after its body
	sessionLock // in a session
	xactLock    // in a transaction; XactLockAll if it has several keys
	ownTx       // the application takes a connection from the pool, and begins
)

var kindNames = [...]string{"Transact", "Do", "Claim", "Session", "Session.Lock", "XactLock", "db.Begin"}

// step is one call, and what its caller does while it holds the result.
type step struct {
	id         int
	kind       kind
	locker     int // 0 and 1 share a pool, and the others have one each
	keys       []int64
	shared     bool
	limit      int
	maxWaiters int
	timeout    txlock.Timeout
	deadline   time.Duration // of its context, if not 0
	cancel     time.Duration // when its context is cancelled, if not 0
	detached   bool          // its context does not come from the call around it

	delay, work time.Duration // before the call, and before its body
	body        []*step       // side by side
}

// schedule is some callers that would all finish with hand-written locks and
// enough connections. That is so because whoever waits without a limit does so
// for a greater key than any that they hold.
type schedule struct {
	poolSize int
	callers  []*step
	outage   *outage
}

// outage cuts off the first pool from the server.
type outage struct {
	start, length time.Duration
	silent        bool // or else connections fail at once
}

// generator makes a schedule. Each one leaves out some features at random, since
// a schedule with all of them seldom goes far in any one direction.
type generator struct {
	*rand.Rand

	steps  int
	limits []int // by key, from 1
	scale  time.Duration

	// Percentages.
	jobs, sessions, ownTxs, several, shared, impatient, capped, nested, detached int
}

func generate(seed uint64) schedule {
	g := &generator{Rand: rand.New(rand.NewPCG(seed, 0))}
	g.scale = pick(g, 2*time.Millisecond, 20*time.Millisecond, 20*time.Millisecond, 300*time.Millisecond, 3*time.Second)
	g.jobs, g.sessions, g.ownTxs = pick(g, 0, 30, 50, 90), pick(g, 0, 0, 10, 30), pick(g, 0, 0, 0, 20)
	g.several, g.shared, g.impatient = pick(g, 0, 20, 60), pick(g, 0, 0, 40, 100), pick(g, 0, 20, 60)
	g.capped, g.nested, g.detached = pick(g, 0, 0, 0, 50), pick(g, 0, 30, 70), pick(g, 0, 0, 0, 20)
	g.limits = make([]int, 2+g.IntN(4))
	for key := range g.limits {
		g.limits[key] = pick(g, 1, 1, 1, 1, 1, 1, 2, 3)
	}
	s := schedule{poolSize: 1 + g.IntN(8)}
	if g.chance(3) {
		s.poolSize = 0
	}
	for range 2 + g.IntN(11) {
		s.callers = append(s.callers, g.call(place{locker: g.IntN(2)}))
	}
	for range pick(g, 0, 0, 1, 3) {
		s.callers = append(s.callers, g.call(place{locker: 2 + g.IntN(2)}))
	}
	if g.chance(15) {
		s.outage = &outage{g.time(), pick(g, g.time(), 8*time.Second), g.chance(70)}
	}
	return s
}

func pick[T any](g *generator, choices ...T) T { return choices[g.IntN(len(choices))] }

func (g *generator) chance(percent int) bool { return g.IntN(100) < percent }

func (g *generator) time() time.Duration { return 1 + time.Duration(g.Int64N(int64(g.scale))) }

// place is what is around a step.
type place struct {
	locker, depth int
	held          []int64
	inTransact    bool // by its context
}

// call makes a step that takes a connection.
func (g *generator) call(at place) *step {
	s := g.step(at)
	if s.detached = at.depth > 0 && g.chance(g.detached); at.locker < 2 {
		s.locker = g.IntN(2)
	}
	switch {
	case g.chance(g.sessions):
		s.kind = session
	case g.chance(g.ownTxs):
		s.kind = ownTx
	case g.chance(g.jobs) || at.inTransact && !s.detached:
		s.kind = do
	case g.chance(8):
		s.kind = claim
	}
	if (s.kind == transact || s.kind == do) && !g.chooseKeys(s, at) {
		s.kind, s.detached = claim, s.detached || at.inTransact
	}
	if s.keys == nil {
		s.timeout = txlock.Forever // It takes no options.
	}
	at.inTransact = at.inTransact && !s.detached || s.kind == transact || s.kind == claim
	g.fill(s, at)
	return s
}

func (g *generator) step(at place) *step {
	g.steps++
	s := &step{id: g.steps, locker: at.locker, limit: 1, timeout: txlock.Forever, delay: g.time(), work: g.time()}
	if at.depth > 0 {
		s.delay /= 8
	}
	if g.chance(g.impatient) {
		switch g.IntN(6) {
		case 0, 1:
			s.timeout = txlock.NoWait
		case 2, 3:
			s.timeout = txlock.Timeout(2 * g.time())
		case 4:
			s.deadline = 2 * g.time()
		default:
			s.cancel = 2 * g.time()
		}
	}
	return s
}

// chooseKeys reports false if there is no key that s could take.
func (g *generator) chooseKeys(s *step, at place) bool {
	var free []int64
	for key := int64(1); key < int64(len(g.limits)); key++ {
		if !slices.ContainsFunc(at.held, func(held int64) bool { return held == key || held > key && s.timeout == txlock.Forever }) {
			free = append(free, key)
		}
	}
	if len(free) == 0 {
		return false
	}
	s.keys, s.shared = []int64{pick(g, free...)}, g.chance(g.shared)
	if (s.kind == transact || s.kind == xactLock) && g.chance(g.several) {
		s.keys = append(s.keys, pick(g, free...), pick(g, free...))
		slices.Sort(s.keys)
		s.keys = slices.Compact(s.keys)
	}
	if s.kind == transact || s.kind == do {
		if limit := g.limits[s.keys[0]]; limit > 1 && len(s.keys) == 1 && g.chance(90) {
			s.limit, s.shared = limit, false
		}
		if g.chance(g.capped) {
			s.maxWaiters = 1 + g.IntN(3)
		}
	}
	return true
}

// fill gives s its body.
func (g *generator) fill(s *step, at place) {
	at.depth++
	at.held = slices.Concat(at.held, s.keys)
	inTx := s.kind == transact || s.kind == claim || s.kind == xactLock
	if s.kind == session || s.kind == ownTx && g.chance(60) || (inTx || s.kind == sessionLock) && g.chance(g.nested/2) {
		inner := g.step(at)
		if inner.kind = xactLock; s.kind == session || s.kind == sessionLock {
			inner.kind = sessionLock
		}
		if g.chooseKeys(inner, at) {
			g.fill(inner, at)
			s.body = []*step{inner}
			return
		}
	}
	if at.depth < 4 && g.chance(g.nested) && (!inTx || g.chance(40)) {
		for range pick(g, 1, 1, 1, 2) {
			s.body = append(s.body, g.call(at))
		}
	}
}

func (s *step) String() string {
	text := fmt.Sprintf("#%d %s%v", s.id, kindNames[s.kind], s.keys)
	for _, option := range []struct {
		set  bool
		text string
	}{
		{s.locker > 1, fmt.Sprint("in process ", s.locker)},
		{s.shared, "Shared"},
		{s.limit > 1, fmt.Sprintf("Limit(%d)", s.limit)},
		{s.maxWaiters > 0, fmt.Sprintf("MaxWaiters(%d)", s.maxWaiters)},
		{s.timeout != txlock.Forever, fmt.Sprintf("Timeout(%v)", time.Duration(s.timeout))},
		{s.deadline > 0, fmt.Sprint("deadline ", s.deadline)},
		{s.cancel > 0, fmt.Sprint("cancel ", s.cancel)},
		{s.detached, "detached"},
	} {
		if option.set {
			text += " " + option.text
		}
	}
	return text
}

func (s schedule) String() string {
	var b strings.Builder
	fmt.Fprintf(&b, "pool of %d, outage %+v\n", s.poolSize, s.outage)
	var list func(steps []*step, indent string)
	list = func(steps []*step, indent string) {
		for _, s := range steps {
			fmt.Fprintf(&b, "%s%v\n", indent, s)
			list(s.body, indent+"    ")
		}
	}
	list(s.callers, "")
	return b.String()
}
