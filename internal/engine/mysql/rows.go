package mysql

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/txlock/txlock/internal/driver"
	"github.com/txlock/txlock/internal/lock"
	"github.com/txlock/txlock/internal/sqltext"
)

const (
	forUpdateSQL   = "FOR UPDATE"
	forShareSQL    = "FOR SHARE"
	inShareModeSQL = "LOCK IN SHARE MODE"
)

// RowClause returns the locking clause for r on MySQL or MariaDB. InnoDB has
// no key strengths, and MariaDB has no OF; what stands in for them locks more.
func RowClause(d lock.Dialect, r lock.Rows) string {
	strength := forShareSQL
	if d == lock.MariaDB {
		strength, r.Of = inShareModeSQL, nil
	}
	if !r.Shared() {
		strength = forUpdateSQL
	}
	// A table that OF spares is read from a snapshot, which the query may open
	// before it waits. SKIP LOCKED keeps its OF, or it would skip for a parent.
	if r.Fresh && !r.SkipLocked {
		r.Of = nil
	}
	return strength + r.Modifiers("`")
}

// CountHint keeps MySQL from folding a count over a locking subquery into one
// query again. Its count of a whole table does not report a row that NOWAIT
// failed to lock.
const CountHint = "/*+ NO_MERGE(locked) */ "

// RowsNeedFlavour reports whether MySQL and MariaDB spell r differently.
func RowsNeedFlavour(r lock.Rows) bool { return r.Shared() || r.Of != nil }

// RefineRowFailure adds to f what follows from its being a locking read's in q.
func RefineRowFailure(ctx context.Context, q driver.Querier, f *lock.Failure, r lock.Rows) {
	switch old := TooOldForRows(ctx, q, r, f.Err); {
	case old != nil:
		*f = *old
	case refusedAsReadOnly(f.Err):
		f.Outcome = lock.Replica
	case Number(f.Err) == errLockWaitTimeout:
		if f.Aborted = f.Aborted || timeoutRollsBack(ctx, q); r.NoWait {
			f.Outcome = lock.Busy // MariaDB reports NOWAIT as a timeout.
		}
	}
}

// CheckSnapshot fails if the transaction has a snapshot already, or if the
// locking query may open one before it waits.
func (t *Tx) CheckSnapshot(ctx context.Context, conn driver.Querier, query string) error {
	if !t.HasRead && !sqltext.MayOpenSnapshot(query) {
		return nil
	}
	err := t.checkLevel(ctx, conn)
	if !lock.Is(err, lock.Stale) {
		return err
	}
	cause, fix := "already has a snapshot", "lock before the first read"
	if !t.HasRead {
		cause, fix = "would take its snapshot in a subquery, a stored function or a table that Of spares", "read those in a later query"
	}
	return &lock.Failure{Outcome: lock.Stale, Reason: "this REPEATABLE READ transaction " + cause + ", so it would not see the previous holder's writes; " +
		fix + ", use READ COMMITTED, or leave Fresh out if only the locked rows matter"}
}

// timeoutRollsBack reports whether InnoDB ends a transaction whose wait for a row
// times out. If it just has, the middleware says so in place of the server.
func timeoutRollsBack(ctx context.Context, q driver.Querier) bool {
	setting, err := driver.Text(ctx, q, rollbackOnTimeoutSQL)
	return setting == "1" || errors.Is(err, lock.ErrTxAborted)
}

const (
	errInterrupted = 1317 // also what a time limit gives MySQL's count of a whole table

	// These limit one statement, so that no failure can leave a setting on the
	// connection. MariaDB runs the prefix, and MySQL reads the hint.
	limitPrefix = sqltext.TimeoutsOpen + "%[1]d, innodb_lock_wait_timeout=%[1]d, max_statement_time=%.3[2]f" + sqltext.TimeoutsClose
	limitHint   = "MAX_EXECUTION_TIME(%d)"

	forbidWaitsPrefix = sqltext.TimeoutsOpen + "0, innodb_lock_wait_timeout=0" + sqltext.TimeoutsClose
	shortTableHint    = "SET_VAR(lock_wait_timeout=1)" // MySQL takes no less.
	openTablesSQL     = "SELECT 1 FROM %s LIMIT 0 %s"
)

