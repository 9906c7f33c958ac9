package gormlock

import (
	"reflect"

	"gorm.io/gorm"

	"github.com/txlock/txlock/internal/driver"
	"github.com/txlock/txlock/internal/lock"
	"github.com/txlock/txlock/internal/sqldriver"
)

// possibleTx returns pool as a transaction, which the core confirms unless its
// type proves it, or nil if pool is certainly none.
func possibleTx(pool gorm.ConnPool, d lock.Dialect) driver.Tx {
	pool = downToCache(pool)
	if tx, ok := txOf(pool); ok {
		return sqldriver.TxOf(tx, d)
	}
	switch pool.(type) {
	case gorm.TxBeginner, gorm.ConnPoolBeginner:
		return nil
	}
	return sqldriver.TxOf(pool, d) // A plugin's wrapper may hide Commit.
}

// downToCache returns GORM's statement cache if plugins have wrapped one in pool,
// and else pool. The library's own statements cannot be prepared, so they have to
// get beneath the cache.
func downToCache(pool gorm.ConnPool) gorm.ConnPool {
	for inner := pool; inner != nil; inner = fieldOf[gorm.ConnPool](inner, "ConnPool") {
		switch inner.(type) {
		case *gorm.PreparedStmtDB, *gorm.PreparedStmtTX:
			return inner
		}
	}
	return pool
}

// fieldOf returns an exported field of a struct from a package that this one does
// not import, or zero if there is no such field.
func fieldOf[T any](owner any, name string) (value T) {
	if v := reflect.Indirect(reflect.ValueOf(owner)); v.Kind() == reflect.Struct {
		if field, ok := v.Type().FieldByName(name); ok {
			if v, err := v.FieldByIndexErr(field.Index); err == nil {
				value, _ = v.Interface().(T)
			}
		}
	}
	return value
}
