package rowlock

import (
	"context"
	"database/sql"

	"github.com/txlock/txlock/internal/driver"
	"github.com/txlock/txlock/internal/engine"
	"github.com/txlock/txlock/internal/engine/postgres"
	"github.com/txlock/txlock/internal/lock"
	"github.com/txlock/txlock/internal/sqldriver"
)

// Sender sends a text in place of the user's query, with that query's arguments.
type Sender func(ctx context.Context, query string) (*sql.Rows, error)

// Query locks s's rows in tx and returns them.
func (s *Statement) Query(ctx context.Context, tx driver.Tx, send Sender) (*Result, error) {
	if err := s.Prepare(ctx, tx); err != nil {
		return nil, err
	}
	explain := func(err error) error { return s.Explain(ctx, tx, err) }
	if !s.IsPlain() {
		result, err := (&run{Statement: s, Tx: tx, send: send, isMock: ctx.Value(onMockKey{}) != nil}).all(ctx)
		return result, explain(err)
	}
	rows, err := send(ctx, s.SQL)
	if err != nil {
		return nil, explain(err)
	}
	return newResult(rows, explain)
}

// IsPlain reports whether there is no more to running s than [Statement.Prepare],
// sending its SQL and [Statement.Explain].
func (s *Statement) IsPlain() bool {
	return !engine.HasRowLocks(s.dialect) || s.lock.Timeout == 0 && !s.lock.Fresh && !s.repeats()
}

// run is one execution of a statement that is not plain. It is also the
// transaction that the engines see, so that it can keep from sqlmock whatever
// they send besides the query: txlocktest declares only that.
type run struct {
	*Statement
	driver.Tx

	send   Sender
	isMock bool
}

// onMockKey marks the context of a Claim's query if the pool is sqlmock's.
type onMockKey struct{}

// all returns the whole result.
func (r *run) all(ctx context.Context) (result *Result, err error) {
	if r.lock.Fresh && !r.lock.Claims { // Claim runs at READ COMMITTED.
		if err := r.checkSnapshot(ctx); err != nil && !r.isMock {
			return nil, err
		}
	}
	if r.lock.Timeout == 0 {
		return r.fetch(ctx, r.SQL)
	}
	err = engine.FetchWithin(ctx, r, r.dialect, engine.RowQuery{Rows: lock.Rows(r.lock), Query: r.query, SQL: r.SQL}, func(text string) (err error) {
		if result, err = r.fetch(ctx, text); text != r.SQL && r.turnedAway(err) {
			result, err = r.fetch(ctx, r.SQL)
		}
		return err
	})
	return result, err
}

// checkSnapshot fails if reads in the transaction may be older than the lock.
func (r *run) checkSnapshot(ctx context.Context) error {
	if r.dialect == lock.Postgres {
		return postgres.CheckSnapshot(ctx, r)
	}
	return sqldriver.CheckSnapshot(ctx, r, r.SQL)
}

// Exec sends nothing more once the transaction has proved to be a mock's.
func (r *run) Exec(ctx context.Context, query string, args ...any) (int64, error) {
	if r.isMock {
		return 0, nil
	}
	rows, err := r.Tx.Exec(sqldriver.Undeclared(ctx), query, args...)
	if r.turnedAway(err) {
		return 0, nil
	}
	return rows, err
}

// turnedAway reports whether err is sqlmock's answer to an unexpected statement.
func (r *run) turnedAway(err error) bool {
	if f, _ := engine.Classify(err); f != nil || !sqldriver.TurnedAwayByMock(err) {
		return false
	}
	r.isMock = true
	return true
}
