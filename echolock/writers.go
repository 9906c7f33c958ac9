package echolock

import (
	"net/http"

	"github.com/labstack/echo/v4"
)

// heldBack lets a handler fail after it has begun a success that httplock holds back
// for open rows. A Response that has had a status ignores any other, and so does
// Echo's error handler. So the context gets a new one until the client is answered.
type heldBack struct {
	c        echo.Context
	response *echo.Response // the handler's first, which has its hooks
	standIn  *echo.Response
	over     bool
}

// watch replaces r in the context when r gets its status.
func (h *heldBack) watch(r *echo.Response) {
	w := r.Writer
	r.Before(func() {
		// A writer of another middleware's may hold data that a stand-in would overtake.
		if !h.over && h.c.Response() == r && r.Writer == w {
			h.standIn = echo.NewResponse(w, h.c.Echo())
			h.standIn.Status = r.Status
			h.watch(h.standIn)
			h.c.SetResponse(h.standIn)
		}
	})
}

// end gives the handler its own Response back.
func (h *heldBack) end() {
	if !h.over && h.c.Response() == h.standIn {
		h.c.SetResponse(h.response)
	}
	h.over = true
}

// clientWriter is Echo's Response with the ways of net/http's.
type clientWriter struct {
	response  *echo.Response
	answering func() // called before anything final is sent
}

func (w clientWriter) Header() http.Header         { return w.response.Header() }
func (w clientWriter) Unwrap() http.ResponseWriter { return w.response.Writer }

func (w clientWriter) Write(p []byte) (int, error) {
	w.answering()
	return w.response.Write(p)
}

func (w clientWriter) WriteHeader(status int) {
	if status < http.StatusOK && status != http.StatusSwitchingProtocols {
		// Echo would take an informational status for the final one.
		w.response.Writer.WriteHeader(status)
		return
	}
	w.answering()
	w.response.WriteHeader(status)
}
