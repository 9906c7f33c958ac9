package gormlock

import (
	"context"

	"gorm.io/gorm"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/internal/lock"
)

// WithXactLock takes key and runs fn, and the lock outlives fn: it lasts until
// tx commits or rolls back, which is left to the caller. fn runs only with the
// lock held, and its error comes back as it is. See [XactLock].
func WithXactLock(tx *gorm.DB, key txlock.Key, fn func(tx *gorm.DB) error, opts ...txlock.Option) error {
	if fn == nil {
		return lock.KeysSubject("lock", key).Refuse(nilFunc)
	}
	return inTransaction(tx, []txlock.Key{key}, func(ctx context.Context, inner txlock.Tx) error {
		return txlock.WithXactLockContext(ctx, inner, key, func(txlock.Tx) error { return fn(tx) }, withDefaults(tx, opts)...)
	})
}

// XactLock waits for key and holds it until tx ends. It is [txlock.XactLock]
// with the context and dialect of the handle, and the defaults of its [Plugin].
// GORM's DefaultContextTimeout limits the wait, as it does any statement.
//
// A handle outside a transaction gives [txlock.ErrNoTransaction], and one that
// carries an error gives an error that matches it. A nested transaction that
// rolls back may drop the locks that were taken in it.
func XactLock(tx *gorm.DB, key txlock.Key, opts ...txlock.Option) error {
	return inTransaction(tx, []txlock.Key{key}, func(ctx context.Context, inner txlock.Tx) error {
		return txlock.XactLock(ctx, inner, key, withDefaults(tx, opts)...)
	})
}

// TryXactLock takes key until tx ends if it is free, and reports whether it
// did. A held key is not an error. See [XactLock].
func TryXactLock(tx *gorm.DB, key txlock.Key, opts ...txlock.TryOption) (bool, error) {
	taken := false
	err := inTransaction(tx, []txlock.Key{key}, func(ctx context.Context, inner txlock.Tx) (err error) {
		taken, err = txlock.TryXactLock(ctx, inner, key, withDefaults(tx, opts)...)
		return err
	})
	return taken, err
}

// XactLockAll is [XactLock] for several keys, which it takes all or none, in
// an order that cannot deadlock. See [txlock.XactLockAll].
func XactLockAll(tx *gorm.DB, keys []txlock.Key, opts ...txlock.Option) error {
	return inTransaction(tx, keys, func(ctx context.Context, inner txlock.Tx) error {
		return txlock.XactLockAll(ctx, inner, keys, withDefaults(tx, opts)...)
	})
}

// inTransaction calls take with the context and the transaction that GORM would
// give a statement of tx.
func inTransaction(tx *gorm.DB, keys []txlock.Key, take func(context.Context, txlock.Tx) error) error {
	inner, err := transactionOf(tx, func() lock.Subject { return lock.KeysSubject("lock", keys...) })
	if err != nil {
		return err
	}
	ctx, cancel := withDefaultTimeout(tx.Statement.Context, statementTimeout(tx))
	defer cancel()
	return take(ctx, inner)
}
