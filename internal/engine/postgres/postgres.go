// Package postgres takes PostgreSQL's advisory locks.
package postgres

import (
	"errors"

	"github.com/txlock/txlock/internal/lock"
)

// Engine is the PostgreSQL engine.
type Engine struct{}

// Shares is true.
func (Engine) Shares() bool { return true }

// HasKeys is true.
func (Engine) HasKeys() bool { return true }

const (
	lockNotAvailable     = "55P03"
	deadlockDetected     = "40P01"
	serializationFailure = "40001"
	inFailedTransaction  = "25P02"
	queryCanceled        = "57014"
)

type serverError interface {
	error
	SQLState() string
}

// SQLState returns the code of the server's error in err, or "".
func SQLState(err error) string {
	if e, ok := errors.AsType[serverError](err); ok {
		return e.SQLState()
	}
	return ""
}

// Classify explains an error of pgx or lib/pq. Every one of them aborts the
// transaction in which it occurs.
func (Engine) Classify(err error) *lock.Failure {
	f := &lock.Failure{Aborted: true, Err: err}
	switch SQLState(err) {
	case "":
		return nil
	case lockNotAvailable:
		// NOWAIT and lock_timeout share a code; only a timeout is an interrupt.
		f.Outcome = lock.TimedOut
		if routine, ok := lock.ErrorField(err, "", "Routine"); ok && routine.String() != "" && routine.String() != "ProcessInterrupts" {
			f.Outcome = lock.Busy
		}
	case deadlockDetected:
		f.Outcome = lock.Deadlock
	case serializationFailure:
		f.Outcome = lock.Serialization
	case inFailedTransaction:
		f.Reason = "an earlier statement failed"
	}
	return f
}

// failure explains any error of a statement that the library sent.
func failure(err error) *lock.Failure {
	if f := lock.FailureOf(err); f != nil {
		return f
	}
	if f := (Engine{}).Classify(err); f != nil {
		return f
	}
	return &lock.Failure{Aborted: true, Dirty: true, Err: err}
}

// waitFailure explains the error of a wait whose effects have been undone.
func waitFailure(err error, req lock.Request) *lock.Failure {
	state := SQLState(err)
	// A timeout that races with the grant can arrive as a plain cancellation.
	if state == lockNotAvailable || state == queryCanceled && req.Spent() {
		return req.GaveUp(err)
	}
	f := failure(err)
	f.Aborted = false
	return f
}
