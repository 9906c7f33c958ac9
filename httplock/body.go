package httplock

import (
	"bytes"
	"io"
	"net/http"
)

// readAhead reads r's body if it declares a length within limit, and returns a
// body that yields the same bytes and error. One of unknown length is left
// alone, as its sender may be waiting for the response.
func readAhead(r *http.Request, limit int64) io.ReadCloser {
	if r.Body == nil || r.ContentLength <= 0 || r.ContentLength > limit {
		return r.Body
	}
	// Outer middleware may have put a longer body in place, by decompressing.
	head, err := io.ReadAll(io.LimitReader(r.Body, limit))
	var rest io.Reader = r.Body
	if err != nil {
		rest = failingReader{err}
	}
	return struct {
		io.Reader
		io.Closer
	}{io.MultiReader(bytes.NewReader(head), rest), r.Body}
}

type failingReader struct{ err error }

func (f failingReader) Read([]byte) (int, error) { return 0, f.err }
