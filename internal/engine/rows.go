package engine

import (
	"context"
	"database/sql"
	"errors"

	"github.com/txlock/txlock/internal/engine/mysql"
	"github.com/txlock/txlock/internal/engine/postgres"
	"github.com/txlock/txlock/internal/lock"
)

// HasRowLocks reports whether d locks single rows. If not, a transaction lock
// on any key covers them all.
func HasRowLocks(d lock.Dialect) bool { return d != lock.SQLite }

// RowClause returns d's locking clause for r, and "" if it has no row locks.
func RowClause(d lock.Dialect, r lock.Rows) string {
	switch d.Family() {
	case lock.Postgres:
		return postgres.RowClause(r)
	case lock.MySQL:
		return mysql.RowClause(d, r)
	}
	return ""
}

// LockingCount returns the text that counts the values of column in a table and
// locks its rows: before, then rows, the table and its conditions, the locking
// clause, and after. as is empty, or follows the count to name it. before is
// empty if a plain count serves on d.
func LockingCount(d lock.Dialect, column, as string) (before, rows, after string) {
	switch d.Family() {
	case lock.Postgres:
		return postgres.LockingCount(column, as)
	case lock.MySQL:
		return mysql.LockingCount(column, as)
	}
	return "", "", ""
}

// RowsNeedFlavour reports whether MySQL and MariaDB spell r differently.
func RowsNeedFlavour(r lock.Rows) bool { return mysql.RowsNeedFlavour(r) }

// ClassifyRows is [Classify] for the error of a query that asked for r.
func ClassifyRows(err error, r lock.Rows) *lock.Failure {
	f, family := Classify(err)
	if reported := lock.FailureOf(err); reported != nil {
		copied := *reported
		f = &copied
	}
	if f != nil && f.Outcome == lock.Failed && errors.Is(err, context.DeadlineExceeded) {
		f.Outcome = lock.TimedOut
	}
	switch family {
	case lock.Postgres:
		postgres.RefineRowFailure(f)
	case lock.MySQL:
		mysql.RefineRowFailure(f, r)
	}
	return f
}

// ClaimLevel returns the isolation level at which workers skip each other's
// rows. At REPEATABLE READ they deadlock on InnoDB's gap locks, and fail to
// serialize on PostgreSQL.
func ClaimLevel(d lock.Dialect) sql.IsolationLevel {
	if !HasRowLocks(d) {
		return sql.LevelDefault
	}
	return sql.LevelReadCommitted
}
