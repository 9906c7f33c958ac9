// Package middleware wraps a database/sql driver, so that the library sees
// each transaction begin and end. To ordinary SQL it is invisible.
//
// database/sql serialises the calls on one connection, so only the connector
// has state that needs synchronising.
package middleware

import (
	"context"
	"database/sql/driver"
	"io"
	"sync/atomic"

	"github.com/txlock/txlock/internal/engine"
	"github.com/txlock/txlock/internal/lock"
)

// Wrap returns inner with the middleware. A zero dialect is found out from the
// driver, or else from the server when a lock first needs it. explain turns a
// [*lock.Failure] into the error that a user's own statement gets.
func Wrap(inner driver.Connector, dialect lock.Dialect, explain func(error) error) driver.Connector {
	if _, wrapped := inner.(*connector); wrapped {
		return inner
	}
	c := &connector{Connector: inner, explain: explain}
	c.exact.Store(dialect != 0)
	if dialect == 0 {
		dialect = engine.OfDriver(inner.Driver())
	}
	c.known.Store(uint32(dialect))
	return c
}

type connector struct {
	driver.Connector

	explain func(error) error
	known   atomic.Uint32 // a lock.Dialect
	exact   atomic.Bool   // known tells MariaDB from MySQL
}

func (c *connector) Connect(ctx context.Context) (driver.Conn, error) {
	inner, err := c.Connector.Connect(ctx)
	if err != nil {
		return nil, err
	}
	return &conn{inner: inner, pool: c, plainPostgres: engine.OfDriver(inner) == lock.Postgres}, nil
}

// Close closes the inner connector, as sql.DB.Close would.
func (c *connector) Close() error {
	if closer, ok := c.Connector.(io.Closer); ok {
		return closer.Close()
	}
	return nil
}

// dialect returns what is known so far, which may be nothing.
func (c *connector) dialect() lock.Dialect {
	return lock.Dialect(c.known.Load())
}

// answer tells call the dialect, and asks the server through conn if it must.
func (c *connector) answer(call *lock.Call, conn lock.Conn) error {
	d := c.dialect()
	if d == 0 || d == lock.MySQL && call.Flavour && !c.exact.Load() {
		var err error
		if d, err = engine.Probe(call.Context, conn); err != nil {
			return err
		}
		c.known.Store(uint32(d))
		c.exact.Store(true)
	}
	call.Actual = d
	return nil
}

// Connector returns the connector that sql.Open would use for d and dsn.
func Connector(d driver.Driver, dsn string) (driver.Connector, error) {
	if opener, ok := d.(driver.DriverContext); ok {
		return opener.OpenConnector(dsn)
	}
	return dsnConnector{d, dsn}, nil
}

type dsnConnector struct {
	driver driver.Driver
	dsn    string
}

func (c dsnConnector) Connect(context.Context) (driver.Conn, error) { return c.driver.Open(c.dsn) }
func (c dsnConnector) Driver() driver.Driver                        { return c.driver }
