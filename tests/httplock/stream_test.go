package httplock_test

import (
	"bufio"
	"database/sql"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/tests/testdb"
)

func TestFullDuplexStreamThroughResponseController(t *testing.T) {
	eachProtocol(t, func(t *testing.T, s *site) {
		server := s.serve(s.locked(func(w http.ResponseWriter, r *http.Request) {
			rc := http.NewResponseController(w)
			assert.NoError(t, rc.EnableFullDuplex())
			assert.NoError(t, rc.SetReadDeadline(time.Now().Add(patience)))
			assert.NoError(t, rc.SetWriteDeadline(time.Now().Add(patience)))
			s.note(r)
			assert.Zero(t, s.notes())
			assert.NoError(t, rc.Flush())
			for lines := bufio.NewScanner(r.Body); lines.Scan(); {
				fmt.Fprintln(w, strings.ToUpper(lines.Text()))
				assert.NoError(t, rc.Flush())
			}
		}))
		body, send := io.Pipe()
		defer send.Close()
		res, err := server.Client().Post(server.URL, "", body)
		require.NoError(t, err)
		defer res.Body.Close()
		assert.Equal(t, 1, s.notes())
		assert.False(t, s.keyHeld())
		answers := bufio.NewScanner(res.Body)
		for _, word := range []string{"one", "two"} {
			fmt.Fprintln(send, word)
			require.True(t, answers.Scan())
			assert.Equal(t, strings.ToUpper(word), answers.Text())
		}
	})
}

type zeros struct{}

func (zeros) Read(p []byte) (int, error) { clear(p); return len(p), nil }

func TestMemoryDoesNotGrowWithTheResponse(t *testing.T) {
	const size = 128 << 20
	s := onPostgres(t)
	server := s.serve(s.locked(func(w http.ResponseWriter, _ *http.Request) {
		chunk := make([]byte, 1<<20)
		for range size / 2 / len(chunk) {
			_, _ = w.Write(chunk)
		}
		n, err := io.CopyN(w, zeros{}, size/2)
		assert.NoError(t, err)
		assert.EqualValues(t, size/2, n)
	}))
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	res, err := server.Client().Get(server.URL)
	require.NoError(t, err)
	defer res.Body.Close()
	n, err := io.Copy(io.Discard, res.Body)
	require.NoError(t, err)
	runtime.ReadMemStats(&after)
	assert.EqualValues(t, size, n)
	assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(size/8))
}

func TestHijack(t *testing.T) {
	s := onPostgres(t)
	s.run("commits first", func(t *testing.T, s *site) {
		h := s.locked(func(w http.ResponseWriter, r *http.Request) {
			s.note(r)
			conn, _, err := http.NewResponseController(w).Hijack()
			if assert.NoError(t, err) {
				defer conn.Close()
				fmt.Fprintf(conn, "HTTP/1.1 200 OK\r\nContent-Length: 1\r\n\r\n%d", s.notes())
			}
		})
		_, body := s.call(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { h.ServeHTTP(tripwire{w, func() {}}, r) }))
		assert.Equal(t, "1", body)
	})
	s.run("is refused after a failed commit", func(t *testing.T, s *site) {
		res, _ := s.call(s.locked(func(w http.ResponseWriter, r *http.Request) {
			s.doomCommit(r)
			_, _, err := w.(http.Hijacker).Hijack()
			assert.ErrorIs(t, err, txlock.ErrTxAborted)
		}))
		assert.Equal(t, http.StatusInternalServerError, res.StatusCode)
	})
	s.run("is refused with open rows", func(t *testing.T, s *site) {
		res, _ := s.call(s.locked(func(w http.ResponseWriter, r *http.Request) {
			row := txOf(r).QueryRow("SELECT 1")
			_, _, err := w.(http.Hijacker).Hijack()
			assert.ErrorContains(t, err, "sql.Rows still open")
			assert.NoError(t, row.Scan(new(int)))
		}))
		assert.Equal(t, http.StatusInternalServerError, res.StatusCode)
	})
	s.run("does not commit where it is unsupported", func(t *testing.T, s *site) {
		h := s.locked(func(w http.ResponseWriter, r *http.Request) {
			s.note(r)
			_, _, err := http.NewResponseController(w).Hijack()
			assert.ErrorIs(t, err, http.ErrNotSupported)
			w.WriteHeader(http.StatusUpgradeRequired)
		})
		h.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil))
		s.http2 = true
		res, _ := s.call(h)
		assert.Equal(t, http.StatusUpgradeRequired, res.StatusCode)
		assert.Zero(t, s.notes())
	})
}

