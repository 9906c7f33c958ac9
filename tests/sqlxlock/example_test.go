package sqlxlock_test

import (
	"context"
	"fmt"
	"log"

	"github.com/jmoiron/sqlx"
	_ "modernc.org/sqlite"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/sqlxlock"
)

// openShop returns a database in memory with one account and three jobs.
func openShop() *sqlx.DB {
	db := sqlx.MustOpen("sqlite", ":memory:")
	db.SetMaxOpenConns(1)
	db.MustExec(`CREATE TABLE accounts (id int PRIMARY KEY, balance int); INSERT INTO accounts VALUES (42, 100);
		CREATE TABLE jobs (id int PRIMARY KEY); INSERT INTO jobs VALUES (1), (2), (3)`)
	return db
}

func ExampleWithXactLock() {
	db := openShop()
	defer db.Close()
	tx := db.MustBegin()
	defer tx.Rollback()

	var balance int
	err := sqlxlock.WithXactLock(tx, txlock.Namespace("account").ID(42), func(tx *sqlx.Tx) error {
		return tx.Get(&balance, "UPDATE accounts SET balance = balance - 30 WHERE id = 42 RETURNING balance")
	})
	if err != nil {
		log.Panic(err)
	}
	fmt.Println(balance, tx.Commit()) // The lock ends here.
	// Output: 70 <nil>
}

func ExampleGet() {
	db := openShop()
	defer db.Close()
	tx := db.MustBegin()
	defer tx.Rollback()

	var balance int
	err := sqlxlock.Get(context.Background(), tx, &balance, sqlxlock.ForUpdate(), "SELECT balance FROM accounts WHERE id = ?", 42)
	fmt.Println(balance, err)
	// Output: 100 <nil>
}

func ExampleSelect() {
	db := openShop()
	defer db.Close()
	tx := db.MustBegin()
	defer tx.Rollback()

	var ids []int
	err := sqlxlock.Select(context.Background(), tx, &ids, sqlxlock.ForUpdate(sqlxlock.SkipLocked), "SELECT id FROM jobs ORDER BY id LIMIT 2")
	fmt.Println(ids, err)
	// Output: [1 2] <nil>
}

func ExampleClaim() {
	db := openShop()
	defer db.Close()

	next := sqlxlock.Query{SQL: "SELECT id FROM jobs ORDER BY id LIMIT 2"}
	for {
		n, err := sqlxlock.Claim(context.Background(), db, next, func(tx *sqlx.Tx, ids []int) error {
			fmt.Println("working on", ids)
			query, args, err := sqlx.In("DELETE FROM jobs WHERE id IN (?)", ids)
			if err != nil {
				return err
			}
			_, err = tx.Exec(tx.Rebind(query), args...)
			return err
		})
		if err != nil {
			log.Panic(err)
		}
		if n == 0 {
			break
		}
	}
	// Output:
	// working on [1 2]
	// working on [3]
}

func ExampleLocker_Transact() {
	db := openShop()
	defer db.Close()

	var balance int
	err := sqlxlock.New(db).Transact(context.Background(), txlock.Namespace("account").ID(42), func(ctx context.Context, tx *sqlx.Tx) error {
		return tx.GetContext(ctx, &balance, "UPDATE accounts SET balance = balance - 30 WHERE id = 42 RETURNING balance")
	})
	fmt.Println(balance, err)
	// Output: 70 <nil>
}
