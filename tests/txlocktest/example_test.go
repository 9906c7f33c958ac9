package txlocktest_test

import (
	"errors"
	"fmt"

	"github.com/DATA-DOG/go-sqlmock"
	"github.com/jmoiron/sqlx"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/gormlock"
	"github.com/txlock/txlock/sqlxlock"
	"github.com/txlock/txlock/txlocktest"
)

func Example_sqlx() {
	conn, mock, _ := sqlmock.New()
	db := sqlx.NewDb(conn, "pgx")
	key := txlock.Namespace("account").ID(42)

	mock.ExpectBegin()
	txlocktest.ExpectXactLock(mock, key, txlock.NoWait).WillBeBusy()
	mock.ExpectRollback()

	tx := db.MustBegin()
	err := sqlxlock.WithXactLock(tx, key, func(tx *sqlx.Tx) error {
		_, err := tx.Exec("UPDATE accounts SET balance = 0 WHERE id = 42")
		return err
	}, txlock.NoWait)
	fmt.Println(err)
	fmt.Println(errors.Is(err, txlock.ErrNotAcquired), tx.Rollback(), mock.ExpectationsWereMet())
	// Output:
	// txlock: lock "account:42": another session holds the lock
	// true <nil> <nil>
}

func Example_gorm() {
	conn, mock, _ := sqlmock.New()
	db, _ := gorm.Open(postgres.New(postgres.Config{Conn: conn}))
	key := txlock.Namespace("account").ID(42)

	mock.ExpectBegin()
	txlocktest.ExpectXactLock(mock, key)
	mock.ExpectExec(`UPDATE "accounts"`).WillReturnResult(sqlmock.NewResult(0, 1))
	mock.ExpectCommit()

	err := db.Transaction(func(tx *gorm.DB) error {
		return gormlock.WithXactLock(tx, key, func(tx *gorm.DB) error {
			return tx.Table("accounts").Where("id = ?", 42).Update("balance", 0).Error
		})
	})
	fmt.Println(err, mock.ExpectationsWereMet())
	// Output: <nil> <nil>
}
