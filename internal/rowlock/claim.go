package rowlock

import (
	"context"
	"database/sql"
	"fmt"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/internal/engine"
	"github.com/txlock/txlock/internal/held"
	"github.com/txlock/txlock/internal/lock"
)

// Claiming is the lock of a Claim's query.
var Claiming = New(Update, SkipLocked)

// ErrClaimNested refuses a Claim inside a transaction.
var ErrClaimNested = fmt.Errorf("%w: Claim begins and commits a transaction of its own, so it cannot run inside one; "+
	"select with ForUpdate(SkipLocked) in the transaction that you have", txlock.ErrNested)

// Ender is the part of a transaction that [Claim] uses.
type Ender interface {
	Commit() error
	Rollback() error
}

// Claim runs step in a transaction on db that begin opens, and commits it. step
// selects rows with [Claiming], works on them and returns their number; its
// error comes back as it is. An error or a panic rolls back.
//
// begin's context lasts as long as the transaction, so that cancelling ctx does
// not free the rows under a running step. step's context derives from ctx, and
// marks calls made with it as nested.
func Claim[T Ender](ctx context.Context, db *sql.DB, d lock.Dialect,
	begin func(context.Context, *sql.TxOptions) (T, error), step func(context.Context, T) (int, error),
) (int, error) {
	if held.Transaction(ctx, db) {
		return 0, ErrClaimNested
	}
	if err := unstarted(ctx); err != nil {
		return 0, err
	}
	lifetime, detach := ctx, func() bool { return true }
	if ctx.Done() != nil {
		var cancel context.CancelFunc
		lifetime, cancel = context.WithCancel(context.WithoutCancel(ctx))
		defer cancel()
		detach = context.AfterFunc(ctx, cancel)
	}
	tx, err := begin(lifetime, &sql.TxOptions{Isolation: engine.ClaimLevel(d)})
	if err == nil {
		defer tx.Rollback() //nolint:errcheck // It follows the commit, or an error that says more.
	}
	if !detach() {
		return 0, unstarted(ctx)
	}
	if err != nil {
		return 0, txlock.Classify(err)
	}

	scope := &held.Scope{DB: db, Transaction: true}
	defer scope.End()
	n, err := step(scope.Enter(ctx), tx)
	if err != nil {
		return 0, err
	}
	if err := ctx.Err(); err != nil {
		return 0, txlock.Classify(&lock.Failure{Aborted: true, Err: err})
	}
	if err := tx.Commit(); err != nil {
		return 0, fmt.Errorf("txlock: Claim: commit: %w", txlock.Classify(err))
	}
	return n, nil
}
