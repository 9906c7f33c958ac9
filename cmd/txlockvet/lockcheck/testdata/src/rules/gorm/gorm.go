package gorm

import (
	v1 "github.com/jinzhu/gorm"
	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/txlock/txlock/gormlock"
)

const option = "gorm:query_option"

func mistakes(tx *gorm.DB, lock gormlock.RowLock) {
	gorm.G[int](tx.Scopes(gormlock.ForUpdate()))                // want `locks nothing; write gorm.G\[T\]\(tx, lock\)`
	gorm.G[int](tx.Scopes(lock).Where("id = 1"))                // want "handle's Scopes"
	gorm.G[int](tx.Clauses(clause.Locking{Strength: "UPDATE"})) // want "handle's Clauses"
	locking := tx.Scopes(lock)
	gorm.G[int](locking) // want "handle's Scopes"

	tx.Set("gorm:query_option", "FOR UPDATE")   // want "GORM v2 ignores gorm:query_option"
	tx.Where("id = 1").Set(option, "FOR SHARE") // want "GORM v2 ignores"
}

func correct(tx *gorm.DB, old *v1.DB, lock gormlock.RowLock, paginate func(*gorm.DB) *gorm.DB) {
	gorm.G[int](tx, lock)
	gorm.G[int](tx.Scopes(lock), lock)
	gorm.G[int](tx.Scopes(paginate))
	tx.Scopes(lock).Find(nil)

	old.Set("gorm:query_option", "FOR UPDATE")
	tx.Set("gorm:table_options", "ENGINE=InnoDB")
}
