package httplock

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"

	"github.com/txlock/txlock"
)

var (
	errRollback  = errors.New("httplock: the response was not a success")
	errAbandoned = errors.New("httplock: the locker's Transact did not run its function to the end")
)

// transaction is a call of Transact that is suspended inside its function, so
// that it can be ended from within a handler's Write.
//
// The call has a goroutine of its own. iter.Pull would crash the process if the
// handler wrote from a goroutine that is locked to its thread.
type transaction struct {
	ctx      context.Context //nolint:containedctx // What Transact gave its function.
	rowsOpen func() bool

	verdict chan error // what the function returns
	result  chan error // what Transact returned
	ended   bool
}

// begin returns once the transaction holds key.
func begin[T any](ctx context.Context, locker Locker[T], key txlock.Key, opts []txlock.TransactOption) (*transaction, error) {
	t := &transaction{verdict: make(chan error), result: make(chan error, 1)}
	locked := make(chan struct{})
	go func() {
		err := errAbandoned
		defer func() {
			// net/http does not guard this goroutine, and an Observer may panic.
			if p := recover(); p != nil {
				err = fmt.Errorf("httplock: panic in Transact: %v\n%s", p, debug.Stack())
			}
			t.result <- err
		}()
		err = locker.Transact(ctx, key, func(ctx context.Context, tx T) error {
			if t.ctx != nil {
				return errors.New("httplock: the locker ran the transaction again, but a handler runs once")
			}
			t.ctx, t.rowsOpen = context.WithValue(ctx, txKey[T]{}, tx), openRowsOf(tx)
			close(locked)
			return <-t.verdict
		}, opts...)
	}()
	select {
	case <-locked:
		return t, nil
	case err := <-t.result:
		if err == nil {
			err = errAbandoned
		}
		return nil, err
	}
}

func (t *transaction) commit() error { return t.end(nil) }

// rollback does nothing if the transaction has ended.
func (t *transaction) rollback() {
	if !t.ended {
		_ = t.end(errRollback)
	}
}

func (t *transaction) end(verdict error) error {
	t.ended = true
	t.verdict <- verdict
	return <-t.result
}
