package engine

import (
	"context"
	"database/sql"
	"errors"
	"io"
	"net"
	"strings"
	"time"

	"github.com/txlock/txlock/internal/driver"
	"github.com/txlock/txlock/internal/lock"
)

// Classify explains a driver's error and says which family it comes from. It
// returns nil and zero for any other error.
func Classify(err error) (*lock.Failure, lock.Dialect) {
	for d := lock.Postgres; err != nil && d <= lock.SQLite; d++ {
		if f := engines[d].Classify(err); f != nil {
			return f, d
		}
	}
	return nil, 0
}

// FailureOf returns a copy of the failure that err is, or else a plain one.
func FailureOf(err error) *lock.Failure {
	f := lock.Failure{Err: err}
	if reported := lock.FailureOf(err); reported != nil {
		f = *reported
	}
	f.Unavailable = f.Unavailable || f.Outcome == lock.Failed && isOutage(f.Err)
	return &f
}

// isOutage reports whether err says that the server could not be reached.
func isOutage(err error) bool {
	if err == nil || errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) {
		return false
	}
	if f, _ := Classify(err); f != nil {
		return f.Unavailable
	}
	return errors.As(err, new(net.Error)) || errors.Is(err, driver.ErrRetry) ||
		errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) ||
		// go-sql-driver and pgx have only a text for these.
		hasText(err, "invalid connection") || hasText(err, "conn closed")
}

// Answered reports whether a commit's error is certainly the server's refusal.
func Answered(err error) bool {
	if f, _ := Classify(err); f != nil {
		return !f.Unavailable
	}
	// pgx and lib/pq have only a text for a transaction that had failed earlier.
	return hasText(err, "commit unexpectedly resulted in rollback") || hasText(err, "pq: could not complete operation in a failed transaction")
}

// CommitFailure explains the error of a commit. answered is asked, if need be,
// whether that came from a server that is still there.
func CommitFailure(err error, answered func() bool) *lock.Failure {
	f, _ := Classify(err)
	if f == nil {
		f = &lock.Failure{Err: err}
	}
	if f.Outcome != lock.Serialization && f.Outcome != lock.Deadlock && !answered() {
		return &lock.Failure{Dirty: true, Unavailable: true, Err: err, Reason: "the connection broke during the commit, which may or may not have happened"}
	}
	if f.Aborted = true; f.Outcome == lock.TimedOut {
		// The key was acquired and fn has run, which ErrTimeout would deny.
		f.Outcome = lock.Failed
	}
	return f
}

// EndedByFn returns the failure of a commit that found the transaction ended.
func EndedByFn(err error) *lock.Failure {
	return &lock.Failure{Outcome: lock.NoTransaction, Err: err, Reason: "fn committed or rolled back the transaction; leave that to the library"}
}

func hasText(err error, text string) bool {
	for ; err != nil; err = errors.Unwrap(err) {
		if strings.EqualFold(err.Error(), text) {
			return true
		}
	}
	return false
}

// Explain turns err, which may be nil, into the error of a call made with ctx.
// Unless inTx, no transaction of the caller's is at stake.
func Explain(ctx context.Context, subject lock.Subject, err error, inTx bool, matches ...error) error {
	switch {
	case err == nil:
		return nil
	case inTx && errors.Is(err, sql.ErrTxDone) && !lock.Is(err, lock.NoTransaction):
		return subject.Refuse("the transaction has already been committed or rolled back", lock.ErrNoTransaction, err)
	}
	f := FailureOf(err)
	f.Aborted = f.Aborted && inTx && !errors.Is(f.Err, lock.ErrTxAborted)
	// A call that waits for a holder reports its own timeout, so this one had no answer.
	f.Unavailable = f.Unavailable || f.Outcome == lock.Failed && errors.Is(f.Err, context.DeadlineExceeded)
	// lib/pq reports the end of a context with an error of its own.
	if cause := ctx.Err(); cause != nil && (f.Outcome == lock.Failed || f.Outcome == lock.TimedOut && !lock.Canceled(ctx)) {
		matches, f.Unavailable = append(matches, cause), f.Unavailable && !lock.Canceled(ctx)
	}
	return subject.Explain(f, matches...)
}

const aliveSQL = "SELECT 1"

// Survived reports whether tx outlived a statement that ctx interrupted, which
// depends on how far the statement had got.
func Survived(ctx context.Context, tx driver.Querier) bool {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	_, err := tx.Exec(ctx, aliveSQL)
	return err == nil
}
