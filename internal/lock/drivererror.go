package lock

import (
	"reflect"
	"strings"
)

// ErrorField returns a field of the first error in err's tree whose type is a
// struct from a package with pkg in its path. Some drivers expose their codes
// only as fields, and the core may not import them.
func ErrorField(err error, pkg, name string) (reflect.Value, bool) {
	if v := reflect.Indirect(reflect.ValueOf(err)); v.Kind() == reflect.Struct && strings.Contains(v.Type().PkgPath(), pkg) {
		if field := v.FieldByName(name); field.IsValid() {
			return field, true
		}
	}
	switch err := err.(type) { //nolint:errorlint // This is the walk down the tree.
	case interface{ Unwrap() error }:
		return ErrorField(err.Unwrap(), pkg, name)
	case interface{ Unwrap() []error }:
		for _, inner := range err.Unwrap() {
			if field, ok := ErrorField(inner, pkg, name); ok {
				return field, true
			}
		}
	}
	return reflect.Value{}, false
}
