package rowlock

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/internal/driver"
	"github.com/txlock/txlock/internal/engine"
	"github.com/txlock/txlock/internal/lock"
	"github.com/txlock/txlock/internal/sqldriver"
	"github.com/txlock/txlock/internal/sqltext"
)

// Statement is a user's query with its lock.
type Statement struct {
	SQL string

	lock    Lock
	dialect lock.Dialect
	query   *sqltext.Query
}

// Statement returns query with l added, or why that would not lock its rows.
func (l Lock) Statement(query *sqltext.Query, d lock.Dialect) (*Statement, error) {
	clause, err := l.Clause(d)
	if err != nil {
		return nil, err
	}
	if err := query.Check(lock.Rows(l)); err != nil {
		return nil, txlock.Classify(err)
	}
	s := &Statement{SQL: query.Text + " " + clause, lock: l, dialect: d, query: query}
	if l.Fresh && engine.HasRowLocks(d) && query.ReadsSeveralTables() && query.IsRandom() {
		return nil, Subject.Refuse("Fresh runs a query with joins or subqueries again, and a random one would select other rows; "+
			"lock the rows in one query, and read the other tables in the next", errors.ErrUnsupported)
	}
	return s, nil
}

// CountStatement is [Lock.Statement], but if query is a plain count, the
// statement locks the counted rows in a subquery.
func (l Lock) CountStatement(query *sqltext.Query, d lock.Dialect) (*Statement, error) {
	count, isCount := query.Count()
	if !isCount || !engine.HasRowLocks(d) {
		return l.Statement(query, d)
	}
	if count.Column == "*" {
		count.Column = "1"
	}
	s, err := l.Statement(sqltext.Read(count.Before+count.Column+" AS counted FROM "+count.From, d), d)
	if err == nil {
		// A limit applies to the one row of the count.
		s.SQL = "SELECT " + engine.CountHint(d) + "count(counted)" + count.Alias + " FROM (" + s.SQL + ") AS locked" + count.Limit
	}
	return s, err
}

// WriteKey stands for SQLite's write lock in errors and to observers.
var WriteKey = txlock.Name("the database's rows")

// WriteTimeout returns how long l waits for SQLite's write lock. SkipLocked
// waits its turn, after which no row is locked: skipping every row would make a
// busy table look empty.
func (l Lock) WriteTimeout() txlock.Timeout {
	switch {
	case l.NoWait:
		return txlock.NoWait
	case l.Timeout > 0:
		return txlock.Timeout(l.Timeout)
	}
	return txlock.Forever
}

// Prepare must precede s in tx. It fails if ctx has ended, and on SQLite it takes
// the write lock.
func (s *Statement) Prepare(ctx context.Context, tx driver.Tx) error {
	if !engine.HasRowLocks(s.dialect) {
		return txlock.XactLock(ctx, sqldriver.Foreign{Tx: tx}, WriteKey, txlock.Dialect(s.dialect), s.lock.WriteTimeout())
	}
	if err := ctx.Err(); err != nil {
		return Subject.Explain(lock.Interrupted(err))
	}
	return nil
}

// Explain adds txlock's sentinels to an error of s in tx. Nil, an error of the
// library's, and one that says nothing about the lock or the transaction, such
// as sql.ErrNoRows, come back as they are.
func (s *Statement) Explain(ctx context.Context, tx driver.Tx, err error) error {
	if err == nil || errors.Is(err, sql.ErrNoRows) || lock.Explained(err) {
		return err
	}
	if cause := ctx.Err(); cause != nil {
		if !errors.Is(err, cause) { // lib/pq has an error of its own for this.
			err = fmt.Errorf("%w: %w", cause, err)
		}
		f := lock.Interrupted(err)
		f.Aborted = !engine.Survived(ctx, tx)
		return Subject.Explain(f)
	}
	f := engine.ClassifyRows(ctx, tx, err, lock.Rows(s.lock))
	switch {
	case f == nil && errors.Is(err, sql.ErrTxDone):
		return engine.Explain(ctx, Subject, err, true)
	case f == nil && (errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) || errors.Is(err, driver.ErrRetry)):
		// The drivers interrupt a query by closing its connection.
		f = lock.Interrupted(err)
		f.Aborted = true
	case f == nil:
		return err
	case f.Outcome == lock.Failed && !f.Aborted:
		return f.Err
	}
	return Subject.Explain(f)
}
