package sqldriver

import (
	"cmp"
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"

	"github.com/txlock/txlock/internal/lock"
)

// innerConn runs an engine's statements on the driver's own connection, out of
// the middleware's sight. Their arguments are values that every driver takes.
type innerConn struct{ driver.Conn }

func (c innerConn) Exec(ctx context.Context, query string, values ...any) (int64, error) {
	args := numbered(values)
	result, err := driver.Result(nil), driver.ErrSkip
	if execer, ok := c.Conn.(driver.ExecerContext); ok {
		result, err = execer.ExecContext(ctx, query, args)
	}
	if errors.Is(err, driver.ErrSkip) {
		var s driver.Stmt
		if s, err = prepare(ctx, c.Conn, query); err == nil {
			defer s.Close()
			result, err = execStmt(ctx, s, args)
		}
	}
	return rowCount(ctx, result, err)
}

// ScanRow reads one column, into a [sql.Scanner].
func (c innerConn) ScanRow(ctx context.Context, query lock.Statement, dest ...any) error {
	result, err := driver.Rows(nil), driver.ErrSkip
	if queryer, ok := c.Conn.(driver.QueryerContext); ok {
		result, err = queryer.QueryContext(ctx, query.SQL, nil)
	}
	if errors.Is(err, driver.ErrSkip) {
		var s driver.Stmt
		if s, err = prepare(ctx, c.Conn, query.SQL); err == nil {
			defer s.Close()
			result, err = queryStmt(ctx, s, nil)
		}
	}
	if err != nil {
		return err
	}
	var value [1]driver.Value
	if err = result.Next(value[:]); err == nil {
		err = dest[0].(sql.Scanner).Scan(value[0])
	}
	return cmp.Or(err, result.Close())
}

// The rest call a driver's context method, or its older twin as database/sql
// would.

func prepare(ctx context.Context, c driver.Conn, query string) (driver.Stmt, error) {
	if preparer, ok := c.(driver.ConnPrepareContext); ok {
		return preparer.PrepareContext(ctx, query)
	}
	return c.Prepare(query)
}

func begin(ctx context.Context, c driver.Conn, opts driver.TxOptions) (driver.Tx, error) {
	if beginner, ok := c.(driver.ConnBeginTx); ok {
		return beginner.BeginTx(ctx, opts)
	}
	if opts != (driver.TxOptions{}) {
		return nil, errors.New("txlock: the driver supports neither isolation levels nor read-only transactions")
	}
	return c.Begin() //nolint:staticcheck // The driver has nothing newer.
}

func execStmt(ctx context.Context, s driver.Stmt, args []driver.NamedValue) (driver.Result, error) {
	if execer, ok := s.(driver.StmtExecContext); ok {
		return execer.ExecContext(ctx, args)
	}
	values, err := positional(args)
	if err != nil {
		return nil, err
	}
	return s.Exec(values) //nolint:staticcheck // The driver has nothing newer.
}

func queryStmt(ctx context.Context, s driver.Stmt, args []driver.NamedValue) (driver.Rows, error) {
	if queryer, ok := s.(driver.StmtQueryContext); ok {
		return queryer.QueryContext(ctx, args)
	}
	values, err := positional(args)
	if err != nil {
		return nil, err
	}
	return s.Query(values) //nolint:staticcheck // The driver has nothing newer.
}

func positional(args []driver.NamedValue) ([]driver.Value, error) {
	values := make([]driver.Value, len(args))
	for i, arg := range args {
		if arg.Name != "" {
			return nil, errors.New("txlock: the driver does not support named parameters")
		}
		values[i] = arg.Value
	}
	return values, nil
}
