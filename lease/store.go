// Package lease provides locks that expire, kept in a table of PostgreSQL,
// MySQL, MariaDB or SQLite.
//
// A lease holds no connection and belongs to whoever has its token, so one
// process can take it and another release it. If nobody does, it ends when its
// TTL has passed by the database's clock.
//
//	store := lease.New(db)
//	err := store.Migrate(ctx)
//	l, err := store.Lock(ctx, key, lease.TTL(time.Minute))
//	err = store.Release(ctx, key, l.Token)
//
// [Store.Do] renews a lease for as long as a function runs, and [Store.Once]
// runs a function once a period across all processes.
//
// A holder can be paused for longer than its TTL and not know it. Protect
// writes to the same database with [Store.Guard], and writes elsewhere with
// [Lease.Fence].
//
// Leases do not exclude the locks of package txlock, even on the same key.
// Errors match that package's sentinels, and never contain a token.
package lease

import (
	"context"
	"database/sql"
	"errors"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/txlock/txlock/internal/bridge"
	"github.com/txlock/txlock/internal/driver"
	"github.com/txlock/txlock/internal/engine"
	"github.com/txlock/txlock/internal/lock"
	"github.com/txlock/txlock/internal/sched"
	"github.com/txlock/txlock/internal/sqldriver"
)

// Store is a table of leases. It is safe for concurrent use, and any number of
// stores, in any number of processes, may share a table.
type Store struct {
	db        driver.Pool
	scheduler *sched.Scheduler
	defaults  settings
	problem   string // with db or the options, reported by every call
	known     atomic.Pointer[table]
}

// table is the store's table in the dialect that its database is taken to speak.
type table struct {
	engine.Leases
	dialect lock.Dialect
}

// New returns a store on db, with opts as its defaults. It does not touch the
// database: see [Store.Migrate]. A bad option fails the calls that it affects.
func New(db *sql.DB, opts ...StoreOption) *Store {
	if db == nil {
		return newStore(nil, opts)
	}
	pool := sqldriver.NewPool(db, nil)
	s := newStore(pool, opts)
	if s.problem == "" && s.defaults.dialect == 0 && pool.Known() != 0 {
		s.known.Store(s.tableIn(pool.Known()))
	}
	return s
}

func init() { bridge.Leases = newStore }

func newStore(pool driver.Pool, opts []StoreOption) *Store {
	s := &Store{db: pool, defaults: with(defaultSettings, opts)}
	if s.problem = s.defaults.tableProblem(); pool == nil {
		s.problem = "the database is nil"
		return s
	}
	if s.scheduler = sched.For(pool); s.problem == "" && s.defaults.dialect != 0 {
		s.known.Store(s.tableIn(s.defaults.dialect))
	}
	return s
}

func (s *Store) tableIn(d lock.Dialect) *table {
	return &table{engine.LeasesFor(d, s.defaults.table), d}
}

// run calls op once, and explains its error.
func (s *Store) run(ctx context.Context, op func(*table) error) error {
	t := s.known.Load()
	if t == nil {
		d, err := s.db.Dialect(ctx, 0)
		if err != nil {
			return engine.FailureOf(err)
		}
		t = s.tableIn(d)
		s.known.Store(t)
	}
	return t.explain(op(t))
}

// persist is run, repeated while the database is busy.
func (s *Store) persist(ctx context.Context, op func(*table) error) error {
	for {
		if err := s.run(ctx, op); !errors.Is(err, lock.ErrAgain) {
			return err
		}
		if err := pause(ctx, retryDelay); err != nil {
			return err
		}
	}
}

// retryDelay is the pause before a statement that met another is repeated.
const retryDelay = 2 * time.Millisecond

// pause sleeps for between half of d and d, so that rivals fall out of step.
func pause(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(d - rand.N(d/2+1)): //nolint:gosec // Jitter.
		return nil
	}
}

// unlessEnded returns op's error, or ctx's as soon as that ends: on a silent
// network lib/pq does not return when its context does.
func unlessEnded(ctx context.Context, op func() error) error {
	if ctx.Done() == nil {
		return op()
	}
	done := make(chan error, 1)
	go func() { done <- op() }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}
