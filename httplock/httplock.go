package httplock

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/txlock/txlock"
)

// Locker runs a function in a transaction of type T that holds a key. The
// Lockers of txlock, sqlxlock and gormlock implement it.
type Locker[T any] interface {
	Transact(ctx context.Context, key txlock.Key, fn func(ctx context.Context, tx T) error, opts ...txlock.TransactOption) error
}

// ErrSkip is what a key function returns to let the request through with neither
// a lock nor a transaction. Nothing else does that: a zero key is a failure.
var ErrSkip = errors.New("httplock: skip the lock")

var errNoKey = fmt.Errorf("httplock: the key function returned a zero key or an empty name; return an error to refuse the request "+
	"or ErrSkip to run it unlocked, and for path values wrap the route's handler, not the ServeMux: %w", txlock.ErrInvalidKey)

// Middleware returns a middleware that runs each request in a transaction that
// holds the request's key. The handler runs once, on the request's goroutine,
// whatever [txlock.Retry] the locker has. If the request's context ends, as it
// does when the client leaves, the wait ends or the transaction rolls back.
//
// [http.ServeMux] sets path values only for a route's handler, so wrap that and
// not the mux if key reads them.
//
// A failure is answered with its status text alone, unless [OnError] is given:
//
//   - 400 if key returns an error other than [ErrSkip];
//   - 409 if the key is busy or the wait timed out;
//   - 503 if the request was cancelled;
//   - 500 for the rest: a database failure, a zero key, or a second Middleware
//     on the same database around one handler ([txlock.ErrNested]).
//
// It panics if locker, key or the handler is nil.
func Middleware[T any](locker Locker[T], key func(r *http.Request) (txlock.Key, error), opts ...Option) func(http.Handler) http.Handler {
	if locker == nil {
		panic("httplock: the locker is nil")
	}
	if key == nil {
		panic("httplock: the key function is nil")
	}
	s := settingsOf(opts)
	return func(next http.Handler) http.Handler {
		if f, isFunc := next.(http.HandlerFunc); next == nil || isFunc && f == nil {
			panic("httplock: the handler is nil")
		}
		return &handler[T]{settings: s, locker: locker, key: key, next: next}
	}
}

// Tx returns the transaction that [Middleware] began for the request with this
// context. T is *sql.Tx, *sqlx.Tx or *gorm.DB, as the locker hands out. It
// reports false for another T, outside the middleware, and after [ErrSkip].
//
// The handler must not commit or roll back. Once the response has begun, Tx
// still returns the transaction, whose statements then fail, so that late work
// is never done without the lock.
func Tx[T any](ctx context.Context) (tx T, ok bool) {
	tx, ok = ctx.Value(txKey[T]{}).(T)
	return tx, ok
}

type txKey[T any] struct{}

type handler[T any] struct {
	settings
	locker Locker[T]
	key    func(*http.Request) (txlock.Key, error)
	next   http.Handler
}

func (h *handler[T]) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	switch key, err := h.key(r); {
	case errors.Is(err, ErrSkip):
		h.next.ServeHTTP(w, r)
	case err != nil:
		h.onError.answer(w, r, http.StatusBadRequest, err)
	case !key.Valid():
		h.onError.answer(w, r, http.StatusInternalServerError, errNoKey)
	default:
		h.serveLocked(w, r, key)
	}
}

func (h *handler[T]) serveLocked(w http.ResponseWriter, r *http.Request, key txlock.Key) {
	body := readAhead(r, h.readAhead)
	tx, err := begin(r.Context(), h.locker, key, h.transact)
	if err != nil {
		status := failureStatus(r, err)
		if errors.Is(err, txlock.ErrNotAcquired) {
			status = http.StatusConflict
		}
		h.onError.answer(w, r, status, err)
		return
	}
	// No recover: a panic or Goexit goes on with its own stack.
	defer tx.rollback()

	ctx, cancel := context.WithCancelCause(tx.ctx)
	defer cancel(nil)
	locked := r.WithContext(ctx)
	locked.Body = body
	defer func() {
		// The server removes the uploads of its own Request only.
		if form := locked.MultipartForm; form != nil && form != r.MultipartForm {
			_ = form.RemoveAll()
		}
	}()

	res := &response{inner: w, request: r, tx: tx, onError: h.onError, cancel: cancel, outer: w.Header().Clone()}
	defer res.scrub()
	h.next.ServeHTTP(res.writer(), locked)
	res.finish()
}
