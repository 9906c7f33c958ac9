package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	_ "github.com/go-sql-driver/mysql" // driver "mysql"
	_ "github.com/jackc/pgx/v5/stdlib" // driver "pgx"
	_ "modernc.org/sqlite"             // driver "sqlite"

	"github.com/txlock/txlock/internal/dsn"
	"github.com/txlock/txlock/internal/lock"
	"github.com/txlock/txlock/tests/servers"
)

// Without this, SQLite fails a statement at once if another is writing.
const busyTimeout = "_pragma=busy_timeout(60000)"

// A database is where the demo runs.
type database struct {
	dsn.Source
	description string
	remove      func() error // undoes whatever was set up for the demo
}

func findDatabase(ctx context.Context, url string) (database, error) {
	if strings.TrimSpace(url) != "" {
		return usersDatabase(url)
	}
	db, err := throwAwayPostgres(ctx)
	if errors.Is(err, servers.ErrNotInstalled) {
		return embeddedSQLite()
	}
	return db, err
}

func usersDatabase(url string) (database, error) {
	source, err := dsn.Parse(url)
	if err != nil {
		return database{}, fmt.Errorf("DATABASE_URL: %w", err)
	}
	if source.Dialect == lock.SQLite {
		if strings.Contains(source.DSN, ":memory:") || strings.Contains(source.DSN, "mode=memory") {
			return database{}, errors.New("DATABASE_URL: the workers' connections need a SQLite file to share, not a database in memory")
		}
		path, parameters, _ := strings.Cut(source.DSN, "?")
		source.DSN = path + "?" + busyTimeout + "&" + parameters
	}
	return database{source, "the one in DATABASE_URL", func() error { return nil }}, nil
}

func throwAwayPostgres(ctx context.Context) (database, error) {
	set, err := servers.NewSet()
	if err != nil {
		return database{}, err
	}
	server, err := set.Postgres(ctx)
	if err != nil {
		return database{}, errors.Join(err, set.Close())
	}
	source := dsn.Source{Driver: server.Driver, DSN: server.DSN, Dialect: lock.Postgres}
	return database{source, "a throw-away PostgreSQL on " + server.Addr, set.Close}, nil
}

func embeddedSQLite() (database, error) {
	dir, err := os.MkdirTemp("", "txlock-demo-")
	if err != nil {
		return database{}, err
	}
	source := dsn.Source{
		Driver:  "sqlite",
		DSN:     filepath.Join(dir, "demo.db") + "?" + busyTimeout + "&_pragma=journal_mode(WAL)&_pragma=synchronous(OFF)",
		Dialect: lock.SQLite,
	}
	remove := func() error { return os.RemoveAll(dir) }
	return database{source, "embedded SQLite, as DATABASE_URL is not set and PostgreSQL is not installed", remove}, nil
}
