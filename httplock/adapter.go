package httplock

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/txlock/txlock"
)

var errNoKey = fmt.Errorf("httplock: the key function returned a zero key or an empty name; return an error to refuse the request "+
	"or ErrSkip to run it unlocked, and for path values wrap the route's handler, not the ServeMux: %w", txlock.ErrInvalidKey)

// Adapter is [Middleware] for a framework whose handlers are not
// [http.Handler]s, or can fail without writing a status. The ginlock and
// echolock modules are built on it. It is safe for concurrent use.
type Adapter struct {
	settings
	begin func(context.Context, txlock.Key) (*transaction, error)
}

// NewAdapter returns an Adapter for one route or group of routes. It panics if
// locker is nil.
func NewAdapter[T any](locker Locker[T], opts ...Option) *Adapter {
	if locker == nil {
		panic("httplock: the locker is nil")
	}
	s := settingsOf(opts)
	return &Adapter{settings: s, begin: func(ctx context.Context, key txlock.Key) (*transaction, error) {
		return begin(ctx, locker, key, s.transact)
	}}
}

// Call is one request as a framework sees it.
type Call struct {
	// Key and KeyErr are what the key function returned.
	Key    txlock.Key
	KeyErr error

	// Next runs the framework's handlers, which must use the writer and the
	// request that it is given. It is called at most once.
	Next http.HandlerFunc

	// Failed reports whether the handlers have failed in the framework's own
	// way, such as by returning an error. It is asked before the commit, and
	// may be nil.
	//
	// True rolls back and sends nothing, so the caller must answer with a
	// failure. If a success had begun, its headers and body are dropped.
	Failed func() bool
}

// Serve runs call.Next in a transaction that holds call.Key, as [Middleware]
// runs a handler. w must send a status when WriteHeader is called.
//
// The result is nil unless Next did not run or its success was not sent. Then
// it is the reason, and the error that Next's writes returned. It needs no
// reporting: Serve has answered it through [OnError], or call.Failed was true.
func (a *Adapter) Serve(w http.ResponseWriter, r *http.Request, call Call) error {
	switch {
	case errors.Is(call.KeyErr, ErrSkip):
		call.Next(w, r)
		return nil
	case call.KeyErr != nil:
		return a.onError.answer(w, r, failure{http.StatusBadRequest, call.KeyErr})
	case !call.Key.Valid():
		return a.onError.answer(w, r, failure{http.StatusInternalServerError, errNoKey})
	default:
		return a.serveLocked(w, r, call)
	}
}

func (a *Adapter) serveLocked(w http.ResponseWriter, r *http.Request, call Call) error {
	ctx, cancelWait := context.WithCancel(r.Context())
	defer cancelWait()
	body := readAhead(r, a.bodies, cancelWait)
	defer body.free(w)

	tx, err := a.begin(ctx, call.Key)
	if refusal := body.endWait(); refusal != nil && r.Context().Err() == nil {
		if err == nil {
			tx.rollback()
		}
		return a.onError.answer(w, r, *refusal)
	}
	if err != nil {
		return a.onError.answer(w, r, lockFailure(r, err))
	}
	// No recover: a panic or Goexit goes on with its own stack.
	defer tx.rollback()

	ctx, cancel := context.WithCancelCause(tx.ctx)
	defer cancel(nil)
	locked := r.WithContext(ctx)
	if body != nil {
		locked.Body = body
	}
	defer func() {
		// The server removes the uploads of its own Request only.
		if form := locked.MultipartForm; form != nil && form != r.MultipartForm {
			_ = form.RemoveAll()
		}
	}()

	res := &response{inner: w, request: r, tx: tx, onError: a.onError, failed: call.Failed, ctx: ctx, cancel: cancel, outer: w.Header().Clone()}
	defer res.scrub()
	call.Next(res.writer(), locked)
	res.finish()
	return res.err
}
