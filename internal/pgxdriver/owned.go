package pgxdriver

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/txlock/txlock/internal/driver"
	"github.com/txlock/txlock/internal/engine"
	"github.com/txlock/txlock/internal/engine/postgres"
	"github.com/txlock/txlock/internal/lock"
)

// Begin implements [driver.Beginner]. opts.Request is not nil.
func (p *Pool) Begin(wait, ctx context.Context, opts driver.TxOptions) (driver.OwnedTx, error) {
	begin, ok := postgres.BeginSQL(opts.TxOptions)
	if !ok {
		return nil, &lock.Failure{Outcome: lock.Unsupported, Reason: fmt.Sprintf("PostgreSQL has no isolation level %v", opts.Isolation)}
	}
	pooled, err := p.pool.Acquire(wait)
	if err != nil {
		return nil, err
	}
	c := conn{querier{pooled.Conn()}, pooled.Conn(), pooled.Release}
	req := *opts.Request
	rows, err := p.beginAndAttempt(ctx, c, begin, opts.TxOptions, req)
	if err := postgres.LockAndRenew(ctx, c, req, rows, err); err != nil {
		// After a switchover only a new connection reaches the primary.
		c.Release(lock.Dirty(err) || lock.Is(err, lock.Replica) || postgres.Abandon(ctx, c, err).Dirty)
		return nil, err
	}
	return &ownedTx{c, newFnTx(c.conn)}, nil
}

// beginAndAttempt opens the transaction and makes the attempt at req, in one round
// trip where that is safe.
func (p *Pool) beginAndAttempt(ctx context.Context, c conn, begin string, opts sql.TxOptions, req lock.Request) (int64, error) {
	together, err := p.beginsWithLock(ctx, c, opts)
	if err != nil {
		return 0, err
	}
	attempt := postgres.Attempt(req)
	switch first := c.conn.PgConn().CustomData()[templateKey] == nil; {
	case first, !together:
		template, err := c.conn.BeginTx(ctx, pgx.TxOptions{BeginQuery: begin})
		if err != nil {
			return 0, err
		}
		c.conn.PgConn().CustomData()[templateKey] = template
		return driver.Run(ctx, c, attempt)
	case p.simple:
		// Here a batch would be one message that starts with BEGIN, which misleads Pgpool-II.
		return c.Exec(ctx, postgres.BeginWithAttempt(opts.ReadOnly, req))
	}
	var batch pgx.Batch
	batch.Queue(begin)
	batch.Queue(attempt.SQL, attempt.Args...)
	results := c.conn.SendBatch(ctx, &batch)
	_, beginErr := results.Exec()
	tag, err := results.Exec()
	return tag.RowsAffected(), cmp.Or(beginErr, err, results.Close())
}

// standbyKey holds a connection's answer to [postgres.ReachesStandby].
const standbyKey = "txlock.standby"

// beginsWithLock reports whether BEGIN and the lock may share a round trip. In the
// extended protocol they are two messages even so, and always may.
func (p *Pool) beginsWithLock(ctx context.Context, c conn, opts sql.TxOptions) (together bool, err error) {
	if !p.simple || opts.Isolation != sql.LevelDefault {
		return !p.simple, nil
	}
	data := c.conn.PgConn().CustomData()
	standby, asked := data[standbyKey].(bool)
	if !asked {
		if standby, err = postgres.ReachesStandby(ctx, c); err != nil {
			return false, err
		}
		data[standbyKey] = standby
	}
	return !standby, nil
}

// ownedTx is a [driver.OwnedTx].
type ownedTx struct {
	conn conn
	tx   *fnTx
}

func (t *ownedTx) Handle() any { return pgx.Tx(t.tx) }

func (t *ownedTx) Rollback(ctx context.Context, discard bool) {
	ctx, stop := lock.WithGrace(ctx)
	defer stop()
	err := t.tx.Rollback(ctx)
	t.conn.Release(discard || err != nil && !errors.Is(err, pgx.ErrTxClosed))
}

func (t *ownedTx) Commit(ctx context.Context) error {
	ctx, stop := lock.WithGrace(ctx)
	defer stop()
	if t.conn.conn.PgConn().TxStatus() == 'I' {
		t.tx.ended.Store(true) // fn has ended it, perhaps through the connection.
	}
	busy, closed := t.tx.RowsOpen(), t.conn.conn.IsClosed()
	switch err := t.tx.Commit(ctx); {
	case err == nil:
		t.conn.Release(false)
		return nil
	case errors.Is(err, pgx.ErrTxClosed):
		t.conn.Release(t.tx.templateLent)
		return engine.EndedByFn(err)
	case closed:
		t.conn.Release(true)
		return &lock.Failure{Aborted: true, Err: err, Reason: "the connection had closed under fn, as it does when a statement's context ends"}
	case busy:
		t.conn.Release(true)
		return &lock.Failure{Aborted: true, Err: err, Reason: "fn left rows or a batch open; close them before it returns"}
	default:
		f := engine.CommitFailure(err, func() bool { return !t.conn.conn.IsClosed() })
		t.conn.Release(f.Dirty)
		return f
	}
}
