// Package postgres takes PostgreSQL's advisory locks.
package postgres

import (
	"context"
	"errors"
	"reflect"
	"strings"

	"github.com/txlock/txlock/internal/lock"
)

// Engine is the PostgreSQL engine.
type Engine struct{}

// Shares is true.
func (Engine) Shares() bool { return true }

// HasKeys is true.
func (Engine) HasKeys() bool { return true }

const (
	featureNotSupported  = "0A000"
	invalidText          = "22P02"
	noTransaction        = "25P01"
	inFailedTransaction  = "25P02"
	serializationFailure = "40001"
	deadlockDetected     = "40P01"
	syntaxError          = "42601"
	tooManyConnections   = "53300"
	lockNotAvailable     = "55P03"
	queryCanceled        = "57014"

	connectionClass, shutdownClass = "08", "57P"
)

// serverError returns the code of the server's error in err and the name of the
// routine that raised it, or "".
func serverError(err error) (code, routine string) {
	if err == nil {
		return "", ""
	}
	var coded interface{ SQLState() string } // pgx and lib/pq
	if errors.As(err, &coded) {
		if v := reflect.Indirect(reflect.ValueOf(coded)); v.Kind() == reflect.Struct && v.FieldByName("Routine").Kind() == reflect.String {
			routine = v.FieldByName("Routine").String()
		}
		return coded.SQLState(), routine
	}
	var fields interface{ Field(byte) string } // bun's pgdriver
	if errors.As(err, &fields) {
		return fields.Field('C'), fields.Field('R')
	}
	return "", ""
}

// SQLState returns the code of the server's error in err, or "".
func SQLState(err error) string {
	code, _ := serverError(err)
	return code
}

// Classify explains an error of the server. Every one of them aborts the
// transaction in which it occurs.
func (Engine) Classify(err error) *lock.Failure {
	code, routine := serverError(err)
	if code == "" {
		return nil
	}
	f := &lock.Failure{Aborted: true, Err: err}
	switch code {
	case lockNotAvailable:
		// NOWAIT and lock_timeout share a code; only a timeout is an interrupt.
		f.Outcome = lock.TimedOut
		if routine != "" && routine != "ProcessInterrupts" {
			f.Outcome = lock.Busy
		}
	case deadlockDetected:
		f.Outcome = lock.Deadlock
	case serializationFailure:
		f.Outcome = lock.Serialization
	case inFailedTransaction:
		f.Reason = "an earlier statement failed"
	case invalidText:
		f.Outcome = raisedOutcome(err)
	default:
		f.Unavailable = code == tooManyConnections || strings.HasPrefix(code, connectionClass) || strings.HasPrefix(code, shutdownClass)
	}
	return f
}

// failure explains any error of a statement that the library wrote.
func failure(err error) *lock.Failure {
	f := anyFailure(err)
	if f.Outcome == lock.Failed && SQLState(err) == syntaxError {
		f.Outcome, f.Reason = lock.Unsupported, "this call needs at least PostgreSQL 12, and sends several statements in one text; "+
			"a wrapper must pass that on through ExecContext, and not prepare it"
	}
	return f
}

// anyFailure explains an error that may be of the application's own query.
func anyFailure(err error) *lock.Failure {
	if f := lock.FailureOf(err); f != nil {
		return f
	}
	if f := (Engine{}).Classify(err); f != nil {
		return f
	}
	return lock.Broken(err)
}

// waitFailure explains the error of a statement that waited for req.
func waitFailure(ctx context.Context, err error, req lock.Request) *lock.Failure {
	f := failure(err)
	// A cancellation that is not the caller's is statement_timeout, or a
	// lock_timeout that raced with the grant.
	if state := SQLState(err); state == lockNotAvailable || state == queryCanceled && ctx.Err() == nil {
		f.Outcome = req.GaveUp(nil).Outcome
	}
	return f
}
