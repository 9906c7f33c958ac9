package simulation_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/txlock/txlock/internal/lock"
	"github.com/txlock/txlock/internal/sched"
)

func TestSessionsLockTimeoutCountsForAllSlicesTogether(t *testing.T) {
	for _, limit := range []time.Duration{lock.FirstSlice / 2, 3 * lock.FirstSlice / 2, 10 * lock.FirstSlice} {
		synctest.Test(t, func(t *testing.T) {
			pool, _ := newLeasePool(new(leaseRow))
			ctx, start := t.Context(), time.Now()
			ticket, err := sched.For(pool).Join(ctx, sched.Call{Kind: sched.Transaction, IDs: []lock.ID{{N: 1}}})
			if err != nil {
				t.Fatal(err)
			}
			defer ticket.Leave()
			for again := true; again && time.Since(start) <= limit; ticket.Yield(ctx) {
				if err := ticket.Wait(ctx); err != nil {
					t.Fatal(err)
				}
				// The server starts its limit anew for each slice.
				time.Sleep(min(limit, time.Until(ticket.Busy(ctx, 0))))
				again = ticket.Again(&lock.Failure{Outcome: lock.TimedOut, SessionLimit: limit})
			}
			if waited := time.Since(start); waited != limit {
				t.Errorf("waited %v under a lock_timeout of %v", waited, limit)
			}
		})
	}
}
