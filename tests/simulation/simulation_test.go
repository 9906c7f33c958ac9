// Package simulation_test runs the library on a fake pool and server, in the
// virtual time of testing/synctest.
//
//	go test ./simulation -schedules 100000    a long run
//	go test ./simulation -seed 42             one schedule again
//	go test ./simulation -faults              show that known faults are caught
//
// A seed fixes the calls and the network's delays, but not the library's random
// pauses or the order of goroutines that wake together. If a failure does not
// come back, add -count 100.
package simulation_test

import (
	"flag"
	"testing"
	"testing/synctest"
)

var (
	schedules = flag.Uint64("schedules", 1000, "how many random schedules to run")
	firstSeed = flag.Uint64("from", 1, "the seed of the first schedule")
	onlySeed  = flag.Uint64("seed", 0, "run only the schedule with this seed")
)

// check plays s, and fails if the model objects.
func check(t *testing.T, seed uint64, s schedule) *world {
	t.Helper()
	var w *world
	defer func() {
		// synctest panics if a goroutine is left blocked.
		if p := recover(); p != nil {
			t.Fatalf("seed %d: nothing kept: %v\n%v", seed, p, s)
		}
	}()
	synctest.Test(t, func(*testing.T) { w = play(seed, s) })
	if w.problem != "" {
		t.Fatalf("seed %d: %s%v", seed, w.problem, s)
	}
	return w
}

// TestRandomSchedulesKeepTheContract also shows, with -v, how often each outcome came up.
func TestRandomSchedulesKeepTheContract(t *testing.T) {
	if *onlySeed != 0 {
		check(t, *onlySeed, generate(*onlySeed))
		return
	}
	seen := map[string]int{}
	for i := range *schedules {
		for what, n := range check(t, *firstSeed+i, generate(*firstSeed+i)).seen {
			seen[what] += n
		}
	}
	t.Logf("%d schedules: %v", *schedules, seen)
	for _, what := range []string{"granted", "busy", "too many waiters", "context ended", "outage", "pool full", "pool too small"} {
		if seen[what] == 0 && *schedules >= 500 {
			t.Errorf("no call ended with %q, so the schedules have become too tame", what)
		}
	}
}
