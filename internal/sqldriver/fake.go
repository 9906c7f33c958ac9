package sqldriver

import (
	"context"
	"database/sql"
	"time"

	"github.com/txlock/txlock/internal/driver"
	"github.com/txlock/txlock/internal/engine"
	"github.com/txlock/txlock/internal/lock"
)

// Fake is a connection beneath the middleware that keeps locks on keys itself,
// so that no SQL is sent for them. txlocktest.Fake has the only one.
type Fake interface {
	// LockXact takes req's locks until the transaction ends. hasRead says that
	// the transaction may have opened a MySQL read view.
	LockXact(ctx context.Context, req lock.Request, hasRead bool) error
	// LockSession takes a re-entrant lock, and returns the key or its slot.
	LockSession(ctx context.Context, req lock.Request) (lock.ID, error)
	UnlockSession(id lock.ID, shared bool)
	UnlockAll()
	// Database is the same for connections whose locks exclude each other.
	Database() string
}

// BegunByLibrary reports whether ctx, given to BeginTx, is that of Transact or Claim.
func BegunByLibrary(ctx context.Context) bool {
	c := callOf(ctx)
	return c != nil && c.begin != nil
}

// answerByFake reports whether c is a [Fake] and has the result of call. That
// result stands, whatever else the engine goes on to send.
func (c *conn) answerByFake(call *call) bool {
	fake, ok := c.inner.(Fake)
	switch {
	case !ok || call.named.IDs == nil && !call.confirm && !call.identify:
		return false
	case call.fake != nil, call.identify:
	case !c.inTx:
		call.err = &lock.Failure{Outcome: lock.NoTransaction}
	default:
		call.err = fake.LockXact(call.Context, call.named, c.tx != nil && c.tx.named.HasRead)
	}
	call.fake = fake
	return true
}

// OrFake returns e, except that a connection that is a [Fake] takes its own locks.
func OrFake(e engine.Sessions) engine.Sessions { return orFake{e} }

type orFake struct{ engine.Sessions }

// fakeOf returns the Fake beneath a connection, or nil.
func fakeOf(q driver.Querier) (fake Fake) {
	var conn *sql.Conn
	switch q := q.(type) {
	case pooledConn:
		conn = q.conn
	case borrowedConn:
		conn = q.conn
	default:
		return nil
	}
	_ = conn.Raw(func(raw any) error {
		fake, _ = Unwrap(raw).(Fake)
		return nil
	})
	return fake
}

func (e orFake) LockSession(ctx context.Context, conn driver.Querier, req lock.Request) error {
	if fake := fakeOf(conn); fake != nil {
		_, err := fake.LockSession(ctx, req)
		return err
	}
	return explainUnexpected(e.Sessions.LockSession(ctx, conn, req))
}

func (e orFake) UnlockSession(ctx context.Context, conn driver.Querier, id lock.ID, shared bool) error {
	if fake := fakeOf(conn); fake != nil {
		fake.UnlockSession(id, shared)
		return nil
	}
	return e.Sessions.UnlockSession(ctx, conn, id, shared)
}

func (e orFake) UnlockAll(ctx context.Context, conn driver.Querier) error {
	if fake := fakeOf(conn); fake != nil {
		fake.UnlockAll()
		return nil
	}
	return e.Sessions.UnlockAll(ctx, conn)
}

func (e orFake) Hold(ctx context.Context, conn driver.Querier, req lock.Request, expiry time.Duration) (lock.ID, error) {
	if fake := fakeOf(conn); fake != nil {
		return fake.LockSession(ctx, req)
	}
	id, err := e.Sessions.Hold(ctx, conn, req, expiry)
	return id, explainUnexpected(err)
}

func (e orFake) Beat(ctx context.Context, conn driver.Querier, id lock.ID) error {
	if fakeOf(conn) != nil {
		return nil
	}
	return e.Sessions.Beat(ctx, conn, id)
}

func (e orFake) Release(ctx context.Context, conn driver.Querier, id lock.ID) error {
	if fake := fakeOf(conn); fake != nil {
		fake.UnlockAll()
		return nil
	}
	return e.Sessions.Release(ctx, conn, id)
}

// Identify may be given a transaction, whose connection only a statement reaches.
func (e orFake) Identify(ctx context.Context, q driver.Querier, id lock.ID) (string, error) {
	c := &call{Context: ctx, identify: true}
	identity, err := e.Sessions.Identify(c, q, id)
	if c.fake != nil {
		return c.fake.Database(), nil
	}
	return identity, err
}
