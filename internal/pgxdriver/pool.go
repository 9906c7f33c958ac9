// Package pgxdriver implements package driver for native pgx.
package pgxdriver

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/txlock/txlock/internal/driver"
	"github.com/txlock/txlock/internal/engine"
	"github.com/txlock/txlock/internal/lock"
)

// Handle is what pgx's pools, connections and transactions have in common.
type Handle interface {
	Exec(ctx context.Context, query string, args ...any) (pgconn.CommandTag, error)
	Query(ctx context.Context, query string, args ...any) (pgx.Rows, error)
}

// querier is a Handle as a [driver.Lister].
type querier struct{ handle Handle }

func (q querier) Exec(ctx context.Context, query string, args ...any) (int64, error) {
	tag, err := q.handle.Exec(ctx, query, args...)
	return tag.RowsAffected(), ended(err)
}

func (q querier) Query(ctx context.Context, s lock.Statement, each func(driver.Row) error) error {
	rows, err := q.handle.Query(ctx, s.SQL, s.Args...)
	if err != nil {
		return ended(err)
	}
	defer rows.Close()
	for rows.Next() {
		if err := each(rows); err != nil {
			return err
		}
	}
	return rows.Err()
}

func (q querier) ScanRow(ctx context.Context, s lock.Statement, dest ...any) error {
	missing := driver.ErrNoRows
	err := q.Query(ctx, s, func(row driver.Row) error {
		missing = nil
		return row.Scan(dest...)
	})
	if err != nil {
		return err
	}
	return missing
}

func ended(err error) error {
	if errors.Is(err, pgx.ErrTxClosed) {
		return &lock.Failure{Outcome: lock.NoTransaction, Reason: "the transaction has already been committed or rolled back", Err: err}
	}
	return err
}

// Pool is a *pgxpool.Pool as a [driver.Beginner].
type Pool struct {
	querier

	pool   *pgxpool.Pool
	limit  int
	simple bool // its statements go in the simple protocol
}

// NewPool returns pool as a Pool.
func NewPool(pool *pgxpool.Pool) *Pool {
	config := pool.Config()
	return &Pool{querier{pool}, pool, int(config.MaxConns), config.ConnConfig.DefaultQueryExecMode == pgx.QueryExecModeSimpleProtocol}
}

// Identity implements [driver.Pool].
func (p *Pool) Identity() any { return p.pool }

// Limit implements [driver.Pool].
func (p *Pool) Limit() int { return p.limit }

// InUse implements [driver.Pool].
func (p *Pool) InUse() int { return int(p.pool.Stat().AcquiredConns()) }

// Idle implements [driver.Pool].
func (p *Pool) Idle() int { return int(p.pool.Stat().IdleConns()) }

// Interrupts implements [driver.Interrupter].
func (*Pool) Interrupts() bool { return true }

// Dialect implements [driver.Pool].
func (*Pool) Dialect(_ context.Context, chosen lock.Dialect) (lock.Dialect, error) {
	return lock.Postgres, CheckDialect(chosen)
}

// CheckDialect fails if an option names another engine than PostgreSQL.
func CheckDialect(chosen lock.Dialect) error {
	if chosen != 0 && chosen != lock.Postgres {
		return engine.WrongDialect(chosen, lock.Postgres)
	}
	return nil
}

// Acquire implements [driver.Pool].
func (p *Pool) Acquire(ctx context.Context) (driver.Conn, error) {
	pooled, err := p.pool.Acquire(ctx)
	if err != nil {
		return nil, err
	}
	return conn{querier{pooled.Conn()}, pooled.Conn(), pooled.Release}, nil
}

// Borrow returns the caller's own connection as one whose Release leaves it open,
// unless it has to be discarded.
func Borrow(c *pgx.Conn) driver.Conn { return conn{querier{c}, c, func() {}} }

type conn struct {
	querier

	conn    *pgx.Conn
	release func()
}

func (c conn) Release(discard bool) {
	if discard {
		ctx, cancel := context.WithTimeout(context.Background(), lock.Grace)
		defer cancel()
		_ = c.conn.Close(ctx) // It closes the socket whatever else fails.
	}
	c.release()
}
