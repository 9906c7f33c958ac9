package lock

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
)

// The sentinels that package txlock exports and documents.
var (
	ErrNotAcquired   = errors.New("txlock: lock not acquired")
	ErrTimeout       = fmt.Errorf("%w in time", ErrNotAcquired)
	ErrUnavailable   = errors.New("txlock: database unavailable")
	ErrDeadlock      = errors.New("txlock: deadlock")
	ErrTxAborted     = errors.New("txlock: transaction aborted")
	ErrNoTransaction = errors.New("txlock: no transaction")
	ErrNested        = errors.New("txlock: nested call")
	ErrStaleSnapshot = errors.New("txlock: snapshot is older than the lock")
	ErrReplica       = errors.New("txlock: server is a replica")
	ErrLockLost      = errors.New("txlock: lock lost")
	ErrInvalidKey    = errors.New("txlock: invalid key")
)

// ErrClaimNested refuses a Claim inside a transaction.
var ErrClaimNested = Subject("Claim").Refuse("it begins and commits a transaction of its own, so it cannot run inside one; "+
	"select with ForUpdate(SkipLocked) in the transaction that you have", ErrNested)

// ErrPanicked is what a tracer is told of a function that did not return.
var ErrPanicked = errors.New("txlock: fn panicked or ended its goroutine")

// unansweredError matches ErrTimeout without matching ErrNotAcquired, which
// ErrTimeout wraps.
type unansweredError struct{}

func (unansweredError) Error() string        { return "txlock: no answer in time" }
func (unansweredError) Is(target error) bool { return target == ErrTimeout }

// Error is every error that the library returns: a message, and the errors
// that it matches.
type Error struct {
	message string
	matches []error
}

func (e *Error) Error() string   { return e.message }
func (e *Error) Unwrap() []error { return e.matches }

// Explained reports whether err is, or wraps, an error of the library's.
func Explained(err error) bool { return errors.As(err, new(*Error)) }

// Subject names what a call is about, such as `lock "payroll"`.
type Subject string

// KeysSubject names keys as the subject of a kind of call, such as "lock".
func KeysSubject[K fmt.Stringer](kind string, keys ...K) Subject {
	const shown = 3
	separator := " "
	for _, key := range keys[:min(len(keys), shown)] {
		kind, separator = kind+separator+strconv.Quote(key.String()), ", "
	}
	if len(keys) > shown {
		kind += " and " + strconv.Itoa(len(keys)-shown) + " more"
	}
	return Subject(kind)
}

// Refuse returns the error "txlock: subject: reason", which matches the given
// errors.
func (s Subject) Refuse(reason string, matches ...error) error {
	if s != "" {
		s += ": "
	}
	return &Error{"txlock: " + string(s) + reason, matches}
}

// InvalidKey returns the error for a key that is not valid.
func (s Subject) InvalidKey() error {
	return s.Refuse("the key is zero or has an empty name; make one with Name, ID, Pair or a Namespace", ErrInvalidKey)
}

var outcomes = [...]struct {
	sentinel error
	reason   string
}{
	Failed:        {},
	Busy:          {ErrNotAcquired, "another session holds the lock"},
	TimedOut:      {ErrTimeout, "timed out waiting for the lock at the server"},
	Deadlock:      {ErrDeadlock, "deadlock; take locks in one order, as XactLockAll does"},
	Serialization: {nil, "serialization failure; run the transaction again"},
	Stale:         {ErrStaleSnapshot, "the snapshot is older than the lock"},
	Replica:       {ErrReplica, "the server is a replica or read-only, so its lock would exclude nobody on the primary; connect to the primary"},
	Unsupported:   {errors.ErrUnsupported, "not supported"},
	Lost:          {ErrLockLost, "the lock was lost"},
	NoTransaction: {ErrNoTransaction, "the handle is outside a transaction, where a lock would end at once; begin one and pass that"},
	Nested:        {ErrNested, "the call would wait for its own caller"},
	InvalidKey:    {ErrInvalidKey, "the server cannot take the key"},
}

// Explain turns f into an error, which also matches the given ones.
func (s Subject) Explain(f *Failure, matches ...error) error {
	outcome := outcomes[f.Outcome]
	switch {
	case f.Unavailable && f.Outcome == TimedOut:
		matches = append(matches, ErrUnavailable, unansweredError{})
	case f.Unavailable:
		matches = append(matches, ErrUnavailable)
	case outcome.sentinel != nil:
		matches = append(matches, outcome.sentinel)
	}
	var parts []string
	if f.Reason != "" {
		parts = append(parts, f.Reason)
	} else if outcome.reason != "" {
		parts = append(parts, outcome.reason)
	}
	if f.Err != nil {
		parts, matches = append(parts, strings.TrimPrefix(f.Err.Error(), "txlock: ")), append(matches, f.Err)
	}
	reason := strings.Join(parts, ": ")
	if f.Aborted {
		reason, matches = reason+" (the transaction is aborted)", append(matches, ErrTxAborted)
	}
	return s.Refuse(reason, matches...)
}

// OutcomeName returns the text of the txlock.Outcome for a call's error.
func OutcomeName(err error) string {
	switch {
	case err == nil:
		return "acquired"
	case errors.Is(err, ErrUnavailable):
		return "unavailable"
	case errors.Is(err, ErrTimeout):
		return "timeout"
	case errors.Is(err, ErrNotAcquired):
		return "busy"
	case errors.Is(err, ErrDeadlock):
		return "deadlock"
	case errors.Is(err, context.Canceled):
		return "canceled"
	}
	return "error"
}
