package simulation_test

import (
	"context"
	"runtime"
	"testing"
	"time"
	"weak"

	"github.com/txlock/txlock/internal/adapter"
	"github.com/txlock/txlock/internal/sched"
	"github.com/txlock/txlock/lease"
)

func awaitCollection[T any](t *testing.T, what string, p weak.Pointer[T]) {
	t.Helper()
	for start := time.Now(); p.Value() != nil; runtime.GC() {
		if time.Since(start) > 20*time.Second {
			t.Fatalf("%s is never collected", what)
		}
	}
}

func TestSchedulerIsCollectedWhileItsPoolLivesOn(t *testing.T) {
	var s script
	w := allSucceed(t, 2, s.step(do, 0, 10*ms, 1), s.step(do, ms, ms, 2), s.step(transact, ms, ms, 1))
	scheduler := weak.Make(adapter.Core.Scheduler(w.lockers[0]))
	w.lockers[0] = nil
	runtime.GC()
	if sched.For(w.pools[0]) != scheduler.Value() {
		t.Fatal("the pool's other Locker did not keep the scheduler")
	}
	w.lockers[1], w.calls = nil, nil
	awaitCollection(t, "the scheduler", scheduler)
	runtime.KeepAlive(w.pools[0].identity)
}

func TestNothingKeepsAnUnusedPool(t *testing.T) {
	p, store := newLeasePool(new(leaseRow))
	if err := store.Do(t.Context(), leaseKey, func(context.Context, *lease.Lease) error { return nil }); err != nil {
		t.Fatal(err)
	}
	awaitCollection(t, "the pool", weak.Make(p))
}
