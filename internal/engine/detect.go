package engine

import (
	"context"
	"database/sql"
	"reflect"
	"strings"

	"github.com/txlock/txlock/internal/engine/mysql"
	"github.com/txlock/txlock/internal/lock"
)

// packages maps the drivers' import paths to their families.
var packages = map[string]lock.Dialect{
	"github.com/jackc/pgx/v5/stdlib": lock.Postgres,
	"github.com/lib/pq":              lock.Postgres,
	"github.com/go-sql-driver/mysql": lock.MySQL,
	"modernc.org/sqlite":             lock.SQLite,
	"github.com/mattn/go-sqlite3":    lock.SQLite,
}

// OfDriver returns the family of a supported driver or of one of its
// connections, and zero for any other value, such as a wrapper.
func OfDriver(v any) lock.Dialect {
	t := reflect.TypeOf(v)
	if t == nil {
		return 0
	}
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	return packages[t.PkgPath()]
}

// OfName returns the family that the name of a database/sql driver or of a
// GORM dialector stands for, or zero.
func OfName(name string) lock.Dialect {
	switch strings.ToLower(name) {
	case "postgres", "postgresql", "pgx", "pgx/v5":
		return lock.Postgres
	case "mysql", "mariadb":
		return lock.MySQL
	case "sqlite", "sqlite3":
		return lock.SQLite
	}
	return 0
}

// OfDB returns the family of db: from its driver, else from the middleware,
// else PostgreSQL. With an error the answer is only a guess, not to be kept.
func OfDB(ctx context.Context, db *sql.DB) (lock.Dialect, error) {
	if d := OfDriver(db.Driver()); d != 0 {
		return d, nil
	}
	call := &lock.Call{Context: ctx}
	err := db.PingContext(call)
	if call.Actual != 0 {
		return call.Actual, nil
	}
	return lock.Postgres, err
}

const versionSQL = "SELECT version()"

// Probe asks the server which engine it is. It opens no snapshot on MySQL and
// leaves a transaction usable on every engine.
func Probe(ctx context.Context, conn lock.Conn) (lock.Dialect, error) {
	version, err := conn.Text(ctx, versionSQL)
	switch {
	case err != nil:
		// SQLite has no such function, and says so in an error of its own.
		if _, d := Classify(err); d == lock.SQLite {
			return d, nil
		}
		return 0, err
	case strings.HasPrefix(version, "PostgreSQL"):
		return lock.Postgres, nil
	case version == "" || version[0] < '0' || version[0] > '9':
		return 0, &lock.Failure{Outcome: lock.Unsupported, Reason: "the server is not PostgreSQL, MySQL, MariaDB or SQLite"}
	}
	return mysql.Flavour(version), nil
}
