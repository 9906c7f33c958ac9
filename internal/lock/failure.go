package lock

import (
	"context"
	"errors"
	"time"
)

// Outcome is the reason why a lock was not taken or not kept.
type Outcome uint8

// The outcomes of a failed request.
const (
	Failed        Outcome = iota // none of the others
	Busy                         // held, and the request would not wait
	TimedOut                     // held for longer than the request would wait
	Deadlock                     // the server broke a cycle of waiters
	Serialization                // the transaction conflicts with a concurrent one
	Stale                        // the transaction's snapshot is older than the lock
	Replica                      // the server is not the primary
	Unsupported                  // the engine or this way of opening it cannot do that
	Lost                         // a lock that was held is gone
	NoTransaction                // the handle is not in a transaction
	Nested                       // the call would wait for its own caller
	InvalidKey                   // the server cannot take the key
)

// Failure is how an engine, a driver or the scheduler reports an outcome.
// [Subject.Explain] turns it into the error that users see.
type Failure struct { //nolint:errname // It is the counterpart of Request.
	Outcome     Outcome
	Aborted     bool   // the transaction is over
	Dirty       bool   // the connection may keep a lock or a setting, and must be discarded
	Unavailable bool   // the pool or the server did not answer
	Reason      string // the cause and the fix, where the outcome alone does not say
	Err         error  // the driver's error, if there is one

	// SessionLimit is the longest wait that the session's own settings allow, if
	// a wait timed out and they set one.
	SessionLimit time.Duration
}

func (f *Failure) Error() string {
	switch {
	case f.Reason != "":
		return f.Reason
	case f.Err != nil:
		return f.Err.Error()
	}
	return "lock not taken"
}

func (f *Failure) Unwrap() error { return f.Err }

// FailureOf returns the failure in err's chain, or nil.
func FailureOf(err error) *Failure {
	if err == nil {
		return nil
	}
	var f *Failure
	errors.As(err, &f)
	return f
}

// Is reports whether err is a failure with the given outcome.
func Is(err error, outcome Outcome) bool {
	f := FailureOf(err)
	return f != nil && f.Outcome == outcome
}

// Dirty reports whether err leaves a doubt about what its connection holds.
func Dirty(err error) bool {
	f := FailureOf(err)
	return err != nil && (f == nil || f.Dirty)
}

// Broken returns the failure of a statement whose error is not the server's
// answer, so that nothing is known of the connection.
func Broken(err error) *Failure {
	return &Failure{Aborted: true, Dirty: true, Err: err}
}

// Interrupted returns the failure of a call that a context's error ended.
func Interrupted(err error) *Failure {
	if errors.Is(err, context.DeadlineExceeded) {
		return &Failure{Outcome: TimedOut, Err: err}
	}
	return &Failure{Err: err}
}

// StaleAdvice says how to avoid a snapshot that is older than a lock.
func StaleAdvice(inTransact bool, otherwise string) string {
	if inTransact {
		return "give this key to TransactAll with the others, use READ COMMITTED, or pass AllowStaleSnapshot if the lock guards no reads"
	}
	return otherwise + "use Locker.Transact or READ COMMITTED, or pass AllowStaleSnapshot if the lock guards no reads"
}
