package gormlock

import (
	"context"
	"database/sql"

	"gorm.io/gorm"

	"github.com/txlock/txlock/internal/driver"
	"github.com/txlock/txlock/internal/lock"
	"github.com/txlock/txlock/internal/rowlock"
	"github.com/txlock/txlock/internal/sqldriver"
)

// rowsSetting is true on a statement that Rows runs, and false on one that Row has run.
const rowsSetting = "rows"

// lockedQuery is a statement's pool for the one call that sends its locking
// SELECT. Hooks and preloads, which come after that call, get the pool beneath.
type lockedQuery struct {
	gorm.ConnPool

	stmt    *gorm.Statement
	tx      driver.Tx
	locking *rowlock.Statement
	claim   *claimQuery // nil outside Claim
	err     error       // why nothing may be sent
	byRows  bool        // Rows or Scan runs the statement
}

func newLockedQuery(stmt *gorm.Statement, err error) *lockedQuery {
	rows, _ := stmt.Settings.Load(rowsSetting)
	return &lockedQuery{ConnPool: unguarded(stmt.ConnPool), stmt: stmt, err: err, byRows: rows == true}
}

// inTx calls send once it is sure that q is in a transaction, and explains any error.
func (q *lockedQuery) inTx(ctx context.Context, text string, send func(context.Context) error) error {
	q.stmt.ConnPool = q.ConnPool
	if q.err != nil {
		return q.err
	}
	q.locking.SQL = text // A plugin's clause may follow the lock.
	err := q.tx.Run(q.pastGuard(ctx), func(ctx context.Context, _ lock.Dialect) error { return send(ctx) })
	if lock.Is(err, lock.NoTransaction) {
		return noTransaction(rowLock)
	}
	return q.explain(ctx, err)
}

// run sends the query, and returns a database that answers with its rows. Reading
// them from there gives txlock's sentinels to an error that arrives with a later row.
func (q *lockedQuery) run(ctx context.Context, text string, args []any) (*sql.DB, error) {
	var result *rowlock.Result
	err := q.inTx(ctx, text, func(ctx context.Context) (err error) {
		result, err = q.locking.Query(ctx, q.tx, func(ctx context.Context, text string) (*sql.Rows, error) {
			return q.send(ctx, text, args)
		})
		return err
	})
	if err != nil {
		return nil, err
	}
	return result.DB(), nil
}

// runForClaim returns the driver's own rows, and leaves their errors to Claim.
func (q *lockedQuery) runForClaim(ctx context.Context, text string, args []any) (rows *sql.Rows, err error) {
	q.claim.sent = q
	err = q.inTx(ctx, text, func(ctx context.Context) (err error) {
		if err = q.locking.Prepare(ctx, q.tx); err == nil {
			rows, err = q.send(ctx, text, args) //nolint:rowserrcheck // The caller reads them.
		}
		return err
	})
	return rows, err
}

func (q *lockedQuery) explain(ctx context.Context, err error) error {
	if err == nil {
		return nil
	}
	return q.locking.Explain(q.pastGuard(ctx), q.tx, err)
}

func (q *lockedQuery) send(ctx context.Context, text string, args []any) (*sql.Rows, error) {
	rows, err := q.ConnPool.QueryContext(ctx, text, args...)
	if cache, ok := q.ConnPool.(*gorm.PreparedStmtTX); ok && sqldriver.TurnedAwayByMock(err) {
		return cache.Tx.QueryContext(ctx, text, args...) // txlocktest expects no Prepare.
	}
	return rows, err
}

func (q *lockedQuery) QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error) {
	if q.claim != nil && q.err == nil && q.locking.IsPlain() {
		return q.runForClaim(ctx, query, args)
	}
	result, err := q.run(ctx, query, args)
	if err != nil {
		// Scan reads its error from the statement's own handle, and after a scope
		// that returns a session, GORM puts it on another.
		if q.byRows {
			q.stmt.Error = err
		}
		return nil, err
	}
	defer result.Close()
	return result.Query("")
}

func (q *lockedQuery) QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row {
	result, err := q.run(ctx, query, args)
	if err != nil {
		return sqldriver.FailedRow(err)
	}
	defer result.Close()
	return result.QueryRow("")
}
