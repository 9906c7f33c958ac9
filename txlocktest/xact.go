package txlocktest

import (
	"database/sql/driver"

	"github.com/DATA-DOG/go-sqlmock"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/internal/engine/postgres"
	"github.com/txlock/txlock/internal/engine/sqlite"
	"github.com/txlock/txlock/internal/lock"
)

// ExpectXactLock expects XactLock, WithXactLock or WithXactLockContext of any
// adapter. Like all expectations here, it panics on an invalid key.
//
// On MySQL and MariaDB a key that the transaction already holds is not sent
// again, so leave it out of later expectations.
func ExpectXactLock(mock sqlmock.Sqlmock, key txlock.Key, opts ...txlock.Option) *Expectation {
	return ExpectXactLockAll(mock, []txlock.Key{key}, opts...)
}

// ExpectTryXactLock expects TryXactLock.
func ExpectTryXactLock(mock sqlmock.Sqlmock, key txlock.Key, opts ...txlock.TryOption) *Expectation {
	c := newCall(mock, []txlock.Key{key}, opts)
	c.request.Try = true
	return c.expectXact()
}

// ExpectXactLockAll expects XactLockAll, with the keys in any order.
func ExpectXactLockAll(mock sqlmock.Sqlmock, keys []txlock.Key, opts ...txlock.Option) *Expectation {
	return newCall(mock, keys, opts).expectXact()
}

// ExpectTransact expects Locker.Transact, or a request through httplock, to
// begin and lock. Go on with fn's statements and mock.ExpectCommit or
// mock.ExpectRollback. If the lock is made to fail, the rollback is expected
// for you.
func ExpectTransact(mock sqlmock.Sqlmock, key txlock.Key, opts ...txlock.TransactOption) *Expectation {
	return ExpectTransactAll(mock, []txlock.Key{key}, opts...)
}

// ExpectTransactAll is [ExpectTransact] for Locker.TransactAll.
func ExpectTransactAll(mock sqlmock.Sqlmock, keys []txlock.Key, opts ...txlock.TransactOption) *Expectation {
	mock.ExpectBegin()
	c := newCall(mock, keys, opts)
	c.request.Owned, c.request.AllowStale = true, false
	e := c.expectXact()
	e.cleanUp = func() { mock.ExpectRollback() }
	return e
}

func (c call) expectXact() *Expectation {
	if len(c.keys) == 0 {
		panic("txlocktest: a call without keys never reaches the database, so it needs no expectation")
	}
	switch c.dialect.Family() {
	case lock.MySQL:
		return c.expectNamed(c.request.XactTag())
	case lock.SQLite:
		c.mock.ExpectQuery(sqlite.BusyTimeoutSQL).WillReturnRows(sqlmock.NewRows([]string{"timeout"}).AddRow(0))
		return c.expect(sqlite.Attempt(c.request))
	default:
	}
	first := postgres.Attempt(c.request)
	args := make([]driver.Value, len(first.Args))
	for i, arg := range first.Args {
		// The bool says whether there is a limit, as a deadline would be.
		if _, blocks := arg.(bool); blocks {
			args[i] = sqlmock.AnyArg()
		} else {
			args[i] = labelled{arg, c}
		}
	}
	e := c.expect(first.SQL, args...)
	e.aborts = c.timeout == txlock.Forever
	return e
}
