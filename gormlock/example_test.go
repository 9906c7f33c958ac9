package gormlock_test

import (
	"fmt"

	"gorm.io/gorm"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/gormlock"
)

// These examples have no driver. Those that run on a database are in tests/gormlock.
var db *gorm.DB

func ExampleWithXactLock() {
	err := db.Transaction(func(tx *gorm.DB) error {
		return gormlock.WithXactLock(tx, txlock.Name("invoices"), func(tx *gorm.DB) error {
			return tx.Exec("INSERT INTO invoices (number) SELECT count(*) + 1 FROM invoices").Error
		})
	})
	fmt.Println(err)
}

func ExampleForUpdate() {
	type Account struct{ ID, Balance int }
	err := db.Transaction(func(tx *gorm.DB) error {
		var account Account
		if err := tx.Scopes(gormlock.ForUpdate()).First(&account, 42).Error; err != nil {
			return err
		}
		return tx.Model(&account).Update("balance", account.Balance-30).Error
	})
	fmt.Println(err)
}

func ExampleClaim() {
	type Job struct {
		ID    int
		State string
	}
	n, err := gormlock.Claim(db.Where("state = ?", "new").Order("id"), 50, func(tx *gorm.DB, jobs []Job) error {
		return tx.Model(&jobs).Update("state", "done").Error
	})
	fmt.Println(n, err)
}
