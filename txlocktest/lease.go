package txlocktest

import (
	"database/sql/driver"
	"strconv"
	"time"

	"github.com/DATA-DOG/go-sqlmock"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/internal/lock"
	"github.com/txlock/txlock/lease"
)

// LeaseExpectation is an expected call of a [lease.Store], which succeeds
// unless told otherwise.
//
// The functions that return one take the store's options, of which only
// [lease.Table] and [lease.Dialect] matter. Any sqlmock.New() serves every
// dialect. No renewal is expected: the first is due after a third of the TTL.
type LeaseExpectation struct {
	call  leaseCall
	token *leaseArgument
	row   []driver.Value
	exec  *sqlmock.ExpectedExec
	query *sqlmock.ExpectedQuery
}

// ExpectLeaseLock expects Store.Lock or Store.TryLock. The lease has a fresh
// token and the fence 1.
func ExpectLeaseLock(mock sqlmock.Sqlmock, key txlock.Key, opts ...lease.StoreOption) *LeaseExpectation {
	return expectLease(mock, leaseAcquire, leaseClaim(key, 0), opts)
}

// ExpectLeaseDo expects Store.Do to take key. Go on with fn's statements and
// [ExpectLeaseRelease], unless it is made to fail.
func ExpectLeaseDo(mock sqlmock.Sqlmock, key txlock.Key, opts ...lease.StoreOption) *LeaseExpectation {
	return ExpectLeaseLock(mock, key, opts...)
}

// ExpectLeaseOnce expects Store.Once to find its job due. Go on with fn's
// statements, and then [ExpectLeaseOnceDone] if fn succeeds or
// [ExpectLeaseRelease] if it fails. WillBeBusy makes Once skip fn.
func ExpectLeaseOnce(mock sqlmock.Sqlmock, key txlock.Key, opts ...lease.StoreOption) *LeaseExpectation {
	return expectLease(mock, leaseAcquire, leaseClaim(key, time.Hour), opts)
}

// ExpectLeaseOnceDone expects Store.Once to record a successful run.
func ExpectLeaseOnceDone(mock sqlmock.Sqlmock, key txlock.Key, opts ...lease.StoreOption) *LeaseExpectation {
	return expectLease(mock, leaseRelease, leaseClaim(key, time.Hour), opts)
}

// ExpectLeaseExtend expects Store.Extend.
func ExpectLeaseExtend(mock sqlmock.Sqlmock, key txlock.Key, opts ...lease.StoreOption) *LeaseExpectation {
	return expectLease(mock, leaseExtend, leaseClaim(key, 0), opts)
}

// ExpectLeaseGuard expects Store.Guard, in a transaction that has begun.
func ExpectLeaseGuard(mock sqlmock.Sqlmock, key txlock.Key, opts ...lease.StoreOption) *LeaseExpectation {
	return expectLease(mock, leaseGuard, leaseClaim(key, 0), opts)
}

// ExpectLeaseRelease expects Store.Release, or the end of Store.Do.
func ExpectLeaseRelease(mock sqlmock.Sqlmock, key txlock.Key, opts ...lease.StoreOption) *LeaseExpectation {
	return expectLease(mock, leaseRelease, leaseClaim(key, 0), opts)
}

// ExpectLeaseMigrate expects Store.Migrate.
func ExpectLeaseMigrate(mock sqlmock.Sqlmock, opts ...lease.StoreOption) *LeaseExpectation {
	return expectLease(mock, leaseMigrate, lock.Claim{}, opts)
}

// ExpectLeasePrune expects Store.Prune, which finds nothing to delete.
func ExpectLeasePrune(mock sqlmock.Sqlmock, opts ...lease.StoreOption) *LeaseExpectation {
	return expectLease(mock, leasePrune, lock.Claim{}, opts)
}

// ExpectLeaseList expects Store.List, which finds leases.
func ExpectLeaseList(mock sqlmock.Sqlmock, leases []lease.Info, opts ...lease.StoreOption) *LeaseExpectation {
	rows := sqlmock.NewRows([]string{"lock_key", "name", "fence", "acquired_at", "expires_at"})
	for _, l := range leases {
		rows.AddRow(lock.IDOf(l.Key).String(), l.Key.String(), l.Fence, l.Acquired.UnixMicro(), l.Expires.UnixMicro())
	}
	e := expectLease(mock, leaseList, lock.Claim{}, opts)
	e.query.WillReturnRows(rows)
	return e
}

