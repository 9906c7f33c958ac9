package sqlxlock_test

import (
	"context"
	"fmt"

	"github.com/jmoiron/sqlx"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/sqlxlock"
)

// These examples have no driver. Those that run on a database are in tests/sqlxlock.
var (
	ctx = context.Background()
	db  *sqlx.DB
)

func ExampleWithXactLock() {
	tx := db.MustBegin()
	defer tx.Rollback()

	err := sqlxlock.WithXactLock(tx, txlock.Name("invoices"), func(tx *sqlx.Tx) error {
		_, err := tx.Exec("INSERT INTO invoices (number) SELECT count(*) + 1 FROM invoices")
		return err
	})
	if err == nil {
		err = tx.Commit() // The lock ends here.
	}
	fmt.Println(err)
}

func ExampleSelect() {
	tx := db.MustBegin()
	defer tx.Rollback()

	var ids []int
	err := sqlxlock.Select(ctx, tx, &ids, sqlxlock.ForUpdate(sqlxlock.SkipLocked), "SELECT id FROM jobs ORDER BY id LIMIT 5")
	fmt.Println(ids, err)
}

func ExampleClaim() {
	next := sqlxlock.Query{SQL: "SELECT id FROM jobs ORDER BY id LIMIT 1"}
	n, err := sqlxlock.Claim(ctx, db, next, func(tx *sqlx.Tx, ids []int) error {
		_, err := tx.Exec(tx.Rebind("DELETE FROM jobs WHERE id = ?"), ids[0])
		return err
	})
	fmt.Println(n, err)
}
