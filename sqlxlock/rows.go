package sqlxlock

import (
	"context"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/txlock/txlock/internal/rowlock"
)

// RowLock is a lock for [Select] and [Get]. It is immutable, so one value can
// serve any number of queries.
type RowLock struct{ lock rowlock.Lock }

// RowOption is [NoWait], [SkipLocked], [Fresh], [Timeout] or [Of]. The options of
// sqlxlock and gormlock are interchangeable. Those of package txlock are for keys.
type RowOption = rowOption

const (
	// NoWait gives txlock.ErrNotAcquired at once if a row is locked. On PostgreSQL
	// that ends the transaction, and matches txlock.ErrTxAborted, unless the lock
	// also has a [Timeout]. Only that limits a wait for the table.
	NoWait = noWait
	// SkipLocked leaves locked rows out of the result. SQLite has one lock for
	// all rows, so there the query waits its turn and then skips nothing.
	SkipLocked = skipLocked
	// Fresh is for a row that serves as a mutex for other data: what the query
	// joins, and what is read after it, includes the previous holder's writes.
	// Without it that holds only for the locked rows. A query with joins or
	// subqueries runs again once it has its locks.
	//
	// If the transaction's snapshot would be older than the lock, the query is not
	// sent and gives txlock.ErrStaleSnapshot. On MySQL and MariaDB only txlock's
	// middleware can tell, so without that the error is [errors.ErrUnsupported].
	Fresh = fresh
)

// These keep the internal package out of the documentation.
type rowOption = rowlock.Option

const noWait, skipLocked, fresh = rowlock.NoWait, rowlock.SkipLocked, rowlock.Fresh

// Timeout limits the time that the query waits, in total, for rows and for
// tables. Running out gives txlock.ErrTimeout, and leaves the transaction usable
// and its settings as they were. The least limit is a millisecond, and more than
// 24 days is none.
func Timeout(limit time.Duration) RowOption { return rowlock.Timeout(limit) }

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
// GROUP BY or an aggregate on PostgreSQL. So does [SkipLocked] if a subquery
// without a lock picks the rows. Other subqueries are fine, but their rows are not
// locked, and what they say can be older than the lock: see [Fresh].
//
// A [Timeout], the server's own and ctx's deadline give txlock.ErrTimeout, and a
// deadlock txlock.ErrDeadlock. Any failure that ends tx also matches
// txlock.ErrTxAborted, as the end of ctx during the query does.
func Select(ctx context.Context, tx *sqlx.Tx, dest any, lock RowLock, query string, args ...any) error {
	return lockingQuery{lock.lock, query, args, dest, (*sqlx.Tx).SelectContext}.run(ctx, tx)
}

// Get is [Select] for one row, as tx.GetContext. No row gives sql.ErrNoRows
// itself, and does not keep others from inserting one: lock a key for that.
func Get(ctx context.Context, tx *sqlx.Tx, dest any, lock RowLock, query string, args ...any) error {
	return lockingQuery{lock.lock, query, args, dest, (*sqlx.Tx).GetContext}.run(ctx, tx)
}
