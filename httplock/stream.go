package httplock

import (
	"bufio"
	"context"
	"io"
	"net"
	"net/http"
	"time"
)

// writer returns the handler's ResponseWriter. It has no Unwrap, which would be
// a way around the commit, so it has each method of http.ResponseController.
func (res *response) writer() http.ResponseWriter {
	if res.request.ProtoMajor == 1 && canHijack(res.inner) {
		return hijacker{res}
	}
	return res
}

func canHijack(w http.ResponseWriter) bool {
	switch w := w.(type) {
	case http.Hijacker:
		return true
	case interface{ Unwrap() http.ResponseWriter }:
		return canHijack(w.Unwrap())
	}
	return false
}

func (res *response) controller() *http.ResponseController {
	return http.NewResponseController(res.inner)
}

func (res *response) Flush() { _ = res.FlushError() }

func (res *response) FlushError() error {
	res.succeed()
	switch res.stage {
	case held:
		return nil
	case replaced:
		// Flush has no error, so its caller may go on for a long time.
		if res.answered {
			_ = res.controller().Flush()
		}
		return res.err
	default:
		return res.controller().Flush()
	}
}

// ReadFrom keeps sendfile within reach. The first bytes go through Write, so
// that a source that fails at once has not committed.
func (res *response) ReadFrom(src io.Reader) (int64, error) {
	const first = 512
	var dst io.Writer = struct{ io.Writer }{res}
	head, err := io.Copy(dst, io.LimitReader(src, first))
	if err != nil || head < first {
		return head, err
	}
	if res.stage == passing {
		dst = res.inner
	}
	rest, err := io.Copy(dst, src)
	return head + rest, err
}

func (res *response) SetReadDeadline(deadline time.Time) error {
	return res.controller().SetReadDeadline(deadline)
}

func (res *response) SetWriteDeadline(deadline time.Time) error {
	return res.controller().SetWriteDeadline(deadline)
}

func (res *response) EnableFullDuplex() error { return res.controller().EnableFullDuplex() }

// CloseNotify is for routers that still assume an http.CloseNotifier. A failed
// commit counts as a close, which ends a stream that ignores write errors.
func (res *response) CloseNotify() <-chan bool {
	closed := make(chan bool, 1)
	context.AfterFunc(res.ctx, func() { closed <- true })
	return closed
}

// hijacker is a response whose connection can be taken over.
type hijacker struct{ *response }

func (h hijacker) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	h.succeed()
	if h.stage == held {
		h.replace(failure{http.StatusInternalServerError, errOpenRows})
	}
	if h.stage == replaced {
		return nil, nil, h.err
	}
	return h.controller().Hijack()
}
