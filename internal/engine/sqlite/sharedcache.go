package sqlite

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/txlock/txlock/internal/driver"
)

// With cache=shared, SQLite refuses a second writer at once, whatever the busy
// timeout is. modernc's driver does not pass that refusal on. It waits for the
// first writer's transaction to end, or from v1.61 for the statement's context.
//
// An ordinary deadline cannot limit that wait. The driver also interrupts the
// statement at the deadline, and if the statement is only slow, that rolls the whole
// transaction back. But it watches Done for the interrupt, and calls
// context.AfterFunc for the wait. So a context that ends only for AfterFunc stops
// the wait and nothing else.

// sharedCacheWait is how long the driver may wait before the caller polls again.
const sharedCacheWait = 50 * time.Millisecond

var errSharedCacheBusy = errors.New("another connection to the shared cache is writing")

// inSharedCache reports whether err says that the writer shares this connection's cache.
func inSharedCache(err error) bool {
	return errors.Is(err, errSharedCacheBusy) || Code(err) == codeLockedSharedCache
}

// limitedWait is the context of one statement that must not be interrupted.
type limitedWait struct {
	context.Context

	over atomic.Bool
}

// neverDone stands in for a nil channel, with which the driver would ignore the context.
var neverDone = make(chan struct{})

func (*limitedWait) Done() <-chan struct{} { return neverDone }

func (c *limitedWait) Err() error {
	if c.over.Load() {
		return errSharedCacheBusy
	}
	return nil
}

// AfterFunc is what [context.AfterFunc] calls, when the driver starts to wait.
func (c *limitedWait) AfterFunc(wake func()) (stop func() bool) {
	return time.AfterFunc(sharedCacheWait, func() {
		c.over.Store(true)
		wake()
	}).Stop
}

// execWithoutWaiting runs query, which takes the write lock. It gives
// errSharedCacheBusy where the driver would go on waiting for that.
func execWithoutWaiting(ctx context.Context, q driver.Querier, query string) error {
	_, err := q.Exec(&limitedWait{Context: context.WithoutCancel(ctx)}, query)
	return err
}

// probe fails unless conn, which is outside a transaction, can get the write lock.
func probe(ctx context.Context, conn driver.Querier) error {
	err := execWithoutWaiting(ctx, conn, "BEGIN IMMEDIATE")
	// The lock may also have come just as the wait ended.
	if err == nil || errors.Is(err, errSharedCacheBusy) {
		if _, undoErr := conn.Exec(context.WithoutCancel(ctx), "ROLLBACK"); err == nil {
			return undoErr
		}
	}
	return err
}
