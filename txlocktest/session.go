package txlocktest

import (
	"github.com/DATA-DOG/go-sqlmock"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/internal/engine/postgres"
	"github.com/txlock/txlock/internal/lock"
)

// ExpectDo expects Locker.Do to take key. Go on with fn's statements and
// [ExpectDoRelease], unless the lock is made to fail.
//
// On PostgreSQL no heartbeat is expected. The first is due after a quarter of
// the [txlock.LossTimeout], a second by default, so raise that for a slow fn.
func ExpectDo(mock sqlmock.Sqlmock, key txlock.Key, opts ...txlock.DoOption) *Expectation {
	c := newCall(mock, []txlock.Key{key}, opts)
	e := c.expectLong(postgres.HoldAttempt(c.request, lock.Expiry(c.lossTimeout)), c.request.HoldTag())
	if c.dialect == lock.Postgres {
		e.cleanUp = func() { c.expect(postgres.RollbackSQL) }
	}
	return e
}

// ExpectDoRelease expects Locker.Do to release key after fn. Making it fail
// makes Do give [txlock.ErrLockLost] and close its connection, which ends a
// mock that [New] did not open.
func ExpectDoRelease(mock sqlmock.Sqlmock, key txlock.Key) *Expectation {
	c := newCall[txlock.Option](mock, []txlock.Key{key}, nil)
	id := c.request.IDs[0]
	return c.expectLong(postgres.ReleaseSQL(id), lock.ReleaseTag(id))
}

// ExpectSessionLock expects Session.Lock or Session.TryLock. It compares the
// key and the mode, but not whether the call waits.
func ExpectSessionLock(mock sqlmock.Sqlmock, key txlock.Key, opts ...txlock.SessionOption) *Expectation {
	c := newCall(mock, []txlock.Key{key}, opts)
	return c.expectLong(postgres.SessionAttempt(c.request), c.request.SessionTag())
}

// ExpectSessionUnlock expects Session.Unlock of a lock that was taken with
// opts.
func ExpectSessionUnlock(mock sqlmock.Sqlmock, key txlock.Key, opts ...txlock.SessionOption) *Expectation {
	c := newCall(mock, []txlock.Key{key}, opts)
	id := c.request.IDs[0]
	return c.expectLong(postgres.UnlockSQL(id, c.request.Shared), lock.UnlockTag(id, c.request.Shared))
}

// ExpectSessionUnlockAll expects Session.UnlockAll or Session.Close while the
// session holds a lock. With none held they send nothing. A session from
// SessionOn unlocks each key by itself instead, in the order of Key.Compare.
func ExpectSessionUnlockAll(mock sqlmock.Sqlmock) *Expectation {
	return newCall[txlock.Option](mock, nil, nil).expectLong(postgres.UnlockAllSQL, lock.UnlockAllTag)
}

// expectLong declares a statement of a lock that outlives transactions.
func (c call) expectLong(postgresSQL, mysqlTag string) *Expectation {
	if c.dialect == lock.SQLite {
		panic("txlocktest: SQLite has neither Do nor Session; they fail before they reach the database")
	}
	if c.dialect.Family() == lock.MySQL {
		return c.expectNamed(mysqlTag)
	}
	return c.expect(postgresSQL)
}
