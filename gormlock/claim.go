package gormlock

import (
	"context"
	"errors"
	"fmt"

	"gorm.io/gorm"

	"github.com/txlock/txlock/internal/lock"
	"github.com/txlock/txlock/internal/rowlock"
)

// Claim is one step of a worker. It begins a READ COMMITTED transaction, locks
// up to limit of query's rows that no other transaction has locked, passes them
// to fn and commits. It returns the number of rows, and with none does not call
// fn. tx has none of query's conditions. fn must change the rows so that query
// no longer selects them. query is not changed, and may be used again.
//
// A query with joins or subqueries runs again once it has its locks, so that no
// condition is older than they are. If the query fails on a conflict with another
// worker, Claim starts again; fn is called at most once.
//
// An error from fn rolls back, which frees the rows, and comes back as it is; a
// panic rolls back and goes on. Cancelling query's context does not free the
// rows under a running fn. Inside a transaction Claim gives txlock.ErrNested.
//
// For [Of] or [Timeout], put ForUpdate(SkipLocked, …) among query's Scopes.
//
// On MySQL and MariaDB query needs one index for its conditions and its Order
// together, or one worker locks every row. On SQLite workers take turns.
func Claim[T any](query *gorm.DB, limit int, fn func(tx *gorm.DB, rows []T) error) (int, error) {
	const subject lock.Subject = "Claim"
	query = routed(query, new([]T))
	pool, err := poolOf(query, subject)
	switch {
	case errors.Is(err, lock.ErrNested):
		return 0, lock.ErrClaimNested
	case err != nil:
		return 0, err
	case fn == nil:
		return 0, subject.Refuse(nilFunc)
	case limit < 1:
		return 0, subject.Refuse(fmt.Sprintf("the limit is %d; pass at least 1", limit))
	}
	ctx, cancel := withDefaultTimeout(query.Statement.Context, query.DefaultTransactionTimeout)
	defer cancel()
	find := func(ctx context.Context, tx gorm.ConnPool) (rows []T, err error) {
		// Clauses sheds the conditions that a NewDB session hides, and Session copies the rest.
		selecting := query.Clauses().Session(&gorm.Session{Initialized: true})
		selecting.Statement.Context, selecting.Statement.ConnPool = ctx, tx
		// A scope runs after query's own, which could otherwise replace the limit.
		var claim claimQuery
		err = selecting.Scopes(func(db *gorm.DB) *gorm.DB { return claim.lock(db.Limit(limit)) }).Find(&rows).Error
		if claim.sent != nil {
			err = claim.sent.explain(ctx, err)
		}
		return rows, err
	}
	return rowlock.Claim(ctx, pool, familyOf(query), find, func(ctx context.Context, tx gorm.ConnPool, rows []T) error {
		return fn(handleOn(ctx, query, tx), rows)
	})
}

// claimQuery is the query of one Claim. Claim sees that query's error, and can
// explain it afterwards, so GORM may read the rows straight from the driver.
type claimQuery struct {
	sent *lockedQuery // if it does
}

// lock gives db's statement the lock of a Claim, with the further options of
// any ForUpdate(SkipLocked) that it has.
func (c *claimQuery) lock(db *gorm.DB) *gorm.DB {
	r := request{strength: rowlock.Update, opts: []RowOption{SkipLocked}}
	if own, ok := db.Statement.Clauses[forClause].Expression.(request); ok && own.strength == r.strength && own.lock().SkipLocked {
		r = own
	}
	r.claim = c
	attach(db.Statement, r)
	return db
}
