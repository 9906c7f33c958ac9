package txlock

import (
	"database/sql"
	"database/sql/driver"

	"github.com/txlock/txlock/internal/sqldriver"
)

// Open is [sql.Open] with the middleware that [Wrap] describes. The driver
// must have been imported.
func Open(driverName, dsn string) (*sql.DB, error) {
	// database/sql gives out a registered driver only through a pool, which has
	// not connected yet.
	plain, err := sql.Open(driverName, dsn)
	if err != nil {
		return nil, err
	}
	defer plain.Close()
	connector, err := sqldriver.Connector(plain.Driver(), dsn)
	if err != nil {
		return nil, err
	}
	return sql.OpenDB(Wrap(connector)), nil
}

// Wrap returns connector with txlock's middleware, for [sql.OpenDB]. It is
// required for transaction locks on MySQL and MariaDB, and optional elsewhere.
// Seeing each transaction begin and end, the middleware:
//
//   - releases MySQL's named locks after the commit or rollback, or else
//     discards the connection;
//   - tells a bare *sql.Tx its dialect;
//   - gives [ErrStaleSnapshot] when a REPEATABLE READ transaction on MySQL has
//     read before it locks;
//   - gives [ErrTxAborted] to the statements and the commit of a transaction
//     that MySQL or SQLite has rolled back, which would otherwise autocommit;
//   - lets [Locker.Transact] send the lock together with BEGIN on PostgreSQL.
//
// Other SQL passes through unchanged. Another wrapping driver may go inside or
// outside it; one outside must pass on each call's context. One whose BeginTx
// sends SQL belongs outside.
func Wrap(connector driver.Connector) driver.Connector {
	return sqldriver.Wrap(connector, 0)
}

// Unwrap returns the driver's own connection, given the value that
// [sql.Conn.Raw] passes. Any value but the middleware's comes back as it is.
func Unwrap(driverConn any) any { return sqldriver.Unwrap(driverConn) }
