package lock

import (
	"context"
	"database/sql"
)

// Conn is one database session, as much of it as an engine needs.
type Conn interface {
	// Exec runs query and returns its row count.
	Exec(ctx context.Context, query string, args ...any) (int64, error)
	// Text returns the one value that query selects, and "" for NULL.
	Text(ctx context.Context, query string) (string, error)
}

// Handle is what *sql.Tx, *sql.Conn and *sql.DB have in common.
type Handle interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
	QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row
}

// SQL returns h as a Conn.
func SQL(h Handle) Conn { return handleConn{h} }

type handleConn struct{ h Handle }

func (c handleConn) Exec(ctx context.Context, query string, args ...any) (int64, error) {
	result, err := c.h.ExecContext(ctx, query, args...)
	if err != nil {
		return 0, err
	}
	// lib/pq can report success after a cancellation has closed the connection.
	if err := ctx.Err(); err != nil {
		return 0, err
	}
	return result.RowsAffected()
}

func (c handleConn) Text(ctx context.Context, query string) (string, error) {
	var text sql.NullString
	err := c.h.QueryRowContext(ctx, query).Scan(&text)
	return text.String, err
}
