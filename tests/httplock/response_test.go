package httplock_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httptrace"
	"net/textproto"
	"runtime"
	"runtime/debug"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/tests/testdb"
)

// openings are the ways in which a handler begins a success.
var openings = map[string]func(w http.ResponseWriter) error{
	"Write":       func(w http.ResponseWriter) error { _, err := w.Write([]byte("ok")); return err },
	"WriteString": func(w http.ResponseWriter) error { _, err := io.WriteString(w, "ok"); return err },
	"WriteHeader": func(w http.ResponseWriter) error { w.WriteHeader(http.StatusOK); _, err := w.Write(nil); return err },
	"Flush":       func(w http.ResponseWriter) error { w.(http.Flusher).Flush(); _, err := w.Write(nil); return err },
	"Controller":  func(w http.ResponseWriter) error { return http.NewResponseController(w).Flush() },
	"ReadFrom": func(w http.ResponseWriter) error {
		_, err := w.(io.ReaderFrom).ReadFrom(strings.NewReader(strings.Repeat("ok", 5000)))
		return err
	},
	"locked thread": func(w http.ResponseWriter) error {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		_, err := w.Write([]byte("ok"))
		return err
	},
}

// tripwire calls its function before anything goes out.
type tripwire struct {
	http.ResponseWriter
	trip func()
}

func (w tripwire) WriteHeader(status int)      { w.trip(); w.ResponseWriter.WriteHeader(status) }
func (w tripwire) Write(p []byte) (int, error) { w.trip(); return w.ResponseWriter.Write(p) }
func (w tripwire) Flush()                      { w.trip(); w.ResponseWriter.(http.Flusher).Flush() }
func (w tripwire) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func TestCommitComesBeforeTheFirstByte(t *testing.T) {
	eachProtocol(t, func(_ *testing.T, s *site) {
		for name, open := range openings {
			s.run(name, func(t *testing.T, s *site) {
				seen := make(chan int, 100)
				h := s.locked(func(w http.ResponseWriter, r *http.Request) {
					s.note(r)
					assert.NoError(t, open(w))
				})
				res, _ := s.call(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
					h.ServeHTTP(tripwire{w, func() { seen <- s.notes() }}, r)
				}))
				assert.Equal(t, http.StatusOK, res.StatusCode)
				assert.Equal(t, 1, receive(t, seen))
			})
		}
	})
}

func TestSilentHandlerCommitsA200(t *testing.T) {
	eachProtocol(t, func(t *testing.T, s *site) {
		res, _ := s.call(s.locked(func(w http.ResponseWriter, r *http.Request) {
			s.note(r)
			w.Header().Set("X-Handler", "yes")
		}))
		assert.Equal(t, http.StatusOK, res.StatusCode)
		assert.Equal(t, "yes", res.Header.Get("X-Handler"))
		assert.Equal(t, 1, s.notes())
	})
}

func TestRedirectCommits(t *testing.T) {
	s := onPostgres(t)
	w := httptest.NewRecorder()
	s.locked(func(w http.ResponseWriter, r *http.Request) {
		s.note(r)
		http.Redirect(w, r, "/next", http.StatusSeeOther)
	}).ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/", nil))
	assert.Equal(t, http.StatusSeeOther, w.Code)
	assert.Equal(t, 1, s.notes())
}

func withOuterHeaders(next http.Handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Request-Id", "outer")
		w.Header().Set("Set-Cookie", "outer=1")
		next.ServeHTTP(w, r)
	}
}

func decorate(header http.Header) {
	header["X-Request-Id"][0] = "handler"
	header.Add("Set-Cookie", "session=1")
	header.Set("Location", "/notes/1")
	header.Set("Trailer", "Checksum")
}

func assertUndecorated(t *testing.T, header http.Header) {
	assert.Equal(t, "outer", header.Get("X-Request-Id"))
	assert.Equal(t, []string{"outer=1"}, header["Set-Cookie"])
	assert.Empty(t, header.Get("Location"))
}

func TestFailedCommitReplacesTheWholeResponse(t *testing.T) {
	eachProtocol(t, func(_ *testing.T, s *site) {
		check := func(t *testing.T, s *site, h http.HandlerFunc) {
			res, body := s.call(withOuterHeaders(s.locked(h)))
			assert.Equal(t, http.StatusInternalServerError, res.StatusCode)
			assert.Equal(t, "Internal Server Error\n", body)
			assertUndecorated(t, res.Header)
			assert.Empty(t, res.Trailer)
			assert.ErrorIs(t, receive(t, s.failures), txlock.ErrTxAborted)
			assert.Empty(t, s.failures)
			assert.Zero(t, s.notes())
		}
		s.run("return", func(t *testing.T, s *site) {
			check(t, s, func(w http.ResponseWriter, r *http.Request) { s.doomCommit(r); decorate(w.Header()) })
		})
		for name, open := range openings {
			s.run(name, func(t *testing.T, s *site) {
				check(t, s, func(w http.ResponseWriter, r *http.Request) {
					s.doomCommit(r)
					kept := w.Header()
					decorate(kept)
					assert.ErrorIs(t, open(w), txlock.ErrTxAborted)
					assert.ErrorIs(t, open(w), txlock.ErrTxAborted)
					assert.ErrorIs(t, context.Cause(r.Context()), txlock.ErrTxAborted)
					kept.Set("Checksum", "1")
					kept.Set(http.TrailerPrefix+"Kept", "1")
					w.Header().Set(http.TrailerPrefix+"Late", "1")
				})
			})
		}
	})
}

