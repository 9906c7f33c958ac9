package txlock

import (
	"context"
	"log/slog"
	"time"
)

// Observer is told of each attempt to take a lock, when it has succeeded or
// failed. It runs on the caller's goroutine with the caller's context, and
// while the lock is held, so it should be quick.
type Observer func(ctx context.Context, event Event)

// Event is one attempt to take a lock.
type Event struct {
	Keys    []Key         // as the call gave them; not to be modified
	Mode    Mode          // as asked for
	Waited  time.Duration // in the queue, the pool and the server together
	Outcome Outcome
	Err     error // nil if the lock was acquired
}

// Outcome is how an attempt ended, as a word that suits a metric's label.
type Outcome string

// The outcomes of an attempt.
const (
	OutcomeAcquired    Outcome = "acquired"
	OutcomeBusy        Outcome = "busy"
	OutcomeTimeout     Outcome = "timeout"
	OutcomeDeadlock    Outcome = "deadlock"
	OutcomeCanceled    Outcome = "canceled"
	OutcomeUnavailable Outcome = "unavailable"
	OutcomeError       Outcome = "error"
)

// Observe reports each attempt to o. A nil o turns a default observer off.
func Observe(o Observer) CommonOption { return observe(o) }

type observe Observer

func (o observe) apply(s *settings) { s.observer = Observer(o) }
func (observe) xactOption()         {}
func (observe) tryOption()          {}
func (observe) transactOption()     {}
func (observe) doOption()           {}
func (observe) sessionOption()      {}

// LogObserver returns an observer that logs to logger, or to the default
// logger if it is nil: an acquired lock at Debug, a busy or cancelled attempt
// at Info, and any other at Warn.
func LogObserver(logger *slog.Logger) Observer {
	return func(ctx context.Context, e Event) {
		out, level := logger, slog.LevelWarn
		if out == nil {
			out = slog.Default()
		}
		switch e.Outcome {
		case OutcomeAcquired:
			level = slog.LevelDebug
		case OutcomeBusy, OutcomeCanceled:
			level = slog.LevelInfo
		default:
		}
		if !out.Enabled(ctx, level) {
			return
		}
		attrs := make([]slog.Attr, 0, 6)
		if len(e.Keys) > 0 {
			attrs = append(attrs, slog.Any("key", e.Keys[0]))
		}
		if len(e.Keys) != 1 {
			attrs = append(attrs, slog.Int("keys", len(e.Keys)))
		}
		attrs = append(attrs, slog.String("mode", e.Mode.String()), slog.Duration("waited", e.Waited), slog.String("outcome", string(e.Outcome)))
		if e.Err != nil {
			attrs = append(attrs, slog.Any("error", e.Err))
		}
		out.LogAttrs(ctx, level, "txlock", attrs...)
	}
}
