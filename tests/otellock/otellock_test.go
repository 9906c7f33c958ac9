package otellock_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/lease"
	"github.com/txlock/txlock/otellock"
	"github.com/txlock/txlock/tests/testdb"
)

const secret = "ann@example.com"

var key = txlock.Namespace("user").Name(secret)

// telemetry is the real SDK, with exporters that keep what they get.
type telemetry struct {
	t        *testing.T
	recorder *tracetest.SpanRecorder
	reader   *sdkmetric.ManualReader
	tracers  *sdktrace.TracerProvider
	meters   *sdkmetric.MeterProvider
}

func newTelemetry(t *testing.T) *telemetry {
	recorder, reader := tracetest.NewSpanRecorder(), sdkmetric.NewManualReader()
	return &telemetry{t, recorder, reader, sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(recorder)), sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))}
}

func (o *telemetry) trace(opts ...otellock.Option) otellock.TraceOption {
	return otellock.Trace(append(opts, otellock.WithTracerProvider(o.tracers), otellock.WithMeterProvider(o.meters))...)
}

// span returns the only span of that name, which must have ended.
func (o *telemetry) span(name string) (found sdktrace.ReadOnlySpan) {
	for _, span := range o.recorder.Ended() {
		if span.Name() == name {
			require.Nil(o.t, found, "a second %s", name)
			found = span
		}
	}
	require.NotNil(o.t, found, name)
	return found
}

func (o *telemetry) points(name string) (points []metricdata.HistogramDataPoint[float64]) {
	var data metricdata.ResourceMetrics
	require.NoError(o.t, o.reader.Collect(context.Background(), &data))
	for _, scope := range data.ScopeMetrics {
		for _, m := range scope.Metrics {
			if m.Name == name {
				assert.Equal(o.t, "s", m.Unit)
				points = append(points, m.Data.(metricdata.Histogram[float64]).DataPoints...)
			}
		}
	}
	return points
}

func texts(attributes []attribute.KeyValue) map[string]string {
	m := make(map[string]string)
	for _, a := range attributes {
		m[string(a.Key)] = fmt.Sprint(a.Value.AsInterface())
	}
	return m
}

// check requires one span and one measurement of a wait or a hold, and returns the shorter of their lengths.
func (o *telemetry) check(phase, call, outcome string, status codes.Code) time.Duration {
	want := map[string]string{"txlock.call": call, "txlock.mode": "exclusive", "txlock.namespace": "user", "txlock.outcome": outcome}
	points := o.points("txlock." + phase + ".duration")
	require.Len(o.t, points, 1)
	assert.EqualValues(o.t, 1, points[0].Count)
	assert.Equal(o.t, want, texts(points[0].Attributes.ToSlice()))

	s := o.span("txlock." + phase)
	want["txlock.key_count"] = "1"
	assert.Equal(o.t, want, texts(s.Attributes()))
	assert.Equal(o.t, status, s.Status().Code)
	assert.NotContains(o.t, fmt.Sprint(s.Status(), s.Events()), secret)
	return min(s.EndTime().Sub(s.StartTime()), time.Duration(points[0].Sum*float64(time.Second)))
}

func onPostgres(t *testing.T) (*testdb.Database, *sql.DB) {
	d := testdb.New(t, testdb.PostgresPgx)
	db := d.Open(t)
	require.NoError(t, lease.New(db).Migrate(t.Context()))
	return d, db
}

func holdKey(t *testing.T, db *sql.DB) {
	tx, err := db.Begin()
	require.NoError(t, err)
	t.Cleanup(func() { _ = tx.Rollback() })
	require.NoError(t, txlock.XactLock(t.Context(), tx, key))
}

type work = func(context.Context) error

func nothing(context.Context, *sql.Tx) error { return nil }

