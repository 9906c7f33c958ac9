package simulation_test

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/txlock/txlock"
)

// The model lets a call fail if the pool is short, and random schedules are soon
// over. These schedules say which calls must succeed, and how soon.

const ms = time.Millisecond

// script numbers the steps of a schedule that is written by hand.
type script struct{ steps int }

// step returns a call that starts after delay and holds its keys for work.
func (s *script) step(k kind, delay, work time.Duration, keys ...int64) *step {
	s.steps++
	return &step{id: s.steps, kind: k, keys: keys, limit: 1, timeout: txlock.Forever, delay: delay, work: work}
}

// stream returns n calls for key, one in each interval.
func (s *script) stream(k kind, n int, interval, work time.Duration, key int64) (steps []*step) {
	for i := range n {
		steps = append(steps, s.step(k, time.Duration(i)*interval, work, key))
	}
	return steps
}

func (s *step) around(body ...*step) *step {
	s.body = body
	return s
}

// elsewhere moves s to another process.
func (s *step) elsewhere() *step {
	s.locker = 3
	return s
}

// outcome returns when s got its keys, or its error.
func (w *world) outcome(s *step) (time.Duration, error) {
	e := w.history[slices.IndexFunc(w.history, func(e event) bool { return e.step == s && e.what != "starts" })]
	return e.at, e.err
}

func allSucceed(t *testing.T, poolSize int, callers ...*step) *world {
	t.Helper()
	w := check(t, 1, schedule{poolSize: poolSize, callers: callers})
	for _, e := range w.history {
		if e.err != nil {
			t.Fatalf("%v: %v", e.step, e.err)
		}
	}
	return w
}

func holdsBy(t *testing.T, w *world, s *step, limit time.Duration) {
	t.Helper()
	if at, _ := w.outcome(s); at > limit {
		t.Errorf("%v got its keys after %v, want at most %v", s, at, limit)
	}
}

func TestWaiterForTwoKeysLeavesTheSecondToTheHolderOfTheFirst(t *testing.T) {
	var s script
	second := s.step(transact, 0, ms, 2)
	w := allSucceed(t, 8,
		s.step(session, 0, 0).around(s.step(sessionLock, 0, 50*ms, 1).around(second)),
		s.step(transact, 10*ms, ms, 1, 2))
	holdsBy(t, w, second, 60*ms)
}

func TestWaiterGivesItsConnectionToAHolderThatNeedsIt(t *testing.T) {
	var s script
	inner := s.step(transact, 0, ms, 2)
	w := allSucceed(t, 2,
		s.step(session, 0, 0).around(s.step(sessionLock, 0, 20*ms, 1).around(inner)),
		s.step(transact, 10*ms, ms, 1))
	holdsBy(t, w, inner, 100*ms)
}

func TestJobsThatWaitForOneHotKeyLeaveThePoolFree(t *testing.T) {
	var s script
	other := s.step(transact, 100*ms, ms, 20)
	callers := []*step{s.step(transact, 0, time.Second, 10).elsewhere(), other}
	for key := range int64(5) {
		callers = append(callers, s.step(do, 10*ms, 0, key+1).around(s.step(transact, time.Duration(key)*ms, ms, 10)))
	}
	holdsBy(t, allSucceed(t, 7, callers...), other, 110*ms)
}

func TestReadersWithNoWriterAreNotWaiters(t *testing.T) {
	var s script
	readers := s.stream(transact, 16, time.Microsecond, 10*ms, 1)
	for _, r := range readers {
		r.shared, r.maxWaiters = true, 4
	}
	holdsBy(t, allSucceed(t, 20, readers...), readers[15], 5*ms)
}

func TestCallForTwoBusyKeysDoesNotStarve(t *testing.T) {
	var s script
	both := s.step(transact, 30*ms, ms, 1, 2)
	callers := slices.Concat(s.stream(transact, 40, 9*ms, 10*ms, 1), s.stream(transact, 40, 9*ms, 11*ms, 2), []*step{both})
	holdsBy(t, allSucceed(t, 8, callers...), both, 200*ms)
}

// One rival always stands in the server's queue, which the waiter rejoins with each slice.
func TestWaiterBehindLongHoldsElsewhereDoesNotStarve(t *testing.T) {
	const hold = 35 * time.Second
	var s script
	waiter := s.step(transact, time.Second, ms, 1)
	callers := []*step{waiter}
	for i := range 30 {
		rival := s.step(ownTx, time.Duration(max(0, i-1))*hold, 0).around(s.step(xactLock, 0, hold, 1).elsewhere())
		callers = append(callers, rival.elsewhere())
	}
	holdsBy(t, allSucceed(t, 4, callers...), waiter, 10*hold)
}

func TestJobThatWasPassedForLackOfRoomDoesNotStarve(t *testing.T) {
	var s script
	passed := s.step(do, 30*ms, ms, 1)
	callers := append(s.stream(transact, 30, 9*ms, 10*ms, 1), passed)
	for i := range 15 {
		callers = append(callers, s.step(do, time.Duration(i)*14*ms, 40*ms, int64(10+i)))
	}
	holdsBy(t, allSucceed(t, 3, callers...), passed, 150*ms)
}

func TestShortTimeoutBehindAnUnansweredCallLearnsWhy(t *testing.T) {
	for name, test := range map[string]struct {
		outage time.Duration
		want   error
	}{
		"slow server":   {100 * ms, txlock.ErrNotAcquired},
		"silent server": {5 * time.Second, txlock.ErrUnavailable},
	} {
		t.Run(name, func(t *testing.T) {
			var s script
			second := s.step(transact, 20*ms, ms, 1)
			second.timeout = txlock.Timeout(10 * ms)
			w := check(t, 1, schedule{poolSize: 4, outage: &outage{0, test.outage, true}, callers: []*step{s.step(transact, 10*ms, 50*ms, 1), second}})
			if _, err := w.outcome(second); !errors.Is(err, test.want) || !errors.Is(err, txlock.ErrTimeout) {
				t.Errorf("got %v, want a timeout that matches %v", err, test.want)
			}
		})
	}
}

func TestWaiterThatTheServerNeverAnswersDoesNotProveAHolder(t *testing.T) {
	var s script
	job := s.step(do, 5*time.Second, ms, 1)
	job.timeout = txlock.NoWait
	job.deadline = time.Second
	w := check(t, 1, schedule{poolSize: 4, outage: &outage{50 * ms, 10 * time.Second, true}, callers: []*step{
		s.step(transact, 0, 100*ms, 1).elsewhere(), s.step(transact, 10*ms, ms, 1), job,
	}})
	if _, err := w.outcome(job); !errors.Is(err, txlock.ErrUnavailable) {
		t.Errorf("got %v, want ErrUnavailable", err)
	}
}

func TestConnectionThatBreaksBetweenTwoTriesIsNoTimeout(t *testing.T) {
	// The outage meets each of the waiter's first statements in turn.
	for start := 10 * ms; start < 12*ms; start += longestTrip / 6 {
		var s script
		callers := []*step{s.step(transact, 0, 50*ms, 1).elsewhere(), s.step(transact, ms, 50*ms, 1).elsewhere(), s.step(transact, 10*ms, ms, 1)}
		for _, c := range callers {
			c.limit = 2
		}
		w := check(t, 1, schedule{poolSize: 4, outage: &outage{start, longestTrip, false}, callers: callers})
		if _, err := w.outcome(callers[2]); errors.Is(err, txlock.ErrTimeout) {
			t.Fatalf("a call without a Timeout got %v", err)
		}
	}
}
