package sqldriver

import (
	"context"
	"database/sql"
	"sync/atomic"

	"github.com/txlock/txlock/internal/driver"
	"github.com/txlock/txlock/internal/engine/postgres"
	"github.com/txlock/txlock/internal/lock"
)

// wrapperFacts is what has been learnt of the BeginTx of a wrapped *sql.DB.
type wrapperFacts struct {
	wasSilent          atomic.Bool // it has sent no SQL of its own at least once
	sendsSQL           atomic.Bool // it has sent some at least once
	allowsSecondBegin  atomic.Bool // it can run inside a transaction
	refusesSecondBegin atomic.Bool
	locksApart         atomic.Bool // the middleware must never take the locks in the course of it
	snapshotUnasked    atomic.Bool // it has given a snapshot to a call that asked for none

	custom  atomic.Pointer[[]string] // the custom settings that it was last seen to set
	looking atomic.Bool              // for those, or no longer able to
}

func (f *wrapperFacts) observe(sentSQL bool) {
	if sentSQL {
		f.sendsSQL.Store(true)
	} else {
		f.wasSilent.Store(true)
	}
}

// mayLockBeforeWrapper reports whether the middleware may lock as it begins, and so
// before the rest of the application's BeginTx. A hand-written lock comes after that,
// which may choose a database, set a timeout or take a lock of its own. So the order
// changes only where it has sent nothing, or where a snapshot leaves no choice.
func (t *ownedTx) mayLockBeforeWrapper() bool {
	facts := &t.pool.wrapper
	return !facts.locksApart.Load() && (t.expectsSnapshot() || facts.wasSilent.Load() && !facts.sendsSQL.Load())
}

func (t *ownedTx) expectsSnapshot() bool {
	level := t.opts.Isolation
	return t.opts.Dialect == lock.Postgres &&
		(level >= sql.LevelRepeatableRead || level == sql.LevelDefault && t.pool.wrapper.snapshotUnasked.Load())
}

// checkLocks follows a wrapper's BeginTx during which the middleware has locked. That
// may have returned another transaction, or sent SQL that ended this one.
func (t *ownedTx) checkLocks(ctx context.Context, begun *beginCall) error {
	c, tx := &call{Context: ctx, locked: begun}, querier{t.tx}
	_, _ = tx.Exec(c, "SELECT 1") // The middleware answers in the server's place.
	switch {
	case !c.answered:
		return t.lockApart(ctx)
	case !begun.sentSQL():
		return nil
	}
	t.pool.wrapper.observe(true)
	switch {
	case begun.renewed:
		if kept, err := postgres.Renewed(ctx, tx, *begun.request); err != nil {
			return lock.Broken(err)
		} else if kept {
			return nil
		}
	case !t.expectsSnapshot():
		return lock.Broken(driver.ErrRetry) // in the hand-written order
	}
	return t.lockApart(ctx)
}

// lockApart keeps the middleware from locking in the course of this pool's BeginTx,
// and returns the error that makes the call begin again.
func (t *ownedTx) lockApart(ctx context.Context) error {
	t.pool.wrapper.locksApart.CompareAndSwap(false, ctx.Err() == nil)
	return lock.Broken(driver.ErrRetry)
}
