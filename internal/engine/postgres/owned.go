package postgres

import (
	"context"
	"database/sql"
	"strings"

	"github.com/txlock/txlock/internal/driver"
	"github.com/txlock/txlock/internal/lock"
)

var levelSQL = map[sql.IsolationLevel]string{
	sql.LevelDefault:         "",
	sql.LevelReadUncommitted: " ISOLATION LEVEL READ UNCOMMITTED",
	sql.LevelReadCommitted:   " ISOLATION LEVEL READ COMMITTED",
	sql.LevelRepeatableRead:  " ISOLATION LEVEL REPEATABLE READ",
	sql.LevelSnapshot:        " ISOLATION LEVEL REPEATABLE READ",
	sql.LevelSerializable:    " ISOLATION LEVEL SERIALIZABLE",
}

// BeginSQL returns the statement that opens a transaction, and false if
// PostgreSQL has no such level.
func BeginSQL(opts sql.TxOptions) (string, bool) {
	level, ok := levelSQL[opts.Isolation]
	if opts.ReadOnly {
		level += " READ ONLY"
	}
	return "BEGIN" + level, ok
}

// BeginWithAttempt returns one message that opens a transaction at the default
// level and makes the attempt at req. It is not for a connection that [ReachesStandby].
func BeginWithAttempt(readOnly bool, req lock.Request) string {
	begin, _ := BeginSQL(sql.TxOptions{ReadOnly: readOnly})
	return writeFirst + begin + "; " + InlineAttempt(req)
}

// readOnlySQL selects a row on a standby, and lets a proxy send it to one.
const readOnlySQL = "SELECT WHERE current_setting('transaction_read_only') = 'on'"

// ReachesStandby reports whether conn, which is in no transaction, has its reads
// answered by a standby. BEGIN must then be a message of its own. Otherwise Pgpool-II
// begins only on the primary, sends a later SAVEPOINT to both servers, and closes
// the connection when their answers differ.
func ReachesStandby(ctx context.Context, conn driver.Querier) (bool, error) {
	rows, err := conn.Exec(ctx, readOnlySQL)
	return rows != 0, err
}

// ExplainBegin recognises a standby's refusal to begin a READ WRITE or
// SERIALIZABLE transaction, and returns any other error as it is.
func ExplainBegin(err error) error {
	if SQLState(err) == featureNotSupported {
		return &lock.Failure{Outcome: lock.Replica, Err: err}
	}
	return err
}

const activeTransaction = "25001"

// RefusedAfterQuery reports whether err is that of a SET TRANSACTION that came too late.
func RefusedAfterQuery(err error) bool { return SQLState(err) == activeTransaction }

// HasSnapshot reports whether the row count of an attempt in an owned
// transaction shows that [Renew] will have to follow.
func HasSnapshot(rows int64) bool { return rows&rowsStale != 0 }

// LockOwned locks a transaction that the library began, and that it will roll
// back after an error. It goes on from the row count and the error of an attempt
// at req, and returns the request with the keys that are held.
func LockOwned(ctx context.Context, tx driver.Querier, req lock.Request, rows int64, err error) (lock.Request, error) {
	return takeRest(ctx, tx, req, rows, err, func(key lock.Request) error { return wait(ctx, tx, key, req.Blocks()) })
}

// takeRest alternates between waiting for the first busy key and trying the
// keys after it.
func takeRest(ctx context.Context, tx driver.Querier, req lock.Request, rows int64, err error, wait func(lock.Request) error) (lock.Request, error) {
	for taken := 0; ; {
		index := int(rows / rowsPerIndex)
		switch {
		case err != nil:
			return req, failure(ExplainBegin(err))
		case rows&rowsReplica != 0 || taken+index >= max(len(req.IDs), req.Limit):
			return req, refusal(rows)
		case rows&rowsAcquired != 0 && req.Limit > 1:
			req.IDs, req.Limit = candidates(req)[index:index+1], 0
			return req, nil
		case rows&rowsAcquired != 0:
			return req, nil
		}
		taken += index
		key := req.WaitFor(ctx, taken)
		if key.Spent() {
			return req, key.GaveUp(nil)
		}
		err := wait(key)
		if taken++; err != nil || taken == len(req.IDs) {
			return req, err
		}
		rest := req
		rest.IDs = req.IDs[taken:]
		if rows, err = tx.Exec(ctx, InlineAttempt(rest)); err != nil {
			return req, failure(err)
		}
	}
}

// Renew gives a REPEATABLE READ or SERIALIZABLE transaction a snapshot that is
// newer than its locks, which are held. Any statement that takes a lock has taken
// the snapshot already, so session locks carry the keys into a new transaction.
// All of it is one message, which a transaction pooler cannot split between
// connections. Whatever was set with SET LOCAL is lost.
func Renew(ctx context.Context, tx driver.Querier, held lock.Request) error {
	var fresh strings.Builder
	for _, id := range held.IDs {
		fresh.WriteString(freshEntry(id, held.Shared))
	}
	unlock := overKeys("", sessionUnlock, held)
	_, err := tx.Exec(ctx, overKeys("", sessionLock, held)+"; COMMIT AND CHAIN; "+overKeys("", xactLock, held)+"; "+unlock+
		"; SELECT set_config('"+freshSetting+"', '"+fresh.String()+"', true)")
	if err == nil {
		return nil
	}
	// A plain ROLLBACK would hand a pooler its connection back with the
	// session locks on it, so they are dropped with the transaction still open.
	_, undoErr := tx.Exec(ctx, "ROLLBACK AND CHAIN; "+unlock)
	f := failure(err)
	f.Dirty = f.Dirty || undoErr != nil
	return f
}

// LockAndRenew is [LockOwned] and then, if need be, [Renew].
func LockAndRenew(ctx context.Context, tx driver.Querier, req lock.Request, rows int64, err error) error {
	held, err := LockOwned(ctx, tx, req, rows, err)
	if err != nil || !HasSnapshot(rows) {
		return err
	}
	return Renew(ctx, tx, held)
}

// Level returns the isolation level of a transaction that [HasSnapshot].
func Level(ctx context.Context, tx driver.Querier) (sql.IsolationLevel, error) {
	level, err := driver.Text(ctx, tx, "SELECT current_setting('transaction_isolation')")
	if level == "serializable" {
		return sql.LevelSerializable, err
	}
	return sql.LevelRepeatableRead, err
}

const (
	// CommitSQL commits. A bare COMMIT of an aborted transaction rolls back and reports success.
	// SAVEPOINT is the cheapest statement that fails there instead.
	CommitSQL = "SAVEPOINT txlock; COMMIT"
	// RollbackSQL ends a transaction that was opened by hand.
	RollbackSQL = "ROLLBACK"
)

// Commit commits a transaction that was opened by hand. After an error from it
// or from [Rollback], Dirty says whether that may still be open.
func Commit(ctx context.Context, conn driver.Querier) error {
	if _, err := conn.Exec(ctx, CommitSQL); err != nil {
		return Abandon(ctx, conn, err)
	}
	return nil
}

// Rollback rolls back a transaction that was opened by hand.
func Rollback(ctx context.Context, conn driver.Querier) error {
	if _, err := conn.Exec(ctx, RollbackSQL); err != nil {
		return lock.Broken(err)
	}
	return nil
}

// Abandon ends a transaction that was opened by hand, after err.
func Abandon(ctx context.Context, conn driver.Querier, err error) *lock.Failure {
	ctx, stop := lock.WithGrace(ctx)
	defer stop()
	f := failure(err)
	f.Dirty = f.Dirty || Rollback(ctx, conn) != nil
	return f
}
