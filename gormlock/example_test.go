package gormlock_test

import (
	"fmt"
	"log"

	"github.com/DATA-DOG/go-sqlmock"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/gormlock"
	"github.com/txlock/txlock/txlocktest"
)

func mockDatabase() (*gorm.DB, sqlmock.Sqlmock) {
	pool, mock, err := txlocktest.New(txlock.Postgres)
	if err != nil {
		log.Fatal(err)
	}
	db, err := gorm.Open(postgres.New(postgres.Config{Conn: pool}))
	if err != nil {
		log.Fatal(err)
	}
	return db, mock
}

func ExampleWithXactLock() {
	key := txlock.Namespace("account").ID(42)
	db, mock := mockDatabase()
	mock.ExpectBegin()
	txlocktest.ExpectXactLock(mock, key)
	mock.ExpectCommit()

	err := db.Transaction(func(tx *gorm.DB) error {
		return gormlock.WithXactLock(tx, key, func(*gorm.DB) error {
			fmt.Println("holding", key)
			return nil
		})
	})
	fmt.Println(err)
	// Output:
	// holding account:42
	// <nil>
}

func ExampleClaim() {
	type Job struct{ ID int }
	db, mock := mockDatabase()
	txlocktest.ExpectClaim(mock, `FROM "jobs"`).WillReturnRows(sqlmock.NewRows([]string{"id"}).AddRow(1).AddRow(2))
	mock.ExpectExec(`UPDATE "jobs"`).WillReturnResult(sqlmock.NewResult(0, 2))
	mock.ExpectCommit()

	n, err := gormlock.Claim(db.Where("state = ?", "new").Order("id"), 50, func(tx *gorm.DB, jobs []Job) error {
		return tx.Model(&jobs).Update("state", "done").Error
	})
	fmt.Println(n, err)
	// Output: 2 <nil>
}
