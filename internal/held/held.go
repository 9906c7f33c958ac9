// Package held records in a context what the calls around it hold, so that a
// call that would wait for its own caller can be refused.
package held

import (
	"context"
	"database/sql"
	"iter"
	"sync/atomic"

	"github.com/txlock/txlock/internal/lock"
	"github.com/txlock/txlock/internal/queue"
)

// Scope is one running Transact, Claim or Do.
type Scope struct {
	DB          *sql.DB
	IDs         []lock.ID
	Transaction bool // false for Do
	// Queue lines up the calls inside. In the Locker's own queue they could
	// stand behind a caller that waits for this scope's keys.
	Queue queue.Queue

	outer *Scope
	ended atomic.Bool
}

type scopeKey struct{}

// Enter returns a context that is inside s until [Scope.End].
func (s *Scope) Enter(ctx context.Context) context.Context {
	s.outer, _ = ctx.Value(scopeKey{}).(*Scope)
	return context.WithValue(ctx, scopeKey{}, s)
}

// End frees the contexts that outlive the call.
func (s *Scope) End() { s.ended.Store(true) }

func running(ctx context.Context, db *sql.DB) iter.Seq[*Scope] {
	return func(yield func(*Scope) bool) {
		for s, _ := ctx.Value(scopeKey{}).(*Scope); s != nil; s = s.outer {
			if s.DB == db && !s.ended.Load() && !yield(s) {
				return
			}
		}
	}
}

// Innermost returns the closest scope on db that ctx is inside, or nil.
func Innermost(ctx context.Context, db *sql.DB) *Scope {
	for s := range running(ctx, db) {
		return s
	}
	return nil
}

// Transaction reports whether ctx is inside a transaction that the library
// runs on db.
func Transaction(ctx context.Context, db *sql.DB) bool {
	for s := range running(ctx, db) {
		if s.Transaction {
			return true
		}
	}
	return false
}

// Key reports whether ctx holds any of ids on db.
func Key(ctx context.Context, db *sql.DB, ids []lock.ID) bool {
	for s := range running(ctx, db) {
		if lock.Overlap(ids, s.IDs) {
			return true
		}
	}
	return false
}
