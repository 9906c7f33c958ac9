package engine

import (
	"context"
	"fmt"
	"strings"

	"github.com/txlock/txlock/internal/driver"
	"github.com/txlock/txlock/internal/engine/mysql"
	"github.com/txlock/txlock/internal/lock"
)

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

const versionSQL = "SELECT version()"

// Probe asks the server which engine it is. It opens no snapshot on MySQL and
// leaves a transaction usable on every engine.
func Probe(ctx context.Context, q driver.Querier) (lock.Dialect, error) {
	version, err := driver.Text(ctx, q, versionSQL)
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

// CheckDialect replaces err if it shows that the statements were written for
// another engine than the one that answered.
func CheckDialect(written lock.Dialect, err error) error {
	// The middleware's refusal quotes the error of an earlier statement.
	if err == nil || lock.Explained(err) || lock.Is(err, lock.Unsupported) {
		return err
	}
	f, actual := Classify(err)
	if f == nil || written == 0 || actual == written.Family() {
		return err
	}
	wrong := WrongDialect(written, actual)
	wrong.Aborted, wrong.Err = f.Aborted, f.Err
	return wrong
}

// WrongDialect returns the failure of a call that was written for another engine.
func WrongDialect(written, actual lock.Dialect) *lock.Failure {
	fix := "pass txlock." + actual.String()
	if actual.Family() == lock.MySQL {
		fix += ` and open the database with txlock.Open("mysql", dsn)`
	}
	return &lock.Failure{Outcome: lock.Unsupported, Reason: fmt.Sprintf("the database is %v, not %v; %s", actual, written, fix)}
}
