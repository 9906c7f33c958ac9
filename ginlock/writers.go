package ginlock

import (
	"bufio"
	"net"
	"net/http"

	"github.com/gin-gonic/gin"
)

// A response goes from the handlers through handlerWriter, httplock's writer and
// clientWriter to Gin's own.

// handlerWriter gives httplock's writer the ways of Gin's: a status can be
// changed until something is written.
type handlerWriter struct {
	http.ResponseWriter
	status int
	size   int  // negative until something is written
	sent   bool // the status has been passed on
}

func (w *handlerWriter) Status() int   { return w.status }
func (w *handlerWriter) Size() int     { return w.size }
func (w *handlerWriter) Written() bool { return w.size >= 0 }

func (w *handlerWriter) WriteHeader(status int) {
	switch {
	case status <= 0:
		// Gin's way to keep the status, as in c.JSON(-1, v).
	case !w.Written():
		w.status = status
	case status >= http.StatusBadRequest && status != w.status:
		// A success that is held back can still be withdrawn.
		w.sent = true
		w.ResponseWriter.WriteHeader(status)
	}
}

// WriteHeaderNow holds a success back until it has a body or the handlers return:
// c.AbortWithError calls it before it records the error.
func (w *handlerWriter) WriteHeaderNow() {
	if w.size = max(w.size, 0); w.status < http.StatusOK || w.status >= http.StatusBadRequest {
		w.sendStatus()
	}
}

func (w *handlerWriter) sendStatus() {
	if !w.sent {
		w.size, w.sent = max(w.size, 0), true
		w.ResponseWriter.WriteHeader(w.status)
	}
}

func (w *handlerWriter) Write(p []byte) (int, error) {
	w.sendStatus()
	n, err := w.ResponseWriter.Write(p)
	w.size += n
	return n, err
}

func (w *handlerWriter) WriteString(s string) (int, error) { return w.Write([]byte(s)) }

func (w *handlerWriter) Flush() { _ = w.FlushError() }

func (w *handlerWriter) FlushError() error {
	w.sendStatus()
	return http.NewResponseController(w.ResponseWriter).Flush()
}

func (w *handlerWriter) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	if w.Written() {
		w.sendStatus()
	}
	conn, buffered, err := http.NewResponseController(w.ResponseWriter).Hijack()
	if err == nil {
		w.size, w.sent = max(w.size, 0), true
	}
	return conn, buffered, err
}

func (w *handlerWriter) CloseNotify() <-chan bool {
	return w.ResponseWriter.(interface{ CloseNotify() <-chan bool }).CloseNotify()
}

// Pusher is nil because a push would go out before the commit.
func (w *handlerWriter) Pusher() http.Pusher { return nil }

func (w *handlerWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

// clientWriter makes Gin's writer send a status at once, so that nothing can
// change it after it has decided the transaction.
type clientWriter struct{ gin.ResponseWriter }

func (w clientWriter) WriteHeader(status int) {
	// Gin would take an informational status for the final one.
	if status >= http.StatusOK || status == http.StatusSwitchingProtocols {
		w.ResponseWriter.WriteHeader(status)
		w.WriteHeaderNow()
	}
}

func (w clientWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }
