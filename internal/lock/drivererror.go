package lock

import "reflect"

// TypeOf returns the import path and the name of v's type, or of the type that
// v points to.
func TypeOf(v any) (path, name string) {
	t := reflect.TypeOf(v)
	if t == nil {
		return "", ""
	}
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	return t.PkgPath(), t.Name()
}

// DriverError returns the value of the first error in err's tree whose type
// isDrivers accepts. Some drivers expose their codes only as fields, and the
// core may not import them.
func DriverError(err error, isDrivers func(path, name string) bool) (reflect.Value, bool) {
	if isDrivers(TypeOf(err)) {
		v := reflect.Indirect(reflect.ValueOf(err))
		return v, v.IsValid()
	}
	switch err := err.(type) { //nolint:errorlint // This is the walk down the tree.
	case interface{ Unwrap() error }:
		return DriverError(err.Unwrap(), isDrivers)
	case interface{ Unwrap() []error }:
		for _, inner := range err.Unwrap() {
			if v, ok := DriverError(inner, isDrivers); ok {
				return v, true
			}
		}
	}
	return reflect.Value{}, false
}