// stream adds a note, then has each write out a row while the rows are open.
func stream(t *testing.T, k kind, each func(w http.ResponseWriter, row []byte) error) http.Handler {
	return k.locked(func(w http.ResponseWriter, r *http.Request) {
		assert.NoError(t, k.exec(r, addNote))
		rows, err := k.query(r, "SELECT 'a' UNION ALL SELECT 'b' UNION ALL SELECT 'c'")
		if !assert.NoError(t, err) {
			return
		}
		defer rows.Close()
		w.Header().Set("Set-Cookie", "session=1")
		for rows.Next() {
			// Until the next call of Next, RawBytes blocks both a commit and a rollback.
			var row sql.RawBytes
			if !assert.NoError(t, rows.Scan(&row)) || each(w, row) != nil {
				return
			}
		}
		assert.NoError(t, rows.Err())
	})
}

func TestResponseFromOpenRowsArrivesWhole(t *testing.T) {
	eachKind(t, testdb.All, func(t *testing.T, s *site, k kind) {
		res, body := s.call(stream(t, k, func(w http.ResponseWriter, row []byte) error {
			w.WriteHeader(http.StatusAccepted)
			_, err := w.Write(row)
			assert.NoError(t, http.NewResponseController(w).Flush())
			assert.True(t, s.keyHeld())
			return err
		}))
		assert.Equal(t, http.StatusAccepted, res.StatusCode)
		assert.Equal(t, "abc", body)
		assert.Equal(t, 1, s.notes())
	})
}

func TestResponseFromOpenRowsFailsAloud(t *testing.T) {
	eachKind(t, []testdb.Target{testdb.PostgresPgx, testdb.MySQL, testdb.SQLiteModernc}, func(t *testing.T, s *site, k kind) {
		fails := func(status int, each func(http.ResponseWriter, []byte) error) *http.Response {
			res, body := s.call(stream(t, k, each))
			assert.Equal(t, status, res.StatusCode)
			assert.Equal(t, http.StatusText(status)+"\n", body)
			s.await("the rollback", func() bool { return !s.keyHeld() })
			assert.Zero(t, s.notes())
			return res
		}
		refuse := func(w http.ResponseWriter, _ []byte) error {
			http.Error(w, "Gone", http.StatusGone)
			return io.EOF
		}
		fails(http.StatusGone, refuse)
		assert.Empty(t, s.failures)

		res := fails(http.StatusGone, func(w http.ResponseWriter, row []byte) error {
			_, _ = w.Write(row)
			return refuse(w, row)
		})
		assert.Empty(t, res.Cookies())
		assert.ErrorContains(t, receive(t, s.failures), "status 410 after")

		res = fails(http.StatusInternalServerError, func(w http.ResponseWriter, _ []byte) error {
			_, err := io.CopyN(w, zeros{}, 1<<20+1)
			assert.Error(t, err)
			return err
		})
		assert.Empty(t, res.Cookies())
		assert.ErrorContains(t, receive(t, s.failures), "over 1 MiB")
	})
}

func TestFirstWriteAfterTheRowsCloseCommits(t *testing.T) {
	s := onPostgres(t)
	_, body := s.call(s.locked(func(w http.ResponseWriter, r *http.Request) {
		s.note(r)
		row := txOf(r).QueryRow("SELECT 1")
		_, err := io.CopyN(w, zeros{}, 1<<20)
		assert.NoError(t, err)
		assert.NoError(t, row.Scan(new(int)))
		assert.Zero(t, s.notes())
		fmt.Fprint(w, "end")
		assert.Equal(t, 1, s.notes())
	}))
	assert.True(t, body == string(make([]byte, 1<<20))+"end", "the body differs")
}

func TestHeadersSetAfterAHeldResponseBeganAreOnlyTrailers(t *testing.T) {
	eachProtocol(t, func(t *testing.T, s *site) {
		for name, begin := range map[string]func(http.ResponseWriter){
			"Write":       func(w http.ResponseWriter) { fmt.Fprint(w, "a") },
			"WriteHeader": func(w http.ResponseWriter) { w.WriteHeader(http.StatusAccepted) },
			"Flush":       func(w http.ResponseWriter) { assert.NoError(t, http.NewResponseController(w).Flush()) },
		} {
			res, _ := s.call(s.locked(func(w http.ResponseWriter, r *http.Request) {
				row, header := txOf(r).QueryRow("SELECT 1"), w.Header()
				header.Set("Early", "1")
				header.Set("Trailer", "Sum")
				begin(w)
				header.Del("Early")
				header.Set("Late", "2")
				header.Set("Sum", "3")
				header.Set(http.TrailerPrefix+"Count", "4")
				fmt.Fprint(w, "")
				assert.NoError(t, row.Scan(new(int)))
				fmt.Fprint(w, "b")
			}))
			assert.Equal(t, "1", res.Header.Get("Early"), name)
			assert.Empty(t, res.Header.Get("Late"), name)
			assert.Equal(t, http.Header{"Sum": {"3"}, "Count": {"4"}}, res.Trailer, name)
		}
	})
}
