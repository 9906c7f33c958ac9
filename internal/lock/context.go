package lock

import (
	"context"
	"errors"
	"time"
)

// Canceled reports whether ctx was cancelled, as opposed to running out of time.
func Canceled(ctx context.Context) bool { return errors.Is(ctx.Err(), context.Canceled) }

// WithGrace returns a context that ends [Grace] after ctx does, or after the
// call if ctx has ended already. A driver closes the connection when a
// statement's context ends, so this is for statements that should finish unless
// the server is silent.
func WithGrace(ctx context.Context) (_ context.Context, stop func()) {
	if ctx.Done() == nil {
		return ctx, func() {}
	}
	late, cancel := context.WithCancel(context.WithoutCancel(ctx))
	unwatch := context.AfterFunc(ctx, func() {
		timer := time.AfterFunc(Grace, cancel)
		context.AfterFunc(late, func() { timer.Stop() })
	})
	return late, func() {
		unwatch()
		cancel()
	}
}
