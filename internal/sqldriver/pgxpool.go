package sqldriver

import (
	"database/sql"
	"database/sql/driver"
	"reflect"
)

// pgxPool is the *pgxpool.Pool beneath a *sql.DB from stdlib.OpenDBFromPool.
// Such a database shows neither the pool nor its limit, and the core may not
// import pgx, so this file uses reflection. The tests fail on a release of Go or
// pgx that it does not fit.
type pgxPool struct {
	pool  reflect.Value
	limit int
}

func pgxPoolBeneath(db *sql.DB) *pgxPool {
	pool := findPgxPool(reflect.ValueOf(db).Elem().FieldByName("connector"), 0)
	if !pool.IsValid() {
		return nil
	}
	return &pgxPool{pool, int(stat(pool).MaxConns())}
}

// findPgxPool looks through the connectors that wrap pgx's.
func findPgxPool(v reflect.Value, depth int) reflect.Value {
	for (v.Kind() == reflect.Pointer || v.Kind() == reflect.Interface) && !v.IsNil() {
		v = v.Elem()
	}
	if v.Kind() != reflect.Struct || depth > 8 {
		return reflect.Value{}
	}
	if v.Type().PkgPath() == "github.com/jackc/pgx/v5/stdlib" {
		if pool := v.FieldByName("pool"); pool.Kind() == reflect.Pointer && !pool.IsNil() {
			// A value that comes from an unexported field cannot be called.
			return reflect.NewAt(pool.Type().Elem(), pool.UnsafePointer())
		}
		return reflect.Value{}
	}
	for i := range v.NumField() {
		if field := v.Field(i); field.Type().Implements(reflect.TypeFor[driver.Connector]()) {
			if pool := findPgxPool(field, depth+1); pool.IsValid() {
				return pool
			}
		}
	}
	return reflect.Value{}
}

type pgxStat interface {
	MaxConns() int32
	AcquiredConns() int32
}

func stat(pool reflect.Value) pgxStat {
	return pool.MethodByName("Stat").Call(nil)[0].Interface().(pgxStat)
}

func (p *pgxPool) inUse() int { return int(stat(p.pool).AcquiredConns()) }
