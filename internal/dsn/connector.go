package dsn

import (
	"cmp"
	"database/sql/driver"
	"errors"
	"strings"

	"github.com/go-sql-driver/mysql"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/txlock/txlock/internal/lock"
)

// Connector returns a connector to a PostgreSQL, MySQL or MariaDB source. It
// gives the server the application's name unless the address has one. Unlike
// sql.Open on DSN, it also honours the parameters of libpq that pgx lacks.
func (s Source) Connector(application string) (driver.Connector, error) {
	if s.Dialect == lock.Postgres {
		config, err := postgresConfig(s.DSN)
		if err != nil {
			return nil, err
		}
		config.RuntimeParams["application_name"] = cmp.Or(config.RuntimeParams["application_name"], application)
		// Named prepared statements would not survive a transaction pooler.
		config.DefaultQueryExecMode = pgx.QueryExecModeExec
		return stdlib.GetConnector(*config), nil
	}
	config, err := mysql.ParseDSN(s.DSN)
	if err != nil {
		// The driver's error may quote the address.
		return nil, errors.New("the driver does not accept this address")
	}
	if !strings.Contains(config.ConnectionAttributes, "program_name:") {
		config.ConnectionAttributes += ",program_name:" + application
	}
	config.Logger = &mysql.NopLogger{}
	return mysql.NewConnector(config)
}
