package postgres

import (
	"context"

	"github.com/txlock/txlock/internal/lock"
)

// Lock takes transaction-level advisory locks.
func (Engine) Lock(ctx context.Context, tx lock.Conn, req lock.Request) error {
	rows, err := attempt(ctx, tx, req)
	switch {
	case err != nil:
		return failure(err)
	case rows == rowsAcquired:
		return nil
	case rows == rowsStale && req.Owned:
		return lockBeforeSnapshot(ctx, tx, req)
	case rows != rowsBusy:
		return refusal(rows)
	case len(req.IDs) == 1 && req.Spent():
		return req.GaveUp(nil)
	}
	return wait(ctx, tx, req)
}

func attempt(ctx context.Context, tx lock.Conn, req lock.Request) (int64, error) {
	if call := lock.CallOf(ctx); call != nil && call.Early {
		return call.Rows, nil
	}
	first := Attempt(req)
	rows, err := tx.Exec(ctx, first.SQL, first.Args...)
	if s := shapeOf(req); err == nil && rows == rowsBusy && s.terse() {
		return tx.Exec(ctx, s.checks()+attemptClose)
	}
	return rows, err
}

// Locks and SET LOCAL survive RELEASE; ROLLBACK TO undoes both.
const (
	waitOpen  = "SAVEPOINT txlock; SELECT set_config('txlock.lock_timeout', current_setting('lock_timeout'), true); "
	waitClose = "; SELECT set_config('lock_timeout', current_setting('txlock.lock_timeout'), true); RELEASE SAVEPOINT txlock"
	waitUndo  = "ROLLBACK TO SAVEPOINT txlock; RELEASE SAVEPOINT txlock"
)

// wait queues for the keys inside a savepoint, so that giving up leaves the
// transaction as it was.
func wait(ctx context.Context, tx lock.Conn, req lock.Request) error {
	_, err := tx.Exec(ctx, waitOpen+overKeys(limit(req), xactLock, req)+waitClose)
	if err == nil {
		return nil
	}
	if SQLState(err) == "" {
		return failure(err)
	}
	if _, undoErr := tx.Exec(ctx, waitUndo); undoErr != nil {
		return failure(err)
	}
	return waitFailure(err, req)
}

// lockBeforeSnapshot locks an empty REPEATABLE READ or SERIALIZABLE
// transaction. Any statement that waits has taken the snapshot already, so
// session locks carry the keys into a new transaction. All of it is one
// message, which a transaction pooler cannot split between connections.
func lockBeforeSnapshot(ctx context.Context, tx lock.Conn, req lock.Request) error {
	unlock := overKeys("", sessionUnlock, req)
	_, err := tx.Exec(ctx, overKeys(limit(req), xactLock, req)+"; "+overKeys("", sessionLock, req)+
		"; COMMIT AND CHAIN; "+overKeys("", xactLock, req)+"; "+unlock)
	if err == nil {
		return nil
	}
	// A plain ROLLBACK would hand a pooler its connection back with the
	// session locks on it, so they are dropped with the transaction still open.
	if _, undoErr := tx.Exec(ctx, "ROLLBACK AND CHAIN; "+unlock); undoErr != nil {
		f := failure(err)
		f.Dirty = true
		return f
	}
	return waitFailure(err, req)
}
