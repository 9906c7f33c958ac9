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
	err     error // why nothing may be sent
	byRows  bool  // Rows or Scan runs the statement
}

func newLockedQuery(stmt *gorm.Statement, err error) *lockedQuery {
	rows, _ := stmt.Settings.Load(rowsSetting)
	return &lockedQuery{ConnPool: unguarded(stmt.ConnPool), stmt: stmt, err: err, byRows: rows == true}
}

// run sends the query, and returns a database that answers with its rows. Reading
// them from there gives txlock's sentinels to an error that arrives with a later row.
func (q *lockedQuery) run(ctx context.Context, text string, args []any) (*sql.DB, error) {
	q.stmt.ConnPool = q.ConnPool
	if q.err != nil {
		return nil, q.err
	}
	q.locking.SQL = text // A plugin's clause may follow the lock.
	var result *rowlock.Result
	err := q.tx.Run(q.pastGuard(ctx), func(ctx context.Context, _ lock.Dialect) (err error) {
		result, err = q.locking.Query(ctx, q.tx, func(ctx context.Context, text string) (*sql.Rows, error) {
			return q.send(ctx, text, args)
		})
		return err
	})
	switch {
	case lock.Is(err, lock.NoTransaction):
		return nil, noTransaction(rowLock)
	case err != nil:
		return nil, q.locking.Explain(q.pastGuard(ctx), q.tx, err)
	}
	return result.DB(), nil
}

func (q *lockedQuery) send(ctx context.Context, text string, args []any) (*sql.Rows, error) {
	rows, err := q.ConnPool.QueryContext(ctx, text, args...)
	if cache, ok := q.ConnPool.(*gorm.PreparedStmtTX); ok && sqldriver.TurnedAwayByMock(err) {
		return cache.Tx.QueryContext(ctx, text, args...) // txlocktest expects no Prepare.
	}
	return rows, err
}

func (q *lockedQuery) QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error) {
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
