package txlock

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/txlock/txlock/internal/engine"
	"github.com/txlock/txlock/internal/held"
	"github.com/txlock/txlock/internal/lock"
	"github.com/txlock/txlock/internal/queue"
)

// Locker takes locks on connections and in transactions of its own. It is safe
// for concurrent use and needs no closing.
//
// Make one for a database and share it: its callers wait for a key in the
// process, first come first served, and cost at most one connection besides
// the key's holders. Only the database grants a lock, so any number of Lockers
// and processes exclude each other.
type Locker struct {
	db       *sql.DB
	defaults settings
	queue    queue.Queue
	detected atomic.Pointer[lock.Dialect]
}

// New returns a Locker on db. A call's options override the defaults, and a
// default that cannot apply to a call is ignored there.
func New(db *sql.DB, defaults ...LockerOption) *Locker {
	return &Locker{db: db, defaults: with(defaultSettings, defaults)}
}

// settingsOf returns the settings for a call on l, which may be nil.
func settingsOf[O LockerOption](l *Locker, opts []O) settings {
	if l == nil {
		return with(defaultSettings, opts)
	}
	return with(l.defaults, opts)
}

func (l *Locker) check(subject string) error {
	if l == nil || l.db == nil {
		return newError(subject, "the Locker has no database; make it with New and an open *sql.DB")
	}
	return nil
}

// dialect returns the engine to speak to, given the option.
func (l *Locker) dialect(ctx context.Context, chosen lock.Dialect) (lock.Dialect, error) {
	if chosen != 0 {
		if actual := engine.OfDriver(l.db.Driver()); actual != 0 && actual != chosen.Family() {
			return 0, wrongDialect(chosen, actual, &lock.Failure{})
		}
		return chosen, nil
	}
	if d := l.detected.Load(); d != nil {
		return *d, nil
	}
	// If the ping fails, the first statement will say why.
	d, err := engine.OfDB(ctx, l.db)
	if err == nil {
		l.detected.Store(&d)
	}
	return d, expired(ctx)
}

// sessions returns d's engine if its locks can outlive a transaction.
func sessions(d lock.Dialect) (engine.Sessions, error) {
	if e, ok := engine.For(d).(engine.Sessions); ok {
		return e, nil
	}
	return nil, &lock.Failure{Outcome: lock.Unsupported, Reason: d.String() + " has no lock that outlives a transaction; use a lease (package lease)"}
}

// waiting returns the context for the waits inside the process.
func (a *attempt) waiting(ctx context.Context) (context.Context, context.CancelFunc) {
	if a.request.Until.IsZero() {
		return ctx, func() {}
	}
	return context.WithDeadline(ctx, a.request.Until)
}

// inTurn calls take when it is a's turn, and again for as long as take could
// not wait at the server.
func (l *Locker) inTurn(wait context.Context, a *attempt, e engine.Engine, take func(lock.Request) error) error {
	// A try never waits at the server, so it has no need to wait here.
	if a.request.Try {
		return take(a.request)
	}
	ticket := queue.Ticket{IDs: a.request.IDs, Shared: a.request.Shared && e.Shares(), Cap: a.maxWaiters}
	if !e.HasKeys() {
		ticket.IDs = []lock.ID{{}}
	}
	line := &l.queue
	if scope := held.Innermost(wait, l.db); scope != nil {
		line = &scope.Queue
	}
	for ; ; ticket.Again = true {
		turn, err := line.Enter(wait, ticket)
		if errors.Is(err, queue.ErrFull) {
			return &lock.Failure{Outcome: lock.Busy, Reason: fmt.Sprintf("%d callers are waiting for it already, the most that MaxWaiters allows", a.maxWaiters)}
		} else if err != nil {
			return expired(wait)
		}
		err = takeTurn(turn, a.request, take)
		if !turn.TryOnly || !lock.Is(err, lock.TimedOut) || a.request.Spent() {
			return err
		}
	}
}

func takeTurn(turn queue.Turn, req lock.Request, take func(lock.Request) error) error {
	granted := false
	defer func() { turn.Leave(granted) }()
	if turn.TryOnly {
		req.Until = time.Now()
	}
	err := take(req)
	granted = err == nil
	return err
}

// await waits until blocked returns nil, and asks it again whenever the channel
// that it returned closes. It reports false if ctx ends first.
func await(ctx context.Context, blocked func() <-chan struct{}) bool {
	for changed := blocked(); changed != nil; changed = blocked() {
		select {
		case <-changed:
		case <-ctx.Done():
			return false
		}
	}
	return true
}

// starved returns the failure of a wait for the pool that ctx ended.
func starved(ctx context.Context) error {
	err := expired(ctx)
	if lock.Is(err, lock.TimedOut) {
		return &lock.Failure{Outcome: lock.TimedOut, Reason: "timed out waiting for the pool to free or open a connection"}
	}
	return err
}

// tryPoolWait is how long NoWait waits for a connection of a full pool, whose
// every connection might belong to a holder of the key.
const tryPoolWait = time.Second

// connect takes a connection and calls use. If that fails it gives the
// connection back, and tries another if the driver found it dead.
func (l *Locker) connect(wait context.Context, try bool, use func(*sql.Conn) error) error {
	if try {
		if stats := l.db.Stats(); stats.MaxOpenConnections > 0 && stats.InUse >= stats.MaxOpenConnections {
			var cancel context.CancelFunc
			wait, cancel = context.WithTimeout(wait, tryPoolWait)
			defer cancel()
		}
	}
	for tries, spare := 0, 0; ; tries++ {
		conn, err := l.db.Conn(wait)
		if err != nil {
			if wait.Err() != nil {
				return starved(wait)
			}
			return err
		}
		if err = use(conn); err == nil {
			return nil
		}
		giveBack(conn, err)
		if tries == 0 {
			spare = l.db.Stats().Idle + 1
		}
		if !errors.Is(err, driver.ErrBadConn) || tries >= spare {
			return err
		}
	}
}

// giveBack returns conn to the pool, or discards it if err leaves any doubt.
func giveBack(conn *sql.Conn, err error) {
	if f := lock.FailureOf(err); err != nil && (f == nil || f.Dirty) {
		discard(conn)
	}
	_ = conn.Close()
}

// discard closes conn for good. Close alone would pool it with its locks.
func discard(conn *sql.Conn) {
	_ = conn.Raw(func(any) error { return driver.ErrBadConn })
}
