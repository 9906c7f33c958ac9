package sqlxlock

import (
	"context"
	"errors"
	"fmt"

	"github.com/jmoiron/sqlx"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/internal/rowlock"
)

// RowLock is a lock for [Select] and [Get]. It is immutable, so one value can
// serve any number of queries.
type RowLock struct{ lock rowlock.Lock }

// RowOption is [NoWait], [SkipLocked] or [Of].
type RowOption = rowlock.Option

const (
	// NoWait gives [txlock.ErrNotAcquired] at once if a row is locked. On
	// PostgreSQL that ends the transaction, and matches [txlock.ErrTxAborted].
	NoWait = rowlock.NoWait
	// SkipLocked leaves locked rows out of the result. SQLite has one lock for
	// all rows, so there the query waits its turn and then skips nothing.
	SkipLocked = rowlock.SkipLocked
)

// Of confines the lock to some of a join's tables, each given by its alias if
// it has one, else by its name without the schema. MariaDB and SQLite lock the
// other tables' rows too.
func Of(tables ...string) RowOption { return rowlock.Of(tables...) }

// ForUpdate excludes every other lock on the rows, and every write.
func ForUpdate(opts ...RowOption) RowLock { return RowLock{rowlock.New(rowlock.Update, opts...)} }

// ForNoKeyUpdate is [ForUpdate], but on PostgreSQL it admits [ForKeyShare], and
// so the insertion of rows that refer to the locked ones.
func ForNoKeyUpdate(opts ...RowOption) RowLock {
	return RowLock{rowlock.New(rowlock.NoKeyUpdate, opts...)}
}

// ForShare excludes writes, and admits other shared locks except on SQLite.
// On MySQL and MariaDB a query that a secondary index answers by itself locks
// only the index's entries, so the rows' other columns can still change.
func ForShare(opts ...RowOption) RowLock { return RowLock{rowlock.New(rowlock.Share, opts...)} }

// ForKeyShare is [ForShare], but on PostgreSQL it admits [ForNoKeyUpdate], and
// so updates that leave the rows' keys alone.
func ForKeyShare(opts ...RowOption) RowLock { return RowLock{rowlock.New(rowlock.KeyShare, opts...)} }

// Select is tx.SelectContext that locks the selected rows until tx ends. query
// is one SELECT with no locking clause, in the driver's own placeholders; a
// closing semicolon or comment is dropped. On SQLite the lock is the database's
// write lock.
//
// A query in which the lock would miss rows is not sent, and gives
// [errors.ErrUnsupported] with the fix: a WITH query in FROM, a UNION, no table,
// a subquery in FROM or a COUNT with [NoWait] on MySQL and MariaDB, or DISTINCT,
// GROUP BY or an aggregate on PostgreSQL. Subqueries elsewhere are fine, but
// their rows are not locked.
//
// The server's lock wait timeout and ctx's deadline give [txlock.ErrTimeout],
// and a deadlock [txlock.ErrDeadlock]. Any failure that ends tx also matches
// [txlock.ErrTxAborted], as the end of ctx during the query does.
func Select(ctx context.Context, tx *sqlx.Tx, dest any, lock RowLock, query string, args ...any) error {
	return run(ctx, tx, lock.lock, query, func(ctx context.Context, locking string) error {
		return tx.SelectContext(ctx, dest, locking, args...)
	})
}

// Get is [Select] for one row, as tx.GetContext. No row gives sql.ErrNoRows
// itself, and does not keep others from inserting one: lock a key for that.
func Get(ctx context.Context, tx *sqlx.Tx, dest any, lock RowLock, query string, args ...any) error {
	return run(ctx, tx, lock.lock, query, func(ctx context.Context, locking string) error {
		return tx.GetContext(ctx, dest, locking, args...)
	})
}

var (
	errNilContext = errors.New("txlock: row lock: the context is nil")
	errNilTx      = fmt.Errorf("%w: the *sqlx.Tx is nil; begin one with db.BeginTxx", txlock.ErrNoTransaction)
)

func run(ctx context.Context, tx *sqlx.Tx, l rowlock.Lock, query string, send func(context.Context, string) error) error {
	switch {
	case ctx == nil:
		return errNilContext
	case tx == nil || tx.Tx == nil:
		return errNilTx
	}
	return l.Query(ctx, tx.Tx, tx.DriverName(), query, send)
}
