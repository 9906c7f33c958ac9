package lock

import (
	"context"
	"errors"
)

// Call is a context that the driver middleware recognises. It is the only way
// from a *sql.Tx to the connection beneath it, and costs no round trip.
//
// The middleware sets Actual on every Exec, Query, Ping and BeginTx that has a
// Call. If Guess is another family it sends nothing and answers
// [ErrMisdirected]; a Ping it never sends.
type Call struct {
	context.Context

	Guess   Dialect  // the dialect in which the statement is written
	Request *Request // the locks wanted, if any
	Flavour bool     // Actual must tell MariaDB from MySQL, at one query per pool

	Actual Dialect // zero if there is no middleware
	Early  bool    // the request's first statement went with BEGIN,
	Rows   int64   // and this was its row count
}

// ErrMisdirected answers a statement that was written for another engine.
var ErrMisdirected = errors.New("the statement is for another database engine")

type callKey struct{}

// Value makes the call visible through contexts that derive from it.
func (c *Call) Value(key any) any {
	if key == (callKey{}) {
		return c
	}
	return c.Context.Value(key)
}

// Misdirected reports whether the middleware found the guess wrong.
func (c *Call) Misdirected() bool {
	return c.Actual != 0 && c.Actual.Family() != c.Guess.Family()
}

// CallOf returns the call that ctx carries, or nil.
func CallOf(ctx context.Context) *Call {
	c, _ := ctx.Value(callKey{}).(*Call)
	return c
}
