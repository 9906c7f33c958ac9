package httplock

import (
	"context"
	"errors"
	"log/slog"
	"net/http"

	"github.com/txlock/txlock"
)

type errorHandler func(w http.ResponseWriter, r *http.Request, status int, err error)

// failure is why the middleware answers a request itself.
type failure struct {
	status int
	err    error
}

// logFailure logs what the service's operator can do something about.
func logFailure(_ http.ResponseWriter, r *http.Request, status int, err error) {
	if status >= http.StatusInternalServerError && !cancelled(r, err) {
		slog.ErrorContext(r.Context(), "httplock: request failed", "method", r.Method, "path", r.URL.Path, "error", err)
	}
}

// cancelled tells a request that was given up from one that went wrong.
func cancelled(r *http.Request, err error) bool {
	return r.Context().Err() != nil && errors.Is(err, context.Canceled)
}

// lockFailure gives a status to an error of taking the key.
func lockFailure(r *http.Request, err error) failure {
	switch {
	case errors.Is(err, txlock.ErrUnavailable):
		return failure{http.StatusServiceUnavailable, err}
	case errors.Is(err, txlock.ErrNotAcquired):
		return failure{http.StatusConflict, err}
	default:
		return databaseFailure(r, err)
	}
}

// databaseFailure gives a status to any other error of Transact. A commit that
// met an outage may have happened, so it gets no 503, which invites a retry.
func databaseFailure(r *http.Request, err error) failure {
	if cancelled(r, err) {
		return failure{http.StatusServiceUnavailable, err}
	}
	return failure{http.StatusInternalServerError, err}
}

// answer sends the response for a failure, and returns its cause.
func (fn errorHandler) answer(w http.ResponseWriter, r *http.Request, f failure) error {
	fw := &failureWriter{ResponseWriter: w, status: f.status}
	fn(fw, r, f.status, f.err)
	if !fw.begun {
		http.Error(w, http.StatusText(f.status), f.status)
	}
	return f.err
}

// failureWriter keeps an errorHandler from answering 200 by omission.
type failureWriter struct {
	http.ResponseWriter
	status int
	begun  bool
}

func (w *failureWriter) WriteHeader(status int) {
	w.begun = w.begun || !informational(status)
	w.ResponseWriter.WriteHeader(status)
}

func (w *failureWriter) Write(p []byte) (int, error) {
	if !w.begun {
		w.WriteHeader(w.status)
	}
	return w.ResponseWriter.Write(p)
}
