package testdb

import (
	"context"
	"database/sql"
	"fmt"
	"net/url"
	"testing"

	"github.com/go-sql-driver/mysql"
	"github.com/stretchr/testify/require"

	"github.com/txlock/txlock/internal/lock"
)

const connectionsSQL = `SELECT id FROM information_schema.processlist WHERE db = ?`

func newMySQL(t testing.TB, target Target, name string) *Database {
	t.Helper()
	variable := "TXLOCK_MYSQL_DSN"
	if target.Dialect == lock.MariaDB {
		variable = "TXLOCK_MARIADB_DSN"
	}
	admin := setting(t, variable)
	config, err := mysql.ParseDSN(admin)
	require.NoError(t, err, variable)

	administer(t, "mysql", admin, execute("CREATE DATABASE "+name))
	t.Cleanup(func() { administer(t, "mysql", admin, dropMySQL(name)) })

	config.DBName, config.ParseTime = name, true
	address := url.URL{Scheme: "mysql", User: url.UserPassword(config.User, config.Passwd), Host: config.Addr, Path: "/" + name}
	return &Database{Target: target, Name: name, DSN: config.FormatDSN(), DirectDSN: config.FormatDSN(), URL: address.String()}
}

// dropMySQL first ends the database's connections, since DROP DATABASE would
// wait for their transactions.
func dropMySQL(name string) task {
	return func(ctx context.Context, db *sql.DB) error {
		rows, err := db.QueryContext(ctx, connectionsSQL, name)
		if err != nil {
			return err
		}
		defer rows.Close()
		for rows.Next() {
			var id uint64
			if err := rows.Scan(&id); err != nil {
				return err
			}
			// KILL fails if the connection has ended by itself meanwhile.
			_, _ = db.ExecContext(ctx, fmt.Sprint("KILL ", id))
		}
		if err := rows.Err(); err != nil {
			return err
		}
		return execute("DROP DATABASE "+name)(ctx, db)
	}
}
