package otellock

import (
	"context"
	"errors"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/metric/noop"
	"go.opentelemetry.io/otel/trace"

	"github.com/txlock/txlock"
)

const scope = "github.com/txlock/txlock/otellock"

// The outcomes of a hold. Those of a wait are txlock's.
const (
	holdReleased = "released"
	holdLost     = "lost"
	holdFailed   = "error"
)

// buckets are in seconds, from a free key's round trip to a long job.
var buckets = []float64{0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 1800}

// tracer is a [txlock.Tracer].
type tracer struct {
	spans        trace.Tracer
	waits, holds metric.Float64Histogram
	keyNames     bool
}

func newTracer(s settings) *tracer {
	meter := s.meters.Meter(scope)
	return &tracer{
		spans:    s.tracers.Tracer(scope),
		waits:    histogram(meter, "txlock.wait.duration", "Time spent waiting for a lock."),
		holds:    histogram(meter, "txlock.hold.duration", "Time for which a lock was held."),
		keyNames: s.keyNames,
	}
}

func histogram(meter metric.Meter, name, description string) metric.Float64Histogram {
	h, err := meter.Float64Histogram(name, metric.WithUnit("s"), metric.WithDescription(description), metric.WithExplicitBucketBoundaries(buckets...))
	if err != nil {
		otel.Handle(err)
	}
	if h == nil {
		return noop.Float64Histogram{}
	}
	return h
}

func (t *tracer) StartWait(ctx context.Context, call txlock.Call) func(txlock.Event) {
	_, end := t.start(ctx, "txlock.wait", t.waits, call)
	return func(e txlock.Event) {
		// The caller chose not to wait, or not to wait any longer.
		if e.Outcome == txlock.OutcomeBusy || e.Outcome == txlock.OutcomeCanceled {
			e.Err = nil
		}
		end(string(e.Outcome), e.Err)
	}
}

func (t *tracer) StartHold(ctx context.Context, call txlock.Call) (context.Context, func(error)) {
	ctx, end := t.start(ctx, "txlock.hold", t.holds, call)
	return ctx, func(err error) {
		switch {
		case err == nil:
			end(holdReleased, nil)
		case errors.Is(err, txlock.ErrLockLost):
			end(holdLost, err)
		default:
			end(holdFailed, err)
		}
	}
}

// start begins a span. end finishes it, and records its length in durations.
func (t *tracer) start(ctx context.Context, name string, durations metric.Float64Histogram, call txlock.Call) (_ context.Context, end func(outcome string, err error)) {
	labels, began := labelsOf(call), time.Now()
	ctx, span := t.spans.Start(ctx, name, trace.WithAttributes(labels...))
	if span.IsRecording() {
		span.SetAttributes(keyCountAttribute.Int(len(call.Keys)))
		if t.keyNames {
			span.SetAttributes(keysAttribute.StringSlice(namesOf(call.Keys)))
		}
	}
	return ctx, func(outcome string, err error) {
		ended := outcomeAttribute.String(outcome)
		// Older SDKs drop a measurement whose context has ended.
		durations.Record(context.WithoutCancel(ctx), time.Since(began).Seconds(), metric.WithAttributeSet(attribute.NewSet(append(labels, ended)...)))
		span.SetAttributes(ended)
		switch {
		case err != nil && t.keyNames:
			span.SetStatus(codes.Error, text(err.Error()))
		case err != nil:
			span.SetStatus(codes.Error, outcome)
		}
		span.End()
	}
}
