// Package driver is what the core needs of a pool, a connection and a
// transaction. Packages sqldriver and pgxdriver implement it, and the engines
// see nothing else of them.
package driver

import (
	"context"
	"database/sql"
	"database/sql/driver"

	"github.com/txlock/txlock/internal/lock"
)

// ErrNoRows is what [Querier.ScanRow] gives for a query that selects nothing.
var ErrNoRows = sql.ErrNoRows

// ErrRetry says, in the error of a connection's first statement, that another
// connection may do better, and that nothing has been done on this one.
var ErrRetry = driver.ErrBadConn

// Querier runs statements.
type Querier interface {
	// Exec returns the row count of the last statement in query. Several
	// statements can share a text only if it has no arguments.
	Exec(ctx context.Context, query string, args ...any) (int64, error)
	// ScanRow scans the first row that s selects.
	ScanRow(ctx context.Context, s lock.Statement, dest ...any) error
}

// Lister is a Querier that can also read several rows.
type Lister interface {
	Querier
	// Query calls each for every row that s selects.
	Query(ctx context.Context, s lock.Statement, each func(Row) error) error
}

// Row is one row of a result.
type Row interface{ Scan(dest ...any) error }

// Pool is an application's pool of connections. Its own statements each run on
// any connection.
type Pool interface {
	Lister

	// Identity is comparable, and equal for all Pools that draw on the same
	// connections.
	Identity() any
	// Limit is the most connections that the pool opens, or 0 for no limit.
	Limit() int
	// InUse counts the connections that anybody has taken.
	InUse() int
	// Idle counts the connections that wait in the pool.
	Idle() int

	// Dialect returns chosen unless the driver contradicts it. If chosen is zero
	// it finds out, from the server if need be.
	Dialect(ctx context.Context, chosen lock.Dialect) (lock.Dialect, error)
	// Acquire waits for a connection.
	Acquire(ctx context.Context) (Conn, error)
}

// Interrupter is a Pool that may know more of its driver.
type Interrupter interface {
	// Interrupts reports whether a statement returns when its context ends, even
	// if the network is silent.
	Interrupts() bool
}

// Conn is one connection, until it is released.
type Conn interface {
	Lister

	// Release gives the connection back. With discard, the session ends, and
	// with it any lock.
	Release(discard bool)
}

// Beginner is a Pool on which the library can run transactions.
type Beginner interface {
	Pool

	// Begin takes a connection and opens a transaction in the application's own
	// way. Unless opts.Request is nil, the transaction holds those locks, and its
	// snapshot is newer than they are. After an error nothing is left open.
	//
	// wait limits the wait for a connection and ctx the statements. Neither
	// affects the transaction once Begin has returned.
	Begin(wait, ctx context.Context, opts TxOptions) (OwnedTx, error)
}

// TxOptions describes a transaction that the library begins.
type TxOptions struct {
	sql.TxOptions

	Dialect lock.Dialect
	Request *lock.Request
	Direct  bool // no proxy reads the SQL, so MySQL's statements may share a message
}

// OwnedTx is a transaction that the library began. Either way to end it also
// releases its connection, and goes on for [lock.Grace] after its context has ended.
type OwnedTx interface {
	// Handle returns what the application's function gets, such as a *sql.Tx.
	Handle() any
	// Commit gives a [*lock.Failure] that is Aborted if the transaction
	// certainly did not commit.
	Commit(ctx context.Context) error
	// Rollback with discard also ends the session.
	Rollback(ctx context.Context, discard bool)
}

// Tx is a handle that the application says is in a transaction.
type Tx interface {
	Querier

	// Lock takes req's locks until the transaction ends, or none of them.
	Lock(ctx context.Context, req lock.Request) error
	// Run makes sure that there is a transaction, and calls send with its
	// dialect. That may be a guess. If the guess proves wrong before anything
	// has been sent, send is called again. Its statements must use its context.
	Run(ctx context.Context, send func(context.Context, lock.Dialect) error) error
	// Dialect returns the exact dialect, which may cost a round trip. If the
	// server does not answer it guesses, and the next statement will say why.
	Dialect(ctx context.Context) lock.Dialect
}

// Run runs s and returns its row count.
func Run(ctx context.Context, q Querier, s lock.Statement) (int64, error) {
	return q.Exec(ctx, s.SQL, s.Args...)
}

// Text returns the one value that query selects, and "" for NULL.
func Text(ctx context.Context, q Querier, query string) (string, error) {
	var text sql.NullString
	err := q.ScanRow(ctx, lock.Statement{SQL: query}, &text)
	return text.String, err
}

// OnConn calls use with a connection of pool, and releases it. use says
// whether to discard it.
func OnConn(ctx context.Context, pool Pool, use func(Conn) (discard bool)) error {
	conn, err := pool.Acquire(ctx)
	if err != nil {
		return err
	}
	discard := true
	defer func() { conn.Release(discard) }()
	discard = use(conn)
	return nil
}

// Leases runs s, which selects the fields of a [lock.LeaseRow].
func Leases(ctx context.Context, q Lister, s lock.Statement) (leases []lock.LeaseRow, err error) {
	err = q.Query(ctx, s, func(row Row) error {
		var r lock.LeaseRow
		err := row.Scan(&r.Key, &r.Name, &r.Fence, &r.Acquired, &r.Expires)
		leases = append(leases, r)
		return err
	})
	return leases, err
}