func TestLostConnectionIsNotASuccess(t *testing.T) {
	testdb.Each(t, testdb.Direct, func(t *testing.T, d *testdb.Database) {
		proxied, proxy := d.Proxied(t)
		s := newSite(t, proxied)
		res, _ := s.call(s.locked(func(w http.ResponseWriter, r *http.Request) {
			s.note(r)
			proxy.Cut()
			w.WriteHeader(http.StatusCreated)
		}))
		assert.Equal(t, http.StatusInternalServerError, res.StatusCode)
		assert.Zero(t, s.notes())
	})
}

func TestIgnoredStatementErrorIsNotASuccess(t *testing.T) {
	eachKind(t, testdb.Postgres, func(t *testing.T, s *site, k kind) {
		res, _ := s.call(k.locked(func(_ http.ResponseWriter, r *http.Request) {
			assert.NoError(t, k.exec(r, addNote))
			assert.Error(t, k.exec(r, "SELECT 1/0"))
		}))
		assert.Equal(t, http.StatusInternalServerError, res.StatusCode)
		assert.Zero(t, s.notes())
	})
}

func TestEarlyHintsNeitherCommitNorLeak(t *testing.T) {
	eachProtocol(t, func(t *testing.T, s *site) {
		server := s.serve(withOuterHeaders(s.locked(func(w http.ResponseWriter, r *http.Request) {
			s.note(r)
			decorate(w.Header())
			w.Header().Set("Link", "</app.css>; rel=preload")
			w.WriteHeader(http.StatusEarlyHints)
			assert.True(t, s.keyHeld())
			assert.Zero(t, s.notes())
			fmt.Fprint(w, "ok")
			w.Header().Set("Checksum", "1")
		})))
		hints := make(chan http.Header, 1)
		ctx := httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{Got1xxResponse: func(_ int, h textproto.MIMEHeader) error {
			hints <- http.Header(h).Clone()
			return nil
		}})
		req, err := http.NewRequestWithContext(ctx, http.MethodGet, server.URL, nil)
		require.NoError(t, err)
		res, err := server.Client().Do(req)
		require.NoError(t, err)
		assert.Equal(t, "ok", bodyOf(t, res))

		hint := receive(t, hints)
		assertUndecorated(t, hint)
		assert.Equal(t, "</app.css>; rel=preload", hint.Get("Link"))
		assert.Equal(t, []string{"outer=1", "session=1"}, res.Header["Set-Cookie"])
		assert.Equal(t, "1", res.Trailer.Get("Checksum"))
		assert.Equal(t, 1, s.notes())
	})
}

func explode() { panic("boom") }

func TestPanicRollsBackAndKeepsItsStack(t *testing.T) {
	eachKind(t, []testdb.Target{testdb.PostgresPgx, testdb.MariaDB, testdb.SQLiteMattn}, func(t *testing.T, s *site, k kind) {
		h := k.locked(func(w http.ResponseWriter, r *http.Request) {
			assert.NoError(t, k.exec(r, addNote))
			decorate(w.Header())
			explode()
		})
		res, _ := s.call(withOuterHeaders(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			defer func() {
				assert.Equal(t, "boom", recover())
				assert.Contains(t, string(debug.Stack()), "httplock_test.explode")
				assert.False(t, s.keyHeld())
				w.WriteHeader(http.StatusTeapot)
			}()
			h.ServeHTTP(w, r)
		})))
		assert.Equal(t, http.StatusTeapot, res.StatusCode)
		assertUndecorated(t, res.Header)
		assert.Zero(t, s.notes())
	})
}

func TestAbortedHandlerRollsBack(t *testing.T) {
	eachProtocol(t, func(_ *testing.T, s *site) {
		for name, abort := range map[string]func(http.ResponseWriter){
			"ErrAbortHandler": func(http.ResponseWriter) { panic(http.ErrAbortHandler) },
			"Goexit":          func(http.ResponseWriter) { runtime.Goexit() },
			"invalid status":  func(w http.ResponseWriter) { w.WriteHeader(0) },
		} {
			s.run(name, func(t *testing.T, s *site) {
				server := s.serve(s.locked(func(w http.ResponseWriter, r *http.Request) { s.note(r); abort(w) }))
				_, err := server.Client().Post(server.URL, "", nil)
				require.Error(t, err)
				assert.False(t, s.keyHeld())
				assert.Zero(t, s.notes())
			})
		}
	})
}

func TestCopyFromAFailingSourceCanStillRollBack(t *testing.T) {
	s := onPostgres(t)
	res, _ := s.call(s.locked(func(w http.ResponseWriter, r *http.Request) {
		s.note(r)
		_, err := io.Copy(w, iotest.ErrReader(errors.New("no such file")))
		http.Error(w, err.Error(), http.StatusNotFound)
	}))
	assert.Equal(t, http.StatusNotFound, res.StatusCode)
	assert.Zero(t, s.notes())
}

func TestContextHoldsNothingAfterTheCommit(t *testing.T) {
	s := onPostgres(t)
	s.call(s.locked(func(w http.ResponseWriter, r *http.Request) {
		again := func() error {
			return s.locker.Transact(r.Context(), key, func(context.Context, *sql.Tx) error { return nil })
		}
		assert.ErrorIs(t, again(), txlock.ErrNested)
		w.WriteHeader(http.StatusOK)
		assert.NoError(t, again())
	}))
}
