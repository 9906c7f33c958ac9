package lease

import (
	"context"
	"errors"
	"fmt"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/internal/engine"
	"github.com/txlock/txlock/internal/lock"
)

func about(key txlock.Key) lock.Subject { return lock.KeysSubject("lease", key) }

// report turns err, which may be nil, into the error of a call made with ctx.
func report(ctx context.Context, subject lock.Subject, err error) error {
	return engine.Explain(ctx, subject, err, true)
}

// check refuses a call that cannot be made, whatever the database holds.
func (s *Store) check(ctx context.Context, about lock.Subject) error {
	switch {
	case ctx == nil:
		return about.Refuse("the context is nil")
	case s.problem != "":
		return about.Refuse(s.problem)
	}
	return nil
}

// claim checks a call about key, and returns its claim.
func (s *Store) claim(ctx context.Context, key txlock.Key, token string) (lock.Claim, error) {
	if err := s.check(ctx, about(key)); err != nil {
		return lock.Claim{}, err
	}
	if !key.Valid() {
		return lock.Claim{}, about(key).InvalidKey()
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
