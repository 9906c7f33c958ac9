// Package httplock is a per-request mutex for net/http. It runs a handler once,
// in a transaction that holds a key, so that requests for one key take turns
// across every instance of a service.
//
//	perAccount := httplock.Middleware(locker, func(r *http.Request) (txlock.Key, error) {
//		id, err := strconv.ParseInt(r.PathValue("id"), 10, 64)
//		return txlock.Namespace("account").ID(id), err
//	})
//	mux.Handle("POST /accounts/{id}/withdrawals", perAccount(withdraw))
//
// The handler gets its transaction from [Tx]. The locker may be txlock's,
// sqlxlock's, gormlock's or pgxlock's; this package imports none of the adapters.
//
// # Routers
//
// [Middleware] suits net/http, chi and any router whose handlers write their own
// status. Do not wrap it for Gin or Echo: their handlers can fail without
// writing, and that would commit. Use the ginlock and echolock modules, or
// [Adapter] for another framework.
//
// # The moment of commit
//
// The transaction ends, and the key is released, when the handler first calls
// WriteHeader, Write, Flush or Hijack, or returns. A status of 400 or more, or
// a panic, rolls back, and anything else commits. So do the database work first
// and answer afterwards: the client never sees success for work that did not
// commit. From then on the response streams as usual, and statements on the
// transaction fail with [database/sql.ErrTxDone], or pgx's ErrTxClosed.
//
// If the commit fails, the client gets a 500 without the handler's headers,
// cookies or trailers. The handler's writes fail, and its context is cancelled
// with the error as its cause.
//
// An informational status such as 103 Early Hints ends nothing. Of the
// handler's headers it carries only Link.
//
// # Open rows
//
// A commit would cut open [database/sql.Rows] short. While the transaction has
// any, a successful response is held back, up to 1 MiB, and the commit waits for
// the first write after they are closed, or for the handler's return. A longer
// response rolls back and becomes a 500.
package httplock