// FetchWithin runs text, which is query with r's clause, through fetch, and lets
// it wait for locks until r.Timeout has passed.
func FetchWithin(ctx context.Context, tx driver.Tx, r lock.Rows, query *sqltext.Query, text string, fetch func(string) error) error {
	locking, deadline := sqltext.Read(text, lock.MySQL), time.Now().Add(r.Timeout)
	var err error
	for limit := r.Timeout; limit > 0; limit = time.Until(deadline) {
		start := time.Now()
		if err = openForPrepare(ctx, tx, r, query, limit); err == nil {
			err = fetch(limited(locking, max(limit-time.Since(start), 1)))
		}
		switch number, took := Number(err), time.Since(start); {
		case number == errQueryTimeout, number == errStatementTimeout, number == errInterrupted && took >= limit:
		case number == errLockWaitTimeout && took >= time.Second && !timeoutRollsBack(ctx, tx):
			// MySQL's own timeout was the shorter, and no hint can lift it.
		default:
			return err
		}
	}
	if text, possible := withoutWaits(ctx, tx, r, query, locking); possible {
		if err = fetch(text); Number(err) != errLockWaitTimeout && Number(err) != errLockNoWait {
			return err
		}
	}
	return &lock.Failure{Outcome: lock.TimedOut, Err: err}
}

func limited(locking *sqltext.Query, limit time.Duration) string {
	millis := (limit + time.Millisecond - 1).Milliseconds()
	return fmt.Sprintf(limitPrefix, millis/1000+2, float64(millis)/1000) + locking.WithHints(fmt.Sprintf(limitHint, millis))
}

// withoutWaits returns locking in a form that fails where it would wait, if it
// has one that is safe.
func withoutWaits(ctx context.Context, tx driver.Tx, r lock.Rows, query, locking *sqltext.Query) (string, bool) {
	if tx.Dialect(ctx) == lock.MariaDB {
		return forbidWaitsPrefix + locking.Text, !timeoutRollsBack(ctx, tx)
	}
	clause := RowClause(lock.MySQL, r)
	r.NoWait = !r.SkipLocked
	// MySQL's NOWAIT covers neither subqueries nor tables.
	if query.HasSubquery() || query.Check(r) != nil || openTables(ctx, tx, r, query, 50*time.Millisecond) != nil {
		return "", false
	}
	text := locking.WithHints(shortTableHint)
	i := strings.LastIndex(text, clause)
	return text[:i] + RowClause(lock.MySQL, r) + text[i+len(clause):], true
}

// openTables waits, no longer than limit, until a query with r's strength would not
// have to wait for any of query's tables. They then stay open for the transaction.
func openTables(ctx context.Context, q driver.Querier, r lock.Rows, query *sqltext.Query, limit time.Duration) error {
	aliased := make([]string, len(query.Tables()))
	for i, table := range query.Tables() {
		aliased[i] = table + " t" + strconv.Itoa(i)
	}
	clause := RowClause(lock.MariaDB, lock.Rows{Strength: r.Strength}) // MySQL takes this spelling too.
	_, err := q.Exec(ctx, limited(sqltext.Read(fmt.Sprintf(openTablesSQL, strings.Join(aliased, ", "), clause), lock.MySQL), limit))
	return err
}

// openForPrepare opens the tables of a query that has arguments. The driver may
// prepare that, and PREPARE waits for tables without regard to the query's limit.
func openForPrepare(ctx context.Context, q driver.Querier, r lock.Rows, query *sqltext.Query, limit time.Duration) error {
	if !strings.Contains(query.Text, "?") {
		return nil
	}
	switch err := openTables(ctx, q, r, query, limit); Number(err) {
	case 0, errQueryTimeout, errStatementTimeout, errInterrupted, errLockWaitTimeout, errDeadlock:
		return err
	}
	return nil // The query may still run, as when it only reads a table that its user may not lock.
}
