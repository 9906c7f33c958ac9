package httplock

import (
	"database/sql"
	"reflect"
)

// openRowsOf returns a function that reports whether tx may have rows open.
// Ending it then would cut them short or, after a Scan into sql.RawBytes, wait
// for ever. Where it cannot tell, the function says yes.
func openRowsOf[T any](tx T) func() bool {
	if knows, ok := any(tx).(interface{ RowsOpen() bool }); ok {
		return knows.RowsOpen
	}
	// database/sql has no call for this, but a Tx keeps its closemu read-locked
	// for as long as rows are open, and an idle lock is a zero value.
	closemu := field(findSQLTx(reflect.ValueOf(tx), 0), "closemu")
	return func() bool { return !closemu.IsValid() || !closemu.IsZero() }
}

// findSQLTx returns the sql.Tx that v is or wraps, or the zero Value. It follows
// only pointers to transactions, since other goroutines may be using the rest.
// Reflection spares the users of database/sql an import of GORM.
func findSQLTx(v reflect.Value, depth int) reflect.Value {
	if isGORM(v) {
		v = field(field(v, "Statement"), "ConnPool")
	}
	if v = indirect(v); v.Kind() != reflect.Struct || depth > 8 {
		return reflect.Value{}
	}
	if v.Type() == reflect.TypeFor[sql.Tx]() {
		return v
	}
	for i := range v.NumField() {
		inner := v.Field(i)
		if inner.Kind() == reflect.Interface {
			inner = inner.Elem()
		}
		if inner.Kind() == reflect.Struct || isGORM(inner) || inner.IsValid() && inner.Type().Implements(committer) {
			if found := findSQLTx(inner, depth+1); found.IsValid() {
				return found
			}
		}
	}
	return reflect.Value{}
}

var committer = reflect.TypeFor[interface{ Commit() error }]()

func isGORM(v reflect.Value) bool { return v.IsValid() && v.Type().String() == "*gorm.DB" }

// field returns the named field of the struct behind v, or the zero Value.
func field(v reflect.Value, name string) reflect.Value {
	if v = indirect(v); v.Kind() != reflect.Struct {
		return reflect.Value{}
	}
	return v.FieldByName(name)
}

func indirect(v reflect.Value) reflect.Value {
	for v.Kind() == reflect.Pointer || v.Kind() == reflect.Interface {
		v = v.Elem()
	}
	return v
}
