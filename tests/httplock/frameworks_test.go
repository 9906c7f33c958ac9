package httplock_test

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/gin-gonic/gin"
	echov4 "github.com/labstack/echo/v4"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/echolock"
	"github.com/txlock/txlock/ginlock"
	"github.com/txlock/txlock/httplock"
)

// routerCase is a request whose handler adds a note, sets a cookie and then does as its handlers say.
type routerCase struct {
	handlers
	id                          string // 42 if empty
	busy, failCommit, noCentral bool

	status                        int
	body                          string
	commits, neverRuns, hasCookie bool
}

func routerCases(t *testing.T, k stack) map[string]routerCase {
	const failed = "Internal Server Error\n"
	cookie := func(h http.Header) { h.Set("Set-Cookie", "session=1") }
	answer := func(status int) handlers {
		return handlers{
			plain: func(w http.ResponseWriter, _ *http.Request) {
				cookie(w.Header())
				w.WriteHeader(status)
				fmt.Fprint(w, "own")
			},
			gin:  func(c *gin.Context) { cookie(c.Writer.Header()); c.String(status, "own") },
			echo: func(c echov4.Context) error { cookie(c.Response().Header()); return c.String(status, "own") },
		}
	}
	silence := handlers{plain: func(w http.ResponseWriter, _ *http.Request) { cookie(w.Header()) }}
	report := handlers{
		gin:  func(c *gin.Context) { cookie(c.Writer.Header()); _ = c.Error(errRefused) },
		echo: func(c echov4.Context) error { cookie(c.Response().Header()); return errRefused },
	}
	onlyStatus := func(status int) handlers {
		return handlers{
			plain: func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(status) },
			gin:   func(c *gin.Context) { c.Status(status) },
			echo:  func(c echov4.Context) error { return c.NoContent(status) },
		}
	}
	change := func(from, to int) handlers {
		return handlers{
			gin:  func(c *gin.Context) { c.Status(from); c.String(to, "own") },
			echo: func(c echov4.Context) error { c.Response().Status = from; return c.String(to, "own") },
		}
	}
	return map[string]routerCase{
		"success":                {handlers: answer(201), status: 201, body: "own", commits: true, hasCookie: true},
		"failing status":         {handlers: answer(422), status: 422, body: "own", hasCookie: true},
		"silence":                {handlers: silence, status: 200, commits: true, hasCookie: true},
		"status alone":           {handlers: onlyStatus(204), status: 204, commits: true},
		"failing status alone":   {handlers: onlyStatus(403), status: 403},
		"changed to a failure":   {handlers: change(200, 422), status: 422, body: "own"},
		"changed to a success":   {handlers: change(500, 201), status: 201, body: "own", commits: true},
		"error":                  {handlers: report, status: 422, body: "central: refused", hasCookie: true},
		"failed commit":          {handlers: answer(201), failCommit: true, status: 500, body: failed},
		"failed silent commit":   {handlers: silence, failCommit: true, status: 500, body: failed},
		"failed commit of a 204": {handlers: onlyStatus(204), failCommit: true, status: 500, body: failed},
		"busy key":               {handlers: answer(201), busy: true, neverRuns: true, status: 409, body: "Conflict\n"},
		"another key is free":    {handlers: answer(201), id: "43", busy: true, status: 201, body: "own", commits: true, hasCookie: true},
		"key function's error":   {handlers: answer(201), id: "bad", neverRuns: true, status: 400, body: "Bad Request\n"},
		"zero key":               {handlers: answer(201), id: "zero", neverRuns: true, status: 500, body: failed},
		"skip":                   {handlers: answer(201), id: "skip", busy: true, status: 201, body: "own", hasCookie: true},
		"panic": {status: 500, handlers: handlers{
			plain: func(w http.ResponseWriter, _ *http.Request) { cookie(w.Header()); explode() },
		}},
		"abort": {status: 422, body: `"own"`, handlers: handlers{
			gin: func(c *gin.Context) { c.AbortWithStatusJSON(422, "own") },
		}},
		"abort with an error": {status: 403, body: "central: refused", handlers: handlers{
			gin: func(c *gin.Context) { _ = c.AbortWithError(403, errRefused) },
		}},
		"error that nobody answers": {noCentral: true, status: 500, handlers: handlers{
			gin: func(c *gin.Context) { c.Status(201); _ = c.Error(errRefused) },
		}},
		"success after an error": {status: 422, body: "central: refused", handlers: handlers{
			gin: func(c *gin.Context) {
				_ = c.Error(errRefused)
				cookie(c.Writer.Header())
				c.JSON(201, "own")
				c.Writer.Flush()
			},
		}},
		"HTTPError": {noCentral: true, status: 422, body: `{"message":"own"}` + "\n", handlers: handlers{
			echo: func(echov4.Context) error { return echov4.NewHTTPError(422, "own") },
		}},
		"c.Error and nil": {status: 422, body: "central: refused", handlers: handlers{
			echo: func(c echov4.Context) error { c.Error(errRefused); return nil },
		}},
		"failing status that is only set": {status: 403, handlers: handlers{
			echo: func(c echov4.Context) error { c.Response().Status = 403; return nil },
		}},
		"hook before the central answer": {status: 422, body: "central: refused", hasCookie: true, handlers: handlers{
			echo: func(c echov4.Context) error {
				c.Response().Before(func() { cookie(c.Response().Header()) })
				return errRefused
			},
		}},
		"value that cannot be encoded": {status: 422, body: "central: json: unsupported type: chan int", handlers: handlers{
			gin:  func(c *gin.Context) { c.JSON(201, make(chan int)) },
			echo: func(c echov4.Context) error { return c.JSON(201, make(chan int)) },
		}},
		"failed commit after early hints": {failCommit: true, status: 500, body: failed, handlers: handlers{
			plain: func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusEarlyHints) },
			gin:   func(c *gin.Context) { c.Status(http.StatusEarlyHints); c.Writer.WriteHeaderNow() },
			echo:  func(c echov4.Context) error { c.Response().Writer.WriteHeader(http.StatusEarlyHints); return nil },
		}},
		"failed commit ends a stream": {failCommit: true, status: 500, body: failed, handlers: handlers{
			gin: func(c *gin.Context) { c.Stream(func(io.Writer) bool { c.SSEvent("tick", 1); return true }) },
		}},
		"hijack": {status: 200, body: "raw", commits: true, handlers: handlers{
			plain: func(w http.ResponseWriter, _ *http.Request) {
				if conn, _, err := w.(http.Hijacker).Hijack(); assert.NoError(t, err) {
					defer conn.Close()
					fmt.Fprint(conn, "HTTP/1.1 200 OK\r\nContent-Length: 3\r\n\r\nraw")
				}
			},
		}},
		"success with open rows": {status: 200, body: "own", commits: true, handlers: handlers{
			plain: func(w http.ResponseWriter, r *http.Request) {
				defer k.openRows(r.Context())()
				fmt.Fprint(w, "own")
			},
		}},
		"failing status after open rows": {status: 410, body: "Gone\n", handlers: handlers{
			plain: func(w http.ResponseWriter, r *http.Request) {
				defer k.openRows(r.Context())()
				cookie(w.Header())
				fmt.Fprint(w, "half")
				w.WriteHeader(http.StatusGone)
			},
			echo: func(c echov4.Context) error {
				defer k.openRows(c.Request().Context())()
				fmt.Fprint(c.Response(), "half")
				fmt.Fprint(c.Response(), "more")
				_ = c.String(http.StatusGone, "own")
				return nil
			},
		}},
		"failing status on the raw writer after open rows": {status: 410, body: "Gone\n", handlers: handlers{
			echo: func(c echov4.Context) error {
				defer k.openRows(c.Request().Context())()
				fmt.Fprint(c.Response(), "half")
				c.Response().Writer.WriteHeader(http.StatusGone)
				return nil
			},
		}},
		"c.Error after a status with open rows": {status: 500, body: failed, noCentral: true, handlers: handlers{
			echo: func(c echov4.Context) error {
				defer k.openRows(c.Request().Context())()
				c.Response().WriteHeader(http.StatusOK)
				c.Error(errRefused)
				return nil
			},
		}},
		"failing status that is only set, behind a wrapped middleware": {status: 403, handlers: handlers{
			echo: echov4.WrapMiddleware(func(next http.Handler) http.Handler { return next })(
				func(c echov4.Context) error { c.Response().Status = 403; return nil }),
		}},
		"abort with an error and no status": {status: 422, body: "central: refused", handlers: handlers{
			gin: func(c *gin.Context) { _ = c.AbortWithError(-1, errRefused) },
		}},
		"error after open rows": {status: 422, body: "central: refused", handlers: handlers{
			gin: func(c *gin.Context) {
				defer k.openRows(c.Request.Context())()
				answer(200).gin(c)
				_ = c.Error(errRefused)
			},
			echo: func(c echov4.Context) error {
				defer k.openRows(c.Request().Context())()
				return cmp.Or(answer(200).echo(c), errRefused)
			},
		}},
	}
}

