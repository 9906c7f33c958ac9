package txlock_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"time"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/txlocktest"
)

// openBank returns a throw-away SQLite database with two accounts of 100.
func openBank() (db *sql.DB, remove func()) {
	dir, err := os.MkdirTemp("", "bank")
	if err == nil {
		db, err = txlock.Open("sqlite", filepath.Join(dir, "bank.db"))
	}
	if err == nil {
		_, err = db.Exec("CREATE TABLE accounts (id int, balance int); INSERT INTO accounts VALUES (1, 100), (2, 100)")
	}
	if err != nil {
		log.Fatal(err)
	}
	return db, func() { _ = errors.Join(db.Close(), os.RemoveAll(dir)) }
}

func ExampleWithXactLock() {
	db, remove := openBank()
	defer remove()

	tx, _ := db.Begin()
	defer tx.Rollback()
	err := txlock.WithXactLock(tx, txlock.Namespace("account").ID(1), func(tx *sql.Tx) error {
		var balance int
		if err := tx.QueryRow("SELECT balance FROM accounts WHERE id = 1").Scan(&balance); err != nil {
			return err
		}
		_, err := tx.Exec("UPDATE accounts SET balance = ? WHERE id = 1", balance-30)
		return err
	})
	if err == nil {
		err = tx.Commit() // The lock ends here.
	}
	fmt.Println(err)
	// Output: <nil>
}

func ExampleTimeout() {
	db, remove := openBank()
	defer remove()
	ctx, key := context.Background(), txlock.Name("nightly-report")

	first, _ := db.Begin()
	defer first.Rollback()
	fmt.Println(txlock.XactLock(ctx, first, key))

	second, _ := db.Begin()
	defer second.Rollback()
	err := txlock.XactLock(ctx, second, key, txlock.Timeout(10*time.Millisecond))
	fmt.Println(errors.Is(err, txlock.ErrTimeout), errors.Is(err, txlock.ErrTxAborted))
	// Output:
	// <nil>
	// true false
}

func ExampleLocker_TransactAll() {
	db, remove := openBank()
	defer remove()
	locker, account := txlock.New(db, txlock.Timeout(5*time.Second)), txlock.Namespace("account")

	keys := []txlock.Key{account.ID(2), account.ID(1)}
	err := locker.TransactAll(context.Background(), keys, func(ctx context.Context, tx *sql.Tx) error {
		_, err := tx.ExecContext(ctx, "UPDATE accounts SET balance = balance + CASE id WHEN 1 THEN 30 ELSE -30 END")
		return err
	}, txlock.Retry(3))
	fmt.Println(err)
	// Output: <nil>
}

func ExampleLocker_Do() {
	key := txlock.Name("nightly-report")
	db, mock, _ := txlocktest.New(txlock.Postgres) // In a program, txlock.Open.
	defer db.Close()
	txlocktest.ExpectDo(mock, key, txlock.NoWait).WillBeBusy()

	err := txlock.New(db).Do(context.Background(), key, func(context.Context) error {
		fmt.Println("writing the report")
		return nil
	}, txlock.NoWait)
	if errors.Is(err, txlock.ErrNotAcquired) {
		fmt.Println("another instance is writing it")
	}
	// Output: another instance is writing it
}
