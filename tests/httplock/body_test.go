package httplock_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"mime/multipart"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/httplock"
)

func (s *site) awaitWaiter() {
	s.await("a waiter at the server", func() bool {
		var waiting bool
		assert.NoError(s.t, s.witness.QueryRow(`SELECT EXISTS (SELECT FROM pg_locks l JOIN pg_database d ON d.oid = l.database
			WHERE d.datname = current_database() AND NOT l.granted)`).Scan(&waiting))
		return waiting
	})
}

// post sends a request in the background, and returns a way to abandon it.
func (s *site) post(server *httptest.Server, body []byte) (leave func()) {
	ctx, cancel := context.WithCancel(s.t.Context())
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, server.URL, bytes.NewReader(body))
	require.NoError(s.t, err)
	left := make(chan error, 1)
	go func() { _, err := server.Client().Do(req); left <- err }()
	return func() { cancel(); assert.ErrorIs(s.t, receive(s.t, left), context.Canceled) }
}

func TestClientThatLeavesStopsWaiting(t *testing.T) {
	for name, c := range map[string]struct {
		size  int
		http2 bool
		opt   httplock.Option
	}{
		"no body":             {},
		"small body":          {size: 10},
		"body at the limit":   {size: 64 << 10},
		"raised limit":        {size: 200 << 10, opt: httplock.ReadAhead(1 << 20)},
		"large body on HTTP2": {size: 200 << 10, http2: true},
	} {
		t.Run(name, func(t *testing.T) {
			s := onPostgres(t)
			s.http2 = c.http2
			statuses := make(chan int, 1)
			server := s.serve(s.locked(unreachable(t), c.opt, httplock.OnError(func(_ http.ResponseWriter, _ *http.Request, status int, err error) {
				assert.ErrorIs(t, err, context.Canceled)
				statuses <- status
			})))
			s.hold()
			leave := s.post(server, make([]byte, c.size))
			s.awaitWaiter()
			leave()
			assert.Equal(t, http.StatusServiceUnavailable, receive(t, statuses))
			assert.Zero(t, s.db.Stats().InUse)
		})
	}
}

func TestClientWithAnUnreadBodyKeepsItsTurn(t *testing.T) {
	s := onPostgres(t)
	ran := make(chan struct{})
	server := s.serve(s.locked(func(_ http.ResponseWriter, r *http.Request) {
		s.note(r)
		_, _ = io.Copy(io.Discard, r.Body)
		receive(t, r.Context().Done())
		close(ran)
	}, httplock.ReadAhead(0)))
	release := s.hold()
	leave := s.post(server, []byte("body"))
	s.awaitWaiter()
	leave()
	release()
	receive(t, ran)
	assert.ErrorIs(t, receive(t, s.failures), context.Canceled)
	assert.Zero(t, s.notes())
}

func TestClientThatLeavesARunningHandlerRollsBack(t *testing.T) {
	eachProtocol(t, func(t *testing.T, s *site) {
		running := make(chan struct{})
		leave := s.post(s.serve(s.locked(func(w http.ResponseWriter, r *http.Request) {
			s.note(r)
			close(running)
			receive(t, w.(interface{ CloseNotify() <-chan bool }).CloseNotify())
			assert.True(t, s.keyHeld(), "the key outlasts the context")
		})), nil)
		receive(t, running)
		leave()
		assert.ErrorIs(t, receive(t, s.failures), txlock.ErrTxAborted)
		assert.Zero(t, s.notes())
	})
}

func TestSlowSenderDoesNotHoldTheKey(t *testing.T) {
	s := onPostgres(t)
	body, send := io.Pipe()
	req := httptest.NewRequest(http.MethodPost, "/", body)
	req.ContentLength = 4
	go func() {
		defer send.Close()
		fmt.Fprint(send, "sl")
		assert.False(t, s.keyHeld())
		fmt.Fprint(send, "ow")
	}()
	w := httptest.NewRecorder()
	s.locked(echo).ServeHTTP(w, req)
	assert.Equal(t, "slow", w.Body.String())
}

func echo(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	_, _ = w.Write(body)
}

func TestHandlerGetsTheBodyAsItWasSent(t *testing.T) {
	s := onPostgres(t)
	h := s.locked(echo, httplock.ReadAhead(8))
	post := func(h http.Handler, body string) string {
		server := s.serve(h)
		res, err := server.Client().Post(server.URL, "", strings.NewReader(body))
		require.NoError(t, err)
		return bodyOf(t, res)
	}
	for _, body := range []string{"", "1234567", "12345678", "123456789"} {
		assert.Equal(t, body, post(h, body))
	}
	assert.Equal(t, "http: request body too large\n", post(http.MaxBytesHandler(h, 2), "123"))
	assert.Equal(t, "longer than declared", post(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		inflated := *r
		inflated.Body = io.NopCloser(strings.NewReader("longer than declared"))
		h.ServeHTTP(w, &inflated)
	}), "123"))
}

func TestBodyCutShortIsNeverSeenAsWhole(t *testing.T) {
	s := onPostgres(t)
	server := s.serve(s.locked(func(_ http.ResponseWriter, r *http.Request) {
		_, err := io.ReadAll(r.Body)
		assert.ErrorIs(t, err, io.ErrUnexpectedEOF)
	}))
	conn, err := net.Dial("tcp", server.Listener.Addr().String())
	require.NoError(t, err)
	fmt.Fprint(conn, "POST / HTTP/1.1\r\nHost: test\r\nContent-Length: 10\r\n\r\nhalf")
	require.NoError(t, conn.Close())
	assert.ErrorIs(t, receive(t, s.failures), context.Canceled)
}

func TestUploadsAreRemoved(t *testing.T) {
	s := onPostgres(t)
	var body bytes.Buffer
	form := multipart.NewWriter(&body)
	file, err := form.CreateFormFile("file", "notes.txt")
	require.NoError(t, err)
	fmt.Fprint(file, "too long for memory")
	require.NoError(t, form.Close())
	req := httptest.NewRequest(http.MethodPost, "/", &body)
	req.Header.Set("Content-Type", form.FormDataContentType())

	var path string
	s.locked(func(_ http.ResponseWriter, r *http.Request) {
		require.NoError(t, r.ParseMultipartForm(1))
		upload, _, err := r.FormFile("file")
		require.NoError(t, err)
		defer upload.Close()
		path = upload.(*os.File).Name()
		assert.FileExists(t, path)
	}).ServeHTTP(httptest.NewRecorder(), req)
	assert.NoFileExists(t, path)
}
