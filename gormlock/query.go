package gormlock

import (
	"context"
	"database/sql"
	"errors"

	"gorm.io/gorm"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/internal/lock"
	"github.com/txlock/txlock/internal/sqldriver"
)

// rowsSetting is true on a statement that Rows runs, and false on one that Row has run.
const rowsSetting = "rows"

// lockedQuery is a statement's pool for the one call that sends its locking
// SELECT. It steps aside at that call, so hooks and preloads never see it.
type lockedQuery struct {
	gorm.ConnPool
	request

	stmt    *gorm.Statement
	tx      txlock.Tx
	dialect lock.Dialect
	byRows  bool // the caller reads the rows, through Rows or Scan
}

func (q *lockedQuery) start(ctx context.Context) error {
	q.stmt.ConnPool = q.ConnPool
	if q.err != nil {
		return q.err
	}
	return q.lock.Prepare(ctx, q.tx, q.dialect)
}

func (q *lockedQuery) QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row {
	if err := q.start(ctx); err != nil {
		return sqldriver.FailedRow(err)
	}
	row := q.ConnPool.QueryRowContext(ctx, query, args...)
	if err := row.Err(); err != nil {
		return sqldriver.FailedRow(q.classify(ctx, err))
	}
	return row
}

// errScanned keeps GORM from reading rows that have been read. It is seen only
// if a scope has parted the statement from its handle where [rejoin] cannot run.
var errScanned = unsupported("a scope returned a new session; call Session or Debug before Scopes")

// QueryContext also classifies a lock's error that arrives with a later row.
func (q *lockedQuery) QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error) {
	if err := q.start(ctx); err != nil {
		return nil, err
	}
	rows, err := q.ConnPool.QueryContext(ctx, query, args...)
	if err != nil {
		return nil, q.classify(ctx, err)
	}
	db := q.stmt.DB
	if q.byRows {
		onNextError(db, func(err error) error { return q.classify(ctx, err) })
		return rows, nil
	}
	// GORM runs hooks straight after its own scan, and they would inherit the
	// translator. Scanning here lets it be gone by then.
	defer rows.Close()
	gorm.Scan(rows, db, 0)
	_ = db.AddError(rows.Close())
	if q.stmt.Result != nil {
		q.stmt.Result.RowsAffected = db.RowsAffected
	}
	if err, db.Error = db.Error, nil; err != nil {
		return nil, q.classify(ctx, err)
	}
	onNextError(db, func(error) error { return nil })
	return nil, errScanned
}

// classify adds txlock's sentinels to an error of the query.
func (q *lockedQuery) classify(ctx context.Context, err error) error {
	if errors.Is(err, gorm.ErrRecordNotFound) {
		return err
	}
	return q.lock.Explain(ctx, q.tx, err)
}
