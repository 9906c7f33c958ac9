package main

import (
	"context"
	"database/sql"
	"fmt"
	"os"
	"time"

	"github.com/go-sql-driver/mysql"
	"github.com/spf13/pflag"

	"github.com/txlock/txlock/internal/dsn"
)

// patience bounds connecting, and the whole of a listing.
const patience = 15 * time.Second

// dsnFlag declares --dsn, and returns a function that opens the database
// without connecting. DATABASE_URL is not the default, which --help would show.
func dsnFlag(flags *pflag.FlagSet) func() (*sql.DB, error) {
	address := flags.String("dsn", "", "the database's `URL`, in place of DATABASE_URL")
	return func() (*sql.DB, error) {
		if flags.Changed("dsn") {
			source, err := dsn.Parse(*address)
			return open("--dsn", source, err)
		}
		// An empty DATABASE_URL is an error: the PG variables may name another database.
		if address, ok := os.LookupEnv("DATABASE_URL"); ok {
			source, err := dsn.Parse(address)
			return open("DATABASE_URL", source, err)
		}
		if dsn.InVariables() {
			source, err := dsn.FromVariables()
			return open("PG variables", source, err)
		}
		return nil, failf(exitUsage, "no database; set DATABASE_URL or --dsn, such as postgres://user:password@host:5432/db, or psql's PG variables")
	}
}

// open opens the source read from origin, or reports why it could not be read.
func open(origin string, source dsn.Source, err error) (*sql.DB, error) {
	if err != nil {
		return nil, failf(exitUsage, "%s: %v", origin, err)
	}
	if source.Driver == "sqlite" {
		return nil, failf(exitUsage, "%s: SQLite has no lock that outlives a transaction; use a lease from Go (package lease)", origin)
	}
	connector, err := source.Connector(application())
	if err != nil {
		return nil, failf(exitUsage, "%s: %v", origin, err)
	}
	return sql.OpenDB(connector), nil
}

func isMySQL(db *sql.DB) bool {
	_, ok := db.Driver().(*mysql.MySQLDriver)
	return ok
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
