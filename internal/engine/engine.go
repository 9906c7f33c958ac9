// Package engine is the boundary between the core and the databases. Each
// engine is a package below this one that owns its SQL and its error codes.
// Engines report a refusal as a [*lock.Failure].
package engine

import (
	"context"
	"time"

	"github.com/txlock/txlock/internal/driver"
	"github.com/txlock/txlock/internal/engine/mysql"
	"github.com/txlock/txlock/internal/engine/postgres"
	"github.com/txlock/txlock/internal/engine/sqlite"
	"github.com/txlock/txlock/internal/lock"
)

// Engine is what all engines have in common. How each takes a lock in a
// transaction depends on the driver, which calls the engine's package for that.
type Engine interface {
	// Confirm gives [lock.NoTransaction] unless q is in a transaction.
	Confirm(ctx context.Context, q driver.Querier) error
	// Classify explains an error of this engine's drivers, and returns nil
	// for any other error.
	Classify(err error) *lock.Failure
	// Shares reports whether shared holders of a key overlap.
	Shares() bool
	// HasKeys reports whether different keys are different locks.
	HasKeys() bool
}

// Sessions is an engine whose locks can outlive a transaction. A request here
// has one key.
type Sessions interface {
	Engine

	// LockSession takes the engine's own re-entrant session lock.
	LockSession(ctx context.Context, conn driver.Querier, req lock.Request) error
	// UnlockSession undoes one LockSession, and fails if there was none.
	UnlockSession(ctx context.Context, conn driver.Querier, id lock.ID, shared bool) error
	// UnlockAll drops every session lock of conn.
	UnlockAll(ctx context.Context, conn driver.Querier) error

	// Hold takes a lock that the server drops once conn has been silent for
	// expiry. Until Release, conn serves only Beat and Identify. It returns the
	// key or the slot that it holds.
	Hold(ctx context.Context, conn driver.Querier, req lock.Request, expiry time.Duration) (lock.ID, error)
	// Beat proves that the hold still stands, and restarts its expiry.
	Beat(ctx context.Context, conn driver.Querier, id lock.ID) error
	// Release ends the hold, and fails unless it stood until now.
	Release(ctx context.Context, conn driver.Querier, id lock.ID) error

	// Identify returns a text that is the same for two sessions only if id is
	// the same lock for both.
	Identify(ctx context.Context, q driver.Querier, id lock.ID) (string, error)
	// Locks lists the holders and waiters in the current database.
	Locks(ctx context.Context, db driver.Pool) ([]lock.Holder, error)
	// Holders lists the holders of id, and needs no privilege.
	Holders(ctx context.Context, db driver.Pool, id lock.ID) ([]lock.Holder, error)
}

var (
	_ Sessions = postgres.Engine{}
	_ Sessions = mysql.Engine{}
)

var engines = [...]Engine{
	lock.Postgres: postgres.Engine{},
	lock.MySQL:    mysql.Engine{},
	lock.MariaDB:  mysql.Engine{},
	lock.SQLite:   sqlite.Engine{},
}

// For returns the engine of d, which must be one of the four dialects.
func For(d lock.Dialect) Engine { return engines[d] }
