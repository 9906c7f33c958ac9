package httplock

import (
	"context"
	"errors"
	"net/http"

	"github.com/txlock/txlock"
)

// Locker runs a function in a transaction of type T that holds a key. The
// Lockers of txlock, sqlxlock, gormlock and pgxlock implement it.
//
// A T of your own should wrap a *sql.Tx or have a method RowsOpen() bool.
// Otherwise it may always have rows open, and each successful response is held
// back until its handler returns.
type Locker[T any] interface {
	Transact(ctx context.Context, key txlock.Key, fn func(ctx context.Context, tx T) error, opts ...txlock.TransactOption) error
}

// ErrSkip is what a key function returns to let the request through with neither
// a lock nor a transaction. Nothing else does that: a zero key is a failure.
var ErrSkip = errors.New("httplock: skip the lock")

// Middleware returns a middleware that runs each request in a transaction that
// holds the request's key. The handler runs once, on the request's goroutine,
// whatever [txlock.Retry] the locker has. If the request's context ends, as it
// does when the client leaves, the wait ends or the transaction rolls back.
//
// It suits routers whose handlers answer through the [http.ResponseWriter]
// before they return, such as [http.ServeMux] and chi. Do not wrap it for Gin or
// Echo, where a failed request would commit: use ginlock or echolock.
//
// [http.ServeMux] sets path values only for a route's handler, so wrap that and
// not the mux if key reads them.
//
// A failure is answered with its status text alone, unless [OnError] is given:
//
//   - 400 if key returns an error other than [ErrSkip];
//   - 409 if the key is busy or the wait timed out;
//   - 413 if the request waits with a body that is over [WaitingBodies]' limit;
//   - 503 if the pool or the server did not answer ([txlock.ErrUnavailable]),
//     waiting bodies have no more room, or the request was cancelled;
//   - 500 for the rest: a database failure, a zero key, or a second Middleware
//     on the same database around one handler ([txlock.ErrNested]).
//
// It panics if locker, key or the handler is nil.
func Middleware[T any](locker Locker[T], key func(r *http.Request) (txlock.Key, error), opts ...Option) func(http.Handler) http.Handler {
	adapter := NewAdapter(locker, opts...)
	if key == nil {
		panic("httplock: the key function is nil")
	}
	return func(next http.Handler) http.Handler {
		if f, isFunc := next.(http.HandlerFunc); next == nil || isFunc && f == nil {
			panic("httplock: the handler is nil")
		}
		serve := next.ServeHTTP
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			k, err := key(r)
			_ = adapter.Serve(w, r, Call{Key: k, KeyErr: err, Next: serve})
		})
	}
}

// Tx returns the transaction that [Middleware] began for the request with this
// context. T is *sql.Tx, *sqlx.Tx, *gorm.DB or pgx.Tx, as the locker hands out.
// It reports false for another T, outside the middleware, and after [ErrSkip].
//
// The handler must not commit or roll back. Once the response has begun, Tx
// still returns the transaction, whose statements then fail, so that late work
// is never done without the lock.
func Tx[T any](ctx context.Context) (tx T, ok bool) {
	tx, ok = ctx.Value(txKey[T]{}).(T)
	return tx, ok
}

type txKey[T any] struct{}
