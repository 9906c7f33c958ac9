package httplock

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
)

type errorHandler func(w http.ResponseWriter, r *http.Request, status int, err error)

func logFailure(_ http.ResponseWriter, r *http.Request, status int, err error) {
	if status == http.StatusInternalServerError {
		slog.ErrorContext(r.Context(), "httplock: request failed", "method", r.Method, "path", r.URL.Path, "error", err)
	}
}

// failureStatus tells a request that was given up from one that went wrong.
func failureStatus(r *http.Request, err error) int {
	if r.Context().Err() != nil && errors.Is(err, context.Canceled) {
		return http.StatusServiceUnavailable
	}
	return http.StatusInternalServerError
}

// answer sends the response for a failure.
func (fn errorHandler) answer(w http.ResponseWriter, r *http.Request, status int, err error) {
	fw := &failureWriter{ResponseWriter: w, status: status}
	fn(fw, r, status, err)
	if !fw.begun {
		http.Error(w, http.StatusText(status), status)
	}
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
