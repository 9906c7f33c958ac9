// Package wrapdriver wraps a database/sql driver as tracers and multi-tenant
// applications do. It hides the driver's types from the library.
package wrapdriver

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"testing"

	"github.com/stretchr/testify/require"
)

// Connector returns the connector that sql.Open would use.
func Connector(t testing.TB, name, dsn string) driver.Connector {
	t.Helper()
	db, err := sql.Open(name, dsn)
	require.NoError(t, err)
	defer db.Close()
	if opener, ok := db.Driver().(driver.DriverContext); ok {
		connector, err := opener.OpenConnector(dsn)
		require.NoError(t, err)
		return connector
	}
	return dsnConnector{db.Driver(), dsn}
}

// Open returns a pool on connector, closed when the test ends.
func Open(t testing.TB, connector driver.Connector) *sql.DB {
	db := sql.OpenDB(connector)
	t.Cleanup(func() { _ = db.Close() })
	return db
}

type dsnConnector struct {
	driver driver.Driver
	dsn    string
}

func (c dsnConnector) Connect(context.Context) (driver.Conn, error) { return c.driver.Open(c.dsn) }
func (c dsnConnector) Driver() driver.Driver                        { return c.driver }

// Wrap returns a connector that runs afterBegin at the start of each transaction.
// Without those it sends no SQL of its own. It skips an empty statement, which a
// test may fill in between two transactions.
func Wrap(inner driver.Connector, afterBegin ...string) driver.Connector {
	return connector{inner, afterBegin}
}

type connector struct {
	driver.Connector

	afterBegin []string
}

type hiddenDriver struct{ driver.Driver }

func (c connector) Driver() driver.Driver { return hiddenDriver{c.Connector.Driver()} }

func (c connector) Connect(ctx context.Context) (driver.Conn, error) {
	inner, err := c.Connector.Connect(ctx)
	if err != nil {
		return nil, err
	}
	return conn{inner.(contextConn), c.afterBegin}, nil
}

type contextConn interface {
	driver.Conn
	driver.ConnBeginTx
	driver.ConnPrepareContext
	driver.ExecerContext
}

type conn struct {
	contextConn

	afterBegin []string
}

func (c conn) BeginTx(ctx context.Context, opts driver.TxOptions) (driver.Tx, error) {
	tx, err := c.contextConn.BeginTx(ctx, opts)
	if err != nil {
		return nil, err
	}
	for _, statement := range c.afterBegin {
		if statement == "" {
			continue
		}
		if _, err := c.ExecContext(ctx, statement, nil); err != nil {
			return nil, errors.Join(err, tx.Rollback())
		}
	}
	return tx, nil
}

func (c conn) QueryContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Rows, error) {
	if queryer, ok := c.contextConn.(driver.QueryerContext); ok {
		return queryer.QueryContext(ctx, query, args)
	}
	return nil, driver.ErrSkip
}

func (c conn) Ping(ctx context.Context) error {
	if pinger, ok := c.contextConn.(driver.Pinger); ok {
		return pinger.Ping(ctx)
	}
	return nil
}

func (c conn) ResetSession(ctx context.Context) error {
	if resetter, ok := c.contextConn.(driver.SessionResetter); ok {
		return resetter.ResetSession(ctx)
	}
	return nil
}

func (c conn) IsValid() bool {
	validator, ok := c.contextConn.(driver.Validator)
	return !ok || validator.IsValid()
}
