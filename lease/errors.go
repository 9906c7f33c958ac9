package lease

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/internal/engine"
	"github.com/txlock/txlock/internal/lock"
)

// leaseError is a message with the errors that it matches.
type leaseError struct {
	message string
	matches []error
}

func (e *leaseError) Error() string   { return e.message }
func (e *leaseError) Unwrap() []error { return e.matches }

// subject names a lease or a table in an error.
type subject string

func about(key txlock.Key) subject { return subject("lease " + strconv.Quote(key.String())) }

func (s subject) refuse(reason string, matches ...error) error {
	return &leaseError{"txlock: " + string(s) + ": " + reason, matches}
}

// report turns err, which may be nil, into the error of a call made with ctx.
func (s subject) report(ctx context.Context, err error, matches ...error) error {
	if err == nil {
		return nil
	}
	f := lock.FailureOf(err)
	if f == nil {
		f = &lock.Failure{Err: err}
	}
	if f.Outcome == lock.Failed && ctx.Err() != nil {
		// lib/pq reports a cancellation with an error of its own.
		matches = append(matches, ctx.Err())
	}
	err = txlock.Classify(f)
	return s.refuse(strings.TrimPrefix(err.Error(), "txlock: "), append(matches, err)...)
}

// check refuses a call that cannot be made, whatever the database holds.
func (s *Store) check(ctx context.Context, about subject) error {
	switch {
	case ctx == nil:
		return about.refuse("the context is nil")
	case s.problem != "":
		return about.refuse(s.problem)
	}
	return nil
}

// claim checks a call about key, and returns its claim.
func (s *Store) claim(ctx context.Context, key txlock.Key, token string) (lock.Claim, error) {
	if err := s.check(ctx, about(key)); err != nil {
		return lock.Claim{}, err
	}
	if !key.Valid() {
		return lock.Claim{}, about(key).refuse("the key is zero or has an empty name; make one with Name, ID, Pair or a Namespace", txlock.ErrInvalidKey)
	}
	return lock.Claim{Key: lock.IDOf(key).String(), Digest: lock.Digest(token)}, nil
}

// explain has the engine explain a driver's error, unless another one sent it.
func (t *table) explain(err error) error {
	if err == nil || errors.Is(err, lock.ErrHeld) {
		return err
	}
	if f, actual := engine.Classify(err); f != nil && actual != t.dialect.Family() {
		return &lock.Failure{Outcome: lock.Unsupported, Err: f.Err,
			Reason: fmt.Sprintf("the database is %v, not %v; pass lease.Dialect(txlock.%[1]v)", actual, t.dialect)}
	}
	if lock.FailureOf(err) != nil {
		return err
	}
	return t.Explain(err)
}

func outcomeOf(err error) txlock.Outcome {
	for _, kind := range [...]struct {
		err     error
		outcome txlock.Outcome
	}{
		{nil, txlock.OutcomeAcquired},
		{txlock.ErrTimeout, txlock.OutcomeTimeout},
		{txlock.ErrNotAcquired, txlock.OutcomeBusy},
		{context.Canceled, txlock.OutcomeCanceled},
	} {
		if errors.Is(err, kind.err) {
			return kind.outcome
		}
	}
	return txlock.OutcomeError
}
