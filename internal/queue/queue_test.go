package queue

import (
	"context"
	"math/rand/v2"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txlock/txlock/internal/lock"
)

func TestTurnstilesAdmitOneAtATimeAndLeaveNothing(t *testing.T) {
	var (
		q       Queue
		inside  [4]atomic.Int32
		turns   atomic.Int32
		workers sync.WaitGroup
	)
	for worker := range uint64(16) {
		workers.Go(func() {
			random := rand.New(rand.NewPCG(3, worker))
			for range 500 {
				ids := lock.Sorted([]lock.ID{{N: random.Int64N(4)}, {N: random.Int64N(4)}})
				ctx, cancel := context.WithTimeout(t.Context(), time.Duration(random.IntN(300))*time.Microsecond)
				turn, err := q.Enter(ctx, Ticket{IDs: ids, Shared: random.IntN(4) > 0, Again: random.IntN(9) == 0, Cap: 12})
				cancel()
				if err != nil {
					continue
				}
				turns.Add(1)
				if turn.TryOnly {
					ids = nil
				}
				for _, id := range ids {
					assert.EqualValues(t, 1, inside[id.N].Add(1))
				}
				runtime.Gosched()
				for _, id := range ids {
					inside[id.N].Add(-1)
				}
				turn.Leave(random.IntN(2) == 0)
			}
		})
	}
	workers.Wait()
	require.Positive(t, turns.Load())
	require.Empty(t, q.lines)
}

func TestIdleKeysCostNoMemory(t *testing.T) {
	var q Queue
	ids := make([]lock.ID, 1000)
	for i := range ids {
		ids[i].N = int64(i)
	}
	turn, err := q.Enter(t.Context(), Ticket{IDs: ids})
	require.NoError(t, err)
	require.Equal(t, 1, q.Waiting(ids[999]))
	turn.Leave(true)
	require.Nil(t, q.lines, "not even the map's buckets")
}
