package postgres

import (
	"context"
	"strconv"
	"time"

	"github.com/txlock/txlock/internal/driver"
	"github.com/txlock/txlock/internal/lock"
)

const (
	// liftTransactionTimeout is a condition that is never true. The setting
	// exists from PostgreSQL 17.
	liftTransactionTimeout = "current_setting('transaction_timeout', true) IS NOT NULL AND set_config('transaction_timeout', '0', true) IS NULL"
	// liftTimeouts keeps the server's own limits from ending a long wait.
	liftTimeouts = "SELECT set_config('statement_timeout', '0', true), " + liftTransactionTimeout + "; "

	// UnlockAllSQL drops a connection's session locks.
	UnlockAllSQL = "SELECT pg_advisory_unlock_all()" + lock.UnlockAllTag
)

// SessionAttempt returns the first statement of a session lock.
func SessionAttempt(req lock.Request) string {
	return attemptOpen + " ELSE CAST(" + invoke(sessionTry, req.Shared, literal(req.IDs[0])) + " AS int4)" + attemptClose + req.SessionTag()
}

// LockSession takes a session-level advisory lock. It waits in growing slices:
// a waiter holds a snapshot, for which the holder's CREATE INDEX CONCURRENTLY
// would wait for ever.
func (Engine) LockSession(ctx context.Context, conn driver.Querier, req lock.Request) error {
	rows, err := conn.Exec(ctx, SessionAttempt(req))
	switch {
	case err != nil:
		f := failure(err)
		// The statement may have taken the lock before it failed.
		f.Dirty = f.Dirty || f.Err != nil
		return f
	case rows == rowsAcquired:
		return nil
	case rows != 0:
		return refusal(rows)
	}
	f := req.GaveUp(nil)
	for length := lock.FirstSlice; !req.Spent() && f.Outcome == lock.TimedOut && !f.Dirty; length = min(2*length, lock.LongestSlice) {
		slice := req
		if end := time.Now().Add(length); req.Until.IsZero() || end.Before(req.Until) {
			slice.Until = end
		}
		_, err := conn.Exec(ctx, liftTimeouts+overKeys(limit(slice, noOtherLimit), sessionLock, slice))
		if err == nil {
			return nil
		}
		// The grant can race with the timeout, and an error does not undo it.
		// The try failed, so no earlier hold in this mode is at stake.
		_, undoErr := conn.Exec(ctx, overKeys("", sessionUnlock, slice))
		f = waitFailure(ctx, err, slice)
		f.Dirty = f.Dirty || undoErr != nil
		if f.Outcome == lock.TimedOut && !slice.Spent() {
			break // Somebody cancelled the statement.
		}
	}
	return f
}

// UnlockSQL returns the statement that undoes one session lock.
func UnlockSQL(id lock.ID, shared bool) string {
	return "SELECT 1 WHERE " + invoke(sessionUnlock, shared, literal(id)) + lock.UnlockTag(id, shared)
}

// UnlockSession undoes one LockSession.
func (Engine) UnlockSession(ctx context.Context, conn driver.Querier, id lock.ID, shared bool) error {
	rows, err := conn.Exec(ctx, UnlockSQL(id, shared))
	if err == nil && rows != 1 {
		return &lock.Failure{Outcome: lock.Lost, Reason: "the server says that this connection does not hold it; behind a transaction pooler use Locker.Do"}
	}
	return err
}

// UnlockAll drops every session lock of conn.
func (Engine) UnlockAll(ctx context.Context, conn driver.Querier) error {
	_, err := conn.Exec(ctx, UnlockAllSQL)
	return err
}

// HoldAttempt returns the first statement of a hold. That is a transaction lock
// in a private, idle transaction, which pins the server's connection even behind
// a pooler. A standby refuses READ WRITE, which is the cheapest way to tell one.
func HoldAttempt(req lock.Request, expiry time.Duration) string {
	begin := "BEGIN ISOLATION LEVEL READ COMMITTED READ WRITE; SET LOCAL idle_in_transaction_session_timeout = " + strconv.FormatInt(expiry.Milliseconds(), 10)
	keys := inlineKeys(candidates(req))
	if req.Limit > 1 {
		return begin + "; SELECT generate_series(1, CASE WHEN " + liftTransactionTimeout + " THEN 0 ELSE " + shapeOf(req).tryAll(keys) + attemptClose + req.HoldTag()
	}
	return begin + "; SELECT WHERE CASE WHEN " + liftTransactionTimeout + " THEN false ELSE " + keys.call(xactTry, req.Shared) + " END" + req.HoldTag()
}

// Hold takes a lock that lasts while conn keeps talking.
func (Engine) Hold(ctx context.Context, conn driver.Querier, req lock.Request, expiry time.Duration) (lock.ID, error) {
	rows, err := conn.Exec(ctx, HoldAttempt(req, expiry))
	held, err := takeRest(ctx, conn, req, rows, err, func(key lock.Request) error {
		if _, err := conn.Exec(ctx, liftTimeouts+overKeys(limit(key, noOtherLimit), xactLock, key)); err != nil {
			return waitFailure(ctx, err, key)
		}
		return nil
	})
	if err != nil {
		return lock.ID{}, Abandon(ctx, conn, err)
	}
	return held.IDs[0], nil
}

// Beat succeeds only in a live transaction, which nothing else can take the
// lock from. Its statement has no arguments: after one with arguments, an idle
// transaction keeps its snapshot and holds back vacuum.
func (Engine) Beat(ctx context.Context, conn driver.Querier, _ lock.ID) error {
	_, err := conn.Exec(ctx, onPrimarySQL)
	return err
}

// ReleaseSQL returns the statement that ends a hold.
func ReleaseSQL(id lock.ID) string {
	return RollbackSQL + lock.ReleaseTag(id)
}

// Release ends the hold's transaction.
func (Engine) Release(ctx context.Context, conn driver.Querier, id lock.ID) error {
	_, err := conn.Exec(ctx, ReleaseSQL(id))
	return err
}
