package sched

import (
	"context"
	"iter"

	"github.com/txlock/txlock/internal/lock"
)

// A context records the tickets of the calls that it runs inside. That is how
// the library knows that a call would wait for its own caller.
type ticketKey struct{}

// Enter returns a context that is inside t for as long as t holds its keys.
func (t *Ticket) Enter(ctx context.Context) context.Context {
	return context.WithValue(ctx, ticketKey{}, t)
}

// EnterLease returns a context that holds a lease in table until leave is called.
func (s *Scheduler) EnterLease(ctx context.Context, table string, id lock.ID) (_ context.Context, leave func()) {
	t := &Ticket{Call: Call{Kind: Lease, IDs: []lock.ID{id}, Table: table}, s: s, outer: innermost(ctx)}
	return t.Enter(ctx), func() { t.left.Store(true) }
}

func innermost(ctx context.Context) *Ticket {
	t, _ := ctx.Value(ticketKey{}).(*Ticket)
	return t
}

// running yields t, which may be nil, and the calls around it that are on s and
// have not ended.
func (s *Scheduler) running(t *Ticket) iter.Seq[*Ticket] {
	return func(yield func(*Ticket) bool) {
		for ; t != nil; t = t.outer {
			if t.s == s && !t.left.Load() && !yield(t) {
				return
			}
		}
	}
}

// InTransaction reports whether ctx is inside a transaction that the library
// runs on s's pool.
func (s *Scheduler) InTransaction(ctx context.Context) bool { return s.inTransaction(innermost(ctx)) }

func (s *Scheduler) inTransaction(t *Ticket) bool {
	for outer := range s.running(t) {
		if outer.Kind == Transaction {
			return true
		}
	}
	return false
}

// Holds reports whether ctx holds any of ids on s's pool: as leases in table,
// or as locks if that is "".
func (s *Scheduler) Holds(ctx context.Context, table string, ids []lock.ID) bool {
	for t := range s.running(innermost(ctx)) {
		if t.Table == table && lock.Overlap(ids, t.IDs) {
			return true
		}
	}
	return false
}

// JobsExcluding yields the jobs around ctx, on any pool, whose lock would
// exclude req if it were on the same database.
func JobsExcluding(ctx context.Context, req lock.Request) iter.Seq[*Ticket] {
	return func(yield func(*Ticket) bool) {
		for t := innermost(ctx); t != nil; t = t.outer {
			if t.Kind != Job || t.left.Load() || t.Shared && req.Shared {
				continue
			}
			// A job's ids have no MySQL name unless it is on MySQL.
			if (lock.Overlap(t.IDs, req.IDs) || lock.Overlap(t.IDs, req.On(lock.Postgres).IDs)) && !yield(t) {
				return
			}
		}
	}
}

// Waits tells the calls around ctx that it waits for a lock on a connection of
// its own, until done is called.
func Waits(ctx context.Context) (done func()) {
	t := innermost(ctx)
	if t == nil {
		return func() {}
	}
	t.noteWait(1)
	return func() { t.noteWait(-1) }
}

// noteWait counts a call that waits inside t, which may be nil.
func (t *Ticket) noteWait(n int) {
	for ; t != nil; t = t.outer {
		t.s.mu.Lock()
		t.s.count(t, -1)
		t.waitsInside += n
		t.s.count(t, 1)
		if n < 0 && t.hasPermit {
			t.s.noteProgress(t)
		}
		t.s.mu.Unlock()
	}
}

// noteJob counts t in the calls around it, if it is a job. A transaction lasts
// as long as the job inside it does.
func (t *Ticket) noteJob(n int) {
	if t.Kind != Job {
		return
	}
	for outer := t.outer; outer != nil; outer = outer.outer {
		if outer.s == t.s {
			t.s.count(outer, -1)
			outer.jobsInside += n
			t.s.count(outer, 1)
		}
	}
}

func (t *Ticket) insideTransaction() bool { return t.s.inTransaction(t.outer) }

// connectionsOutside counts the pool's connections that t's own callers hold.
func (t *Ticket) connectionsOutside() (n int) {
	for outer := range t.s.running(t.outer) {
		if outer.hasPermit {
			n++
		}
	}
	return n
}

func (t *Ticket) nested() bool { return t.connectionsOutside() > 0 }
