package postgres

import (
	"context"
	"strconv"
	"time"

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
	// beatSQL has no arguments: after a statement with arguments, an idle
	// transaction keeps its snapshot and holds back vacuum.
	beatSQL = "SELECT 1"
)

// The first slice outlasts the default deadlock_timeout, so that the server
// still finds cycles.
const firstSlice, longestSlice = 2 * time.Second, 32 * time.Second

// inSlices waits for req in growing slices, each in a transaction of its own.
// A waiter holds a snapshot, for which the holder's CREATE INDEX CONCURRENTLY
// would wait for ever.
func inSlices(req lock.Request, wait func(slice lock.Request) error) error {
	err := error(req.GaveUp(nil))
	for length := firstSlice; !req.Spent(); length = min(2*length, longestSlice) {
		slice := req
		if end := time.Now().Add(length); req.Until.IsZero() || end.Before(req.Until) {
			slice.Until = end
		}
		if err = wait(slice); !lock.Is(err, lock.TimedOut) || lock.FailureOf(err).Dirty {
			break
		}
	}
	return err
}

// SessionAttempt returns the first statement of a session lock.
func SessionAttempt(req lock.Request) string {
	return attemptOpen + " ELSE CAST(" + invoke(sessionTry, req.Shared, literal(req.IDs[0])) + " AS int4)" + attemptClose + req.SessionTag()
}

// LockSession takes a session-level advisory lock.
func (Engine) LockSession(ctx context.Context, conn lock.Conn, req lock.Request) error {
	rows, err := conn.Exec(ctx, SessionAttempt(req))
	switch {
	case err != nil:
		f := failure(err)
		// The statement may have taken the lock before it failed.
		f.Dirty = f.Dirty || f.Err != nil
		return f
	case rows == rowsAcquired:
		return nil
	case rows != rowsBusy:
		return refusal(rows)
	}
	return inSlices(req, func(slice lock.Request) error {
		_, err := conn.Exec(ctx, liftTimeouts+overKeys(limit(slice), sessionLock, slice))
		if err == nil {
			return nil
		}
		// The grant can race with the timeout, and an error does not undo it.
		// The try failed, so no earlier hold in this mode is at stake.
		_, undoErr := conn.Exec(ctx, overKeys("", sessionUnlock, slice))
		f := waitFailure(err, slice)
		f.Dirty = f.Dirty || undoErr != nil
		return f
	})
}

// UnlockSQL returns the statement that undoes one session lock.
func UnlockSQL(id lock.ID, shared bool) string {
	return "SELECT 1 WHERE " + invoke(sessionUnlock, shared, literal(id)) + lock.UnlockTag(id, shared)
}

// UnlockSession undoes one LockSession.
func (Engine) UnlockSession(ctx context.Context, conn lock.Conn, id lock.ID, shared bool) error {
	rows, err := conn.Exec(ctx, UnlockSQL(id, shared))
	if err == nil && rows != 1 {
		return &lock.Failure{Outcome: lock.Lost, Reason: "the server says that this connection does not hold it; behind a transaction pooler use Locker.Do"}
	}
	return err
}

// UnlockAll drops every session lock of conn.
func (Engine) UnlockAll(ctx context.Context, conn lock.Conn) error {
	_, err := conn.Exec(ctx, UnlockAllSQL)
	return err
}

// A hold is a transaction lock in a private, idle transaction, which pins the
// server's connection even behind a pooler.
func holdOpen(expiry time.Duration) string {
	return "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = " +
		strconv.FormatInt(expiry.Milliseconds(), 10) + "; "
}

// HoldAttempt returns the first statement of a hold.
func HoldAttempt(req lock.Request, expiry time.Duration) string {
	return holdOpen(expiry) + attemptOpen + " WHEN " + liftTransactionTimeout + " THEN 0 ELSE CAST(" +
		invoke(xactTry, req.Shared, literal(req.IDs[0])) + " AS int4)" + attemptClose + req.HoldTag()
}

// Hold takes a lock that lasts while conn keeps talking.
func (Engine) Hold(ctx context.Context, conn lock.Conn, req lock.Request, expiry time.Duration) error {
	rows, err := conn.Exec(ctx, HoldAttempt(req, expiry))
	if err != nil {
		return abandon(ctx, conn, err)
	}
	if rows == rowsAcquired {
		return nil
	}
	if err := Rollback(ctx, conn); err != nil {
		return err
	}
	if rows != rowsBusy {
		return refusal(rows)
	}
	return inSlices(req, func(slice lock.Request) error {
		_, err := conn.Exec(ctx, holdOpen(expiry)+liftTimeouts+overKeys(limit(slice), xactLock, slice))
		if err == nil {
			return nil
		}
		return abandon(ctx, conn, waitFailure(err, slice))
	})
}

// Beat succeeds only in a live transaction, which nothing else can take the
// lock from.
func (Engine) Beat(ctx context.Context, conn lock.Conn, _ lock.ID) error {
	_, err := conn.Exec(ctx, beatSQL)
	return err
}

// ReleaseSQL returns the statement that ends a hold.
func ReleaseSQL(id lock.ID) string {
	return RollbackSQL + lock.ReleaseTag(id)
}

// Release ends the hold's transaction.
func (Engine) Release(ctx context.Context, conn lock.Conn, id lock.ID) error {
	_, err := conn.Exec(ctx, ReleaseSQL(id))
	return err
}
