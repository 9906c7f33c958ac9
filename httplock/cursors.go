package httplock

import "reflect"

// cursors tells whether a transaction has open sql.Rows. Ending it then would
// cut them short or, after a Scan into sql.RawBytes, wait for ever.
//
// database/sql has no call for this, but a Tx keeps its closemu read-locked for
// as long as they are open, and an idle lock is a zero value. The field is only
// read, and the tests fail on a release of Go that changes it.
type cursors struct{ closemu reflect.Value }

// cursorsOf finds the sql.Tx in a *sql.Tx, *sqlx.Tx or *gorm.DB by field names,
// which spares the users of one an import of the others.
func cursorsOf[T any](tx T) cursors {
	v := reflect.ValueOf(tx)
	for _, name := range [...]string{"Statement", "ConnPool", "Tx"} {
		if inner := field(v, name); inner.IsValid() {
			v = inner
		}
	}
	return cursors{field(v, "closemu")}
}

// field returns the named field of the struct behind v, or the zero Value.
func field(v reflect.Value, name string) (found reflect.Value) {
	for v.Kind() == reflect.Pointer || v.Kind() == reflect.Interface {
		v = v.Elem()
	}
	if v.Kind() == reflect.Struct {
		if f, ok := v.Type().FieldByName(name); ok {
			found, _ = v.FieldByIndexErr(f.Index)
		}
	}
	return found
}

func (c cursors) open() bool { return c.closemu.IsValid() && !c.closemu.IsZero() }
