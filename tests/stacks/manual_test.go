package stacks_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"testing"

	"github.com/gin-gonic/gin"
	"github.com/go-chi/chi/v5"
	"github.com/labstack/echo/v4"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/pgxlock"
)

func TestRecipesInTheManualAreTheOnesThatRun(t *testing.T) {
	page, err := os.ReadFile("../../docs/recipes.md")
	require.NoError(t, err)
	source, err := os.ReadFile("recipes_test.go")
	require.NoError(t, err)
	blocks := regexp.MustCompile("(?s)```go\n(.*?)```").FindAllSubmatch(page, -1)
	require.NotEmpty(t, blocks)
	for _, block := range blocks {
		require.Contains(t, string(source), string(block[1]))
	}
}

func post(h http.Handler) error {
	response := httptest.NewRecorder()
	if h.ServeHTTP(response, httptest.NewRequest(http.MethodPost, "/accounts/1/bonus", nil)); response.Code != http.StatusNoContent {
		return fmt.Errorf("status %d", response.Code)
	}
	return nil
}

func TestEachRecipeWaitsForTheKeyAndLosesNoUpdate(t *testing.T) {
	d, witness := newPostgres(t)
	ctx, db := t.Context(), d.Open(t)
	locker, native := txlock.New(db), pgxlock.New(newPgxPool(t, d, "2"))
	gin.SetMode(gin.TestMode)
	withGin, withEcho, withChi := gin.New(), echo.New(), chi.NewRouter()
	ginRoutes(withGin, locker)
	echoRoutes(withEcho, locker)
	chiRoutes(withChi, native)
	inTx := func(fn func(*sql.Tx) error) error {
		tx, err := db.BeginTx(ctx, nil)
		if err != nil {
			return err
		}
		return errors.Join(fn(tx), tx.Commit())
	}
	addInContext := func(ctx context.Context) error {
		if err := lockAccount(ctx, db, 1); err != nil {
			return err
		}
		_, err := handle(ctx, db).ExecContext(ctx, addOne)
		return err
	}
	spans := tracetest.NewSpanRecorder()
	otel.SetTracerProvider(trace.NewTracerProvider(trace.WithSpanProcessor(spans)))

	for name, addOne := range map[string]func() error{
		"sqlc":            func() error { return inTx(func(tx *sql.Tx) error { return depositWithSqlc(ctx, tx, 1, 1) }) },
		"sqlc on pgx":     func() error { return depositWithSqlcOnPgx(ctx, native, 1, 1) },
		"ent":             func() error { return depositWithEnt(ctx, openEnt(d, db), 1, 1) },
		"bun on pgx":      func() error { return depositWithBun(ctx, openBun(db), 1, 1) },
		"bun on pgdriver": func() error { return depositWithBun(ctx, openBun(openPgdriver(t, d)), 1, 1) },
		"own context": func() error {
			return inTx(func(tx *sql.Tx) error { return addInContext(context.WithValue(ctx, txKey{}, tx)) })
		},
		"Transact's": func() error { return withAccountLocked(ctx, locker, 1, addInContext) },
		"Gin":        func() error { return post(withGin) },
		"Echo":       func() error { return post(withEcho) },
		"chi":        func() error { return post(withChi) },
		"tracing":    func() error { return tracedLocker(db).Transact(ctx, key, increment, txlock.Forever) },
	} {
		before, commit, result := witness.Int(readBalance), hold(t, witness), make(chan error, 1)
		go func() { result <- addOne() }()
		witness.AwaitWaiters(1)
		commit()
		require.NoError(t, <-result, name)
		require.Equal(t, before+2, witness.Int(readBalance), name)
		require.False(t, witness.Held(key), name)
	}

	require.ErrorIs(t, addInContext(ctx), txlock.ErrNoTransaction)
	require.ErrorIs(t, depositWithSqlc(ctx, db, 1, 1), txlock.ErrNoTransaction)
	var names []string
	for _, span := range spans.Ended() {
		names = append(names, span.Name())
	}
	require.Equal(t, []string{"txlock.wait", "txlock.hold"}, names)
}
