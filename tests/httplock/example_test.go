package httplock_test

import (
	"database/sql"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"strconv"
	"time"

	"github.com/DATA-DOG/go-sqlmock"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/httplock"
	"github.com/txlock/txlock/txlocktest"
)

func Example() {
	db, err := txlock.Open("sqlite", ":memory:")
	if err != nil {
		log.Fatal(err)
	}
	defer db.Close()
	if _, err := db.Exec("CREATE TABLE accounts (id, balance); INSERT INTO accounts VALUES (42, 100)"); err != nil {
		log.Fatal(err)
	}

	perAccount := httplock.Middleware(txlock.New(db), func(r *http.Request) (txlock.Key, error) {
		id, err := strconv.ParseInt(r.PathValue("id"), 10, 64)
		return txlock.Namespace("account").ID(id), err
	}, httplock.With(txlock.Timeout(5*time.Second)))

	withdraw := func(w http.ResponseWriter, r *http.Request) {
		tx, _ := httplock.Tx[*sql.Tx](r.Context())
		const query = "UPDATE accounts SET balance = balance - 60 WHERE id = CAST(? AS INTEGER) RETURNING balance"
		var balance int
		switch err := tx.QueryRowContext(r.Context(), query, r.PathValue("id")).Scan(&balance); {
		case err != nil:
			http.Error(w, "try again", http.StatusInternalServerError)
		case balance < 0:
			http.Error(w, "insufficient funds", http.StatusUnprocessableEntity) // rolls back
		default:
			fmt.Fprintln(w, "left:", balance) // commits, then answers
		}
	}
	mux := http.NewServeMux()
	mux.Handle("POST /accounts/{id}/withdrawals", perAccount(http.HandlerFunc(withdraw)))

	for _, id := range []string{"42", "42", "forty-two"} {
		w := httptest.NewRecorder()
		mux.ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/accounts/"+id+"/withdrawals", nil))
		fmt.Print(w.Code, " ", w.Body)
	}
	// Output:
	// 200 left: 40
	// 422 insufficient funds
	// 400 Bad Request
}

// Reads go through unlocked.
func ExampleMiddleware_skip() {
	db, mock, err := txlocktest.New(txlock.Postgres)
	if err != nil {
		log.Fatal(err)
	}
	defer db.Close()
	txlocktest.ExpectTransact(mock, txlock.Name("settings"))
	mock.ExpectCommit()

	writesTakeTurns := httplock.Middleware(txlock.New(db), func(r *http.Request) (txlock.Key, error) {
		if r.Method == http.MethodGet {
			return txlock.Key{}, httplock.ErrSkip
		}
		return txlock.Name("settings"), nil
	})
	handler := writesTakeTurns(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		_, locked := httplock.Tx[*sql.Tx](r.Context())
		fmt.Println(r.Method, "locked:", locked)
	}))

	handler.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/settings", nil))
	handler.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodPut, "/settings", nil))
	// Output:
	// GET locked: false
	// PUT locked: true
}

// A busy key is answered in JSON.
func ExampleOnError() {
	db, mock, err := sqlmock.New()
	if err != nil {
		log.Fatal(err)
	}
	defer db.Close()
	report := txlock.Name("report")
	txlocktest.ExpectTransact(mock, report, txlock.NoWait).WillBeBusy()

	oneAtATime := httplock.Middleware(txlock.New(db),
		func(*http.Request) (txlock.Key, error) { return report, nil },
		httplock.With(txlock.NoWait),
		httplock.OnError(func(w http.ResponseWriter, _ *http.Request, status int, err error) {
			fmt.Println("log:", err)
			w.Header().Set("Content-Type", "application/problem+json")
			fmt.Fprintf(w, `{"title":%q}`, http.StatusText(status))
		}))

	w := httptest.NewRecorder()
	oneAtATime(http.NotFoundHandler()).ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/report", nil))
	fmt.Println(w.Code, w.Body)
	// Output:
	// log: txlock: lock "report": another session holds the lock
	// 409 {"title":"Conflict"}
}
