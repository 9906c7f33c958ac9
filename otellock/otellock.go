// Package otellock reports txlock's waits and holds to OpenTelemetry.
//
//	locker := txlock.New(db, otellock.Trace())
//
// Each wait is a span "txlock.wait" under the caller's span. Each hold that
// txlock sees to its end is a span "txlock.hold", and the spans of the function
// that runs under the lock are its children. The histograms
// txlock.wait.duration and txlock.hold.duration count seconds.
//
// Spans and histograms have the attributes txlock.call, txlock.mode,
// txlock.outcome and, for keys from one [txlock.Namespace], txlock.namespace. A
// key's name can be personal data, so it takes [WithKeyNames].
package otellock

import (
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/lease"
)

// TraceOption is an option of every call on keys or leases, and a default for a
// Locker or a lease store.
type TraceOption interface {
	txlock.CommonOption
	lease.TryOption
}

// Trace returns the option that turns spans and metrics on. It uses the global
// providers unless given others. Make it once and share it.
func Trace(opts ...Option) TraceOption {
	var s settings
	for _, opt := range opts {
		if opt != nil {
			opt(&s)
		}
	}
	if s.tracers == nil {
		s.tracers = otel.GetTracerProvider()
	}
	if s.meters == nil {
		s.meters = otel.GetMeterProvider()
	}
	t := newTracer(s)
	return struct {
		txlock.CommonOption
		lease.TryOption
	}{txlock.Trace(t), lease.Trace(t)}
}

// Option is an option of [Trace].
type Option func(*settings)

type settings struct {
	tracers  trace.TracerProvider
	meters   metric.MeterProvider
	keyNames bool
}

// WithTracerProvider sends the spans to provider.
func WithTracerProvider(provider trace.TracerProvider) Option {
	return func(s *settings) { s.tracers = provider }
}

// WithMeterProvider sends the histograms to provider.
func WithMeterProvider(provider metric.MeterProvider) Option {
	return func(s *settings) { s.meters = provider }
}

// WithKeyNames adds to spans the names of their first 10 keys, as txlock.keys,
// and the text of their errors, which names keys too. Metrics never have them.
func WithKeyNames() Option {
	return func(s *settings) { s.keyNames = true }
}
