// Package echolock is a per-request mutex for Echo v4. It runs a handler once,
// in a transaction that holds a key.
//
//	perAccount := echolock.Middleware(locker, func(c echo.Context) (txlock.Key, error) {
//		id, err := strconv.ParseInt(c.Param("id"), 10, 64)
//		return txlock.Namespace("account").ID(id), err
//	})
//	e.POST("/accounts/:id/withdrawals", withdraw, perAccount)
//
// A handler gets its transaction from [httplock.Tx] with c.Request().Context().
// The options, the failures and the moment of commit are those of [httplock].
package echolock

import (
	"errors"
	"net/http"

	"github.com/labstack/echo/v4"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/httplock"
)

// Middleware returns a middleware that runs each request in a transaction that
// holds the request's key. If the key is not taken, it answers as
// [httplock.Middleware] does. The key function may return [httplock.ErrSkip],
// or an [echo.HTTPError] for Echo's error handler to answer.
//
// The transaction ends when the response is first written or the handler
// returns. It rolls back if the status is then 400 or more, if the handler
// returns an error, or on a panic. A returned error goes on to Echo's error
// handler, after the rollback.
//
// It panics if locker or key is nil.
func Middleware[T any](locker httplock.Locker[T], key func(c echo.Context) (txlock.Key, error), opts ...httplock.Option) echo.MiddlewareFunc {
	adapter := httplock.NewAdapter(locker, opts...)
	if key == nil {
		panic("echolock: the key function is nil")
	}
	return func(next echo.HandlerFunc) echo.HandlerFunc {
		return func(c echo.Context) error {
			k, err := key(c)
			if errors.Is(err, httplock.ErrSkip) {
				return next(c)
			}
			if answer := new(echo.HTTPError); errors.As(err, &answer) {
				return answer
			}
			return serve(adapter, c, next, k, err)
		}
	}
}

func serve(adapter *httplock.Adapter, c echo.Context, next echo.HandlerFunc, key txlock.Key, keyErr error) (err error) {
	// The handler has a Response of its own, so that the outer one records only
	// what the client was really sent.
	outer, request := c.Response(), c.Request()
	inner := echo.NewResponse(outer, c.Echo())
	inner.Status = outer.Status
	defer func() {
		c.SetRequest(request)
		c.SetResponse(outer)
		if !inner.Committed && !outer.Committed {
			// Echo has yet to answer, and the handler's Before and After hooks must see that.
			inner.Writer = outer
			c.SetResponse(inner)
		}
	}()

	// A middleware after this one may have replaced the Response again.
	status := func() int { return max(inner.Status, c.Response().Status) }
	held := &heldBack{c: c, response: inner}
	unsent := adapter.Serve(clientWriter{outer, held.end}, request, httplock.Call{Key: key, KeyErr: keyErr,
		Failed: func() bool { return err != nil || status() >= http.StatusBadRequest },
		Next: func(w http.ResponseWriter, r *http.Request) {
			inner.Writer = w
			held.watch(inner)
			c.SetRequest(r)
			c.SetResponse(inner)
			err = next(c)
		}})
	held.over = true

	if unsent != nil && errors.Is(err, unsent) {
		// The handler passed on the error of its write, which needs no second answer.
		err = nil
	}
	if err == nil && !outer.Committed && status() >= http.StatusBadRequest {
		// Echo does not send a status that was only set, and the client would see 200.
		outer.WriteHeader(status())
	}
	return err
}
