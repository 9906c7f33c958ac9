package txlock

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/txlock/txlock/internal/engine"
	"github.com/txlock/txlock/internal/lock"
)

// The library's errors match these with [errors.Is], and keep the driver's
// error for [errors.As]. What an engine cannot do matches
// [errors.ErrUnsupported].
var (
	// ErrNotAcquired means that the call gave up, and holds none of its keys.
	ErrNotAcquired = errors.New("txlock: lock not acquired")
	// ErrTimeout means that the call gave up after waiting. It also matches
	// ErrNotAcquired.
	ErrTimeout = fmt.Errorf("%w in time", ErrNotAcquired)
	// ErrDeadlock means that the server refused the lock to break a cycle.
	ErrDeadlock = errors.New("txlock: deadlock")
	// ErrTxAborted accompanies any failure that ended the transaction. Nothing
	// in it was or can be committed.
	ErrTxAborted = errors.New("txlock: transaction aborted")
	// ErrNoTransaction means that there is no open transaction to hold the lock.
	ErrNoTransaction = errors.New("txlock: no transaction")
	// ErrNested means that the call could wait for its own caller.
	ErrNested = errors.New("txlock: nested call")
	// ErrStaleSnapshot means that the transaction would not see what the
	// previous holder wrote.
	ErrStaleSnapshot = errors.New("txlock: snapshot is older than the lock")
	// ErrReplica means that the server is a replica, whose locks exclude nobody
	// on the primary.
	ErrReplica = errors.New("txlock: server is a replica")
	// ErrLockLost means that a lock is not, or may no longer be, held.
	ErrLockLost = errors.New("txlock: lock lost")
	// ErrInvalidKey means a zero key, an empty name, or too few or too many keys.
	ErrInvalidKey = errors.New("txlock: invalid key")
)

// lockError is a message with the errors that it matches.
type lockError struct {
	message string
	matches []error
}

func (e *lockError) Error() string   { return e.message }
func (e *lockError) Unwrap() []error { return e.matches }

// newError returns "txlock: subject: reason", which matches the given errors.
func newError(subject, reason string, matches ...error) *lockError {
	if subject != "" {
		subject += ": "
	}
	return &lockError{"txlock: " + subject + reason, matches}
}

// subjectOf names keys in an error.
func subjectOf(keys ...Key) string {
	const shown = 3
	if len(keys) == 0 {
		return "lock"
	}
	names := make([]string, min(len(keys), shown))
	for i := range names {
		names[i] = strconv.Quote(keys[i].String())
	}
	subject := "lock " + strings.Join(names, ", ")
	if len(keys) > shown {
		subject += " and " + strconv.Itoa(len(keys)-shown) + " more"
	}
	return subject
}

func invalidKey(key Key) error {
	return newError(subjectOf(key), "the key is zero or has an empty name; make one with Name, ID, Pair or a Namespace", ErrInvalidKey)
}

var outcomes = [...]struct {
	sentinel error
	reason   string
}{
	lock.Failed:        {},
	lock.Busy:          {ErrNotAcquired, "another session holds the lock"},
	lock.TimedOut:      {ErrTimeout, "timed out waiting for the lock"},
	lock.Deadlock:      {ErrDeadlock, "deadlock; take locks in one order, as XactLockAll does"},
	lock.Serialization: {nil, "serialization failure; run the transaction again"},
	lock.Stale:         {ErrStaleSnapshot, "the snapshot is older than the lock"},
	lock.Replica:       {ErrReplica, "the server is a replica or read-only, so its lock would exclude nobody on the primary; connect to the primary"},
	lock.Unsupported:   {errors.ErrUnsupported, "not supported"},
	lock.Lost:          {ErrLockLost, "the lock was lost"},
}

// explain turns an engine's report into an error.
func explain(subject string, f *lock.Failure) *lockError {
	var (
		parts   []string
		matches []error
	)
	outcome := outcomes[f.Outcome]
	if outcome.sentinel != nil {
		matches = append(matches, outcome.sentinel)
	}
	if f.Reason != "" {
		parts = append(parts, f.Reason)
	} else if outcome.reason != "" {
		parts = append(parts, outcome.reason)
	}
	if f.Err != nil {
		parts, matches = append(parts, f.Err.Error()), append(matches, f.Err)
	}
	reason := strings.Join(parts, ": ")
	if f.Aborted {
		reason, matches = reason+" (the transaction is aborted)", append(matches, ErrTxAborted)
	}
	return newError(subject, reason, matches...)
}

// explainError is explain for any error, or nil, where no transaction of the
// caller's is at stake.
func explainError(subject string, err error) error {
	if err == nil {
		return nil
	}
	f := failureOf(err)
	f.Aborted = false
	return explain(subject, &f)
}

func failureOf(err error) lock.Failure {
	if f := lock.FailureOf(err); f != nil {
		return *f
	}
	return lock.Failure{Err: err}
}

// Classify adds the matching sentinels to a driver's error from the caller's
// own SQL: [ErrNotAcquired] for NOWAIT, [ErrTimeout], [ErrDeadlock],
// [ErrStaleSnapshot], and [ErrTxAborted] where that error ends a transaction.
// Any other error, and nil, comes back as it is.
//
// MariaDB and SQLite do not tell NOWAIT from a timeout; both give ErrTimeout.
func Classify(err error) error {
	if _, done := errors.AsType[*lockError](err); err == nil || done {
		return err
	}
	f := lock.FailureOf(err)
	if f == nil {
		f, _ = engine.Classify(err)
		if f == nil || f.Outcome == lock.Failed && f.Reason == "" {
			return err
		}
	}
	return explain("", f)
}
