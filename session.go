package txlock

import (
	"context"
	"database/sql"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/txlock/txlock/internal/driver"
	"github.com/txlock/txlock/internal/engine"
	"github.com/txlock/txlock/internal/lock"
	"github.com/txlock/txlock/internal/sched"
	"github.com/txlock/txlock/internal/sqldriver"
)

// Session holds the engine's own session locks on one pinned connection, until
// they are unlocked or it is closed. It is safe for concurrent use; its calls
// run one at a time, and its locks do not exclude its own callers.
//
// It is not for transaction poolers such as PgBouncer, behind which two clients
// can get the same lock. Nor does it watch its connection: a loss shows only as
// [ErrLockLost] from a later call. [Locker.Do] has neither limit.
type Session struct {
	defaults  settings
	dialect   lock.Dialect
	engine    engine.Sessions
	scheduler *sched.Scheduler // nil on the caller's own connection
	ticket    *sched.Ticket

	busy    chan struct{} // a mutex whose wait a context can end
	conn    driver.Conn   // nil once it is closed or lost
	lost    error
	replica bool                      // the server said so
	holds   map[lock.ID][]sessionHold // oldest first
}

type sessionHold struct {
	shared   bool
	endTrace func(error)
}

// Session pins a connection for session locks. ctx limits only the wait for
// it. The caller must call [Session.Close]. SQLite gives
// [errors.ErrUnsupported].
func (l *Locker) Session(ctx context.Context) (*Session, error) {
	d, e, err := l.sessionEngine(ctx, "session")
	if err != nil {
		return nil, err
	}
	var conn driver.Conn
	ticket, err := l.acquire(ctx, &call{settings: l.defaults}, sched.Call{Kind: sched.Session},
		func(wait, _ context.Context, _ *lock.Request) (undo func(), err error) {
			conn, err = l.pool.Acquire(wait)
			return func() { conn.Release(false) }, err
		})
	if err != nil {
		return nil, engine.Explain(ctx, "session", err, false)
	}
	s := newSession(conn, d, e, l.defaults)
	s.scheduler, s.ticket = l.scheduler, ticket
	return s, nil
}

// SessionOn returns a session on the caller's own connection, which must not be
// in a transaction during the session's calls. [Session.Close] releases only the
// session's locks, and leaves conn open unless they are in doubt.
func SessionOn(ctx context.Context, conn *sql.Conn, defaults ...LockerOption) (*Session, error) {
	if conn == nil {
		return nil, lock.Subject("session").Refuse("the connection is nil")
	}
	return sessionOn(ctx, func(chosen lock.Dialect) (driver.Conn, lock.Dialect, error) {
		return sqldriver.Borrow(ctx, conn, chosen)
	}, defaults)
}

func sessionOn(ctx context.Context, borrow func(lock.Dialect) (driver.Conn, lock.Dialect, error), defaults []LockerOption) (*Session, error) {
	settings := with(defaultSettings, defaults)
	if err := settings.check(ctx, "session"); err != nil {
		return nil, err
	}
	conn, d, err := borrow(settings.dialect)
	var e engine.Sessions
	if err == nil {
		e, err = sessions(d)
	}
	if err != nil {
		return nil, engine.Explain(ctx, "session", err, false)
	}
	return newSession(conn, d, e, settings), nil
}

func newSession(conn driver.Conn, d lock.Dialect, e engine.Sessions, defaults settings) *Session {
	defaults.limit = 1 // It is not an option of a session's calls.
	return &Session{defaults: defaults, dialect: d, engine: e, conn: conn, busy: make(chan struct{}, 1), holds: make(map[lock.ID][]sessionHold)}
}

// Lock waits for key and holds it until a matching [Session.Unlock]. Locking a
// key again needs one more Unlock.
//
// [NoWait], a [Timeout] and ctx's deadline give up as in [XactLock], and cost
// no other lock. Cancelling ctx during the wait closes the connection and so
// ends the session; if it held locks, the error also matches [ErrLockLost].
func (s *Session) Lock(ctx context.Context, key Key, opts ...SessionOption) error {
	return s.lock(ctx, key, with(s.defaults, opts))
}

// TryLock takes key if it is free, and reports whether it did.
func (s *Session) TryLock(ctx context.Context, key Key, opts ...CommonOption) (bool, error) {
	settings := with(s.defaults, opts)
	settings.timeout = NoWait
	return tried(s.lock(ctx, key, settings))
}

func (s *Session) lock(ctx context.Context, key Key, settings settings) error {
	c := call{settings: settings, name: "Session.Lock", keys: []Key{key}}
	if err := c.plan(ctx); err != nil {
		return err
	}
	c.request = c.request.On(s.dialect)
	if s.scheduler != nil && s.scheduler.Holds(ctx, "", c.request.IDs) {
		return c.subject().Refuse(nestedKey, ErrNested)
	}
	c.startWait(ctx)
	if err := s.enter(ctx, c.request.Until); err != nil {
		return c.endWait(ctx, err, false)
	}
	err := s.take(ctx, &c)
	s.leave()
	return c.endWait(ctx, err, false)
}

