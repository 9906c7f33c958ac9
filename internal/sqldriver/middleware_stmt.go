package sqldriver

import (
	"context"
	"database/sql/driver"
)

// stmt reports each run of a prepared statement to its connection.
type stmt struct {
	driver.Stmt

	conn  *conn
	query string
}

// converter is driver.ColumnConverter, which is deprecated but in use.
type converter interface {
	ColumnConverter(index int) driver.ValueConverter
}

func wrapStmt(c *conn, inner driver.Stmt, query string) driver.Stmt {
	s := &stmt{inner, c, query}
	// database/sql converts arguments differently when ColumnConverter is present,
	// so offer it only if the inner statement does.
	if columns, ok := inner.(converter); ok {
		return struct {
			*stmt
			converter
		}{s, columns}
	}
	return s
}

func (s *stmt) Close() error {
	// Some drivers crash on a statement whose connection is gone.
	if s.conn.closed {
		return nil
	}
	return s.Stmt.Close()
}

func (s *stmt) CheckNamedValue(value *driver.NamedValue) error {
	if checker, ok := s.Stmt.(driver.NamedValueChecker); ok {
		return checker.CheckNamedValue(value)
	}
	return s.conn.CheckNamedValue(value)
}

func (s *stmt) ExecContext(ctx context.Context, args []driver.NamedValue) (driver.Result, error) {
	if err := s.conn.usable(ctx); err != nil {
		return nil, err
	}
	result, err := execStmt(ctx, s.Stmt, args)
	s.conn.ran(s.query, err)
	return result, err
}

func (s *stmt) QueryContext(ctx context.Context, args []driver.NamedValue) (driver.Rows, error) {
	if err := s.conn.usable(ctx); err != nil {
		return nil, err
	}
	inner, err := queryStmt(ctx, s.Stmt, args)
	s.conn.ran(s.query, err)
	return s.conn.follow(inner, err)
}

// Exec and Query serve a wrapper outside that predates contexts.

func (s *stmt) Exec(args []driver.Value) (driver.Result, error) {
	return s.ExecContext(context.Background(), numbered(args))
}

func (s *stmt) Query(args []driver.Value) (driver.Rows, error) {
	return s.QueryContext(context.Background(), numbered(args))
}

func numbered[V any](args []V) []driver.NamedValue {
	named := make([]driver.NamedValue, len(args))
	for i, arg := range args {
		named[i] = driver.NamedValue{Ordinal: i + 1, Value: arg}
	}
	return named
}
