package postgres

import (
	"context"
	"database/sql"
	"strconv"
	"strings"
	"time"

	"github.com/txlock/txlock/internal/driver"
	"github.com/txlock/txlock/internal/lock"
)

// confirmSQL fails outside a transaction block.
const confirmSQL = "SAVEPOINT txlock; RELEASE SAVEPOINT txlock"

// Confirm fails unless q is in a transaction.
func (Engine) Confirm(ctx context.Context, q driver.Querier) error {
	_, err := q.Exec(ctx, confirmSQL)
	return explainNoTransaction(err)
}

// preparedSQL selects a row if it comes as a prepared statement, which the server
// then lists as a cursor without a name. No other engine has that view. It is in lower
// case so as not to use up a mock's ExpectExec("SELECT"), which is meant for the lock.
const preparedSQL = "select from pg_catalog.pg_cursors where name = ''"

// Prepares reports whether q prepares its statements, and so cannot pass on several in one text.
func Prepares(ctx context.Context, q driver.Querier) (bool, error) {
	rows, err := q.Exec(ctx, preparedSQL)
	return rows != 0, err
}

// ConfirmApart is Confirm for a q that [Prepares].
func ConfirmApart(ctx context.Context, q driver.Querier) error {
	// No other engine takes this spelling, so a wrong guess leaves nothing open there.
	if _, err := q.Exec(ctx, `SAVEPOINT U&"txlock"`); err != nil {
		return explainNoTransaction(err)
	}
	_, err := q.Exec(ctx, "RELEASE SAVEPOINT txlock")
	return err
}

func explainNoTransaction(err error) error {
	if SQLState(err) == noTransaction {
		return &lock.Failure{Outcome: lock.NoTransaction}
	}
	return err
}

// ConfirmingAttempt is [InlineAttempt] for a handle that may not be in a
// transaction. If it is not, the attempt fails before it takes a lock.
func ConfirmingAttempt(req lock.Request) string {
	return writeFirst + confirmSQL + "; " + InlineAttempt(req)
}

// Lock takes transaction-level advisory locks in the caller's transaction. It
// goes on from the row count and the error of an attempt at req.
func Lock(ctx context.Context, tx driver.Querier, req lock.Request, rows int64, err error) error {
	if s := shapeOf(req); err == nil && rows == 0 && s.omitsReason() {
		rows, err = tx.Exec(ctx, s.checks()+attemptClose)
	}
	switch {
	case err != nil:
		return waitFailure(ctx, explainNoTransaction(err), req)
	case rows == rowsAcquired:
		return nil
	case rows == rowsStale:
		return staleUnlessFresh(ctx, tx, req)
	case rows != 0:
		return refusal(rows)
	case len(req.IDs) == 1 && req.Spent():
		return req.GaveUp(nil)
	}
	return wait(ctx, tx, req, false)
}

// refusal explains a row count that says neither acquired nor busy.
func refusal(rows int64) *lock.Failure {
	if rows&^rowsStale == rowsReplica {
		return &lock.Failure{Outcome: lock.Replica}
	}
	return &lock.Failure{Dirty: true, Reason: "the driver reported " + strconv.FormatInt(rows, 10) + " rows for the lock statement"}
}

// freshSetting lists the keys that the transaction has held since before its
// snapshot, as [freshEntry] writes them.
const freshSetting = "txlock.fresh"

const freshKeysSQL = "SELECT current_setting('" + freshSetting + "', true) WHERE " + onPrimary

// freshEntry names a key in freshSetting. An exclusive holder's entry contains
// the shared one's.
func freshEntry(id lock.ID, shared bool) string {
	if shared {
		return "<" + id.String() + ">"
	}
	return "<" + id.String() + ">x"
}

const staleReason = "a REPEATABLE READ or SERIALIZABLE transaction takes its snapshot before it gets the lock, so it would not see the previous holder's writes; "

// staleUnlessFresh refuses req, unless Transact took its keys.
func staleUnlessFresh(ctx context.Context, tx driver.Querier, req lock.Request) error {
	fresh, err := driver.Text(ctx, tx, freshKeysSQL)
	if err != nil {
		return failure(err)
	}
	for _, id := range req.IDs {
		if !strings.Contains(fresh, freshEntry(id, req.Shared)) {
			return &lock.Failure{Outcome: lock.Stale, Reason: staleReason + lock.StaleAdvice(fresh != "", "")}
		}
	}
	return nil
}

// Locks and SET LOCAL survive RELEASE; ROLLBACK TO undoes both.
const (
	waitOpen = "SAVEPOINT txlock; SELECT set_config('txlock.lock_timeout', current_setting('lock_timeout'), true), " +
		"set_config('txlock.statement_timeout', current_setting('statement_timeout'), true)"
	waitLift  = ", set_config('statement_timeout', '0', true)"
	waitClose = "; SELECT set_config('lock_timeout', current_setting('txlock.lock_timeout'), true), " +
		"set_config('statement_timeout', current_setting('txlock.statement_timeout'), true); RELEASE SAVEPOINT txlock"
	waitUndo = "ROLLBACK TO SAVEPOINT txlock; RELEASE SAVEPOINT txlock"
)

var sessionLimitSQL = "SELECT least(" + millisOf("lock_timeout") + ", " + millisOf("statement_timeout") + ") WHERE " + onPrimary

// wait queues for the keys inside a savepoint, so that giving up leaves the
// transaction as it was. req's limit takes the place of the session's timeouts,
// unless it is only a slice of a wait that has no limit of its own.
func wait(ctx context.Context, tx driver.Querier, req lock.Request, slice bool) error {
	opening, atMost := waitOpen+waitLift, noOtherLimit
	if slice {
		opening, atMost = waitOpen, millisOf("lock_timeout")
	}
	_, err := tx.Exec(ctx, opening+"; "+overKeys(limit(req, atMost), xactLock, req)+waitClose)
	if err == nil {
		return nil
	}
	f := waitFailure(ctx, err, req)
	if SQLState(err) == "" {
		return f
	}
	if _, undoErr := tx.Exec(ctx, waitUndo); undoErr != nil {
		return f
	}
	// After ROLLBACK TO, Pgpool-II would send the caller's next reads to a standby.
	if !req.Owned {
		if _, err := tx.Exec(ctx, onPrimarySQL); err != nil {
			return f
		}
	}
	if f.Aborted = false; slice && f.Outcome == lock.TimedOut {
		var millis sql.NullInt64
		if err := tx.ScanRow(ctx, lock.Statement{SQL: sessionLimitSQL}, &millis); err != nil {
			return failure(err)
		}
		f.SessionLimit = time.Duration(millis.Int64) * time.Millisecond
	}
	return f
}