func TestEveryRouterKeepsThePromises(t *testing.T) {
	eachStack(t, func(t *testing.T, s *site, k stack) {
		for name, c := range routerCases(t, k) {
			if k.runs(c.handlers) {
				s.run(name, func(t *testing.T, s *site) { c.check(t, s, k) })
			}
		}
	})
}

func (c routerCase) check(t *testing.T, s *site, k stack) {
	release := func() {}
	if c.busy {
		release = s.hold()
	}
	ran := make(chan struct{}, 2)
	first := func(r *http.Request) {
		ran <- struct{}{}
		err := k.exec(r.Context(), addNote)
		if c.id == "skip" {
			assert.ErrorIs(t, err, txlock.ErrNoTransaction)
			return
		}
		assert.NoError(t, err)
		assert.True(t, s.keyHeld())
		if c.failCommit {
			assert.NoError(t, k.exec(r.Context(), addNote))
		}
	}
	opts := []httplock.Option{s.record(), httplock.With(txlock.NoWait)}
	server := s.serve(k.app(t, route{handlers: c.handlers, first: first, opts: opts, noCentral: c.noCentral}))
	res, err := server.Client().Post(server.URL+"/accounts/"+cmp.Or(c.id, "42"), "", nil)
	require.NoError(t, err)

	assert.Equal(t, c.status, res.StatusCode)
	assert.Equal(t, c.body, bodyOf(t, res))
	assert.Equal(t, c.hasCookie, len(res.Cookies()) > 0, "the handler's cookie")
	assert.Equal(t, c.commits, s.notes() == 1, "committed")
	assert.Equal(t, !c.neverRuns, len(ran) == 1, "ran once")
	if c.failCommit {
		assert.ErrorIs(t, receive(t, s.failures), txlock.ErrTxAborted)
	}
	release()
	assert.False(t, s.keyHeld())
}

