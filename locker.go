package txlock

import (
	"context"
	"database/sql"
	"errors"
	"time"

	"github.com/txlock/txlock/internal/driver"
	"github.com/txlock/txlock/internal/engine"
	"github.com/txlock/txlock/internal/lock"
	"github.com/txlock/txlock/internal/sched"
	"github.com/txlock/txlock/internal/sqldriver"
)

// Locker takes locks on connections and in transactions of its own. It is safe
// for concurrent use and needs no closing.
//
// The callers of all Lockers on one pool wait for a key in the process, first
// come first served, and cost one connection besides the key's holders. Only
// the database grants a lock, so any number of pools and processes exclude each
// other.
type Locker struct {
	pool      driver.Beginner
	scheduler *sched.Scheduler
	defaults  settings
	unwatched unwatchedJobs
}

// New returns a Locker on db. A call's options override the defaults, and a
// default that cannot apply to a call is ignored there.
func New(db *sql.DB, defaults ...LockerOption) *Locker {
	if db == nil {
		return new(Locker)
	}
	return newLocker(sqldriver.NewPool(db, nil), defaults)
}

func newLocker(pool driver.Beginner, defaults []LockerOption) *Locker {
	return &Locker{pool: pool, scheduler: sched.For(pool), defaults: with(defaultSettings, defaults)}
}

func (l *Locker) missing() bool { return l == nil || l.pool == nil }

const noDatabase = "the Locker has no database; make it with New and an open pool"

// newCall checks a call of Transact or Do.
func newCall[O LockerOption](ctx context.Context, l *Locker, name string, keys []Key, noFn bool, opts []O) (*call, error) {
	if l.missing() {
		return nil, subjectOf(keys...).Refuse(noDatabase)
	}
	c := &call{settings: with(l.defaults, opts), name: name, keys: keys}
	c.allowStale = false // A default does not apply here.
	if err := c.plan(ctx); err != nil {
		return nil, err
	}
	if noFn {
		return nil, c.subject().Refuse("fn is nil")
	}
	return c, nil
}

// prepare finds the engine for c, and describes c to the scheduler.
func (l *Locker) prepare(ctx context.Context, c *call, kind sched.Kind) (lock.Dialect, sched.Call, error) {
	if err := expired(ctx); err != nil {
		return 0, sched.Call{}, err
	}
	wait, cancel := l.poolContext(ctx, c.request)
	defer cancel()
	d, err := l.pool.Dialect(wait, c.dialect)
	if errors.Is(wait.Err(), context.DeadlineExceeded) && err != nil {
		err = &lock.Failure{Outcome: lock.TimedOut, Unavailable: true, Reason: "timed out waiting for the pool or the server to say which engine this is"}
	}
	if err != nil {
		return 0, sched.Call{}, err
	}
	e := engine.For(d)
	if c.request = c.request.On(d); !e.HasKeys() {
		c.request.Limit = 1
	}
	req := &c.request
	if l.scheduler.Holds(ctx, "", req.IDs) {
		err = &lock.Failure{Outcome: lock.Nested, Reason: nestedKey}
	}
	return d, sched.Call{
		Kind: kind, IDs: req.IDs, OneLock: !e.HasKeys(), Shared: req.Shared && e.Shares(), Try: req.Try, Limit: req.Limit, MaxWaiters: c.maxWaiters,
	}, err
}

// taker takes a connection, for which it may wait until wait ends, and asks the
// server for req with statements under ctx. After an error it has released the
// connection, and otherwise undo does that.
type taker func(wait, ctx context.Context, req *lock.Request) (undo func(), err error)

// acquire calls take whenever the scheduler gives c its turn, until the server
// has granted the keys. The caller must leave the ticket.
func (l *Locker) acquire(ctx context.Context, c *call, caller sched.Call, take taker) (_ *sched.Ticket, err error) {
	ticket, err := l.scheduler.Join(ctx, caller)
	if err != nil {
		return nil, err
	}
	granted := false
	defer func() {
		if !granted {
			ticket.Leave()
		}
	}()
	c.request.Pacer = ticket
	queue, cancel := withDeadline(ctx, queueDeadline(c.request))
	defer cancel()
	for retries := -1; ; {
		if err := ticket.Wait(queue); err != nil {
			return nil, err
		}
		switch err := l.takeTurn(ctx, ticket, &c.request, take); {
		case err == nil:
			granted = true
			ticket.Granted()
			return ticket, nil
		case errors.Is(err, driver.ErrRetry) && retries != 0 && ctx.Err() == nil:
			// Each connection in the pool may be dead, but a new one is not.
			if retries--; retries < 0 {
				retries = l.pool.Idle() + 1
			}
		case c.request.Spent() || ctx.Err() != nil || !ticket.Again(err):
			return nil, err
		default:
			ticket.Yield(queue)
		}
	}
}

func (l *Locker) takeTurn(ctx context.Context, ticket *sched.Ticket, req *lock.Request, take taker) error {
	wait, cancel := l.poolContext(ctx, *req)
	defer cancel()
	statements := newStatementContext(ctx, req.Until)
	undo, err := take(wait, statements.ctx, req)
	finished := statements.finish(err)
	switch {
	case err == nil && finished != nil:
		undo()
	case err != nil && lock.FailureOf(err) == nil && wait.Err() != nil:
		return ticket.Interrupted(wait)
	}
	return finished
}

// tryPoolWait is how long NoWait waits for a connection of a full pool, whose
// every connection might belong to a holder of the key.
const tryPoolWait = time.Second

// queueDeadline returns when req stops waiting for its turn and for a full pool.
func queueDeadline(req lock.Request) time.Time {
	if req.Try && (req.Until.IsZero() || time.Until(req.Until) > tryPoolWait) {
		return time.Now().Add(tryPoolWait)
	}
	return req.Until
}

// poolContext limits req's wait for a connection. Unless the pool is full that
// is the time to open one, for which the server gets its usual grace: a short
// Timeout should find out whether the key is free.
func (l *Locker) poolContext(ctx context.Context, req lock.Request) (context.Context, context.CancelFunc) {
	until := req.Until
	if req.Blocks() {
		return ctx, func() {}
	} else if limit := l.pool.Limit(); limit > 0 && l.pool.InUse() >= limit {
		until = queueDeadline(req)
	} else if !until.IsZero() {
		until = until.Add(lock.Grace)
	}
	return withDeadline(ctx, until)
}

// sessions returns d's engine if its locks can outlive a transaction.
func sessions(d lock.Dialect) (engine.Sessions, error) {
	if e, ok := engine.For(d).(engine.Sessions); ok {
		return sqldriver.OrFake(e), nil
	}
	return nil, &lock.Failure{Outcome: lock.Unsupported, Reason: d.String() + " has no lock that outlives a transaction; use a lease (package lease)"}
}

// sessionEngine checks a call that takes no options, and finds its engine.
func (l *Locker) sessionEngine(ctx context.Context, subject lock.Subject) (d lock.Dialect, e engine.Sessions, err error) {
	if l.missing() {
		return 0, nil, subject.Refuse(noDatabase)
	}
	if err := l.defaults.check(ctx, subject); err != nil {
		return 0, nil, err
	}
	if err = ctx.Err(); err == nil {
		d, err = l.pool.Dialect(ctx, l.defaults.dialect)
	}
	if err == nil {
		e, err = sessions(d)
	}
	return d, e, engine.Explain(ctx, subject, err, false)
}
