// Shop takes orders through GORM, sqlx, net/http, Gin and Echo, each under an
// account's lock. Its main shows on a real server that a rival's lock keeps
// each of them out.
package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"os"

	_ "github.com/jackc/pgx/v5/stdlib"
	"github.com/jmoiron/sqlx"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"

	"github.com/txlock/txlock"
)

const account = 42

// paths returns the ways to place an order on pool.
func paths(ctx context.Context, pool *sql.DB) map[string]func() error {
	db := sqlx.NewDb(pool, "pgx")
	orm := must(gorm.Open(postgres.New(postgres.Config{Conn: pool})))
	return map[string]func() error{
		"GORM": func() error { return orderWithGORM(orm, account) },
		"sqlx": func() error { return orderWithSqlx(ctx, db, account) },
		"HTTP": func() error { return post(routes(db)) },
		"Gin":  func() error { return post(ginRoutes(db)) },
		"Echo": func() error { return post(echoRoutes(db)) },
	}
}

func post(handler http.Handler) error {
	w := httptest.NewRecorder()
	handler.ServeHTTP(w, httptest.NewRequest("POST", fmt.Sprintf("/accounts/%d/orders", account), nil))
	switch w.Code {
	case http.StatusCreated:
		return nil
	case http.StatusConflict:
		return txlock.ErrNotAcquired
	}
	return fmt.Errorf("status %d", w.Code)
}

func main() {
	ctx := context.Background()
	pool := must(sql.Open("pgx", os.Getenv("DATABASE_URL")))
	pool.SetMaxOpenConns(1) // A temporary table belongs to one connection.
	must(pool.Exec("CREATE TEMPORARY TABLE orders (account_id bigint)"))
	rivals := must(sql.Open("pgx", os.Getenv("DATABASE_URL")))
	number, _ := accounts.ID(account).ID()

	ways := paths(ctx, pool)
	for name, order := range ways {
		rival := must(rivals.Begin())
		must(rival.Exec("SELECT pg_advisory_xact_lock($1)", number))
		if err := order(); !errors.Is(err, txlock.ErrNotAcquired) {
			log.Fatalf("%s, with the key held: %v", name, err)
		}
		if err := errors.Join(rival.Rollback(), order()); err != nil {
			log.Fatalf("%s, with the key free: %v", name, err)
		}
	}
	var orders int
	if err := pool.QueryRow("SELECT count(*) FROM orders").Scan(&orders); err != nil || orders != len(ways) {
		log.Fatalf("%d orders in place of %d: %v", orders, len(ways), err)
	}
	requireExclusionOnPgx(ctx)
	requireSpans(ctx, pool)
	fmt.Println("every path excluded its rival")
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
