package sqldriver

import (
	"context"
	"errors"
	"strings"

	"github.com/txlock/txlock/internal/lock"
)

// packages maps the drivers' import paths to their families.
var packages = map[string]lock.Dialect{
	"github.com/jackc/pgx/v5/stdlib":         lock.Postgres,
	"github.com/lib/pq":                      lock.Postgres,
	"github.com/uptrace/bun/driver/pgdriver": lock.Postgres,
	"github.com/go-sql-driver/mysql":         lock.MySQL,
	"modernc.org/sqlite":                     lock.SQLite,
	"github.com/mattn/go-sqlite3":            lock.SQLite,
	"github.com/glebarez/go-sqlite":          lock.SQLite,
	"github.com/ncruces/go-sqlite3/driver":   lock.SQLite,
}

// DialectOf returns the family of a supported driver or of one of its
// connections, and zero for any other value, such as a wrapper.
func DialectOf(v any) lock.Dialect {
	path, _ := lock.TypeOf(v)
	return packages[path]
}

func isMock(driver any) bool {
	path, _ := lock.TypeOf(driver)
	return strings.HasSuffix(path, "/go-sqlmock")
}

type undeclaredKey struct{}

var errUndeclared = errors.New("txlock's middleware kept the statement from the mock")

// Undeclared marks an Exec that no test expects. The middleware keeps it from a
// mock, where it could use up a loose expectation of the test's own.
func Undeclared(ctx context.Context) context.Context {
	return context.WithValue(ctx, undeclaredKey{}, true)
}

// TurnedAwayByMock reports whether err is sqlmock's answer to a statement that
// its test does not expect. Such a statement costs the test nothing. So a check
// that txlocktest's expectations do not declare can be sent all the same, and is
// skipped on a mock. sqlmock's errors have no type or code.
func TurnedAwayByMock(err error) bool {
	if err == nil || lock.FailureOf(err) != nil {
		return false
	}
	if errors.Is(err, errUndeclared) {
		return true
	}
	for _, start := range [...]string{"call to Query '", "call to ExecQuery '", "call to database Ping", "call to Prepare", "Prepare: ", "Query: ", "Query '"} {
		if text := err.Error(); strings.Contains(text, start) && (strings.Contains(text, "expected") || strings.Contains(text, "arguments do not match")) {
			return true
		}
	}
	return false
}
