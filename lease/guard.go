package lease

import (
	"context"
	"database/sql"
	"errors"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/internal/driver"
	"github.com/txlock/txlock/internal/engine"
	"github.com/txlock/txlock/internal/lock"
	"github.com/txlock/txlock/internal/sqldriver"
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
	t := s.known.Load()
	var dialect lock.Dialect
	if t != nil {
		dialect = t.dialect
	}
	inner := sqldriver.TxOf(tx, dialect)
	if inner == nil {
		return about(key).Refuse("the transaction is nil", txlock.ErrNoTransaction)
	}
	if k, ok := keepers.Load(c.Digest); ok {
		c.Late = k.(*keeper).excused()
	}

	if err := ctx.Err(); err != nil {
		return report(ctx, about(key), err)
	}

	// An unknown dialect is learnt from tx, which may have the pool's last connection.
	err = inner.Run(ctx, func(ctx context.Context, d lock.Dialect) error {
		if dialect == 0 {
			t = s.tableIn(d)
		}
		return t.explainInTx(t.Guard(ctx, inner, c))
	})
	switch {
	case err == nil:
		return nil
	case errors.Is(err, lock.ErrSeemsExpired), lock.Is(err, lock.Stale):
		err = s.settle(ctx, t, c, err)
	case ctx.Err() != nil && !errors.Is(err, sql.ErrTxDone):
		err = interrupted(ctx, inner, err)
	}
	return report(ctx, about(key), err)
}

// interrupted explains a guard that ctx ended. The drivers do that by closing the
// connection, unless the statement had not yet been sent.
func interrupted(ctx context.Context, tx driver.Tx, err error) error {
	f := engine.FailureOf(err)
	f.Aborted = !engine.Survived(ctx, tx)
	return f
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
