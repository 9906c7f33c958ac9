package httplock

import (
	"fmt"
	"net/http"

	"github.com/txlock/txlock"
)

// Option is an option of [Middleware] and [NewAdapter]. A later one overrides an earlier one.
type Option func(*settings)

type settings struct {
	transact []txlock.TransactOption
	onError  errorHandler
	bodies   bodyLimits
}

func settingsOf(opts []Option) settings {
	s := settings{bodies: bodyLimits{readAhead: 64 << 10, each: 64 << 20, total: 1 << 30}}
	for _, opt := range opts {
		if opt != nil {
			opt(&s)
		}
	}
	s.transact = append(s.transact, txlock.Retry(0))
	if s.onError == nil {
		s.onError = logFailure
	}
	return s
}

// With gives the route's transactions options that override the locker's
// defaults, as in With(txlock.Timeout(time.Second), txlock.Shared). It panics
// on a [txlock.Retry] other than 0, since a request cannot be run twice.
func With(opts ...txlock.TransactOption) Option {
	for _, opt := range opts {
		if n, ok := opt.(txlock.Retry); ok && n != 0 {
			panic(fmt.Sprintf("httplock: Retry(%d) cannot apply, as a handler runs once; to retry, call Transact in the handler", n))
		}
	}
	return func(s *settings) { s.transact = append(s.transact, opts...) }
}

// OnError has fn answer the middleware's failures. err is the cause, which may
// hold internals, and status is what [Middleware] would answer. That status
// stands unless fn sets another, and if fn writes nothing the usual response is
// sent, so fn may do no more than log.
//
// Without OnError, the cause of each 500 and 503 goes to [log/slog.Default],
// unless the request was cancelled.
func OnError(fn func(w http.ResponseWriter, r *http.Request, status int, err error)) Option {
	return func(s *settings) { s.onError = fn }
}

// ReadAhead sets the largest Content-Length, in bytes, of a body that is read
// in full before its request waits for the key. The default is 64 KiB, and 0
// reads none. It panics if limit is negative.
//
// A slow sender of such a body does not hold the key. And over HTTP/1, net/http
// sees a client leave only once the body has been read: a request with a larger
// or a chunked body stays in the queue until its turn or its timeout.
func ReadAhead(limit int64) Option {
	if limit < 0 {
		panic(fmt.Sprintf("httplock: ReadAhead(%d) is negative", limit))
	}
	return func(s *settings) { s.bodies.readAhead = limit }
}

// WaitingBodies limits, in bytes, the request bodies that are kept while their
// requests wait for a key. Over HTTP/2 a waiting request's body has to be read,
// or it would stall the other requests on its connection. The process keeps
// 16 MiB of these bodies in memory, and the rest in temporary files.
//
// each is the limit for one body, and total for all of the process's together.
// The defaults are 64 MiB and 1 GiB. An HTTP/2 request that is past a limit and
// has waited half a second gets a 413 or, for total, a 503. A request that gets
// its key sooner is not limited. It panics if a limit is negative.
func WaitingBodies(each, total int64) Option {
	if each < 0 || total < 0 {
		panic(fmt.Sprintf("httplock: WaitingBodies(%d, %d) has a negative limit", each, total))
	}
	return func(s *settings) { s.bodies.each, s.bodies.total = each, total }
}
