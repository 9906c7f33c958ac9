package main

import (
	"math"
	"slices"
	"time"

	"github.com/anishathalye/porcupine"
)

// An access is what a section did to one counter.
type access struct {
	seen      int64
	increment bool
}

// counterModel is a counter that is read, or read and incremented, in one step.
var counterModel = porcupine.Model{
	Init: func() any { return int64(0) },
	Step: func(state, input, _ any) (bool, any) {
		n, a := state.(int64), input.(access)
		if a.increment {
			return a.seen == n, n + 1
		}
		return a.seen == n, n
	},
}

// checkLinearizable wants the sections on key k to have taken effect one at a
// time, each between its call and its return. The journal says which of the
// operations with an unknown outcome happened, and those may have at any later
// time.
func (r *result) checkLinearizable(k int, history []*op, written map[int64][]entry) {
	var operations []porcupine.Operation
	for _, o := range history {
		if o.Outcome == acknowledged {
			a := access{o.Seen[slices.Index(o.Keys, k)], o.Kind.writes()}
			operations = append(operations, porcupine.Operation{Input: a, Call: int64(o.Call), Return: int64(o.Return)})
		} else if i := slices.IndexFunc(written[o.ID], func(e entry) bool { return e.K == k }); i >= 0 {
			a := access{written[o.ID][i].Seen, true}
			operations = append(operations, porcupine.Operation{Input: a, Call: int64(o.Call), Return: math.MaxInt64})
		}
	}
	const limit = 2 * time.Minute
	switch porcupine.CheckOperationsTimeout(counterModel, operations, limit) {
	case porcupine.Illegal:
		r.violate(notLinearizable, "the %d sections on key %d fit no order", len(operations), k)
	case porcupine.Unknown:
		r.violate(notLinearizable, "no order for the %d sections on key %d was found within %v", len(operations), k, limit)
	case porcupine.Ok:
	}
}