func TestEveryRouterStreamsAfterTheCommit(t *testing.T) {
	eachStack(t, func(t *testing.T, s *site, k stack) {
		words := make(chan string, 1)
		defer close(words)
		next := func(w io.Writer) bool {
			word, more := <-words
			fmt.Fprintln(w, word)
			return more
		}
		server := s.serve(k.app(t, route{
			first: func(r *http.Request) { assert.NoError(t, k.exec(r.Context(), addNote)) },
			handlers: handlers{
				plain: func(w http.ResponseWriter, _ *http.Request) {
					for next(w) {
						w.(http.Flusher).Flush()
					}
				},
				gin: func(c *gin.Context) { c.Stream(next) },
			},
		}))
		words <- "one"
		res, err := server.Client().Get(server.URL + "/accounts/42")
		require.NoError(t, err)
		assert.Equal(t, 1, s.notes())
		assert.False(t, s.keyHeld())
		lines := bufio.NewScanner(res.Body)
		words <- "two"
		for _, word := range []string{"one", "two"} {
			require.True(t, lines.Scan())
			assert.Equal(t, word, lines.Text())
		}
		t.Cleanup(func() { res.Body.Close() })
	})
}

func recorded(app http.Handler) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	app.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
	return w
}

func TestKeyFunctionCanAnswerInItsFrameworksTerms(t *testing.T) {
	locker := txlock.New(nil)
	g := gin.New()
	g.GET("/", ginlock.Middleware(locker, func(c *gin.Context) (txlock.Key, error) {
		c.AbortWithStatusJSON(http.StatusUnauthorized, "who?")
		return txlock.Key{}, errRefused
	}), gin.WrapF(unreachable(t)))
	e := echov4.New()
	e.GET("/", echov4.WrapHandler(unreachable(t)), echolock.Middleware(locker, func(echov4.Context) (txlock.Key, error) {
		return txlock.Key{}, echov4.NewHTTPError(http.StatusUnauthorized, "who?")
	}))
	for want, app := range map[string]http.Handler{`"who?"`: g, `{"message":"who?"}`: e} {
		w := recorded(app)
		assert.Equal(t, http.StatusUnauthorized, w.Code)
		assert.JSONEq(t, want, w.Body.String())
	}
	assert.PanicsWithValue(t, "ginlock: the key function is nil", func() { ginlock.Middleware(locker, nil) })
	assert.PanicsWithValue(t, "echolock: the key function is nil", func() { echolock.Middleware(locker, nil) })
}

