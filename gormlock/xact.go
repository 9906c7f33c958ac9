package gormlock

import (
	"gorm.io/gorm"

	"github.com/txlock/txlock"
)

// WithXactLock takes key and runs fn, and the lock outlives fn: it lasts until
// tx commits or rolls back, which is left to the caller. fn runs only with the
// lock held, and its error comes back as it is. See [XactLock].
func WithXactLock(tx *gorm.DB, key txlock.Key, fn func(tx *gorm.DB) error, opts ...txlock.Option) error {
	if fn == nil {
		return keyError(errNilFunc, key)
	}
	if err := XactLock(tx, key, opts...); err != nil {
		return err
	}
	return fn(tx)
}

// XactLock waits for key and holds it until tx ends. It is [txlock.XactLock]
// with the context and dialect of the handle, and the defaults of its [Plugin].
//
// A handle outside a transaction gives [txlock.ErrNoTransaction], and one that
// carries an error gives an error that matches it. A nested transaction that
// rolls back may drop the locks that were taken in it.
func XactLock(tx *gorm.DB, key txlock.Key, opts ...txlock.Option) error {
	inner, err := transactionOf(tx)
	if err != nil {
		return keyError(err, key)
	}
	return txlock.XactLock(tx.Statement.Context, inner, key, withDefaults(tx, opts)...)
}

// TryXactLock takes key until tx ends if it is free, and reports whether it
// did. A held key is not an error. See [XactLock].
func TryXactLock(tx *gorm.DB, key txlock.Key, opts ...txlock.TryOption) (bool, error) {
	inner, err := transactionOf(tx)
	if err != nil {
		return false, keyError(err, key)
	}
	return txlock.TryXactLock(tx.Statement.Context, inner, key, withDefaults(tx, opts)...)
}

// XactLockAll is [XactLock] for several keys, which it takes all or none, in
// an order that cannot deadlock. See [txlock.XactLockAll].
func XactLockAll(tx *gorm.DB, keys []txlock.Key, opts ...txlock.Option) error {
	inner, err := transactionOf(tx)
	if err != nil {
		return keyError(err, keys...)
	}
	return txlock.XactLockAll(tx.Statement.Context, inner, keys, withDefaults(tx, opts)...)
}