func (s *Session) take(ctx context.Context, c *call) error {
	defer sched.Waits(ctx)()
	req, id := c.request, c.request.IDs[0]
	// A re-entry cannot have to wait, and the clean-up after a failed wait
	// would spoil its count.
	if slices.ContainsFunc(s.holds[id], func(h sessionHold) bool { return h.shared == req.Shared || !s.engine.Shares() }) {
		req.Try = true
	}
	statements := newStatementContext(ctx, req.Until)
	err := statements.finish(engine.CheckDialect(s.dialect, s.engine.LockSession(statements.ctx, s.conn, req)))
	if err == nil {
		_, endTrace := c.startHold(ctx)
		s.holds[id] = append(s.holds[id], sessionHold{req.Shared, endTrace})
		return nil
	}
	if s.replica = s.replica || lock.Is(err, lock.Replica); !lock.Dirty(err) {
		return err
	}
	costly := len(s.holds) > 0
	s.abandon(err)
	if costly {
		return &lock.Failure{Reason: "the session ended and its other locks are lost", Err: errors.Join(ErrLockLost, engine.Explain(ctx, "", err, false))}
	}
	return err
}

// Unlock undoes the latest lock of key. A key that the session does not hold
// gives [ErrLockLost]. It runs even if ctx has ended, so it can be deferred.
func (s *Session) Unlock(ctx context.Context, key Key) error {
	if !key.valid {
		return subjectOf(key).InvalidKey()
	}
	return s.unlock(ctx, subjectOf(key), func(ctx context.Context) error { return s.unlockOne(ctx, key.id.On(s.dialect)) })
}

func (s *Session) unlockOne(ctx context.Context, id lock.ID) error {
	holds := s.holds[id]
	last := len(holds) - 1
	if last < 0 {
		return errNotHeld
	}
	if err := s.engine.UnlockSession(ctx, s.conn, id, holds[last].shared); err != nil {
		return err
	}
	if s.holds[id] = holds[:last]; last == 0 {
		delete(s.holds, id)
	}
	holds[last].endTrace(nil)
	return nil
}

// UnlockAll releases every lock of the session, however often it was taken.
func (s *Session) UnlockAll(ctx context.Context) error { return s.unlock(ctx, "session", s.unlockAll) }

func (s *Session) unlockAll(ctx context.Context) error {
	if s.scheduler != nil && len(s.holds) > 0 {
		if err := s.engine.UnlockAll(ctx, s.conn); err != nil {
			return err
		}
		s.forgetHolds(nil)
	}
	// The caller's own connection may have locks that are not the session's.
	for _, id := range slices.SortedFunc(maps.Keys(s.holds), lock.ID.Compare) {
		for range s.holds[id] {
			if err := s.unlockOne(ctx, id); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *Session) forgetHolds(err error) {
	for _, holds := range s.holds {
		for _, h := range holds {
			h.endTrace(err)
		}
	}
	clear(s.holds)
}

// Close releases the session's locks and its connection, after any call in
// progress. If it cannot be sure that they are released, it closes the
// connection instead of pooling it and gives [ErrLockLost]. Closing again
// does nothing.
func (s *Session) Close() error {
	s.busy <- struct{}{}
	defer s.leave()
	if s.conn == nil {
		return nil
	}
	if err := s.release(context.Background(), s.unlockAll); err != nil {
		return engine.Explain(context.Background(), "session", err, false)
	}
	// After a switchover only a new connection reaches the primary.
	s.end(s.replica && s.scheduler != nil)
	return nil
}

var errNotHeld = &lock.Failure{Outcome: lock.Lost, Reason: "this session does not hold the key"}

// unlockTimeout bounds an unlock, after which closing the connection frees the
// locks instead.
const unlockTimeout = 5 * time.Second

func (s *Session) unlock(ctx context.Context, subject lock.Subject, send func(context.Context) error) error {
	ctx = context.WithoutCancel(ctx)
	err := s.enter(ctx, time.Time{})
	if err == nil {
		err = s.release(ctx, send)
		s.leave()
	}
	return engine.Explain(ctx, subject, err, false)
}

func (s *Session) release(ctx context.Context, send func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, unlockTimeout)
	defer cancel()
	err := send(ctx)
	if err == nil || errors.Is(err, errNotHeld) {
		return err
	}
	s.abandon(err)
	return s.lost
}

// enter takes the session for one call, if it is still open.
func (s *Session) enter(ctx context.Context, until time.Time) error {
	if err := expired(ctx); err != nil {
		return err
	}
	select {
	case s.busy <- struct{}{}:
	default:
		ctx, cancel := withDeadline(ctx, until)
		defer cancel()
		select {
		case s.busy <- struct{}{}:
		case <-ctx.Done():
			return expired(ctx)
		}
	}
	if s.conn != nil {
		return nil
	}
	defer s.leave()
	if s.lost != nil {
		return s.lost
	}
	return &lock.Failure{Reason: "the session is closed", Err: sql.ErrConnDone}
}

func (s *Session) leave() { <-s.busy }

// abandon closes a connection whose locks are in doubt.
func (s *Session) abandon(cause error) {
	s.end(true)
	lost := &lock.Failure{Outcome: lock.Lost, Reason: "the session has ended and holds no locks; open a new one", Err: cause}
	s.lost = lost
	s.forgetHolds(lock.Subject("session").Explain(lost))
}

func (s *Session) end(discard bool) {
	s.conn.Release(discard)
	if s.conn = nil; s.ticket != nil {
		s.ticket.Leave()
	}
}
