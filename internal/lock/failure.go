package lock

import "errors"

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
)

// Failure is how an engine reports an outcome. The core turns it into the
// error that users see.
type Failure struct { //nolint:errname // It is the counterpart of Request.
	Outcome Outcome
	Aborted bool   // the transaction is over
	Dirty   bool   // the connection may keep a lock or a setting, and must be discarded
	Reason  string // the cause and the fix, where the outcome alone does not say
	Err     error  // the driver's error, if there is one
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
	f, _ := errors.AsType[*Failure](err)
	return f
}

// Is reports whether err is a failure with the given outcome.
func Is(err error, outcome Outcome) bool {
	f := FailureOf(err)
	return f != nil && f.Outcome == outcome
}
