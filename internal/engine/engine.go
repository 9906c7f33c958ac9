// Package engine is the boundary between the core and the databases. Each
// engine is a package below this one that owns its SQL and its error codes.
// Engines report a refusal as a [*lock.Failure].
package engine

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"time"

	"github.com/txlock/txlock/internal/engine/mysql"
	"github.com/txlock/txlock/internal/engine/postgres"
	"github.com/txlock/txlock/internal/engine/sqlite"
	"github.com/txlock/txlock/internal/lock"
)

// Engine takes locks that end with a transaction.
type Engine interface {
	// Lock takes all of req's locks until tx ends, or none of them. ctx
	// carries a [lock.Call].
	Lock(ctx context.Context, tx lock.Conn, req lock.Request) error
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
	LockSession(ctx context.Context, conn lock.Conn, req lock.Request) error
	// UnlockSession undoes one LockSession, and fails if there was none.
	UnlockSession(ctx context.Context, conn lock.Conn, id lock.ID, shared bool) error
	// UnlockAll drops every session lock of conn.
	UnlockAll(ctx context.Context, conn lock.Conn) error

	// Hold takes a lock that the server drops once conn has been silent for
	// expiry. Until Release, conn serves only Beat.
	Hold(ctx context.Context, conn lock.Conn, req lock.Request, expiry time.Duration) error
	// Beat proves that the hold still stands, and restarts its expiry.
	Beat(ctx context.Context, conn lock.Conn, id lock.ID) error
	// Release ends the hold, and fails unless it stood until now.
	Release(ctx context.Context, conn lock.Conn, id lock.ID) error

	// Locks lists the holders and waiters in the current database.
	Locks(ctx context.Context, db *sql.DB) ([]lock.Holder, error)
	// Holders lists the holders of id, and needs no privilege.
	Holders(ctx context.Context, db *sql.DB, id lock.ID) ([]lock.Holder, error)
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

// Begin calls begin, which opens a transaction on conn for req, and explains
// its error. d is conn's driver.
func Begin(ctx context.Context, d driver.Driver, conn lock.Conn, req lock.Request, begin func() error) error {
	if OfDriver(d) == lock.SQLite {
		return sqlite.Begin(ctx, conn, req, begin)
	}
	err := begin()
	if err == nil {
		return nil
	}
	if err = postgres.ExplainBegin(err); lock.FailureOf(err) == nil {
		if f, _ := Classify(err); f != nil {
			return f
		}
	}
	return err
}

const aliveSQL = "SELECT 1"

// Survived reports whether tx outlived a statement that ctx interrupted, which
// depends on how far the statement had got.
func Survived(ctx context.Context, tx lock.Conn) bool {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	_, err := tx.Exec(ctx, aliveSQL)
	return err == nil
}

// NothingToCommit reports whether a commit failed because the engine had ended
// the transaction earlier. Only SQLite says so.
func NothingToCommit(err error) bool { return sqlite.Code(err) == sqlite.CodeError }

// Classify explains a driver's error and says which family it comes from. It
// returns nil and zero for any other error.
func Classify(err error) (*lock.Failure, lock.Dialect) {
	for d := lock.Postgres; d <= lock.SQLite; d++ {
		if f := engines[d].Classify(err); f != nil {
			return f, d
		}
	}
	return nil, 0
}
