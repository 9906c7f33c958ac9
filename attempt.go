package txlock

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"

	"github.com/txlock/txlock/internal/engine"
	"github.com/txlock/txlock/internal/lock"
)

// MaxKeys is the most keys that one call takes. A full lock table fails other
// clients' queries too.
const MaxKeys = 1000

// attempt is one call's bid for its keys, from checking them to the report.
type attempt struct {
	settings
	keys       []Key
	request    lock.Request
	start      time.Time
	byDeadline bool // the context's deadline, not the Timeout, limits the wait
}

// plan checks the call and works out its request. Its errors are final.
func (a *attempt) plan(ctx context.Context) error {
	if ctx == nil {
		return a.refuse("the context is nil")
	}
	if problem := a.problem(); problem != "" {
		return a.refuse(problem)
	}
	if n := len(a.keys); n == 0 || n > MaxKeys {
		return a.refuse(fmt.Sprintf("a call takes from 1 to %d keys, not %d", MaxKeys, n), ErrInvalidKey)
	}
	ids := make([]lock.ID, len(a.keys))
	for i, key := range a.keys {
		if !key.valid {
			return invalidKey(key)
		}
		ids[i] = key.id
	}
	a.request = lock.Request{IDs: lock.Sorted(ids), Shared: a.mode == Shared, Try: a.timeout <= NoWait, AllowStale: a.allowStale}

	a.start = time.Now()
	limit := time.Duration(a.timeout)
	if a.request.Try {
		limit = time.Duration(Forever)
	}
	if deadline, ok := ctx.Deadline(); ok {
		// The server gives up a little early, so that the answer is back in time.
		left := deadline.Sub(a.start)
		left -= min(left/5, 50*time.Millisecond)
		a.byDeadline, limit = left < limit && left <= lock.MaxWait, min(left, limit)
	}
	if limit <= lock.MaxWait {
		a.request.Until = a.start.Add(limit)
	}
	return nil
}

func (a *attempt) refuse(reason string, matches ...error) error {
	return newError(subjectOf(a.keys...), reason, matches...)
}

// expired returns the failure of a call whose context has ended before it
// reached the server, or nil.
func expired(ctx context.Context) error {
	switch err := ctx.Err(); {
	case err == nil:
		return nil
	case errors.Is(err, context.DeadlineExceeded):
		return &lock.Failure{Outcome: lock.TimedOut}
	default:
		return &lock.Failure{Err: err}
	}
}

// conclude turns the result of the bid into the call's error, and reports it.
// inTx says whether the caller has a transaction that a failure can abort.
func (a *attempt) conclude(ctx context.Context, err error, inTx bool) error {
	if err != nil {
		err = a.explain(ctx, err, inTx)
	}
	if a.observer != nil {
		a.observer(ctx, Event{Keys: a.keys, Mode: a.mode, Waited: time.Since(a.start), Outcome: outcomeOf(err), Err: err})
	}
	return err
}

func (a *attempt) explain(ctx context.Context, err error, inTx bool) error {
	if errors.Is(err, sql.ErrTxDone) && inTx {
		return a.refuse("the transaction has already been committed or rolled back", ErrNoTransaction, sql.ErrTxDone)
	}
	if errors.Is(err, ErrTxAborted) && inTx {
		return a.refuse("the server has rolled the transaction back: "+err.Error(), err)
	}
	f := failureOf(err)
	f.Aborted = f.Aborted && inTx
	explained := explain(subjectOf(a.keys...), &f)
	switch cause := ctx.Err(); {
	case f.Outcome == lock.TimedOut && (cause != nil || a.byDeadline && !time.Now().Before(a.request.Until)) && !errors.Is(cause, context.Canceled):
		explained.matches = append(explained.matches, context.DeadlineExceeded)
	case f.Outcome == lock.Failed && cause != nil:
		// lib/pq reports a cancellation with an error of its own.
		explained.matches = append(explained.matches, cause)
	}
	return explained
}

// checkDialect replaces err if it shows that the statements were written for
// another engine than the one that answered.
func checkDialect(guess lock.Dialect, err error) error {
	if err == nil {
		return nil
	}
	f, actual := engine.Classify(err)
	if f == nil || actual == guess.Family() {
		return err
	}
	return wrongDialect(guess, actual, f)
}

func wrongDialect(guess, actual lock.Dialect, f *lock.Failure) error {
	fix := "pass txlock." + actual.String()
	if actual.Family() == lock.MySQL {
		fix += ` and open the database with txlock.Open("mysql", dsn)`
	}
	f.Outcome, f.Reason = lock.Unsupported, fmt.Sprintf("the database is %v, not %v; %s", actual, guess, fix)
	return f
}
