package txlocktest_test

import (
	"database/sql"
	"fmt"

	"github.com/DATA-DOG/go-sqlmock"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/txlocktest"
)

func Example_databaseSQL() {
	db, mock, _ := sqlmock.New()
	key := txlock.Namespace("account").ID(42)

	mock.ExpectBegin()
	txlocktest.ExpectXactLock(mock, key)
	mock.ExpectExec("UPDATE accounts").WillReturnResult(sqlmock.NewResult(0, 1))
	mock.ExpectCommit()

	tx, _ := db.Begin()
	err := txlock.WithXactLock(tx, key, func(tx *sql.Tx) error {
		_, err := tx.Exec("UPDATE accounts SET balance = 0 WHERE id = 42")
		return err
	})
	fmt.Println(err, tx.Commit(), mock.ExpectationsWereMet())
	// Output: <nil> <nil> <nil>
}