func TestOuterMiddlewareSeesTheStatusThatWasSent(t *testing.T) {
	s := onPostgres(t)
	var seen int
	g := gin.New()
	g.GET("/", func(c *gin.Context) { c.Next(); seen = c.Writer.Status() },
		ginlock.Middleware(s.locker, func(*gin.Context) (txlock.Key, error) { return key, nil }, s.record()),
		func(c *gin.Context) { s.doomCommit(c.Request); c.String(http.StatusCreated, "own") })
	e := echov4.New()
	e.GET("/", func(c echov4.Context) error { s.doomCommit(c.Request()); return c.String(http.StatusCreated, "own") },
		func(next echov4.HandlerFunc) echov4.HandlerFunc {
			return func(c echov4.Context) error { defer func() { seen = c.Response().Status }(); return next(c) }
		},
		echolock.Middleware(s.locker, func(echov4.Context) (txlock.Key, error) { return key, nil }, s.record()))
	for _, app := range []http.Handler{g, e} {
		seen = 0
		assert.Equal(t, http.StatusInternalServerError, recorded(app).Code)
		assert.Equal(t, http.StatusInternalServerError, seen)
	}
}

func TestGinChain(t *testing.T) {
	s := onPostgres(t)
	lock := ginlock.Middleware(s.locker, func(*gin.Context) (txlock.Key, error) { return key, nil })
	s.run("an earlier error does not roll back", func(t *testing.T, s *site) {
		g := gin.New()
		g.GET("/", func(c *gin.Context) { _ = c.Error(errRefused) }, lock, func(c *gin.Context) { s.note(c.Request) })
		assert.Equal(t, http.StatusOK, recorded(g).Code)
		assert.Equal(t, 1, s.notes())
	})
	s.run("nothing runs unlocked after a recovery that does not abort", func(t *testing.T, _ *site) {
		g := gin.New()
		recovery := gin.CustomRecoveryWithWriter(io.Discard, func(c *gin.Context, _ any) { c.Status(http.StatusTeapot) })
		g.GET("/", recovery, lock, func(*gin.Context) { explode() }, gin.WrapF(unreachable(t)))
		assert.Equal(t, http.StatusTeapot, recorded(g).Code)
	})
}
