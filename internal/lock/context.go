package lock

import (
	"context"
	"errors"
	"sync"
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
	unwatch := AfterGrace(ctx, cancel)
	return late, func() {
		unwatch()
		cancel()
	}
}

// AfterGrace calls f when a context from [WithGrace] would end. stop reports whether
// it has kept f from being called.
func AfterGrace(ctx context.Context, f func()) (stop func() bool) {
	var timer struct {
		sync.Mutex
		*time.Timer

		stopped bool
	}
	unwatch := context.AfterFunc(ctx, func() {
		timer.Lock()
		defer timer.Unlock()
		if !timer.stopped {
			timer.Timer = time.AfterFunc(Grace, f)
		}
	})
	return func() bool {
		unwatch()
		timer.Lock()
		defer timer.Unlock()
		timer.stopped = true
		return timer.Timer == nil || timer.Stop()
	}
}
