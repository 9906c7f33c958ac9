package sqldriver

import (
	"context"
	"database/sql"

	"github.com/txlock/txlock/internal/driver"
	"github.com/txlock/txlock/internal/lock"
)

// Handle is anything that runs statements as database/sql does. It must also
// have QueryContext or QueryRowContext.
type Handle interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
}

type (
	rowQueryer interface {
		QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row
	}
	rowsQueryer interface {
		QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
	}
)

// querier is a Handle as a [driver.Lister].
type querier struct{ handle Handle }

func (q querier) Exec(ctx context.Context, query string, args ...any) (int64, error) {
	c := sending(ctx, query)
	result, err := q.handle.ExecContext(ctx, query, args...)
	if c != nil && c.misdirected() {
		return 0, errAnswered
	}
	return rowCount(ctx, result, err)
}

func rowCount(ctx context.Context, result interface{ RowsAffected() (int64, error) }, err error) (int64, error) {
	if err != nil {
		return 0, err
	}
	// lib/pq can report success after a cancellation has closed the connection.
	if err := ctx.Err(); err != nil {
		return 0, err
	}
	// Some drivers have no count for a statement such as BEGIN. Zero never means
	// that a lock was taken.
	rows, _ := result.RowsAffected()
	return rows, nil
}

func (q querier) ScanRow(ctx context.Context, s lock.Statement, dest ...any) error {
	if h, ok := q.handle.(rowQueryer); ok {
		sending(ctx, s.SQL)
		return h.QueryRowContext(ctx, s.SQL, s.Args...).Scan(dest...)
	}
	found := false
	err := q.Query(ctx, s, func(row driver.Row) error {
		found = true
		return row.Scan(dest...)
	})
	if err == nil && !found {
		return driver.ErrNoRows
	}
	return err
}

func (q querier) Query(ctx context.Context, s lock.Statement, each func(driver.Row) error) error {
	sending(ctx, s.SQL)
	rows, err := q.handle.(rowsQueryer).QueryContext(ctx, s.SQL, s.Args...)
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		if err := each(rows); err != nil {
			return err
		}
	}
	return rows.Err()
}
