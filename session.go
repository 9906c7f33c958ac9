package txlock

import (
	"context"
	"database/sql"
	"errors"
	"slices"
	"time"

	"github.com/txlock/txlock/internal/engine"
	"github.com/txlock/txlock/internal/lock"
	"github.com/txlock/txlock/internal/queue"
)

// Session holds the engine's own session locks on one pinned connection, until
// they are unlocked or it is closed. It is safe for concurrent use; its calls
// run one at a time, and its locks do not exclude its own callers.
//
// It is not for transaction poolers such as PgBouncer, behind which two clients
// can get the same lock. Nor does it watch its connection: a loss shows only as
// [ErrLockLost] from a later call. [Locker.Do] has neither limit.
type Session struct {
	locker  *Locker
	dialect lock.Dialect
	engine  engine.Sessions
	pin     *queue.Pin

	busy  chan struct{} // a mutex whose wait a context can end
	conn  *sql.Conn     // nil once it is closed or lost
	lost  error
	holds map[lock.ID][]bool // whether each hold is shared, oldest first
}

// Session pins a connection for session locks. ctx limits only the wait for
// it. The caller must call [Session.Close]. SQLite gives
// [errors.ErrUnsupported].
func (l *Locker) Session(ctx context.Context) (*Session, error) {
	d, e, err := l.sessionEngine(ctx, "session")
	if err != nil {
		return nil, err
	}
	conn, err := l.db.Conn(ctx)
	if err != nil {
		return nil, explainError("session", err)
	}
	pin := &queue.Pin{DB: l.db}
	pin.Place(0)
	return &Session{locker: l, dialect: d, engine: e, pin: pin, conn: conn, busy: make(chan struct{}, 1), holds: make(map[lock.ID][]bool)}, nil
}

// sessionEngine checks a call that takes no options, and finds its engine.
func (l *Locker) sessionEngine(ctx context.Context, subject string) (lock.Dialect, engine.Sessions, error) {
	if err := l.check(subject); err != nil {
		return 0, nil, err
	}
	if problem := l.defaults.problem(); problem != "" {
		return 0, nil, newError(subject, problem)
	}
	if err := ctx.Err(); err != nil {
		return 0, nil, explainError(subject, err)
	}
	d, err := l.dialect(ctx, l.defaults.dialect)
	if err != nil {
		return 0, nil, explainError(subject, err)
	}
	e, err := sessions(d)
	return d, e, explainError(subject, err)
}

// Lock waits for key and holds it until a matching [Session.Unlock]. Locking a
// key again needs one more Unlock.
//
// [NoWait], a [Timeout] and ctx's deadline give up as in [XactLock], and cost
// no other lock. Cancelling ctx during the wait closes the connection and so
// ends the session; if it held locks, the error also matches [ErrLockLost].
func (s *Session) Lock(ctx context.Context, key Key, opts ...SessionOption) error {
	return s.lock(ctx, key, with(s.locker.defaults, opts))
}

// TryLock takes key if it is free, and reports whether it did.
func (s *Session) TryLock(ctx context.Context, key Key, opts ...CommonOption) (bool, error) {
	settings := with(s.locker.defaults, opts)
	settings.timeout = NoWait
	return tried(s.lock(ctx, key, settings))
}

func (s *Session) lock(ctx context.Context, key Key, settings settings) error {
	a := attempt{settings: settings, keys: []Key{key}}
	if err := a.plan(ctx); err != nil {
		return err
	}
	if err := a.checkNested(ctx, s.locker.db); err != nil {
		return err
	}
	return a.conclude(ctx, s.take(ctx, &a), false)
}

func (s *Session) take(ctx context.Context, a *attempt) error {
	if err := expired(ctx); err != nil {
		return err
	}
	wait, cancel := a.waiting(ctx)
	defer cancel()
	if err := s.enter(wait); err != nil {
		return err
	}
	defer s.leave()

	req, id := a.request, a.request.IDs[0]
	// A re-entry cannot have to wait, and the clean-up after a failed wait
	// would spoil its count.
	if modes := s.holds[id]; slices.Contains(modes, req.Shared) || len(modes) > 0 && !s.engine.Shares() {
		req.Try = true
	}
	l := newLeash(ctx, req.Until)
	defer l.cancel()
	err := l.drop(checkDialect(s.dialect, s.engine.LockSession(l.ctx, lock.SQL(s.conn), req)))
	if err == nil {
		s.holds[id] = append(s.holds[id], req.Shared)
		return nil
	}
	f := lock.FailureOf(err)
	if f != nil && !f.Dirty {
		return err
	}
	costly := len(s.holds) > 0
	s.abandon(err)
	if costly {
		return &lock.Failure{Reason: "the session ended and its other locks are lost", Err: errors.Join(ErrLockLost, explainError("", err))}
	}
	return err
}

// Unlock undoes the latest lock of key. A key that the session does not hold
// gives [ErrLockLost]. It runs even if ctx has ended, so it can be deferred.
func (s *Session) Unlock(ctx context.Context, key Key) error {
	if !key.valid {
		return invalidKey(key)
	}
	return explainError(subjectOf(key), s.unlock(ctx, func(ctx context.Context) error {
		modes := s.holds[key.id]
		last := len(modes) - 1
		if last < 0 {
			return errNotHeld
		}
		if err := s.engine.UnlockSession(ctx, lock.SQL(s.conn), key.id, modes[last]); err != nil {
			return err
		}
		if s.holds[key.id] = modes[:last]; last == 0 {
			delete(s.holds, key.id)
		}
		return nil
	}))
}

// UnlockAll releases every lock of the session, however often it was taken.
func (s *Session) UnlockAll(ctx context.Context) error {
	return explainError("session", s.unlock(ctx, s.unlockAll))
}

func (s *Session) unlockAll(ctx context.Context) error {
	if len(s.holds) == 0 {
		return nil
	}
	clear(s.holds)
	return s.engine.UnlockAll(ctx, lock.SQL(s.conn))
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
		return explainError("session", err)
	}
	s.unpin()
	return nil
}

var errNotHeld = &lock.Failure{Outcome: lock.Lost, Reason: "this session does not hold the key"}

// unlockTimeout bounds an unlock, after which closing the connection frees the
// locks instead.
const unlockTimeout = 5 * time.Second

func (s *Session) unlock(ctx context.Context, send func(context.Context) error) error {
	if err := s.enter(context.WithoutCancel(ctx)); err != nil {
		return err
	}
	defer s.leave()
	return s.release(ctx, send)
}

func (s *Session) release(ctx context.Context, send func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), unlockTimeout)
	defer cancel()
	err := send(ctx)
	if err == nil || errors.Is(err, errNotHeld) {
		return err
	}
	s.abandon(err)
	return s.lost
}

// enter takes the session for one call, if it is still open.
func (s *Session) enter(ctx context.Context) error {
	select {
	case s.busy <- struct{}{}:
	case <-ctx.Done():
		return expired(ctx)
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
	discard(s.conn)
	s.unpin()
	s.lost = &lock.Failure{Outcome: lock.Lost, Reason: "the session has ended and holds no locks; open a new one", Err: cause}
}

func (s *Session) unpin() {
	_ = s.conn.Close()
	s.conn, s.holds = nil, nil
	s.pin.Remove()
}
