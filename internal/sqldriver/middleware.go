package sqldriver

import (
	"context"
	"database/sql/driver"
	"io"
	"sync/atomic"

	"github.com/txlock/txlock/internal/engine"
	"github.com/txlock/txlock/internal/lock"
)

// Wrap returns inner with the middleware, which sees each transaction begin and
// end, and is invisible to ordinary SQL. A zero dialect is found out from the
// driver, or else from the server when a lock first needs it.
func Wrap(inner driver.Connector, dialect lock.Dialect) driver.Connector {
	if _, wrapped := inner.(*connector); wrapped {
		return inner
	}
	c := &connector{Connector: inner, onMock: isMock(inner.Driver())}
	c.exact.Store(dialect != 0)
	if dialect == 0 {
		dialect = DialectOf(inner.Driver())
	}
	c.known.Store(uint32(dialect))
	return c
}

// connector is the only part of the middleware that needs synchronising, since
// database/sql serialises the calls on one connection.
type connector struct {
	driver.Connector

	onMock bool

	known atomic.Uint32 // a lock.Dialect
	exact atomic.Bool   // known tells MariaDB from MySQL

	statementsApart atomic.Bool // BEGIN cannot share a message: MySQL has refused that, or reads reach a standby
}

func (c *connector) Connect(ctx context.Context) (driver.Conn, error) {
	inner, err := c.Connector.Connect(ctx)
	if err != nil {
		return nil, err
	}
	return &conn{inner: inner, pool: c, plainPostgres: DialectOf(inner) == lock.Postgres}, nil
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

// tellDialect tells call the dialect, and asks the server through conn if it must.
func (c *connector) tellDialect(call *call, conn innerConn) error {
	d := c.dialect()
	if d == 0 || d == lock.MySQL && call.exact && !c.exact.Load() {
		var err error
		if d, err = engine.Probe(call.Context, conn); err != nil {
			return err
		}
		c.known.Store(uint32(d))
		c.exact.Store(true)
	}
	call.actual = d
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
