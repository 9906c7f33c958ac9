package engine

import (
	"context"
	"database/sql"
	"errors"

	"github.com/txlock/txlock/internal/driver"
	"github.com/txlock/txlock/internal/engine/mysql"
	"github.com/txlock/txlock/internal/engine/postgres"
	"github.com/txlock/txlock/internal/lock"
	"github.com/txlock/txlock/internal/sqltext"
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

// CountHint returns what must follow the SELECT of a count over a locking subquery.
func CountHint(d lock.Dialect) string {
	if d.Family() == lock.MySQL {
		return mysql.CountHint
	}
	return ""
}

// RowQuery is a user's query and its lock.
type RowQuery struct {
	Rows  lock.Rows
	Query *sqltext.Query // without the lock
	SQL   string         // with it
}

// FetchWithin has fetch run q's SQL, or a variant of it, and lets that wait for
// locks no longer than q's Timeout. d must have row locks.
//
// The servers' lock timeouts count for each row anew, and InnoDB's in whole
// seconds, so the limit is put on the whole statement. That also ends a query
// which is only slow. So when the time is up the query has a last run, in which it
// may take any time but may not wait.
func FetchWithin(ctx context.Context, tx driver.Tx, d lock.Dialect, q RowQuery, fetch func(text string) error) error {
	if d == lock.Postgres {
		return postgres.FetchWithin(ctx, tx, q.Rows.Timeout, func() error { return fetch(q.SQL) })
	}
	return mysql.FetchWithin(ctx, tx, q.Rows, q.Query, q.SQL, fetch)
}

// RowsNeedFlavour reports whether MySQL and MariaDB spell r differently.
func RowsNeedFlavour(r lock.Rows) bool { return mysql.RowsNeedFlavour(r) }

// ClassifyRows is [Classify] for the error of a query that asked for r in q.
func ClassifyRows(ctx context.Context, q driver.Querier, err error, r lock.Rows) *lock.Failure {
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
		mysql.RefineRowFailure(ctx, q, f, r)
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
