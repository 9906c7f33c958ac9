package otellock_test

import (
	"context"
	"database/sql"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txlock/txlock"
)

// hookAllocations counts what the core has allocated so far in the functions
// that call a tracer, and in whatever tracer they start.
func hookAllocations() (n int64) {
	runtime.GC() // The profile is that of the latest collection.
	size, _ := runtime.MemProfile(nil, true)
	records := make([]runtime.MemProfileRecord, 2*size+100)
	size, _ = runtime.MemProfile(records, true)
	for _, record := range records[:size] {
		frames := runtime.CallersFrames(record.Stack())
		for innermost, more := true, true; more; {
			var frame runtime.Frame
			frame, more = frames.Next()
			_, method, _ := strings.Cut(frame.Function, "/txlock.(*call).")
			if method == "startWait" || method == "startHold" || innermost && (method == "endWait" || method == "traceHold") {
				n += record.AllocObjects
				break
			}
			innermost = innermost && strings.HasPrefix(frame.Function, "runtime.")
		}
	}
	return n
}

func TestUnsetHookAllocatesNothing(t *testing.T) {
	_, db := onPostgres(t)
	defer func(rate int) { runtime.MemProfileRate = rate }(runtime.MemProfileRate)
	runtime.MemProfileRate = 1
	allocations := func(opt txlock.CommonOption) int64 {
		before, locker := hookAllocations(), txlock.New(db, opt)
		require.NoError(t, locker.Do(t.Context(), key, func(context.Context) error { return nil }))
		require.NoError(t, locker.Transact(t.Context(), key, func(ctx context.Context, tx *sql.Tx) error {
			return txlock.WithXactLockContext(ctx, tx, txlock.ID(1), func(*sql.Tx) error { return nil }, opt)
		}))
		return hookAllocations() - before
	}
	assert.Zero(t, allocations(txlock.Exclusive))
	assert.NotZero(t, allocations(newTelemetry(t).trace()), "control: a tracer's allocations are seen")
}
