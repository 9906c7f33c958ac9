package txlock

import (
	"context"
	"database/sql"
	"errors"
	"time"

	"github.com/txlock/txlock/internal/engine"
	"github.com/txlock/txlock/internal/held"
	"github.com/txlock/txlock/internal/lock"
	"github.com/txlock/txlock/internal/queue"
)

// Do takes key, runs fn and releases it, also if fn panics. With [NoWait] it
// is the job that runs on one instance only. fn's error comes back as it is.
// The lock is on a connection of its own, so fn may run any transactions, and
// it is safe behind a transaction pooler. Cancelling ctx does not release it
// before fn returns.
//
// If the connection dies or stays silent for the [LossTimeout], fn's context is
// cancelled with a cause that matches [ErrLockLost], and Do returns such an
// error even if fn returns nil. A server that loses sight of the holder frees
// the key only after twice that time, so fn learns first. A server that
// restarts or ends the session frees it at once.
//
// Do never takes a pool's last connection, which fn would need: it waits for
// another Do to finish, and with NoWait or on a pool of one it fails. A key
// that ctx holds gives [ErrNested]. SQLite gives [errors.ErrUnsupported]; use a
// lease there.
func (l *Locker) Do(ctx context.Context, key Key, fn func(ctx context.Context) error, opts ...DoOption) (err error) {
	a := attempt{settings: settingsOf(l, opts), keys: []Key{key}}
	if err := l.admit(ctx, &a, fn == nil); err != nil {
		return err
	}
	h, err := l.hold(ctx, &a)
	if err != nil {
		return a.conclude(ctx, err, false)
	}
	scope := held.Scope{DB: l.db, IDs: a.request.IDs}
	job, cancel := context.WithCancelCause(scope.Enter(ctx))
	defer cancel(nil)
	release := h.keep(key, cancel)
	defer func() {
		scope.End()
		if lost := release(); lost != nil {
			err = errors.Join(lost, err)
		}
	}()
	_ = a.conclude(ctx, nil, false)
	return fn(job)
}

// hold is a long lock on a pinned connection.
type hold struct {
	pin     queue.Pin
	conn    *sql.Conn
	engine  engine.Sessions
	id      lock.ID
	timeout time.Duration
	proven  time.Time // when the last answered statement was sent
}

func (l *Locker) hold(ctx context.Context, a *attempt) (*hold, error) {
	if err := expired(ctx); err != nil {
		return nil, err
	}
	wait, cancel := a.waiting(ctx)
	defer cancel()
	d, err := l.dialect(wait, a.dialect)
	if err != nil {
		return nil, err
	}
	h := &hold{id: a.request.IDs[0], timeout: a.lossTimeout}
	if h.engine, err = sessions(d); err != nil {
		return nil, err
	}
	h.pin = queue.Pin{DB: l.db, IDs: a.request.IDs, Shared: a.request.Shared && h.engine.Shares()}
	return h, l.inTurn(wait, a, h.engine, func(req lock.Request) error {
		if err := h.reserve(wait, req.Try); err != nil {
			return err
		}
		err := l.connect(wait, req.Try, func(conn *sql.Conn) error {
			h.conn = conn
			return checkDialect(d, h.take(ctx, req))
		})
		if err != nil {
			h.pin.Remove()
		}
		return err
	})
}

// reserve pins a connection of the pool, but not its last.
func (h *hold) reserve(wait context.Context, try bool) error {
	db := h.pin.DB
	size := db.Stats().MaxOpenConnections
	place := func() <-chan struct{} { return h.pin.Place(size - 1) }
	switch {
	case size == 1:
	case place() == nil:
		return nil
	case try && queue.Conflict(db, h.pin.IDs, h.pin.Shared) != nil:
		return &lock.Failure{Outcome: lock.Busy}
	case try:
		// ErrNotAcquired would say that somebody else is running the job.
	case held.Innermost(wait, db) != nil:
		// It could be waiting for the connection of its own caller.
	case await(wait, place):
		return nil
	default:
		return starved(wait)
	}
	return &lock.Failure{Reason: "Do would take the pool's last connection, which fn needs; raise SetMaxOpenConns"}
}

func (h *hold) interval() time.Duration { return h.timeout / 4 }

func (h *hold) take(ctx context.Context, req lock.Request) error {
	l := newLeash(ctx, req.Until)
	defer l.cancel()
	h.proven = time.Now()
	err := h.engine.Hold(l.ctx, lock.SQL(h.conn), req, lock.Expiry(h.timeout))
	// After a long wait the age of the grant is unknown.
	if err == nil && time.Since(h.proven) > h.interval() {
		h.proven = time.Now()
		err = h.engine.Beat(l.ctx, lock.SQL(h.conn), h.id)
	}
	return l.drop(err)
}

// keep beats until release is called, and calls cancel if the lock is lost.
// release returns nil only if the lock stood all the while.
func (h *hold) keep(key Key, cancel context.CancelCauseFunc) (release func() error) {
	standing, fall := context.WithCancelCause(context.Background())
	lose := func(reason string, cause error) {
		fall(explain(subjectOf(key), &lock.Failure{Outcome: lock.Lost, Reason: "the lock was lost: " + reason, Err: cause}))
		cancel(context.Cause(standing))
	}
	// The timer is apart from the beat, as lib/pq ignores a statement's
	// deadline on a silent network.
	watchdog := time.AfterFunc(time.Until(h.proven.Add(h.timeout)), func() {
		lose("the server did not answer for "+h.timeout.String(), nil)
	})
	talk, hangUp := context.WithCancel(context.Background())
	finished, closed := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(closed)
		defer h.pin.Remove()
		err := h.beat(talk, finished, watchdog)
		if err != nil {
			lose("its connection failed", err)
			// The server may still hold it, and then it should until fn returns.
			<-finished
			discard(h.conn)
		}
		watchdog.Stop()
		_ = h.conn.Close()
	}()
	return func() error {
		defer hangUp()
		close(finished)
		select {
		case <-closed:
		case <-standing.Done():
			hangUp()
			select {
			case <-closed:
			case <-time.After(min(h.interval(), time.Second)):
				h.pin.Disown()
			}
		}
		return context.Cause(standing)
	}
}

// beat proves the lock until finished closes, and then releases it.
func (h *hold) beat(ctx context.Context, finished <-chan struct{}, watchdog *time.Timer) error {
	conn := lock.SQL(h.conn)
	ticker := time.NewTicker(h.interval())
	defer ticker.Stop()
	for {
		select {
		case <-finished:
			return h.engine.Release(ctx, conn, h.id)
		case <-ticker.C:
		}
		sent := time.Now()
		if err := h.engine.Beat(ctx, conn, h.id); err != nil {
			return err
		}
		watchdog.Reset(time.Until(sent.Add(h.timeout)))
	}
}
