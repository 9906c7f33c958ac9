package lease

import (
	"context"
	"database/sql"
	"errors"
	"reflect"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/internal/engine"
	"github.com/txlock/txlock/internal/lock"
)

// Guard checks that token holds the lease on key, and keeps everyone else from
// taking it until tx ends, even if its TTL passes. So what tx writes is
// committed under the lease or not at all. tx must be on the store's database,
// and may have any isolation level.
//
// Rolling back to a savepoint from before Guard can drop the guard without an
// error, and a nested GORM Transaction that fails is such a rollback. Guard
// before the first savepoint, or again after the rollback.
//
// A wrong or expired token gives [txlock.ErrLockLost]. A live lease that tx's
// snapshot is too old to lock gives [txlock.ErrStaleSnapshot]; guarding before
// the first read avoids that. After any error, roll tx back.
func (s *Store) Guard(ctx context.Context, tx txlock.Tx, key txlock.Key, token string) error {
	c, err := s.claim(ctx, key, token)
	if err != nil {
		return err
	}
	if v := reflect.ValueOf(tx); !v.IsValid() || v.Kind() == reflect.Pointer && v.IsNil() {
		return about(key).refuse("the transaction is nil", txlock.ErrNoTransaction)
	}
	if k, ok := keepers.Load(c.Digest); ok {
		c.Late = k.(*keeper).excused()
	}

	t, err := s.guard(ctx, tx, c)
	switch {
	case err == nil:
		return nil
	case errors.Is(err, sql.ErrTxDone):
		return about(key).refuse("the transaction has already been committed or rolled back", txlock.ErrNoTransaction, sql.ErrTxDone)
	case errors.Is(err, lock.ErrSeemsExpired), lock.Is(err, lock.Stale):
		return about(key).report(ctx, s.settle(ctx, t, c, err))
	}
	return about(key).report(ctx, t.explainInTx(err))
}

// guard learns an unknown dialect from tx, which may have the pool's last
// connection.
func (s *Store) guard(ctx context.Context, tx txlock.Tx, c lock.Claim) (*table, error) {
	t := s.known.Load()
	if t == nil {
		call := &lock.Call{Context: ctx, Guess: lock.Postgres}
		t = s.tableIn(call.Guess)
		if err := t.Guard(call, tx, c); !call.Misdirected() {
			return t, err
		}
		t = s.tableIn(call.Actual)
	}
	return t, t.Guard(ctx, tx, c)
}

// settle resolves what an old snapshot left in doubt, on another connection.
// If there is none to be had, the lease counts as lost.
func (s *Store) settle(ctx context.Context, t *table, c lock.Claim, doubt error) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	holds, err := t.Holds(ctx, s.db, c)
	verdict := lock.NoLease()
	switch {
	case err != nil:
		verdict.Reason = "this transaction's snapshot does not show a live lease, and no other connection could check (" + err.Error() + ")"
	case holds && errors.Is(doubt, lock.ErrSeemsExpired):
		return nil
	case holds:
		verdict.Outcome, verdict.Reason = lock.Stale, "the lease is live, but this transaction's snapshot is too old to lock it; call Guard before the first read"
	}
	if f := lock.FailureOf(doubt); f != nil {
		verdict.Aborted, verdict.Err = f.Aborted, f.Err
	}
	return verdict
}

// explainInTx is explain for a statement that cannot be repeated, and whose
// failure may have ended the caller's transaction.
func (t *table) explainInTx(err error) error {
	classified, _ := engine.Classify(err)
	if classified == nil || lock.FailureOf(err) != nil {
		return err
	}
	if f := lock.FailureOf(t.explain(err)); f != nil {
		f.Aborted = classified.Aborted
		return f
	}
	return classified
}
