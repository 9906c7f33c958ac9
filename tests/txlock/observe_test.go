package txlock_test

import (
	"bytes"
	"context"
	"log/slog"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/tests/testdb"
)

func TestObserverIsToldOfEachAttempt(t *testing.T) {
	var events []txlock.Event
	observe := txlock.Observe(func(_ context.Context, e txlock.Event) { events = append(events, e) })
	ctx, db := t.Context(), testdb.New(t, testdb.PostgresPgx).Open(t)
	locker, tx, finished := txlock.New(db, observe), begin(t, db), begin(t, db)
	holding(t, db, key)
	canceled, cancel := context.WithCancel(ctx)
	cancel()
	require.NoError(t, finished.Rollback())

	_, _ = txlock.TryXactLock(ctx, tx, key, observe, txlock.Shared)
	timeout := txlock.XactLock(ctx, tx, key, observe, txlock.Timeout(20*time.Millisecond))
	_ = txlock.XactLock(canceled, tx, key, observe)
	_ = txlock.XactLock(ctx, finished, key, observe)
	_ = locker.Transact(ctx, other, nothing)
	_ = locker.Transact(ctx, other, nothing, txlock.Observe(nil))
	_ = locker.Do(ctx, key, idle, txlock.NoWait)
	session(t, locker, other)

	var got []string
	for _, e := range events {
		got = append(got, e.Keys[0].String()+" "+e.Mode.String()+" "+string(e.Outcome))
	}
	require.Equal(t, []string{
		"counter shared busy", "counter exclusive timeout", "counter exclusive canceled", "counter exclusive error",
		"other exclusive acquired", "counter exclusive busy", "other exclusive acquired",
	}, got)
	require.Same(t, timeout, events[1].Err)
	require.GreaterOrEqual(t, events[1].Waited, 19*time.Millisecond)
}

func TestObserverThatPanicsLeavesNoLock(t *testing.T) {
	d := testdb.New(t, testdb.PostgresPgx)
	locker := txlock.New(d.Open(t), txlock.Observe(func(context.Context, txlock.Event) { panic("boom") }))
	require.Panics(t, func() { _ = locker.Transact(t.Context(), key, nothing) })
	require.Panics(t, func() { _ = locker.Do(t.Context(), key, idle) })
	require.Zero(t, d.Watch(t).Advisory())
}

func TestLogObserverKeepsNamesAsText(t *testing.T) {
	var out bytes.Buffer
	log := txlock.LogObserver(slog.New(slog.NewTextHandler(&out, nil)))
	log(t.Context(), txlock.Event{Keys: []txlock.Key{key}, Outcome: txlock.OutcomeAcquired})
	require.Empty(t, out.String(), "success is for the Debug level")
	log(t.Context(), txlock.Event{Keys: []txlock.Key{txlock.Name("a\nb")}, Mode: txlock.Shared, Outcome: txlock.OutcomeBusy})
	require.Contains(t, out.String(), `level=INFO msg=txlock key="a\nb" mode=shared waited=0s outcome=busy`)
	log(t.Context(), txlock.Event{Keys: []txlock.Key{key, other}, Waited: time.Second, Outcome: txlock.OutcomeTimeout, Err: errOwn})
	require.Contains(t, out.String(), `level=WARN msg=txlock key=counter keys=2 mode=exclusive waited=1s outcome=timeout error="fn's own error"`)
}