// runners are the calls that run a function under a lock.
func runners(db *sql.DB) map[string]func(context.Context, otellock.TraceOption, work) error {
	return map[string]func(context.Context, otellock.TraceOption, work) error{
		"Transact": func(ctx context.Context, traced otellock.TraceOption, fn work) error {
			return txlock.New(db, traced).Transact(ctx, key, func(ctx context.Context, _ *sql.Tx) error { return fn(ctx) })
		},
		"Do": func(ctx context.Context, traced otellock.TraceOption, fn work) error {
			return txlock.New(db).Do(ctx, key, fn, traced)
		},
		"lease.Do": func(ctx context.Context, traced otellock.TraceOption, fn work) error {
			return lease.New(db, traced).Do(ctx, key, func(ctx context.Context, _ *lease.Lease) error { return fn(ctx) })
		},
		"lease.Once": func(ctx context.Context, traced otellock.TraceOption, fn work) error {
			_, err := lease.New(db).Once(ctx, key, time.Microsecond, fn, traced)
			return err
		},
	}
}

func TestWaitAndHoldAreSpansUnderTheCallers(t *testing.T) {
	_, db := onPostgres(t)
	for call, run := range runners(db) {
		t.Run(call, func(t *testing.T) {
			o := newTelemetry(t)
			ctx, request := o.tracers.Tracer("app").Start(t.Context(), "request")
			var inside trace.SpanContext
			var took time.Duration
			require.NoError(t, run(ctx, o.trace(), func(ctx context.Context) error {
				inside = trace.SpanContextFromContext(ctx)
				start := time.Now()
				defer func() { took = time.Since(start) }()
				return db.PingContext(ctx)
			}))
			o.check("wait", call, "acquired", codes.Unset)
			assert.GreaterOrEqual(t, o.check("hold", call, "released", codes.Unset), took)

			wait, hold := o.span("txlock.wait"), o.span("txlock.hold")
			assert.Equal(t, request.SpanContext(), wait.Parent())
			assert.Equal(t, request.SpanContext(), hold.Parent())
			assert.Equal(t, hold.SpanContext(), inside)
			assert.False(t, hold.StartTime().Before(wait.EndTime()))
		})
	}
}

func TestFailureOrPanicOfFnEndsTheHold(t *testing.T) {
	_, db := onPostgres(t)
	for call, run := range runners(db) {
		t.Run(call, func(t *testing.T) {
			o := newTelemetry(t)
			require.Error(t, run(t.Context(), o.trace(), func(context.Context) error { return errors.New(secret) }))
			o.check("hold", call, "error", codes.Error)

			o = newTelemetry(t)
			require.Panics(t, func() { _ = run(t.Context(), o.trace(), func(context.Context) error { panic(secret) }) })
			o.check("hold", call, "error", codes.Error)
		})
	}
}

func TestLostLockIsAnOutcome(t *testing.T) {
	d, db := onPostgres(t)
	witness := d.Watch(t)
	for call, lose := range map[string]func(){
		"Do":       func() { witness.Terminate(key); witness.AwaitFree(key) },
		"lease.Do": func() { witness.Exec("DELETE FROM txlock_leases WHERE name <> ''") },
	} {
		o := newTelemetry(t)
		require.ErrorIs(t, runners(db)[call](t.Context(), o.trace(), func(context.Context) error { lose(); return nil }), txlock.ErrLockLost)
		o.check("hold", call, "lost", codes.Error)
	}
}

func TestOutcomesOfAWait(t *testing.T) {
	d, db := onPostgres(t)
	holdKey(t, d.Witness(t))
	const limit = 40 * time.Millisecond
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	proxied, proxy := d.Proxied(t)
	proxy.Close()
	for outcome, c := range map[string]struct {
		ctx     context.Context
		db      *sql.DB
		timeout txlock.Timeout
		status  codes.Code
	}{
		"busy":        {t.Context(), db, txlock.NoWait, codes.Unset},
		"canceled":    {cancelled, db, txlock.Forever, codes.Unset},
		"timeout":     {t.Context(), db, txlock.Timeout(limit), codes.Error},
		"unavailable": {t.Context(), proxied.Open(t), txlock.Forever, codes.Error},
	} {
		t.Run(outcome, func(t *testing.T) {
			o := newTelemetry(t)
			require.Error(t, txlock.New(c.db, o.trace()).Transact(c.ctx, key, nothing, c.timeout))
			if waited := o.check("wait", "Transact", outcome, c.status); outcome == "timeout" {
				assert.GreaterOrEqual(t, waited, limit/2)
			}
			assert.Len(t, o.recorder.Started(), 1, "there was no hold")
		})
	}
}

