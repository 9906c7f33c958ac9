package txlocktest

import (
	"database/sql/driver"
	"fmt"
	"time"

	"github.com/DATA-DOG/go-sqlmock"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/internal/adapter"
	"github.com/txlock/txlock/internal/lock"
)

// Expectation is an expected lock, which succeeds unless told otherwise. Choose
// its outcome before declaring the next expectation.
type Expectation struct {
	exec    *sqlmock.ExpectedExec
	aborts  bool   // a deadlock ends the caller's transaction
	cleanUp func() // expects what the library sends after a failure
}

// WillBeBusy makes the call fail with [txlock.ErrNotAcquired], or a try
// report false.
func (e *Expectation) WillBeBusy() { e.fail(&lock.Failure{Outcome: lock.Busy}) }

// WillTimeOut makes the call fail at once with [txlock.ErrTimeout].
func (e *Expectation) WillTimeOut() { e.fail(&lock.Failure{Outcome: lock.TimedOut}) }

// WillBeUnavailable makes the call fail with [txlock.ErrUnavailable].
func (e *Expectation) WillBeUnavailable() {
	e.fail(&lock.Failure{Unavailable: true, Reason: "the database did not answer"})
}

// WillDeadlock makes the call fail with [txlock.ErrDeadlock].
func (e *Expectation) WillDeadlock() {
	e.fail(&lock.Failure{Outcome: lock.Deadlock, Aborted: e.aborts})
}

// WillReturnError makes the call fail with an error that matches err.
func (e *Expectation) WillReturnError(err error) { e.fail(&lock.Failure{Err: err}) }

func (e *Expectation) fail(f *lock.Failure) {
	e.exec.WillReturnError(f)
	if e.cleanUp != nil {
		e.cleanUp()
		e.cleanUp = nil
	}
}

// call is an expected call, as its keys and options describe it.
type call struct {
	mock        sqlmock.Sqlmock
	keys        []txlock.Key
	request     lock.Request
	mode        txlock.Mode
	dialect     lock.Dialect
	timeout     txlock.Timeout
	lossTimeout time.Duration
}

func newCall[O txlock.LockerOption](mock sqlmock.Sqlmock, keys []txlock.Key, opts []O) call {
	c := call{mock: mock, keys: keys, dialect: lock.Dialect(dialectOf(mock)), timeout: txlock.Forever, lossTimeout: lock.DefaultLossTimeout}
	for _, opt := range opts {
		switch opt := txlock.LockerOption(opt).(type) {
		case txlock.Mode:
			c.mode = opt
		case txlock.Timeout:
			c.timeout = opt
		case txlock.Dialect:
			c.dialect = lock.Dialect(opt)
		case txlock.Limit:
			c.request.Limit = int(opt)
		case txlock.LossTimeout:
			c.lossTimeout = time.Duration(opt)
		default:
			if fixed, ok := opt.(txlock.TryOption); ok && fixed == txlock.AllowStaleSnapshot {
				c.request.AllowStale = true
			}
		}
	}
	for _, key := range keys {
		if !key.Valid() {
			panic("txlocktest: an invalid key never reaches the database, so it needs no expectation")
		}
		c.request.IDs = append(c.request.IDs, adapter.Core.ID(key))
	}
	c.request.IDs = lock.Sorted(c.request.IDs)
	if c.request = c.request.On(c.dialect); c.dialect == lock.SQLite {
		c.request.Limit = 1
	}
	c.request.Shared, c.request.Try = c.mode == txlock.Shared, c.timeout <= txlock.NoWait
	return c
}

// expect declares one statement that succeeds.
func (c call) expect(query string, args ...driver.Value) *Expectation {
	return &Expectation{exec: c.mock.ExpectExec(query).WithArgs(args...).WillReturnResult(sqlmock.NewResult(0, 1))}
}

// expectNamed declares a MySQL statement, as the absorber passes it on.
func (c call) expectNamed(tag string) *Expectation {
	return c.expect(namedLockSQL+tag, labelled{tag, c})
}

// labelled is an argument that names the call when sqlmock prints it.
type labelled struct {
	value driver.Value
	call  call
}

func (l labelled) Value() (driver.Value, error) { return l.value, nil }

func (l labelled) String() string {
	return fmt.Sprintf("%v lock on %q", l.call.mode, l.call.keys)
}
