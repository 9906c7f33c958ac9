// Package ginlock is a per-request mutex for Gin. It runs a route's handlers
// once, in a transaction that holds a key.
//
//	perAccount := ginlock.Middleware(locker, func(c *gin.Context) (txlock.Key, error) {
//		id, err := strconv.ParseInt(c.Param("id"), 10, 64)
//		return txlock.Namespace("account").ID(id), err
//	})
//	r.POST("/accounts/:id/withdrawals", perAccount, withdraw)
//
// A handler gets its transaction from [httplock.Tx] with c.Request.Context().
// The options, the failures and the moment of commit are those of [httplock].
package ginlock

import (
	"errors"
	"net/http"
	"slices"

	"github.com/gin-gonic/gin"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/httplock"
)

// Middleware returns a middleware that runs the handlers after it in a
// transaction that holds the request's key. If the key is not taken, it answers
// as [httplock.Middleware] does and aborts. The key function may return
// [httplock.ErrSkip], or abort with an answer of its own.
//
// The transaction ends when the response is first written or the handlers
// return; a successful status alone ends nothing. It rolls back if the status
// is then 400 or more, if a handler has called c.Error, or on a panic.
//
// After c.Error, a response with a status under 400 is not sent. The status
// becomes 500, which an error handler earlier in the chain can still replace.
//
// It panics if locker or key is nil.
func Middleware[T any](locker httplock.Locker[T], key func(c *gin.Context) (txlock.Key, error), opts ...httplock.Option) gin.HandlerFunc {
	adapter := httplock.NewAdapter(locker, opts...)
	if key == nil {
		panic("ginlock: the key function is nil")
	}
	return func(c *gin.Context) {
		k, err := key(c)
		if !c.IsAborted() && !errors.Is(err, httplock.ErrSkip) {
			serve(adapter, c, k, err)
		}
	}
}

func serve(adapter *httplock.Adapter, c *gin.Context, key txlock.Key, keyErr error) {
	outer, request, earlierErrors := c.Writer, c.Request, len(c.Errors)
	inner := &handlerWriter{status: outer.Status(), size: outer.Size()}
	failed := func() bool { return inner.status >= http.StatusBadRequest || len(c.Errors) > earlierErrors }
	returned := false
	defer func() {
		c.Writer, c.Request = outer, request
		if !returned {
			// Gin would go on to the remaining handlers, which would have no lock.
			c.Abort()
		}
	}()

	unsent := adapter.Serve(clientWriter{outer}, request, httplock.Call{Key: key, KeyErr: keyErr, Failed: failed,
		Next: func(w http.ResponseWriter, r *http.Request) {
			inner.ResponseWriter = w
			c.Writer, c.Request = inner, r
			c.Next()
			returned = true
		}})

	if !outer.Written() {
		if failed() && inner.status < http.StatusBadRequest {
			inner.status = http.StatusInternalServerError
		}
		outer.WriteHeader(inner.status)
	}
	if unsent != nil {
		// c.JSON records the error of its write, and an error handler would answer that too.
		c.Errors = slices.DeleteFunc(c.Errors, func(e *gin.Error) bool { return errors.Is(e.Err, unsent) })
	}
}
