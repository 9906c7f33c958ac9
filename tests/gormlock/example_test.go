package gormlock_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/DATA-DOG/go-sqlmock"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"
	"gorm.io/gorm/clause"
	"gorm.io/gorm/logger"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/gormlock"
	"github.com/txlock/txlock/txlocktest"
)

func mockDatabase() (*gorm.DB, sqlmock.Sqlmock) {
	pool, mock, err := txlocktest.New(txlock.Postgres)
	if err != nil {
		log.Fatal(err)
	}
	db, err := gorm.Open(postgres.New(postgres.Config{Conn: pool}), &gorm.Config{Logger: logger.Discard})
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

// A timeout costs only the key: the transaction goes on and commits.
func ExampleXactLock() {
	key, timeout := txlock.Name("report"), txlock.Timeout(time.Second)
	db, mock := mockDatabase()
	mock.ExpectBegin()
	txlocktest.ExpectXactLock(mock, key, timeout).WillTimeOut()
	mock.ExpectCommit()

	err := db.Transaction(func(tx *gorm.DB) error {
		err := gormlock.XactLock(tx, key, timeout)
		if errors.Is(err, txlock.ErrTimeout) {
			fmt.Println("the report can wait")
			return nil
		}
		return err
	})
	fmt.Println(err)
	// Output:
	// the report can wait
	// <nil>
}

func ExampleTryXactLock() {
	key := txlock.Name("report")
	db, mock := mockDatabase()
	mock.ExpectBegin()
	txlocktest.ExpectTryXactLock(mock, key).WillBeBusy()
	mock.ExpectCommit()

	err := db.Transaction(func(tx *gorm.DB) error {
		taken, err := gormlock.TryXactLock(tx, key)
		fmt.Println("taken:", taken)
		return err
	})
	fmt.Println(err)
	// Output:
	// taken: false
	// <nil>
}

// Transfers in opposite directions cannot deadlock.
func ExampleXactLockAll() {
	accounts := txlock.Namespace("account")
	keys := []txlock.Key{accounts.ID(7), accounts.ID(3)}
	db, mock := mockDatabase()
	mock.ExpectBegin()
	txlocktest.ExpectXactLockAll(mock, keys)
	mock.ExpectCommit()

	fmt.Println(db.Transaction(func(tx *gorm.DB) error { return gormlock.XactLockAll(tx, keys) }))
	// Output: <nil>
}

func ExampleForUpdate() {
	type Job struct{ ID int }
	db, mock := mockDatabase()
	mock.ExpectBegin()
	txlocktest.ExpectForUpdate(mock, `FROM "jobs"`, gormlock.SkipLocked).WillReturnRows(sqlmock.NewRows([]string{"id"}).AddRow(2).AddRow(5))
	mock.ExpectCommit()

	var jobs []Job
	lock := gormlock.ForUpdate(gormlock.SkipLocked)
	err := db.Transaction(func(tx *gorm.DB) error { return tx.Scopes(lock).Limit(2).Find(&jobs).Error })
	fmt.Println(jobs, err)

	// Outside a transaction the lock would end at once.
	err = db.Scopes(lock).Find(&jobs).Error
	fmt.Println(errors.Is(err, txlock.ErrNoTransaction))
	// Output:
	// [{2} {5}] <nil>
	// true
}

// The generics API takes the lock as an option of gorm.G.
func ExampleForShare() {
	type Account struct{ ID int }
	db, mock := mockDatabase()
	mock.ExpectBegin()
	txlocktest.ExpectForShare(mock, `FROM "accounts"`, gormlock.NoWait).WillBeBusy()
	mock.ExpectRollback()

	err := db.Transaction(func(tx *gorm.DB) error {
		_, err := gorm.G[Account](tx, gormlock.ForShare(gormlock.NoWait)).Where("id = ?", 42).First(context.Background())
		return err
	})
	fmt.Println(errors.Is(err, txlock.ErrNotAcquired))
	// Output: true
}

func ExampleOf() {
	db, _ := mockDatabase()
	fmt.Println(db.ToSQL(func(tx *gorm.DB) *gorm.DB {
		return tx.Table("books b").Joins("JOIN authors a ON a.id = b.author_id").
			Scopes(gormlock.ForUpdate(gormlock.Of("a", "b"))).Pluck("a.name", new([]string))
	}))
	// Output: SELECT "a"."name" FROM books b JOIN authors a ON a.id = b.author_id /*.* txlock:update:of2 .*/ FOR UPDATE OF "a", "b"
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

func ExampleLocker_Transact() {
	key := txlock.Namespace("account").ID(42)
	db, mock := mockDatabase()
	txlocktest.ExpectTransact(mock, key)
	mock.ExpectExec(`UPDATE "accounts"`).WillReturnResult(sqlmock.NewResult(0, 1))
	mock.ExpectCommit()

	locker := gormlock.New(db)
	err := locker.Transact(context.Background(), key, func(_ context.Context, tx *gorm.DB) error {
		return tx.Table("accounts").Where("id = ?", 42).Update("balance", 100).Error
	})
	fmt.Println(err)
	// Output: <nil>
}

func ExamplePlugin_Strict() {
	type Account struct{ ID int }
	db, _ := mockDatabase()
	if err := db.Use(gormlock.NewPlugin(txlock.Timeout(5 * time.Second)).Strict()); err != nil {
		log.Fatal(err)
	}

	err := db.Clauses(clause.Locking{Strength: "UPDATE"}).First(&Account{}, 42).Error
	fmt.Println(errors.Is(err, txlock.ErrNoTransaction))
	fmt.Println(db.Set("gorm:query_option", "FOR UPDATE").First(&Account{}, 42).Error)
	// Output:
	// true
	// txlock: row lock: GORM v2 ignores "gorm:query_option"; use Scopes(gormlock.ForUpdate())
}
