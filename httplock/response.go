package httplock

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
)

// maxHeld is the most of a body that is held back while rows are open.
const maxHeld = 1 << 20

var errOpenRows = errors.New("httplock: the handler wrote over 1 MiB, or hijacked the connection, with sql.Rows still open, " +
	"which the commit would cut short; read and close them first, or stream from the pool; " +
	"a transaction type of your own counts as having rows open unless it wraps a *sql.Tx or has a method RowsOpen() bool")

var errHandlerFailed = errors.New("httplock: the handler reported a failure, so its transaction rolled back and its success is not sent")

// stage is how far a response has come.
type stage uint8

const (
	unanswered stage = iota // the handler has not begun its response
	held                    // it has begun a success, which waits for the commit
	passing                 // the outcome is settled, and the handler's output goes out
	replaced                // the client gets a failure in place of the handler's output
)

// response ties the end of a transaction to the start of the response.
type response struct {
	inner   http.ResponseWriter
	request *http.Request
	tx      *transaction
	onError errorHandler
	failed  func() bool     // see Call.Failed
	ctx     context.Context //nolint:containedctx // The handler's.
	cancel  context.CancelCauseFunc

	stage    stage
	outer    http.Header // the headers that are not the handler's
	header   http.Header // held back, as it was when the response began
	status   int         // held back; 0 if the handler set none
	body     []byte      // held back
	err      error       // why the response was replaced
	answered bool        // the failure that replaces it has been written
}

func informational(status int) bool {
	return status < http.StatusOK && status != http.StatusSwitchingProtocols
}

func (res *response) Header() http.Header {
	if res.stage == replaced {
		return http.Header{}
	}
	return res.inner.Header()
}

func (res *response) WriteHeader(status int) {
	switch {
	case res.stage == passing:
		res.inner.WriteHeader(status)
	case res.stage == held && status >= http.StatusBadRequest:
		res.replace(failure{status, fmt.Errorf("httplock: the handler set status %d after it had begun a success with sql.Rows open", status)})
	case res.stage != unanswered:
		// As in net/http, the first status stands.
	case informational(status):
		res.hint(status)
	case status >= http.StatusBadRequest:
		res.release()
		res.stage = passing
		res.inner.WriteHeader(status)
	default:
		res.status = status
		res.succeed()
	}
}

func (res *response) Write(p []byte) (int, error) {
	res.succeed()
	if res.stage == held && len(res.body)+len(p) > maxHeld {
		res.replace(failure{http.StatusInternalServerError, errOpenRows})
	}
	switch res.stage {
	case held:
		res.body = append(res.body, p...)
		return len(p), nil
	case replaced:
		return 0, res.err
	default:
		return res.inner.Write(p)
	}
}

// hint sends an informational response. The handler's other headers belong to a
// success that may yet roll back.
func (res *response) hint(status int) {
	header := res.inner.Header()
	pending := maps.Clone(header)
	setHeader(header, res.outer)
	if links := pending["Link"]; links != nil {
		header["Link"] = links
	}
	res.inner.WriteHeader(status)
	setHeader(header, pending)
}

// succeed commits, unless the outcome is settled already or rows are open.
func (res *response) succeed() {
	if res.stage > held {
		return
	}
	res.stage = held
	if res.handlerFailed() || !res.tx.rowsOpen() {
		res.finish()
	} else if res.header == nil {
		res.header = res.inner.Header().Clone()
	}
}

// finish commits and sends what was held back, unless the outcome is settled.
func (res *response) finish() {
	if res.stage > held {
		return
	}
	if res.handlerFailed() {
		res.leaveToFramework()
		return
	}
	if err := res.tx.commit(); err != nil {
		res.replace(databaseFailure(res.request, err))
		return
	}
	res.stage = passing
	if res.header != nil {
		// Headers that were set since then can only be trailers.
		header := res.inner.Header()
		late := maps.Clone(header)
		maps.DeleteFunc(late, func(name string, values []string) bool { return slices.Equal(values, res.header[name]) })
		setHeader(header, res.header)
		defer maps.Copy(header, late)
		if len(res.body) == 0 {
			res.status = cmp.Or(res.status, http.StatusOK)
		}
	}
	if res.status != 0 {
		res.inner.WriteHeader(res.status)
	}
	if len(res.body) > 0 {
		// A broken connection fails the handler's next write too.
		_, _ = res.inner.Write(res.body)
		res.body = nil
	}
}

// release rolls back before a failure is sent, so that the client's next request
// finds the key free. With rows open that waits until the handler has returned.
func (res *response) release() {
	if !res.tx.rowsOpen() {
		res.tx.rollback()
	}
}

func (res *response) handlerFailed() bool { return res.failed != nil && res.failed() }

// leaveToFramework rolls back and sends nothing, so that the framework can answer.
func (res *response) leaveToFramework() {
	if res.stage == held {
		res.dropSuccess(errHandlerFailed)
		return
	}
	// The handler's headers, such as Retry-After, were set for its failure.
	res.release()
	res.stage = passing
}

// replace answers with a failure in place of the handler's success.
func (res *response) replace(f failure) {
	res.dropSuccess(f.err)
	_ = res.onError.answer(res.inner, res.request, f)
	res.outer, res.answered = res.inner.Header().Clone(), true
}

// dropSuccess rolls back, and makes the handler's further writes fail with err.
func (res *response) dropSuccess(err error) {
	res.release()
	res.stage, res.err, res.body = replaced, err, nil
	res.cancel(err)
	setHeader(res.inner.Header(), res.outer)
}

// scrub removes the headers of a handler whose response did not go out: those
// that it set before a panic, and trailers set through a map that it kept.
func (res *response) scrub() {
	if res.stage != passing {
		setHeader(res.inner.Header(), res.outer)
	}
}

func setHeader(header, to http.Header) {
	clear(header)
	maps.Copy(header, to)
}
