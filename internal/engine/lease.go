package engine

import (
	"context"

	"github.com/txlock/txlock/internal/driver"
	"github.com/txlock/txlock/internal/engine/mysql"
	"github.com/txlock/txlock/internal/engine/postgres"
	"github.com/txlock/txlock/internal/engine/sqlite"
	"github.com/txlock/txlock/internal/lock"
)

// Leases is one lease table. Every write is a single statement that commits
// by itself, so a client that freezes leaves no row locked. A connection that
// finds its server read-only leaves the pool.
//
// The row "floor" has a fence at least as high as any pruned one. A new key
// starts above it, and keeps it from rising until the key's row is committed.
type Leases interface {
	// Schema returns the statement that creates the table.
	Schema() string
	// Create runs Schema unless queries see the table. Check fails unless they see
	// exactly one, which has its columns.
	Create(ctx context.Context, db driver.Pool) error
	Check(ctx context.Context, db driver.Pool) error

	// Acquire returns the new lease's fence, or [lock.ErrHeld] or
	// [lock.ErrRowLocked]. It never waits for a guard, and is safe to repeat.
	Acquire(ctx context.Context, db driver.Pool, c lock.Claim) (int64, error)
	// Extend makes the lease last for at least c.TTL from the end of any wait.
	// It gives [lock.ErrRowLocked] only while the lease is c's.
	Extend(ctx context.Context, db driver.Pool, c lock.Claim) error
	// Release ends the lease, and with a period records a run. It gives
	// [lock.ErrRowLocked] as Extend does.
	Release(ctx context.Context, db driver.Pool, c lock.Claim) error
	// Guard fails unless the lease is c's, and keeps Acquire and Release from
	// it until tx ends. Where the snapshot leaves a doubt it gives [lock.Stale]
	// or [lock.ErrSeemsExpired].
	Guard(ctx context.Context, tx driver.Querier, c lock.Claim) error
	// Holds reports whether the lease is c's, and locks nothing.
	Holds(ctx context.Context, db driver.Pool, c lock.Claim) (bool, error)

	// List returns the live leases.
	List(ctx context.Context, db driver.Pool) ([]lock.LeaseRow, error)
	// RaiseFloor lifts the floor to the highest fence of the rows that are of
	// no more use, and returns that fence, or 0.
	RaiseFloor(ctx context.Context, db driver.Pool) (int64, error)
	// Prune reads the size rows whose keys follow after, and deletes those that are
	// of no more use, unlocked and not above floor. next is the last key that it
	// read, or "" at the end of the table.
	Prune(ctx context.Context, db driver.Pool, floor int64, after string, size int) (deleted int64, next string, err error)

	// Explain turns a driver's error into [lock.ErrAgain] or a [*lock.Failure]
	// where it can, and otherwise returns it as it is.
	Explain(err error) error
}

// LeasesFor returns the table of that name in d, which must be one of the four
// dialects.
func LeasesFor(d lock.Dialect, table string) Leases {
	switch d.Family() {
	case lock.MySQL:
		return mysql.NewLeases(table)
	case lock.SQLite:
		return sqlite.NewLeases(table)
	default:
		return postgres.NewLeases(table)
	}
}
