package txlock_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/txlock/txlock"
)

// These examples have no driver, because what a package's tests import ends up
// in its users' go.sum. Examples that run on a database are in tests/txlock.
var (
	ctx = context.Background()
	db  *sql.DB
)

func ExampleWithXactLock() {
	tx, err := db.Begin()
	if err != nil {
		log.Fatal(err)
	}
	defer tx.Rollback()

	err = txlock.WithXactLock(tx, txlock.Name("invoices"), func(tx *sql.Tx) error {
		_, err := tx.Exec("INSERT INTO invoices (number) SELECT count(*) + 1 FROM invoices")
		return err
	})
	if err == nil {
		err = tx.Commit() // The lock ends here.
	}
	fmt.Println(err)
}

func ExampleTimeout() {
	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		log.Fatal(err)
	}
	defer tx.Rollback()

	switch err := txlock.XactLock(ctx, tx, txlock.Name("report"), txlock.Timeout(time.Second)); {
	case errors.Is(err, txlock.ErrTimeout):
		fmt.Println("the report can wait, and tx is still usable")
	case err != nil:
		fmt.Println(err)
	}
}

// Transfers in opposite directions cannot deadlock.
func ExampleLocker_TransactAll() {
	locker, accounts := txlock.New(db, txlock.Timeout(5*time.Second)), txlock.Namespace("account")

	keys := []txlock.Key{accounts.ID(2), accounts.ID(1)}
	err := locker.TransactAll(ctx, keys, func(ctx context.Context, tx *sql.Tx) error {
		_, err := tx.ExecContext(ctx, "UPDATE accounts SET balance = balance + CASE id WHEN 1 THEN 30 ELSE -30 END WHERE id IN (1, 2)")
		return err
	}, txlock.Retry(3))
	fmt.Println(err)
}

func ExampleLocker_Do() {
	err := txlock.New(db).Do(ctx, txlock.Name("nightly-report"), func(ctx context.Context) error {
		fmt.Println("writing the report")
		return ctx.Err() // ctx is cancelled if the lock is lost.
	}, txlock.NoWait)
	if errors.Is(err, txlock.ErrNotAcquired) {
		fmt.Println("another instance is writing it")
	}
}

func ExampleNamespace() {
	key := txlock.Namespace("account").ID(42)
	number, _ := key.ID()
	fmt.Println(key, number, key.Equal(txlock.Name("account:42")))
	// Output: account:42 4097093253131737194 true
}
