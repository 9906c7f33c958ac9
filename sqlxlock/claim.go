package sqlxlock

import (
	"context"

	"github.com/jmoiron/sqlx"

	"github.com/txlock/txlock/internal/engine"
	"github.com/txlock/txlock/internal/lock"
	"github.com/txlock/txlock/internal/rowlock"
)

// Query selects the rows for [Claim].
type Query struct {
	// SQL is a query as for [Select]. Its LIMIT is the size of a batch. On MySQL
	// and MariaDB it needs one index for its WHERE and ORDER BY together, or one
	// worker locks every row.
	SQL  string
	Args []any
	// Of confines the lock to some of a join's tables, as [Of] does, so that
	// workers do not skip rows for sharing a parent.
	Of []string
}

// Claim is one step of a worker. It begins a READ COMMITTED transaction, locks
// those of query's rows that no other transaction has locked, passes them to fn
// and commits. It returns the number of rows, and with none does not call fn.
// fn must change the rows so that query no longer selects them, and must not
// commit or roll back.
//
// A query with joins or subqueries runs again once it has its locks, so that no
// condition is older than they are. If the query fails on a conflict with another
// worker, Claim starts again; fn is called at most once.
//
// An error from fn rolls back, which frees the rows, and comes back as it is; a
// panic rolls back and goes on. Cancelling ctx does not free the rows under a
// running fn: the transaction rolls back when fn returns. With a ctx from
// [Locker.Transact] on the same database, Claim gives [txlock.ErrNested].
//
// On SQLite workers take turns. On MySQL and MariaDB without txlock's
// middleware, fn must return the errors of its statements: nothing else shows
// that a deadlock has rolled the transaction back.
func Claim[T any](ctx context.Context, db *sqlx.DB, query Query, fn func(tx *sqlx.Tx, rows []T) error) (int, error) {
	const subject lock.Subject = "Claim"
	switch {
	case ctx == nil:
		return 0, subject.Refuse("the context is nil")
	case db == nil || db.DB == nil:
		return 0, subject.Refuse("the *sqlx.DB is nil")
	case fn == nil:
		return 0, subject.Refuse("fn is nil")
	}
	claiming := RowLock{rowlock.Claiming()}
	if len(query.Of) > 0 {
		claiming.lock = rowlock.Claiming(Of(query.Of...))
	}
	find := func(ctx context.Context, tx *sqlx.Tx) (rows []T, err error) {
		err = Select(ctx, tx, &rows, claiming, query.SQL, query.Args...)
		return rows, err
	}
	return rowlock.Claim(ctx, poolOf(db), engine.OfName(db.DriverName()), find, func(_ context.Context, tx *sqlx.Tx, rows []T) error {
		return fn(tx, rows)
	})
}
