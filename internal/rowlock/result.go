package rowlock

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"io"
	"reflect"
)

// Result is the rows of a locking query, on their way from the server to an
// adapter. GORM and sqlx scan only a *sql.Rows, which only a driver can make, so
// Result is also a driver that has these rows as its answer to any query.
type Result struct {
	columns []*sql.ColumnType
	read    [][]driver.Value // from the server, and not yet passed on
	unread  *sql.Rows        // nil once the server has sent everything
	dest    []any            // for scanning unread
	explain func(error) error
}

// newResult takes over rows. explain replaces any error that they give.
func newResult(rows *sql.Rows, explain func(error) error) (*Result, error) {
	columns, err := rows.ColumnTypes()
	if err != nil {
		_ = rows.Close()
		return nil, explain(err)
	}
	return &Result{columns: columns, unread: rows, dest: make([]any, len(columns)), explain: explain}, nil
}

// readAll returns all of rows, so that the connection is free for other statements.
func readAll(rows *sql.Rows) (*Result, error) {
	r, err := newResult(rows, func(err error) error { return err })
	for err == nil {
		row := make([]driver.Value, len(r.columns))
		if err = r.fetch(row); err == nil {
			r.read = append(r.read, row)
		}
	}
	if err != io.EOF { //nolint:errorlint // A driver's error may wrap EOF.
		return nil, err
	}
	return r, nil
}

// fetch reads the next row from the server, and gives io.EOF after the last.
func (r *Result) fetch(row []driver.Value) error {
	if r.unread == nil {
		return io.EOF
	}
	var err error
	if r.unread.Next() {
		for i := range row {
			r.dest[i] = (*any)(&row[i])
		}
		if err = r.unread.Scan(r.dest...); err == nil {
			return nil
		}
	} else {
		err = r.unread.Err()
	}
	if err = r.finish(err); err != nil {
		return err
	}
	return io.EOF
}

// finish closes the server's rows, which err has ended if it is not nil.
func (r *Result) finish(err error) error {
	if r.unread == nil {
		return nil
	}
	if closeErr := r.unread.Close(); err == nil {
		err = closeErr
	}
	if r.unread = nil; err == nil {
		return nil
	}
	return r.explain(err)
}

// DB returns a database that answers one query, whatever its text, with r.
// Close it once that query has started; the rows stay open.
func (r *Result) DB() *sql.DB { return sql.OpenDB(resultConn{r}) }

// resultConn is a driver, its connector, its connection and its transaction.
type resultConn struct{ result *Result }

func (c resultConn) Open(string) (driver.Conn, error)             { return c, nil }
func (c resultConn) Connect(context.Context) (driver.Conn, error) { return c, nil }
func (c resultConn) Driver() driver.Driver                        { return c }
func (c resultConn) Begin() (driver.Tx, error)                    { return c, nil }
func (resultConn) Prepare(string) (driver.Stmt, error)            { return nil, errors.ErrUnsupported }
func (resultConn) Commit() error                                  { return nil }
func (resultConn) Rollback() error                                { return nil }
func (resultConn) Close() error                                   { return nil }

func (c resultConn) QueryContext(context.Context, string, []driver.NamedValue) (driver.Rows, error) {
	return resultRows{c.result}, nil
}

// resultRows is a Result as a driver's rows.
type resultRows struct{ *Result }

func (r resultRows) Next(row []driver.Value) error {
	if len(r.read) == 0 {
		return r.fetch(row)
	}
	copy(row, r.read[0])
	r.read = r.read[1:]
	return nil
}

func (r resultRows) Close() error { return r.finish(nil) }

func (r resultRows) Columns() []string {
	names := make([]string, len(r.columns))
	for i, column := range r.columns {
		names[i] = column.Name()
	}
	return names
}

func (r resultRows) ColumnTypeScanType(i int) reflect.Type   { return r.columns[i].ScanType() }
func (r resultRows) ColumnTypeDatabaseTypeName(i int) string { return r.columns[i].DatabaseTypeName() }
func (r resultRows) ColumnTypeLength(i int) (int64, bool)    { return r.columns[i].Length() }
func (r resultRows) ColumnTypeNullable(i int) (bool, bool)   { return r.columns[i].Nullable() }

func (r resultRows) ColumnTypePrecisionScale(i int) (int64, int64, bool) {
	return r.columns[i].DecimalSize()
}
