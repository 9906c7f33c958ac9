package httplock_test

import (
	"database/sql"
	"net/http"
	"strconv"
	"time"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/httplock"
)

// This example has no driver. Those that run on a database are in tests/httplock.
var db *sql.DB

func ExampleMiddleware() {
	perAccount := httplock.Middleware(txlock.New(db), func(r *http.Request) (txlock.Key, error) {
		id, err := strconv.ParseInt(r.PathValue("id"), 10, 64)
		return txlock.Namespace("account").ID(id), err
	}, httplock.With(txlock.Timeout(5*time.Second)))

	http.Handle("POST /accounts/{id}/orders", perAccount(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		tx, _ := httplock.Tx[*sql.Tx](r.Context())
		if _, err := tx.ExecContext(r.Context(), "INSERT INTO orders (account_id) VALUES ($1)", r.PathValue("id")); err != nil {
			http.Error(w, "try again", http.StatusInternalServerError) // rolls back
			return
		}
		w.WriteHeader(http.StatusCreated) // commits, then answers
	})))
}
