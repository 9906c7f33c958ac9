package main

import (
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
)

// sound returns a history without a violation. Its operations' ids are their
// indexes plus one.
func sound() ([]*op, *tables) {
	at := func(id int64, k kind, key int, call instant, seen int64) *op {
		return &op{ID: id, Kind: k, Keys: []int{key}, Outcome: acknowledged, Call: call, Enter: call + 2, Leave: call + 6, Return: call + 8, Seen: []int64{seen}}
	}
	history := []*op{
		at(1, kindXact, 0, 10, 0),
		at(2, kindShared, 0, 20, 1),
		at(3, kindShared, 0, 21, 1),
		{ID: 4, Kind: kindTransact, Keys: []int{0}, Call: 30}, // killed, but committed
		at(5, kindDo, 0, 40, 2),
		at(6, kindLease, 1, 10, 0),
		at(7, kindLease, 1, 20, 1),
		{ID: 8, Kind: kindLease, Keys: []int{1}, Outcome: refused, Call: 30, Granted: 31, Return: 32, Fence: 9},
		{ID: 9, Kind: kindClaim, Outcome: acknowledged, Jobs: []int64{1}},
		// Two at a time hold a semaphore with two slots, and a third has lost its lock.
		at(10, kindTransactLimit, counterKeys, 10, 0),
		at(11, kindDoLimit, counterKeys, 12, 0),
		at(12, kindDoLimit, counterKeys, 15, 0),
		{ID: 13, Kind: kindDoLimit, Keys: []int{counterKeys}, Outcome: refused, Enter: 11, Leave: 30},
	}
	history[5].Fence, history[5].Granted = 5, 11
	history[6].Fence, history[6].Granted = 7, 21
	stored := &tables{
		counters: []int64{2, 2},
		journal:  []entry{{Op: 1}, {Op: 4, Seen: 1}, {Op: 6, K: 1, Fence: 5}, {Op: 7, K: 1, Seen: 1, Fence: 7}, {Op: 10, K: counterKeys}},
		claims:   []claim{{Op: finalOp, Job: 100}, {Op: 9, Job: 1, Successor: 100}},
	}
	for job := int64(2); job <= openJobs; job++ {
		stored.claims = append(stored.claims, claim{Op: finalOp, Job: job})
	}
	return history, stored
}

func TestEachRuleCatchesItsViolation(t *testing.T) {
	for name, c := range map[string]struct {
		spoil func([]*op, *tables)
		want  []rule
	}{
		"nothing":                     {func([]*op, *tables) {}, nil},
		"a reader beside a writer":    {func(h []*op, _ *tables) { h[0].Leave = 23 }, []rule{overlap}},
		"a job beside a reader":       {func(h []*op, _ *tables) { h[2].Leave = 43 }, []rule{overlap}},
		"a change under a reader":     {func(h []*op, _ *tables) { h[1].Changed = true }, []rule{overlap}},
		"a third holder of two slots": {func(h []*op, _ *tables) { h[9].Leave = 18 }, []rule{overLimit}},
		"a third holder, in doubt":    {func(h []*op, _ *tables) { h[9].Leave, h[9].Outcome = 18, unknown }, []rule{overLimit}},
		"a stale read":                {func(h []*op, _ *tables) { h[1].Seen[0] = 0 }, []rule{notLinearizable}},
		"a counter that is short":     {func(_ []*op, s *tables) { s.counters[0]-- }, []rule{lostWrite}},
		"two writes from one value":   {func(_ []*op, s *tables) { s.journal[1].Seen = 0 }, []rule{lostWrite, notLinearizable}},
		"an acknowledged write gone":  {func(_ []*op, s *tables) { s.journal, s.counters[0] = s.journal[1:], 1 }, []rule{lostWrite}},
		"a failed write stored":       {func(h []*op, _ *tables) { h[3].Outcome = refused }, []rule{phantomWrite}},
		"a write under a lower fence": {func(_ []*op, s *tables) { s.journal[3].Fence = 4 }, []rule{fenceOrder}},
		"a lower fence granted":       {func(h []*op, _ *tables) { h[7].Fence = 6 }, []rule{fenceOrder}},
		"a fence granted twice":       {func(h []*op, _ *tables) { h[7].Fence = 7 }, []rule{fenceOrder}},
		"a job claimed twice":         {func(_ []*op, s *tables) { s.claims = append(s.claims, claim{Job: 1}) }, []rule{claimCount}},
		"a job never claimed":         {func(_ []*op, s *tables) { s.claims = s.claims[1:] }, []rule{claimCount}},
	} {
		t.Run(name, func(t *testing.T) {
			history, stored := sound()
			c.spoil(history, stored)
			var r result
			r.judge(history, *stored)
			assert.ElementsMatch(t, c.want, slices.Collect(maps.Keys(r.broken())), r.violations)
		})
	}
}

func TestFailoverExcusesOnlyReadersDuringIt(t *testing.T) {
	history := []*op{
		{ID: 1, Kind: kindShared, Call: 1, Return: 9},
		{ID: 2, Kind: kindShared, Call: 5, Return: 25},
		{ID: 3, Kind: kindTransact, Call: 5, Return: 25},
		{ID: 4, Kind: kindDo, Call: 5, Return: 25},
		{ID: 5, Kind: kindShared, Call: 21, Return: 25},
	}
	want := slices.Delete(slices.Clone(history), 1, 2)
	assert.Equal(t, want, switchover.protected(history, []period{{10, 20}}))
}
