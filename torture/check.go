package main

import (
	"cmp"
	"slices"
)

// judge checks a history against itself and against what was stored.
func (r *result) judge(history []*op, stored tables) {
	slices.SortFunc(history, func(a, b *op) int { return cmp.Compare(a.Call, b.Call) })
	written := make(map[int64][]entry)
	for _, e := range stored.journal {
		written[e.Op] = append(written[e.Op], e)
	}
	r.checkOutcomes(history, written, stored.claims)
	r.checkCounters(stored)
	r.checkClaims(stored.claims)
	byKey := make(map[int][]*op)
	for _, o := range history {
		for _, k := range o.Keys {
			byKey[k] = append(byKey[k], o)
		}
	}
	for k, onKey := range byKey {
		if k >= counterKeys {
			r.checkLimit(k, heldSections(onKey, written))
			continue
		}
		r.checkSections(k, heldSections(onKey, written))
		r.checkGrants(k, onKey)
		r.checkLinearizable(k, onKey, written)
	}
}

// checkOutcomes compares what each worker was told with what was committed.
func (r *result) checkOutcomes(history []*op, written map[int64][]entry, claims []claim) {
	claimed := make(map[int64]int)
	for _, c := range claims {
		claimed[c.Op]++
	}
	for _, o := range history {
		rows := len(written[o.ID]) + claimed[o.ID]
		switch o.Outcome {
		case acknowledged:
			if want := len(o.Keys) + len(o.Jobs); o.Kind.writes() && rows != want {
				r.violate(lostWrite, "%s %d was acknowledged, and %d of its %d writes are stored", o.Kind, o.ID, rows, want)
			}
		case refused:
			if r.refused++; rows > 0 {
				r.violate(phantomWrite, "%s %d was reported as not committed, and is stored", o.Kind, o.ID)
			}
		case unknown:
			if r.unknown++; rows > 0 {
				r.recovered++
			}
		}
	}
}

// checkCounters wants each committed increment to start from a value of its
// own, under a fence above the one before, and to count in the end.
func (r *result) checkCounters(stored tables) {
	for k, final := range stored.counters {
		entries := slices.DeleteFunc(slices.Clone(stored.journal), func(e entry) bool { return e.K != k })
		slices.SortFunc(entries, func(a, b entry) int { return cmp.Compare(a.Seen, b.Seen) })
		for i := 1; i < len(entries); i++ {
			switch a, b := entries[i-1], entries[i]; {
			case a.Seen == b.Seen:
				r.violate(lostWrite, "operations %d and %d both raised counter %d from %d", a.Op, b.Op, k, a.Seen)
			case b.Fence != 0 && b.Fence <= a.Fence:
				r.violate(fenceOrder, "key %d was written under fence %d and then under %d", k, a.Fence, b.Fence)
			}
		}
		if final != int64(len(entries)) {
			r.violate(lostWrite, "counter %d is %d after %d committed increments", k, final, len(entries))
		}
	}
}

// checkClaims wants every job that ever existed completed exactly once.
func (r *result) checkClaims(claims []claim) {
	completions := make(map[int64]int)
	for id := range int64(openJobs) {
		completions[id+1] = 0
	}
	for _, c := range claims {
		completions[c.Job]++
		if c.Successor != 0 {
			completions[c.Successor] += 0
		}
	}
	for job, n := range completions {
		if n != 1 {
			r.violate(claimCount, "job %d was completed %d times", job, n)
		}
	}
}

// heldSections returns the operations whose lock stood to the end of their section,
// in the order in which they entered it.
func heldSections(history []*op, written map[int64][]entry) []*op {
	held := slices.DeleteFunc(slices.Clone(history), func(o *op) bool {
		return o.Leave == 0 || o.Outcome != acknowledged && len(written[o.ID]) == 0
	})
	slices.SortFunc(held, func(a, b *op) int { return cmp.Compare(a.Enter, b.Enter) })
	return held
}

// checkLimit wants no more sections at a time than semaphore k has slots.
func (r *result) checkLimit(k int, held []*op) {
	var inside []*op
	for _, o := range held {
		inside = append(slices.DeleteFunc(inside, func(earlier *op) bool { return earlier.Leave <= o.Enter }), o)
		switch {
		case len(inside) == slots(k):
			r.fullSemaphores++
		case len(inside) > slots(k):
			r.violate(overLimit, "%s %d was holder %d of key %d, whose limit is %d", o.Kind, o.ID, len(inside), k, slots(k))
		}
	}
}

// checkSections wants no section to overlap with another, unless both are shared.
func (r *result) checkSections(k int, held []*op) {
	last, lastExclusive := new(op), new(op) // those that left last
	for _, o := range held {
		rival := last
		if o.Kind == kindShared {
			rival = lastExclusive
		}
		if o.Enter < rival.Leave {
			r.violate(overlap, "%s %d entered key %d %v before %s %d left it", o.Kind, o.ID, k, rival.Leave-o.Enter, rival.Kind, rival.ID)
		}
		if o.Changed {
			r.violate(overlap, "counter %d changed while %s %d held its key", k, o.Kind, o.ID)
		}
		if o.Leave > last.Leave {
			last = o
		}
		if o.Kind != kindShared && o.Leave > lastExclusive.Leave {
			lastExclusive = o
		}
	}
}

// checkGrants wants each lease's fence to be unique, and above those of all
// leases granted before it was asked for, whether or not they wrote.
func (r *result) checkGrants(k int, history []*op) {
	grants := slices.DeleteFunc(slices.Clone(history), func(o *op) bool { return o.Fence == 0 })
	slices.SortFunc(grants, func(a, b *op) int { return cmp.Compare(a.Fence, b.Fence) })
	newest := new(op) // of the lower fences, the one asked for last
	for i, o := range grants {
		if i > 0 && grants[i-1].Fence == o.Fence {
			r.violate(fenceOrder, "key %d had fence %d twice", k, o.Fence)
		} else if o.Granted < newest.Call {
			r.violate(fenceOrder, "key %d had fence %d and later %d", k, o.Fence, newest.Fence)
		}
		if o.Call > newest.Call {
			newest = o
		}
	}
}