// WithToken makes any other token fail the test; without it, only an empty one
// does. It panics unless the call takes a token.
func (e *LeaseExpectation) WithToken(token string) *LeaseExpectation {
	if e.call != leaseExtend && e.call != leaseGuard && e.call != leaseRelease {
		panic("txlocktest: WithToken is for Extend, Guard and Release")
	}
	*e.token = leaseArgument{lock.Digest(token), "the token given to WithToken"}
	return e
}

// WillHaveFence sets the new lease's fence. It panics unless the call takes a
// lease and fence is positive.
func (e *LeaseExpectation) WillHaveFence(fence int64) {
	if e.call != leaseAcquire || fence <= 0 {
		panic("txlocktest: WillHaveFence is for Lock, TryLock and Do, and a fence is positive")
	}
	e.row[0] = fence
	e.query.WillReturnRows(leaseRows(e.row))
}

// WillBeBusy makes the call fail at once with [txlock.ErrNotAcquired].
func (e *LeaseExpectation) WillBeBusy() { e.fail(&lock.Failure{Outcome: lock.Busy}) }

// WillTimeOut makes the call fail at once with [txlock.ErrTimeout].
func (e *LeaseExpectation) WillTimeOut() { e.fail(&lock.Failure{Outcome: lock.TimedOut}) }

// WillBeUnavailable makes the call fail with [txlock.ErrUnavailable].
func (e *LeaseExpectation) WillBeUnavailable() {
	e.fail(&lock.Failure{Unavailable: true, Reason: "the database did not answer"})
}

// WillBeLost makes the call fail with [txlock.ErrLockLost].
func (e *LeaseExpectation) WillBeLost() { e.fail(lock.NoLease()) }

// WillReturnError makes the call fail with an error that matches err.
func (e *LeaseExpectation) WillReturnError(err error) { e.fail(&lock.Failure{Err: err}) }

func (e *LeaseExpectation) fail(f *lock.Failure) {
	if e.exec != nil {
		e.exec.WillReturnError(f)
	} else {
		e.query.WillReturnError(f)
	}
}

// leaseClaim has only what an expectation checks, and a stand-in for the token.
func leaseClaim(key txlock.Key, period time.Duration) lock.Claim {
	if !key.Valid() {
		panic("txlocktest: an invalid key never reaches the database, so it needs no expectation")
	}
	return lock.Claim{Key: lock.IDOf(key).String(), Name: "lease " + strconv.Quote(key.String()), Digest: "token", Period: period}
}

// expectLease declares the statements of call. The last decides its outcome.
func expectLease(mock sqlmock.Sqlmock, call leaseCall, c lock.Claim, opts []lease.StoreOption) *LeaseExpectation {
	dialect, table := lock.Dialect(dialectOf(mock)), lock.DefaultLeaseTable
	for _, opt := range opts {
		switch opt := opt.(type) {
		case lease.Dialect:
			dialect = lock.Dialect(opt)
		case lease.Table:
			table = string(opt)
		}
	}
	e := &LeaseExpectation{call: call, token: &leaseArgument{label: "any token that is not empty"}}
	for _, step := range recordLease(dialect, table, call, c) {
		args := make([]driver.Value, len(step.Args))
		for i, arg := range step.Args {
			switch arg {
			case c.Key:
				args[i] = &leaseArgument{c.Key, c.Name}
			case c.Digest:
				args[i] = e.token
			default:
				args[i] = sqlmock.AnyArg()
			}
		}
		e.row, e.exec, e.query = step.row, nil, nil
		if step.row == nil && call != leaseList {
			e.exec = mock.ExpectExec(step.SQL).WithArgs(args...).WillReturnResult(sqlmock.NewResult(0, 1))
		} else {
			e.query = mock.ExpectQuery(step.SQL).WithArgs(args...).WillReturnRows(leaseRows(step.row))
		}
	}
	return e
}

func leaseRows(row []driver.Value) *sqlmock.Rows {
	return sqlmock.NewRows(make([]string, len(row))).AddRow(row...)
}

// leaseArgument matches want, or else any token but "", and prints as label.
type leaseArgument struct{ want, label string }

func (a *leaseArgument) Match(v driver.Value) bool {
	return v == a.want || a.want == "" && v != lock.Digest("")
}

func (a *leaseArgument) String() string { return a.label }
