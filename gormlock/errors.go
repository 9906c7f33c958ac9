package gormlock

import (
	"errors"
	"fmt"

	"github.com/txlock/txlock"
)

// refusal is a cause and its fix, with the error that it matches, if any. The
// call that it stops adds the prefix with [refuse].
type refusal struct {
	reason  string
	matches error
}

func (r *refusal) Error() string { return r.reason }
func (r *refusal) Unwrap() error { return r.matches }

var (
	errNilFunc  = errors.New("fn is nil; pass the function to run under the lock")
	errNoHandle = errors.New("the *gorm.DB is nil or empty; pass one that comes from gorm.Open")
	errNoTx     = &refusal{"the handle is outside a transaction, where a lock would end at once; " +
		"use the one that db.Transaction or db.Begin gives, and in a hook turn SkipDefaultTransaction off", txlock.ErrNoTransaction}
)

// rowLock is the subject of a row lock's errors.
const rowLock = "row lock"

func refuse(subject string, err error) error { return fmt.Errorf("txlock: %s: %w", subject, err) }

// unsupported refuses a row lock that would be dropped or would miss rows.
func unsupported(reason string) error {
	return refuse(rowLock, &refusal{reason, errors.ErrUnsupported})
}

// carried explains the error that a handle came with.
func carried(err error) error {
	return fmt.Errorf("the handle carries an earlier error, to be dealt with first: %w", err)
}

// keyError names the keys of the call that err stopped.
func keyError(err error, keys ...txlock.Key) error {
	switch len(keys) {
	case 0:
		return refuse("lock", err)
	case 1:
		return refuse(fmt.Sprintf("lock %q", keys[0]), err)
	}
	return refuse(fmt.Sprintf("lock %q and %d more", keys[0], len(keys)-1), err)
}
