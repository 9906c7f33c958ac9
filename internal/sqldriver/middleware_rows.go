package sqldriver

import (
	"database/sql/driver"
	"io"
	"reflect"
)

// rows reports to a transaction the errors that arrive after the first row, as
// a deadlock can. Its optional methods default to what database/sql assumes.
type rows struct {
	driver.Rows

	tx *tx
}

func (c *conn) follow(inner driver.Rows, err error) (driver.Rows, error) {
	if err != nil || c.tx == nil {
		return inner, err
	}
	return &rows{inner, c.tx}, nil
}

func (r *rows) note(err error) error {
	r.tx.fail(err)
	return err
}

func (r *rows) Next(dest []driver.Value) error { return r.note(r.Rows.Next(dest)) }
func (r *rows) Close() error                   { return r.note(r.Rows.Close()) }

func (r *rows) HasNextResultSet() bool {
	sets, ok := r.Rows.(driver.RowsNextResultSet)
	return ok && sets.HasNextResultSet()
}

func (r *rows) NextResultSet() error {
	if sets, ok := r.Rows.(driver.RowsNextResultSet); ok {
		return r.note(sets.NextResultSet())
	}
	return io.EOF
}

func (r *rows) ColumnTypeScanType(i int) reflect.Type {
	if columns, ok := r.Rows.(driver.RowsColumnTypeScanType); ok {
		return columns.ColumnTypeScanType(i)
	}
	return reflect.TypeFor[any]()
}

func (r *rows) ColumnTypeDatabaseTypeName(i int) string {
	if columns, ok := r.Rows.(driver.RowsColumnTypeDatabaseTypeName); ok {
		return columns.ColumnTypeDatabaseTypeName(i)
	}
	return ""
}

func (r *rows) ColumnTypeLength(i int) (length int64, ok bool) {
	if columns, ok := r.Rows.(driver.RowsColumnTypeLength); ok {
		return columns.ColumnTypeLength(i)
	}
	return 0, false
}

func (r *rows) ColumnTypeNullable(i int) (nullable, ok bool) {
	if columns, ok := r.Rows.(driver.RowsColumnTypeNullable); ok {
		return columns.ColumnTypeNullable(i)
	}
	return false, false
}

func (r *rows) ColumnTypePrecisionScale(i int) (precision, scale int64, ok bool) {
	if columns, ok := r.Rows.(driver.RowsColumnTypePrecisionScale); ok {
		return columns.ColumnTypePrecisionScale(i)
	}
	return 0, 0, false
}
