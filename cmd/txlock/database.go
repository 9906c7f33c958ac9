package main

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/go-sql-driver/mysql"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/spf13/pflag"

	"github.com/txlock/txlock/internal/dsn"
	"github.com/txlock/txlock/internal/lock"
)

// patience bounds connecting, and the whole of a listing.
const patience = 15 * time.Second

// dsnFlag declares --dsn, and returns a function that opens the database
// without connecting. DATABASE_URL is not the default, which --help would show.
func dsnFlag(flags *pflag.FlagSet) func() (*sql.DB, error) {
	address := flags.String("dsn", "", "the database's `URL`, in place of DATABASE_URL")
	return func() (*sql.DB, error) {
		if flags.Changed("dsn") {
			return open("--dsn", *address)
		}
		if address, ok := os.LookupEnv("DATABASE_URL"); ok {
			return open("DATABASE_URL", address)
		}
		return nil, failf(exitUsage, "no database; set DATABASE_URL or --dsn, such as postgres://user:password@host:5432/db")
	}
}

func open(origin, address string) (*sql.DB, error) {
	source, err := dsn.Parse(address)
	if err != nil {
		return nil, failf(exitUsage, "%s: %v", origin, err)
	}
	var db *sql.DB
	switch source.Dialect.Family() {
	case lock.Postgres:
		db, err = openPostgres(source.DSN)
	case lock.MySQL:
		db, err = openMySQL(source.DSN)
	default:
		return nil, failf(exitUsage, "%s: SQLite has no lock that outlives a transaction; use a lease from Go (package lease)", origin)
	}
	if err != nil {
		// The driver's error may quote the address.
		return nil, failf(exitUsage, "%s: the driver does not accept this address", origin)
	}
	return db, nil
}

func openPostgres(address string) (*sql.DB, error) {
	config, err := pgx.ParseConfig(address)
	if err != nil {
		return nil, err
	}
	config.RuntimeParams["application_name"] = cmp.Or(config.RuntimeParams["application_name"], application())
	// Named prepared statements would not survive a transaction pooler.
	config.DefaultQueryExecMode = pgx.QueryExecModeExec
	return stdlib.OpenDB(*config), nil
}

func openMySQL(address string) (*sql.DB, error) {
	config, err := mysql.ParseDSN(address)
	if err != nil {
		return nil, err
	}
	if !strings.Contains(config.ConnectionAttributes, "program_name:") {
		config.ConnectionAttributes += ",program_name:" + application()
	}
	config.Logger = &mysql.NopLogger{}
	connector, err := mysql.NewConnector(config)
	if err != nil {
		return nil, err
	}
	return sql.OpenDB(connector), nil
}

// application names this process to the server, so that ls leads to it.
func application() string {
	host, _ := os.Hostname()
	return fmt.Sprintf("txlock %d@%s", os.Getpid(), host)
}

// connect keeps a server that is out of reach from passing for a busy lock.
func connect(ctx context.Context, db *sql.DB) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if err := db.PingContext(ctx); err != nil {
		return fmt.Errorf("cannot connect to the database: %w", err)
	}
	return nil
}
