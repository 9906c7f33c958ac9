package gormlock

import (
	"errors"

	"gorm.io/gorm"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/internal/lock"
	"github.com/txlock/txlock/internal/rowlock"
)

const (
	rowLock = rowlock.Subject

	nilFunc = "fn is nil; pass the function to run under the lock"
)

// unsupported refuses a row lock that would be dropped or would miss rows.
func unsupported(reason string) error { return rowLock.Refuse(reason, errors.ErrUnsupported) }

func noTransaction(subject lock.Subject) error {
	return subject.Refuse("the handle is outside a transaction, where a lock would end at once; "+
		"use the one that db.Transaction or db.Begin gives, and in a hook turn SkipDefaultTransaction off", txlock.ErrNoTransaction)
}

// checkHandle refuses a handle that cannot run a statement.
func checkHandle(db *gorm.DB, subject lock.Subject) error {
	if !opened(db) {
		return subject.Refuse("the *gorm.DB is nil or empty; pass one that comes from gorm.Open", txlock.ErrNoTransaction)
	}
	if db.Error != nil {
		return subject.Refuse("the handle carries an earlier error, to be dealt with first: "+db.Error.Error(), db.Error)
	}
	return nil
}
