package sqldriver

import (
	"context"
	"database/sql"
	"strings"

	"github.com/txlock/txlock/internal/driver"
	"github.com/txlock/txlock/internal/engine"
	"github.com/txlock/txlock/internal/engine/postgres"
	"github.com/txlock/txlock/internal/lock"
)

// beginOnPostgres has to get the lock before the snapshot without losing what the
// application's BeginTx sets up. [postgres.Renew] replaces the transaction, so
// behind a wrapper it must come before that BeginTx. Where it cannot, a lost
// setting is an error.
func (t *ownedTx) beginOnPostgres(wait, ctx context.Context, req lock.Request) error {
	wrapped, facts := !t.onPlainDriver(), &t.pool.wrapper
	canLockFirst := wrapped && t.conn != nil && !facts.refusesSecondBegin.Load()
	snapshotUnasked := facts.snapshotUnasked.Load() // before the BEGIN that goes by it
	if canLockFirst && facts.allowsSecondBegin.Load() && t.opts.Isolation >= sql.LevelRepeatableRead {
		return t.lockThenBegin(ctx, req, t.opts.Isolation)
	}
	if locked, err := t.begin(wait, ctx, &req); locked || err != nil {
		return err
	}
	var custom []string
	watched := wrapped && !canLockFirst && (t.opts.Isolation >= sql.LevelRepeatableRead || snapshotUnasked)
	if watched {
		custom = t.pool.customSettings(ctx)
	}
	tx := t.locks()
	var rows int64
	err := tx.inDialect(ctx, func(c *call) (err error) {
		rows, err = tx.attempt(c, req)
		return err
	})
	switch {
	case err != nil || !wrapped || !postgres.HasSnapshot(rows):
		return postgres.LockAndRenew(ctx, tx, req, rows, err)
	case watched:
		held, err := postgres.LockOwned(ctx, tx, req, rows, nil)
		if err != nil {
			return err
		}
		return postgres.RenewKeepingSettings(ctx, tx, held, custom)
	}
	// There is a snapshot, and the wrapper may have set the transaction up: start again.
	level, err := postgres.Level(ctx, tx)
	if err == nil {
		err, t.tx = t.tx.Rollback(), nil
	}
	switch {
	case err != nil:
		return lock.Broken(err)
	case canLockFirst && (!t.middlewareCanLock || snapshotUnasked):
		return t.lockThenBegin(ctx, req, level)
	}
	facts.snapshotUnasked.Store(true)
	return t.beginOnPostgres(wait, ctx, req)
}

func (t *ownedTx) onPlainDriver() (plain bool) {
	if t.conn != nil {
		_ = t.conn.Raw(func(raw any) error {
			plain = DialectOf(Unwrap(raw)) != 0
			return nil
		})
	}
	return plain
}

// lockThenBegin locks in a transaction of its own, and has the application's
// BeginTx run inside that. The server only warns of the second BEGIN.
func (t *ownedTx) lockThenBegin(ctx context.Context, req lock.Request, level sql.IsolationLevel) error {
	conn := querier{t.conn}
	begin, _ := postgres.BeginSQL(sql.TxOptions{Isolation: level})
	_, err := conn.Exec(ctx, begin)
	var rows int64
	if err == nil {
		rows, err = driver.Run(ctx, conn, postgres.Attempt(req))
	}
	if err := postgres.LockAndRenew(ctx, conn, req, rows, err); err != nil {
		return postgres.Abandon(ctx, conn, err)
	}
	// A wrapper might end that transaction first, or begin on another connection.
	kept := false
	if _, err = t.begin(ctx, ctx, nil); err == nil {
		kept, err = postgres.Renewed(ctx, querier{t.tx}, req)
	}
	switch {
	case kept:
		t.pool.wrapper.allowsSecondBegin.Store(true)
		return nil
	case err == nil, postgres.RefusedAfterQuery(err),
		strings.Contains(err.Error(), "unexpected transaction status"): // lib/pq, which has no code for it
		t.pool.wrapper.refusesSecondBegin.Store(true)
		return lock.Broken(driver.ErrRetry)
	}
	f := engine.FailureOf(err)
	f.Dirty = true
	return f
}

// customSettings returns the names of the custom settings that the application's
// BeginTx may just have set. Only another connection can see them, and one call at
// a time uses one, if the pool has it to spare.
func (p *Pool) customSettings(ctx context.Context) []string {
	facts, limit := &p.wrapper, p.Limit()
	if (limit == 0 || p.InUse() < limit) && !isMock(p.db.Driver()) && facts.looking.CompareAndSwap(false, true) {
		look, cancel := context.WithTimeout(ctx, lock.Grace/2)
		defer cancel()
		if names, _ := postgres.CustomSettings(look, p); names != nil {
			facts.custom.Store(&names)
		}
		// A pooler that has no connection to spare would delay every call in this way.
		facts.looking.Store(look.Err() != nil && ctx.Err() == nil)
	}
	if names := facts.custom.Load(); names != nil {
		return *names
	}
	return nil
}
