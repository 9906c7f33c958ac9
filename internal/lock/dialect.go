package lock

// Dialect names a database engine. The zero value means "not known".
type Dialect uint8

// The supported engines.
const (
	Postgres Dialect = iota + 1
	MySQL
	MariaDB
	SQLite
)

// String returns the name of the txlock option that selects d.
func (d Dialect) String() string {
	switch d {
	case Postgres:
		return "Postgres"
	case MySQL:
		return "MySQL"
	case MariaDB:
		return "MariaDB"
	case SQLite:
		return "SQLite"
	}
	return "unknown"
}

// Family returns MySQL for MariaDB, and d otherwise. The two share a driver,
// so only the server can tell them apart.
func (d Dialect) Family() Dialect {
	if d == MariaDB {
		return MySQL
	}
	return d
}
