package simulation_test

import (
	"context"
	"errors"
	"net"
	"slices"
	"time"

	"github.com/txlock/txlock/internal/driver"
	"github.com/txlock/txlock/internal/engine/postgres"
	"github.com/txlock/txlock/internal/lock"
)

// pool is one process's connections, and its network to the server.
type pool struct {
	driver.Lister // no other method is called

	world      *world
	identity   *int
	size       int // 0 for no limit
	interrupts bool
	taken      []*conn
	waiters    []poolWaiter

	outage   *outage
	restored chan struct{}       // closed at the end of the outage
	toldBusy map[int64]time.Time // until when the server's word was that a key is busy
}

type poolWaiter struct {
	conn  *conn
	ready chan struct{}
}

func (p *pool) Identity() any { return p.identity }
func (p *pool) Limit() int    { return p.size }
func (p *pool) Idle() int     { return 0 }

// Interrupts implements [driver.Interrupter]. Do has a way of working for each answer.
func (p *pool) Interrupts() bool { return p.interrupts }

func (p *pool) InUse() int {
	p.world.mu.Lock()
	defer p.world.mu.Unlock()
	return len(p.taken)
}

func (p *pool) full() bool { return p.size > 0 && len(p.taken) >= p.size }

func (p *pool) Dialect(context.Context, lock.Dialect) (lock.Dialect, error) {
	return lock.Postgres, nil
}

func (p *pool) Acquire(ctx context.Context) (driver.Conn, error) { return p.acquire(ctx) }

func (p *pool) acquire(ctx context.Context) (*conn, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	c, ready := &conn{pool: p, owner: ctx.Value(callKey{}).(*call)}, make(chan struct{})
	p.world.change(func() {
		p.waiters = append(p.waiters, poolWaiter{c, ready})
		p.handOut()
	})
	select {
	case <-ready:
	case <-ctx.Done():
	}
	if err := p.travel(ctx); err != nil {
		c.Release(true)
		return nil, err
	}
	return c, nil
}

// put takes back c, or ends the wait for it.
func (p *pool) put(c *conn) {
	c.owner.conn = nil
	p.taken = slices.DeleteFunc(p.taken, func(other *conn) bool { return other == c })
	p.waiters = slices.DeleteFunc(p.waiters, func(w poolWaiter) bool { return w.conn == c })
	p.handOut()
}

// handOut picks among the waiters at random, as database/sql does.
func (p *pool) handOut() {
	for len(p.waiters) > 0 && !p.full() {
		i := p.world.random.IntN(len(p.waiters))
		w := p.waiters[i]
		p.waiters, p.taken = slices.Delete(p.waiters, i, i+1), append(p.taken, w.conn)
		w.conn.owner.conn, w.conn.owner.connectedAt = w.conn, time.Now()
		close(w.ready)
	}
}

func (p *pool) Begin(wait, ctx context.Context, opts driver.TxOptions) (driver.OwnedTx, error) {
	c, err := p.acquire(wait)
	if err != nil {
		return nil, err
	}
	if opts.Request != nil {
		rows, err := c.Exec(ctx, postgres.InlineAttempt(*opts.Request))
		if _, err = postgres.LockOwned(ctx, c, *opts.Request, rows, err); err != nil {
			f := postgres.Abandon(ctx, c, err)
			c.Release(f.Dirty)
			return nil, f
		}
	}
	return tx{conn: c}, nil
}

// longestTrip is the most that the network takes, one way.
const longestTrip = 300 * time.Microsecond

// travel takes a message across the network.
func (p *pool) travel(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	p.world.mu.Lock()
	trip, outage, restored := 1+time.Duration(p.world.random.Int64N(int64(longestTrip))), p.outage, p.restored
	p.world.mu.Unlock()
	time.Sleep(trip)
	switch {
	case outage == nil:
	case outage.silent:
		select {
		case <-restored:
		case <-ctx.Done():
		}
	default:
		return &net.OpError{Op: "read", Err: errors.New("connection reset")}
	}
	return ctx.Err()
}
