// Package sqldriver implements package driver for database/sql, and has the
// middleware that wraps a database/sql driver.
package sqldriver

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/txlock/txlock/internal/lock"
)

// call is a context that the middleware recognises. database/sql passes each
// statement's context down, which is the only way from a *sql.Tx to the
// connection beneath it, and costs no round trip.
type call struct {
	context.Context

	guess    lock.Dialect // in which the statement is written; it is held back if that is wrong
	exact    bool         // it only asks for the dialect, with MariaDB told from MySQL
	confirm  bool         // it only asks whether there is a transaction
	named    lock.Request // it stands for these locks, on MySQL or a Fake
	rowLock  string       // it asks whether the snapshot would be older than this query's locks
	identify bool         // it asks which database this is
	locked   *beginCall   // it asks whether this is the transaction that took that call's locks
	begin    *beginCall   // it begins a transaction of the library's
	opening  string       // how its latest statement starts

	// The middleware sets the rest.
	actual   lock.Dialect
	fake     Fake  // if that is what answered
	answered bool  // in place of the server,
	err      error // with this result
}

type beginCall struct {
	request    *lock.Request   // the PostgreSQL locks wanted, if any
	direct     *lock.Request   // the MySQL locks that may share its message, if any
	statements context.Context // for those
	reached    func()          // called once the middleware has a connection for it

	// The middleware sets the rest.
	conn             *conn                // on which it began
	statementsBefore uint64               // that conn had been sent by then
	holder           atomic.Pointer[conn] // whose open transaction has the locks
	renewed          bool                 // it has a snapshot, which is newer than they are
}

// sentSQL reports whether the application has sent a statement since the middleware began.
func (b *beginCall) sentSQL() bool { return b.conn.statements.Load() != b.statementsBefore }

// errAnswered ends a query that the middleware did not send.
var errAnswered = errors.New("txlock's middleware answered the statement")

type callKey struct{}

// Value makes the call visible through contexts that derive from it.
func (c *call) Value(key any) any {
	if key == (callKey{}) {
		return c
	}
	return c.Context.Value(key)
}

func callOf(ctx context.Context) *call {
	c, _ := ctx.Value(callKey{}).(*call)
	return c
}

// sending returns ctx's call, if any, and notes the statement that it is about to make.
// A wrapper may send its own with the same context, and those must reach the server. It
// may also add a comment or change the placeholders, so only the start is compared.
func sending(ctx context.Context, query string) *call {
	c := callOf(ctx)
	if c != nil {
		c.opening = query[:min(len(query), len("SELECT 1"))]
	}
	return c
}

// misdirected reports whether the middleware found the guess wrong.
func (c *call) misdirected() bool {
	return c.guess != 0 && c.actual != 0 && c.actual.Family() != c.guess.Family()
}
