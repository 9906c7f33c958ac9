package sqldriver

import (
	"context"
	"database/sql"
	"errors"
	"reflect"

	"github.com/txlock/txlock/internal/driver"
	"github.com/txlock/txlock/internal/lock"
)

// proof is what a handle's type shows.
type proof uint8

const (
	unproven proof = iota // its methods prove nothing
	isPool                // it is a *sql.DB, whatever state its next connection is in
	wrapsTx               // the library has just begun it, but it may change the statements
	isTx                  // statements reach a *sql.Tx as they are
)

// TxOf returns the transaction that handle stands for, or nil if handle is nil.
// dialect may be zero.
func TxOf(handle Handle, dialect lock.Dialect) driver.Tx {
	switch h := handle.(type) {
	case *sql.Tx:
		if h == nil {
			return nil
		}
		return &handleTx{querier{h}, dialect, isTx}
	case Foreign:
		if h.Tx != nil {
			return h.Tx
		}
		handle = h.Handle
	}
	v := reflect.ValueOf(handle)
	if !v.IsValid() || v.Kind() == reflect.Pointer && v.IsNil() {
		return nil
	}
	t := &handleTx{querier{handle}, dialect, unproven}
	path, name := lock.TypeOf(handle)
	switch isSqlx := path == "github.com/jmoiron/sqlx"; {
	case name == "DB" && (isSqlx || path == "database/sql"):
		t.proof = isPool
	case name == "Tx" && isSqlx:
		t.proof = isTx
	}
	return t
}

// Foreign gives the methods of a txlock.Tx to a handle that lacks some of them,
// or to another driver's transaction. One of its fields is set.
type Foreign struct {
	Handle Handle
	Tx     driver.Tx
}

var errForeign = errors.New("txlock: this value only passes a transaction to txlock; use the one that it was made from")

// ExecContext is the Handle's.
func (f Foreign) ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error) {
	if f.Handle == nil {
		return nil, errForeign
	}
	return f.Handle.ExecContext(ctx, query, args...)
}

// QueryRowContext is the Handle's, if it has one.
func (f Foreign) QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row {
	if h, ok := f.Handle.(rowQueryer); ok {
		return h.QueryRowContext(ctx, query, args...)
	}
	return FailedRow(errForeign)
}

// Commit fails.
func (Foreign) Commit() error { return errForeign }

// Rollback fails.
func (Foreign) Rollback() error { return errForeign }

// Ended returns a context that has ended with err. database/sql looks at its
// context before anything else, which is the only way to put an error into a Row
// or a Stmt.
func Ended(err error) context.Context { return ended{context.Background(), err} }

type ended struct {
	context.Context

	err error
}

func (e ended) Err() error { return e.err }

func (ended) Done() <-chan struct{} {
	done := make(chan struct{})
	close(done)
	return done
}

// FailedRow returns a Row that gives err.
func FailedRow(err error) *sql.Row { return new(sql.Tx).QueryRowContext(Ended(err), "") }
