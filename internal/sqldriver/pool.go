package sqldriver

import (
	"context"
	"database/sql"
	"runtime"
	"sync"
	"sync/atomic"
	"time"
	"weak"

	"github.com/txlock/txlock/internal/driver"
	"github.com/txlock/txlock/internal/engine"
	"github.com/txlock/txlock/internal/lock"
)

// Pool is a *sql.DB as a [driver.Beginner].
type Pool struct {
	querier
	*dbFacts

	db     *sql.DB
	opener Opener
}

// dbFacts is what has been learnt of a *sql.DB. It outlives a Pool, which may be made
// for one call, since learning it takes reflection and can cost a connection.
type dbFacts struct {
	beneath  *pgxPool      // if it draws its connections from one
	detected atomic.Uint32 // a lock.Dialect
	wrapper  wrapperFacts
}

// knownDBs maps a weak.Pointer[sql.DB] to its *dbFacts.
var knownDBs sync.Map

func factsOf(db *sql.DB) *dbFacts {
	id := weak.Make(db)
	facts, known := knownDBs.Load(id)
	if !known {
		first := &dbFacts{beneath: pgxPoolBeneath(db)}
		first.detected.Store(uint32(DialectOf(db.Driver())))
		if facts, known = knownDBs.LoadOrStore(id, first); !known {
			runtime.AddCleanup(db, func(id weak.Pointer[sql.DB]) { knownDBs.Delete(id) }, id)
		}
	}
	return facts.(*dbFacts)
}

// NewPool returns db as a pool. With a nil opener its transactions are *sql.Tx.
func NewPool(db *sql.DB, opener Opener) *Pool {
	if opener == nil {
		opener = Plain(db, func(tx *sql.Tx) any { return tx })
	}
	return &Pool{querier{db}, factsOf(db), db, opener}
}

// isPgxPool reports whether p counts as the pgxpool beneath it, as it does unless it
// has a lower limit of its own.
func (p *Pool) isPgxPool() bool { return p.beneath != nil && p.Limit() == p.beneath.limit }

// Identity implements [driver.Pool].
func (p *Pool) Identity() any {
	if p.isPgxPool() {
		return p.beneath.pool.Interface()
	}
	return p.db
}

// Limit implements [driver.Pool].
func (p *Pool) Limit() int {
	limit := p.db.Stats().MaxOpenConnections
	if p.beneath != nil && (limit == 0 || p.beneath.limit < limit) {
		return p.beneath.limit
	}
	return limit
}

// InUse implements [driver.Pool].
func (p *Pool) InUse() int {
	if p.isPgxPool() {
		return p.beneath.inUse()
	}
	return p.db.Stats().InUse
}

// Idle implements [driver.Pool].
func (p *Pool) Idle() int { return p.db.Stats().Idle }

// Interrupts implements [driver.Interrupter]. lib/pq and bun's pgdriver go on
// waiting for a silent server, and nothing is known of a wrapper.
func (p *Pool) Interrupts() bool {
	path, _ := lock.TypeOf(p.db.Driver())
	return path == "github.com/jackc/pgx/v5/stdlib" || path == "github.com/go-sql-driver/mysql"
}

// Known returns the dialect if that takes no connection, or else zero.
func (p *Pool) Known() lock.Dialect { return lock.Dialect(p.detected.Load()) }

// Dialect implements [driver.Pool].
func (p *Pool) Dialect(ctx context.Context, chosen lock.Dialect) (lock.Dialect, error) {
	known := p.Known()
	switch {
	case chosen != 0 && DialectOf(p.db.Driver()) != 0 && known != chosen.Family():
		return 0, engine.WrongDialect(chosen, known)
	case chosen != 0:
		return chosen, nil
	case known != 0:
		return known, nil
	}
	d, err := ask(ctx, p.db, isMock(p.db.Driver()))
	if err == nil {
		p.detected.Store(uint32(d))
	}
	return d, err
}

type pinger interface {
	Handle
	PingContext(context.Context) error
}

// ask learns the dialect from the middleware, or else from the server. A bare
// sqlmock stands for PostgreSQL.
func ask(ctx context.Context, h pinger, mock bool) (lock.Dialect, error) {
	c := &call{Context: ctx}
	err := h.PingContext(c)
	d := c.actual
	if d == 0 && err == nil && !mock {
		d, err = engine.Probe(ctx, querier{h})
	}
	if d == 0 && (mock || TurnedAwayByMock(err)) {
		return lock.Postgres, nil
	}
	return d, err
}

// Acquire implements [driver.Pool].
func (p *Pool) Acquire(ctx context.Context) (driver.Conn, error) {
	conn, err := p.db.Conn(ctx)
	if err != nil {
		return nil, err
	}
	return pooledConn{querier{conn}, conn, p}, nil
}

type pooledConn struct {
	querier

	conn *sql.Conn
	pool *Pool
}

func (c pooledConn) Release(discard bool) { c.pool.release(c.conn, discard) }

func (p *Pool) release(conn *sql.Conn, discard bool) {
	if discard {
		endSession(conn, p.beneath != nil)
	}
	_ = conn.Close()
}

// endSession closes conn for good. Close alone would pool it with its locks.
// overPgxpool says that even the driver's own Close may do that.
func endSession(conn *sql.Conn, overPgxpool bool) {
	if overPgxpool {
		// pgxpool keeps no connection that is in a transaction, or that has failed.
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		_, _ = conn.ExecContext(ctx, "BEGIN")
	}
	_ = conn.Raw(func(any) error { return driver.ErrRetry })
}

// Borrow returns the caller's own connection as one whose Release leaves it open,
// unless it has to be discarded. It also returns the dialect, as [Pool.Dialect] does.
func Borrow(ctx context.Context, conn *sql.Conn, chosen lock.Dialect) (driver.Conn, lock.Dialect, error) {
	var (
		d    lock.Dialect
		mock bool
	)
	err := conn.Raw(func(raw any) error {
		d, mock = DialectOf(Unwrap(raw)), isMock(raw)
		return nil
	})
	switch {
	case err != nil:
	case chosen != 0 && d != 0 && d != chosen.Family():
		err = engine.WrongDialect(chosen, d)
	case chosen != 0:
		d = chosen
	case d == 0:
		d, err = ask(ctx, conn, mock)
	}
	return borrowedConn{querier{conn}, conn, d}, d, err
}

type borrowedConn struct {
	querier

	conn    *sql.Conn
	dialect lock.Dialect
}

func (c borrowedConn) Release(discard bool) {
	if !discard {
		return
	}
	// database/sql first waits for any transaction that the caller has open on it.
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		endSession(c.conn, c.dialect == lock.Postgres)
	}()
	select {
	case <-ended:
	case <-time.After(lock.Grace):
	}
}
