package postgres

import (
	"context"
	"database/sql"

	"github.com/txlock/txlock/internal/lock"
)

var beginSQL = map[sql.IsolationLevel]string{
	sql.LevelDefault:        "BEGIN; ",
	sql.LevelReadCommitted:  "BEGIN ISOLATION LEVEL READ COMMITTED; ",
	sql.LevelRepeatableRead: "BEGIN ISOLATION LEVEL REPEATABLE READ; ",
	sql.LevelSerializable:   "BEGIN ISOLATION LEVEL SERIALIZABLE; ",
}

const (
	// A bare COMMIT of an aborted transaction rolls back and reports success.
	// SAVEPOINT is the cheapest statement that fails there instead.
	commitSQL = "SAVEPOINT txlock; COMMIT"
	// RollbackSQL ends a transaction that was opened by hand.
	RollbackSQL = "ROLLBACK"
)

// CanBegin reports whether [Begin] knows the level.
func CanBegin(level sql.IsolationLevel) bool { return beginSQL[level] != "" }

// Begin opens a transaction and sends the first statement of call's request
// in the same message. [Engine.Lock] goes on from the answer that it leaves
// in call. The transaction ends with [Commit] or [Rollback]; after an error
// from any of the three, Dirty says whether it may still be open.
func Begin(ctx context.Context, conn lock.Conn, level sql.IsolationLevel, call *lock.Call) error {
	rows, err := conn.Exec(ctx, beginSQL[level]+inlineAttempt(*call.Request))
	if err != nil {
		return abandon(ctx, conn, ExplainBegin(err))
	}
	call.Early, call.Rows = true, rows
	return nil
}

const featureNotSupported = "0A000"

// ExplainBegin recognises a standby's refusal to begin a READ WRITE or
// SERIALIZABLE transaction, and returns any other error as it is.
func ExplainBegin(err error) error {
	if SQLState(err) == featureNotSupported {
		return &lock.Failure{Outcome: lock.Replica, Err: err}
	}
	return err
}

// Commit commits a transaction that [Begin] opened.
func Commit(ctx context.Context, conn lock.Conn) error {
	if _, err := conn.Exec(ctx, commitSQL); err != nil {
		return abandon(ctx, conn, err)
	}
	return nil
}

// Rollback rolls back a transaction that [Begin] opened.
func Rollback(ctx context.Context, conn lock.Conn) error {
	if _, err := conn.Exec(ctx, RollbackSQL); err != nil {
		return &lock.Failure{Aborted: true, Dirty: true, Err: err}
	}
	return nil
}

// abandon ends a transaction that was opened by hand, after err.
func abandon(ctx context.Context, conn lock.Conn, err error) *lock.Failure {
	f := failure(err)
	f.Dirty = f.Dirty || Rollback(ctx, conn) != nil
	return f
}
