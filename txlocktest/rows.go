package txlocktest

import (
	"database/sql/driver"

	"github.com/DATA-DOG/go-sqlmock"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/internal/lock"
	"github.com/txlock/txlock/internal/rowlock"
	"github.com/txlock/txlock/internal/sqltext"
)

// RowOption is an option of sqlxlock's or gormlock's row locks, or [On].
type RowOption = rowOption

// This keeps the internal package out of the documentation.
type rowOption = rowlock.Option

// On names the dialect of a row lock on a mock that [New] did not open. The
// default is PostgreSQL. With sqlx, give sqlx.NewDb the matching driver name:
// "mysql", "mariadb" or "sqlite".
func On(dialect txlock.Dialect) RowOption { return onDialect{dialect: dialect} }

// onDialect is taken out before the options reach a lock.
type onDialect struct {
	RowOption

	dialect txlock.Dialect
}

// ExpectForUpdate expects query with a ForUpdate lock that has exactly these
// options, through sqlxlock or gormlock.
//
// query is what mock.ExpectQuery would take if there were no lock: the whole
// text for the equality matcher, or a regular expression that matches up to the
// end of a word. Put an expression's alternatives in parentheses, and leave out
// a closing $. Where gormlock confines a join's lock to the model's table, pass
// Of with that table. Contradictory options panic.
//
// The options include the defaults of gormlock's plugin. A Timeout matches one of
// any length. Whatever else Timeout and Fresh send needs no expectation, and a
// query is expected once even where a server would run it again.
func ExpectForUpdate(mock sqlmock.Sqlmock, query string, opts ...RowOption) *RowExpectation {
	return expectRows(mock, query, rowlock.Update, opts)
}

// ExpectForNoKeyUpdate is [ExpectForUpdate] for ForNoKeyUpdate.
func ExpectForNoKeyUpdate(mock sqlmock.Sqlmock, query string, opts ...RowOption) *RowExpectation {
	return expectRows(mock, query, rowlock.NoKeyUpdate, opts)
}

// ExpectForShare is [ExpectForUpdate] for ForShare.
func ExpectForShare(mock sqlmock.Sqlmock, query string, opts ...RowOption) *RowExpectation {
	return expectRows(mock, query, rowlock.Share, opts)
}

// ExpectForKeyShare is [ExpectForUpdate] for ForKeyShare.
func ExpectForKeyShare(mock sqlmock.Sqlmock, query string, opts ...RowOption) *RowExpectation {
	return expectRows(mock, query, rowlock.KeyShare, opts)
}

// ExpectClaim expects Claim to begin and to run query, which is written as for
// [ExpectForUpdate]. Go on with fn's statements and mock.ExpectCommit, which
// also ends a Claim that finds no rows, or mock.ExpectRollback. If the query is
// made to fail, the rollback is expected for you.
func ExpectClaim(mock sqlmock.Sqlmock, query string, opts ...RowOption) *RowExpectation {
	mock.ExpectBegin()
	e := expectRows(mock, query, rowlock.Update, append([]RowOption{rowlock.SkipLocked}, opts...))
	e.rollsBack = mock
	return e
}

func expectRows(mock sqlmock.Sqlmock, query string, strength lock.Strength, opts []RowOption) *RowExpectation {
	d := lock.Dialect(dialectOf(mock))
	var lockOpts []RowOption
	for _, opt := range opts {
		if on, ok := opt.(onDialect); ok {
			d = lock.Dialect(on.dialect)
		} else {
			lockOpts = append(lockOpts, opt)
		}
	}
	l := rowlock.New(strength, lockOpts...)
	clause, err := l.Clause(d)
	if err != nil {
		panic("txlocktest: " + err.Error())
	}
	if d == lock.SQLite {
		ExpectXactLock(mock, rowlock.WriteKey, txlock.SQLite, l.WriteTimeout())
	}
	expected := mock.ExpectQuery(sqltext.Read(query, d).Text + " " + clause)
	return &RowExpectation{query: expected.WillReturnRows(sqlmock.NewRows(nil)), dialect: d}
}

// RowExpectation is an expected locking query. Choose its outcome before
// declaring the next expectation.
type RowExpectation struct {
	query     *sqlmock.ExpectedQuery
	dialect   lock.Dialect
	rollsBack sqlmock.Sqlmock // set until a failed Claim's rollback is expected
}

// WithArgs requires these arguments of the query.
func (e *RowExpectation) WithArgs(args ...driver.Value) *RowExpectation {
	e.query.WithArgs(args...)
	return e
}

// WillReturnRows makes the query lock and return rows. The default is none.
func (e *RowExpectation) WillReturnRows(rows *sqlmock.Rows) { e.query.WillReturnRows(rows) }

// WillBeBusy makes the query fail with [txlock.ErrNotAcquired], as NoWait does.
// Like the other outcomes, it matches [txlock.ErrTxAborted] where the real
// engine would end the transaction.
func (e *RowExpectation) WillBeBusy() { e.refuse(lock.Busy) }

// WillTimeOut makes the query fail at once with [txlock.ErrTimeout].
func (e *RowExpectation) WillTimeOut() { e.refuse(lock.TimedOut) }

// WillDeadlock makes the query fail with [txlock.ErrDeadlock].
func (e *RowExpectation) WillDeadlock() { e.refuse(lock.Deadlock) }

func (e *RowExpectation) refuse(outcome lock.Outcome) {
	e.WillReturnError(&lock.Failure{Outcome: outcome, Aborted: e.dialect == lock.Postgres || outcome == lock.Deadlock})
}

// WillReturnError makes the query fail with an error that matches err.
func (e *RowExpectation) WillReturnError(err error) {
	e.query.WillReturnError(err)
	if e.rollsBack != nil {
		e.rollsBack.ExpectRollback()
		e.rollsBack = nil
	}
}
