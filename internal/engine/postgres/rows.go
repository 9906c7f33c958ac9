package postgres

import (
	"context"
	"fmt"
	"time"

	"github.com/txlock/txlock/internal/driver"
	"github.com/txlock/txlock/internal/lock"
)

var strengthSQL = [...]string{
	lock.Update:      "FOR UPDATE",
	lock.NoKeyUpdate: "FOR NO KEY UPDATE",
	lock.Share:       "FOR SHARE",
	lock.KeyShare:    "FOR KEY SHARE",
}

// RowClause returns the locking clause for r.
func RowClause(r lock.Rows) string { return strengthSQL[r.Strength] + r.Modifiers(`"`) }

const readOnlyTransaction = "25006"

// RefineRowFailure adds to f what follows from its being a locking read's.
func RefineRowFailure(f *lock.Failure) {
	if SQLState(f.Err) == readOnlyTransaction {
		f.Outcome = lock.Replica
	}
}

// snapshotPerStatementSQL selects a row at READ COMMITTED and READ UNCOMMITTED.
const snapshotPerStatementSQL = "SELECT 1 WHERE current_setting('transaction_isolation') LIKE 'read %' AND " + onPrimary

// CheckSnapshot fails unless each statement of q's transaction has a new snapshot.
func CheckSnapshot(ctx context.Context, q driver.Querier) error {
	rows, err := q.Exec(ctx, snapshotPerStatementSQL)
	if err != nil || rows == 1 {
		return err
	}
	return &lock.Failure{Outcome: lock.Stale, Reason: "a REPEATABLE READ or SERIALIZABLE transaction takes its snapshot before it gets the lock, " +
		"so it would not see the previous holder's writes; use READ COMMITTED, or leave Fresh out if only the locked rows matter"}
}

// Row locks and local settings survive RELEASE, and ROLLBACK TO undoes both.
const (
	rowsOpenSQL = "SAVEPOINT txlock_rows; SELECT set_config('txlock.lock_timeout', current_setting('lock_timeout'), true), " +
		"set_config('txlock.statement_timeout', current_setting('statement_timeout'), true); "
	rowsCloseSQL = "SELECT set_config('lock_timeout', current_setting('txlock.lock_timeout'), true), " +
		"set_config('statement_timeout', current_setting('txlock.statement_timeout'), true); RELEASE SAVEPOINT txlock_rows"
	rowsUndoSQL = "ROLLBACK TO SAVEPOINT txlock_rows; RELEASE SAVEPOINT txlock_rows"

	// A shorter statement_timeout of the application's stays in force.
	limitStatementSQL = "SELECT set_config('lock_timeout', '0', true), set_config('statement_timeout', " +
		"CASE WHEN CAST(current_setting('statement_timeout') AS interval) BETWEEN '1 ms' AND '%[1]d ms' " +
		"THEN current_setting('statement_timeout') ELSE '%[1]d' END, true)"
	forbidWaitsSQL = "SELECT set_config('lock_timeout', '1', true)"
)

// FetchWithin runs a locking query through fetch, and lets it wait for locks
// until limit has passed. A failure leaves the transaction as it was.
func FetchWithin(ctx context.Context, q driver.Querier, limit time.Duration, fetch func() error) error {
	start := time.Now()
	canceled := func(err error) bool { return SQLState(err) == queryCanceled && ctx.Err() == nil }
	err := inSavepoint(ctx, q, fmt.Sprintf(limitStatementSQL, limit.Milliseconds()), fetch)
	if !canceled(err) || time.Since(start) < limit {
		return err
	}
	err = inSavepoint(ctx, q, forbidWaitsSQL, fetch)
	if f := lock.FailureOf(err); f != nil && canceled(err) {
		f.Outcome = lock.TimedOut // The timeout raced with the grant.
	}
	return err
}

// inSavepoint calls fetch under the settings that settingsSQL makes.
func inSavepoint(ctx context.Context, q driver.Querier, settingsSQL string, fetch func() error) error {
	if _, err := q.Exec(ctx, rowsOpenSQL+settingsSQL); err != nil {
		return err
	}
	err := fetch()
	if err == nil {
		if _, err = q.Exec(ctx, rowsCloseSQL); err == nil {
			return nil
		}
	}
	// The connection may have outlived ctx, and must not keep the settings.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), lock.Grace)
	defer cancel()
	_, undoErr := q.Exec(ctx, rowsUndoSQL)
	if undoErr == nil {
		// After the rollback Pgpool-II would send reads to a standby again.
		_, undoErr = q.Exec(ctx, onPrimarySQL)
	}
	if undoErr == nil && SQLState(err) == "" && lock.FailureOf(err) == nil {
		return err
	}
	f := *anyFailure(err)
	f.Aborted = undoErr != nil
	return &f
}
