package txlocktest

import (
	"context"
	"crypto/rand"
	"database/sql"
	"database/sql/driver"
	"fmt"
	"io"
	"strings"

	"github.com/DATA-DOG/go-sqlmock"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/internal/engine/mysql"
	"github.com/txlock/txlock/internal/lock"
	"github.com/txlock/txlock/internal/sqldriver"
)

// New returns a mock database behind txlock's middleware, as [txlock.Open]
// gives for the dialect. Neither the calls nor the expectations then need the
// dialect as an option. An optional matcher replaces sqlmock's regexp matcher.
//
// On MySQL and MariaDB the mock absorbs the release that follows the commit,
// and behaves as REPEATABLE READ does: a read before a lock gives
// [txlock.ErrStaleSnapshot].
func New(dialect txlock.Dialect, matcher ...sqlmock.QueryMatcher) (*sql.DB, sqlmock.Sqlmock, error) {
	return open(dialect, matcher, func(inner absorber) sqlmockConn { return inner })
}

// open returns a mock database whose connections are what wrap makes of the mock's.
func open(dialect txlock.Dialect, matcher []sqlmock.QueryMatcher, wrap func(absorber) sqlmockConn) (*sql.DB, sqlmock.Sqlmock, error) {
	if dialect < txlock.Postgres || dialect > txlock.SQLite {
		return nil, nil, fmt.Errorf("txlocktest: Dialect(%d) is not Postgres, MySQL, MariaDB or SQLite", dialect)
	}
	match := sqlmock.QueryMatcherRegexp
	for _, m := range matcher {
		match = m
	}
	dsn := "txlocktest-" + rand.Text()
	plain, mock, err := sqlmock.NewWithDSN(dsn, sqlmock.QueryMatcherOption(match))
	if err != nil {
		return nil, nil, err
	}
	connector := sqldriver.Wrap(mockConnector{plain, dsn, wrap}, lock.Dialect(dialect))
	return sql.OpenDB(connector), dialectMock{mock, dialect}, nil
}

type dialectMock struct {
	sqlmock.Sqlmock

	dialect txlock.Dialect
}

// dialectOf returns the dialect that New was given, else Postgres.
func dialectOf(mock sqlmock.Sqlmock) txlock.Dialect {
	if m, ok := mock.(dialectMock); ok {
		return m.dialect
	}
	return txlock.Postgres
}

// mockConnector connects to a mock that the plain pool keeps registered.
type mockConnector struct {
	plain *sql.DB
	dsn   string
	wrap  func(absorber) sqlmockConn
}

func (c mockConnector) Driver() driver.Driver { return c.plain.Driver() }

func (c mockConnector) Connect(context.Context) (driver.Conn, error) {
	inner, err := c.Driver().Open(c.dsn)
	if err != nil {
		return nil, err
	}
	full, ok := inner.(sqlmockConn)
	if !ok {
		return nil, fmt.Errorf("txlocktest: %T is not the connection of a supported go-sqlmock", inner)
	}
	return c.wrap(absorber{full}), nil
}

// Close closes the mock's only real connection, which ExpectClose expects.
func (c mockConnector) Close() error { return c.plain.Close() }

type sqlmockConn interface {
	driver.Conn
	driver.ConnBeginTx
	driver.ConnPrepareContext
	driver.ExecerContext
	driver.QueryerContext
	driver.NamedValueChecker
}

// absorber answers the MySQL engine's housekeeping itself. Of its locking
// statements, whose text depends on the time, it shows the mock only the tag.
type absorber struct{ sqlmockConn }

const namedLockSQL = "a named lock"

func (absorber) Close() error { return nil }

func (a absorber) ExecContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Result, error) {
	if strings.HasPrefix(query, mysql.Marker) {
		return driver.RowsAffected(0), nil
	}
	return a.sqlmockConn.ExecContext(ctx, query, args)
}

func (a absorber) QueryContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Rows, error) {
	if !strings.HasPrefix(query, mysql.Marker) {
		return a.sqlmockConn.QueryContext(ctx, query, args)
	}
	if i := strings.Index(query, lock.TagPrefix); i >= 0 {
		if _, err := a.sqlmockConn.ExecContext(ctx, namedLockSQL+query[i:], []driver.NamedValue{{Ordinal: 1, Value: query[i:]}}); err != nil {
			return nil, err
		}
	}
	return new(allIsWell), nil
}

// allIsWell is one row that holds 0.
type allIsWell struct{ read bool }

func (*allIsWell) Columns() []string { return []string{"answer"} }
func (*allIsWell) Close() error      { return nil }

func (r *allIsWell) Next(dest []driver.Value) error {
	if r.read {
		return io.EOF
	}
	r.read, dest[0] = true, int64(0)
	return nil
}
