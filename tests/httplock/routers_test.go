package httplock_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"testing"

	"github.com/gin-gonic/gin"
	"github.com/go-chi/chi/v5"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	echov4 "github.com/labstack/echo/v4"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/echolock"
	"github.com/txlock/txlock/ginlock"
	"github.com/txlock/txlock/gormlock"
	"github.com/txlock/txlock/httplock"
	"github.com/txlock/txlock/pgxlock"
)

func init() { gin.SetMode(gin.TestMode) }

// handlers is one handler in each framework's terms. Gin and Echo run plain on
// their own writers if they have no version of their own.
type handlers struct {
	plain http.HandlerFunc
	gin   gin.HandlerFunc
	echo  echov4.HandlerFunc
}

// route is /accounts/{id}, locked by the key "account:id".
type route struct {
	handlers
	first     func(*http.Request) // runs under the lock, before the handler
	opts      []httplock.Option
	noCentral bool // leave errors to the framework's defaults
}

var errRefused = errors.New("refused")

func accountKey(id string) (txlock.Key, error) {
	switch id {
	case "bad":
		return txlock.Key{}, errors.New("no such account")
	case "skip":
		return txlock.Key{}, httplock.ErrSkip
	case "zero":
		return txlock.Key{}, nil
	}
	return txlock.Namespace("account").Name(id), nil
}

// Each router's application answers a panic with a 500, and in Gin and Echo a
// central handler answers errors with a 422. It does not look whether the
// response has begun, so a second answer shows in the body.

func stdApp(mux interface {
	http.Handler
	Handle(string, http.Handler)
}, lock func(http.Handler) http.Handler, rt route,
) http.Handler {
	mux.Handle("/accounts/{id}", lock(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		rt.first(r)
		rt.plain(w, r)
	})))
	return recovering(mux)
}

func recovering(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		defer func() {
			if recover() != nil {
				w.WriteHeader(http.StatusInternalServerError)
			}
		}()
		next.ServeHTTP(w, r)
	})
}

func ginApp[T any](t *testing.T, locker httplock.Locker[T], rt route) http.Handler {
	app := gin.New()
	app.Use(func(c *gin.Context) {
		request := c.Request
		c.Next()
		assert.Same(t, request, c.Request, "outer middleware has its own request back")
		if len(c.Errors) > 0 && !rt.noCentral {
			c.String(http.StatusUnprocessableEntity, "central: %v", c.Errors.Last())
		}
	}, gin.RecoveryWithWriter(io.Discard))
	handler := rt.gin
	if handler == nil {
		handler = gin.WrapF(rt.plain)
	}
	lock := ginlock.Middleware(locker, func(c *gin.Context) (txlock.Key, error) { return accountKey(c.Param("id")) }, rt.opts...)
	app.Any("/accounts/:id", lock, func(c *gin.Context) { rt.first(c.Request) }, handler)
	return app
}

func echoApp[T any](t *testing.T, locker httplock.Locker[T], rt route) http.Handler {
	app := echov4.New()
	app.Logger.SetOutput(io.Discard)
	if !rt.noCentral {
		app.HTTPErrorHandler = func(err error, c echov4.Context) {
			assert.NoError(t, c.String(http.StatusUnprocessableEntity, fmt.Sprint("central: ", err)))
		}
	}
	handler := rt.echo
	if handler == nil {
		handler = echov4.WrapHandler(rt.plain)
	}
	lock := echolock.Middleware(locker, func(c echov4.Context) (txlock.Key, error) { return accountKey(c.Param("id")) }, rt.opts...)
	app.Any("/accounts/:id", func(c echov4.Context) error {
		rt.first(c.Request())
		return handler(c)
	}, lock)
	return recovering(app)
}

// stack is a router with a kind of transaction.
type stack struct {
	router string
	app    func(*testing.T, route) http.Handler
	exec   func(ctx context.Context, query string) error
	// openRows runs a query and leaves its rows open.
	openRows func(ctx context.Context) (closeRows func())
}

// runs reports whether h has a version for the stack's router.
func (k stack) runs(h handlers) bool {
	return h.plain != nil || k.router == "gin" && h.gin != nil || k.router == "echo" && h.echo != nil
}

func stacksOf[T any](locker httplock.Locker[T], exec func(context.Context, T, string) error, openRows func(context.Context, T) func()) []stack {
	stacks := []stack{
		{router: "ServeMux", app: func(_ *testing.T, rt route) http.Handler {
			keyOf := func(r *http.Request) (txlock.Key, error) { return accountKey(r.PathValue("id")) }
			return stdApp(http.NewServeMux(), httplock.Middleware(locker, keyOf, rt.opts...), rt)
		}},
		{router: "chi", app: func(_ *testing.T, rt route) http.Handler {
			keyOf := func(r *http.Request) (txlock.Key, error) { return accountKey(chi.URLParam(r, "id")) }
			return stdApp(chi.NewRouter(), httplock.Middleware(locker, keyOf, rt.opts...), rt)
		}},
		{router: "gin", app: func(t *testing.T, rt route) http.Handler { return ginApp(t, locker, rt) }},
		{router: "echo", app: func(t *testing.T, rt route) http.Handler { return echoApp(t, locker, rt) }},
	}
	for i := range stacks {
		stacks[i].exec = func(ctx context.Context, query string) error {
			tx, ok := httplock.Tx[T](ctx)
			if !ok {
				return txlock.ErrNoTransaction
			}
			return exec(ctx, tx, query)
		}
		stacks[i].openRows = func(ctx context.Context) func() {
			tx, _ := httplock.Tx[T](ctx)
			return openRows(ctx, tx)
		}
	}
	return stacks
}

// eachStack runs fn for every router with GORM and with pgx, on one PostgreSQL database.
func eachStack(t *testing.T, fn func(t *testing.T, s *site, k stack)) {
	s := onPostgres(t)
	pool, err := pgxpool.New(t.Context(), s.DSN)
	require.NoError(t, err)
	t.Cleanup(pool.Close)
	const threeRows = "SELECT generate_series(1, 3)"
	for name, stacks := range map[string][]stack{
		"gorm": stacksOf(gormlock.New(s.gorm(false)),
			func(_ context.Context, tx *gorm.DB, query string) error { return tx.Exec(query).Error },
			func(_ context.Context, tx *gorm.DB) func() {
				rows, err := tx.Raw(threeRows).Rows() //nolint:rowserrcheck // The function below checks it.
				assert.NoError(t, err)
				return func() {
					assert.True(t, rows.Next(), "the rows were cut short")
					assert.NoError(t, errors.Join(rows.Err(), rows.Close()))
				}
			}),
		"pgx": stacksOf(pgxlock.New(pool),
			func(ctx context.Context, tx pgx.Tx, query string) error { _, err := tx.Exec(ctx, query); return err },
			func(ctx context.Context, tx pgx.Tx) func() {
				rows, err := tx.Query(ctx, threeRows)
				assert.NoError(t, err)
				return func() {
					assert.True(t, rows.Next(), "the rows were cut short")
					rows.Close()
					assert.NoError(t, rows.Err())
				}
			}),
	} {
		for _, k := range stacks {
			s.run(name+"/"+k.router, func(t *testing.T, s *site) { fn(t, s, k) })
		}
	}
}
