package gormlock

import (
	"context"
	"errors"
	"fmt"

	"gorm.io/gorm"

	"github.com/txlock/txlock/internal/lock"
	"github.com/txlock/txlock/internal/rowlock"
)

var claiming = scope(rowlock.Claiming)

// Claim is one step of a worker. It begins a READ COMMITTED transaction, locks
// up to limit of query's rows that no other transaction has locked, passes them
// to fn and commits. It returns the number of rows, and with none does not call
// fn. tx has none of query's conditions. fn must change the rows so that query
// no longer selects them. query is not changed, and may be used again.
//
// An error from fn rolls back, which frees the rows, and comes back as it is; a
// panic rolls back and goes on. Cancelling query's context does not free the
// rows under a running fn. Inside a transaction Claim gives txlock.ErrNested.
//
// On MySQL and MariaDB query's Order needs an index, or one worker locks every
// row. On SQLite workers take turns.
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
	// A scope runs after query's own, which could otherwise replace the limit.
	batch := func(db *gorm.DB) *gorm.DB { return db.Limit(limit) }
	return rowlock.Claim(ctx, pool, familyOf(query), func(ctx context.Context, inner gorm.ConnPool) (int, error) {
		tx := handleOn(ctx, query, inner)
		// Clauses sheds the conditions that a NewDB session hides, and Session copies the rest.
		selecting := query.Clauses().Session(&gorm.Session{Initialized: true})
		selecting.Statement.Context, selecting.Statement.ConnPool = ctx, tx.Statement.ConnPool
		var rows []T
		if err := claiming(selecting).Scopes(batch).Find(&rows).Error; err != nil || len(rows) == 0 {
			return 0, err
		}
		return len(rows), fn(tx, rows)
	})
}