func TestBusyLeaseIsNoError(t *testing.T) {
	_, db := onPostgres(t)
	o := newTelemetry(t)
	require.NoError(t, lease.New(db).Do(t.Context(), key, func(context.Context, *lease.Lease) error {
		return runners(db)["lease.Once"](t.Context(), o.trace(), func(context.Context) error { return errors.New("it ran") })
	}))
	o.check("wait", "lease.Once", "busy", codes.Unset)
}

func TestSessionsHoldLastsUntilItsUnlock(t *testing.T) {
	_, db := onPostgres(t)
	o := newTelemetry(t)
	session, err := txlock.New(db, o.trace()).Session(t.Context())
	require.NoError(t, err)
	defer session.Close()
	require.NoError(t, session.Lock(t.Context(), key))
	assert.Empty(t, o.points("txlock.hold.duration"))
	require.NoError(t, session.Unlock(t.Context(), key))
	o.check("hold", "Session.Lock", "released", codes.Unset)
}

func TestKeyNamesAreRecordedOnRequestAndOnlyInSpans(t *testing.T) {
	d, db := onPostgres(t)
	holdKey(t, d.Witness(t))
	o := newTelemetry(t)
	keys := []txlock.Key{key, txlock.Name("bad\xff")}
	for id := range int64(20) {
		keys = append(keys, txlock.ID(id))
	}
	require.Error(t, txlock.New(db, o.trace(otellock.WithKeyNames())).TransactAll(t.Context(), keys, nothing, txlock.Timeout(20*time.Millisecond)))
	wait := o.span("txlock.wait")
	assert.Equal(t, "[user:"+secret+" bad\uFFFD 0 1 2 3 4 5 6 7]", texts(wait.Attributes())["txlock.keys"])
	assert.Equal(t, "22", texts(wait.Attributes())["txlock.key_count"])
	assert.Contains(t, wait.Status().Description, secret)
	assert.Equal(t, map[string]string{"txlock.call": "Transact", "txlock.mode": "exclusive", "txlock.outcome": "timeout"},
		texts(o.points("txlock.wait.duration")[0].Attributes.ToSlice()))
}

func TestMetricsHaveABoundedNumberOfSeries(t *testing.T) {
	_, db := onPostgres(t)
	tx, err := db.Begin()
	require.NoError(t, err)
	defer tx.Rollback()
	series := func(keyOf func(int64) txlock.Key) int {
		o := newTelemetry(t)
		traced := o.trace()
		for id := range int64(150) {
			require.NoError(t, txlock.XactLock(t.Context(), tx, keyOf(id), traced))
		}
		return len(o.points("txlock.wait.duration"))
	}
	assert.Equal(t, 1, series(txlock.Namespace("user").ID))
	assert.Equal(t, 1, series(txlock.ID))
	assert.Equal(t, 1, series(func(id int64) txlock.Key { return txlock.Name(fmt.Sprint(id, ":x")) }))
	// The process reports 100 namespaces, of which "user" is one, and "_other".
	assert.Equal(t, 100, series(func(id int64) txlock.Key { return txlock.Namespace(fmt.Sprint("tenant", id)).ID(1) }))
}

func TestGlobalProvidersAreTheDefault(t *testing.T) {
	_, db := onPostgres(t)
	o := newTelemetry(t)
	otel.SetTracerProvider(o.tracers)
	otel.SetMeterProvider(o.meters)
	require.NoError(t, txlock.New(db, otellock.Trace(nil)).Transact(t.Context(), key, nothing))
	o.check("wait", "Transact", "acquired", codes.Unset)
}
