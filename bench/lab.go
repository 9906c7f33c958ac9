package main

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/go-sql-driver/mysql"
	_ "github.com/jackc/pgx/v5/stdlib" // driver "pgx"
	gormmysql "gorm.io/driver/mysql"
	gormpostgres "gorm.io/driver/postgres"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/tests/faultproxy"
)

// An engine is a server, and the SQL that people write by hand for it.
type engine struct {
	name, driver, variable string

	// point returns dsn with another database, and with the address that
	// route gives for its own.
	point     func(dsn, database string, route func(addr string) (string, error)) (string, error)
	dialector func(*sql.DB) gorm.Dialector

	lockSQL, updateSQL, dropSQL string
	unlockSQL                   string // follows the commit, where a lock outlives it
}

var postgres = &engine{
	name: "postgres", driver: "pgx", variable: "TXLOCK_POSTGRES_DSN",
	point: func(dsn, database string, route func(string) (string, error)) (string, error) {
		u, err := url.Parse(dsn)
		if err != nil {
			return "", errors.New("TXLOCK_POSTGRES_DSN is not a URL")
		}
		u.Path = database
		u.Host, err = route(u.Host)
		return u.String(), err
	},
	dialector: func(db *sql.DB) gorm.Dialector { return gormpostgres.New(gormpostgres.Config{Conn: db}) },
	lockSQL:   "SELECT pg_advisory_xact_lock($1)",
	updateSQL: "UPDATE accounts SET balance = balance + 1 WHERE id = $1",
	dropSQL:   "DROP DATABASE %s WITH (FORCE)",
}

var mariaDB = &engine{
	name: "mariadb", driver: "mysql", variable: "TXLOCK_MARIADB_DSN",
	point: func(dsn, database string, route func(string) (string, error)) (string, error) {
		config, err := mysql.ParseDSN(dsn)
		if err != nil {
			return "", err
		}
		// Otherwise each hand-written statement would take two round trips.
		config.DBName, config.InterpolateParams, config.MultiStatements = database, true, true
		config.Addr, err = route(config.Addr)
		return config.FormatDSN(), err
	},
	dialector: func(db *sql.DB) gorm.Dialector { return gormmysql.New(gormmysql.Config{Conn: db}) },
	lockSQL:   "SELECT GET_LOCK(CONCAT('account:', ?), 3600)",
	unlockSQL: "DO RELEASE_LOCK(CONCAT('account:', ?))",
	updateSQL: "UPDATE accounts SET balance = balance + 1 WHERE id = ?",
	dropSQL:   "DROP DATABASE %s",
}

var mySQL = func() *engine {
	e := *mariaDB
	e.name, e.variable = "mysql", "TXLOCK_MYSQL_DSN"
	return &e
}()

const (
	accounts = 1000
	poolSize = 16
)

// A lab is a fresh database for one benchmark.
type lab struct {
	*engine

	budget      time.Duration
	dsn, farDSN string
	near        pools    // on loopback
	far         pools    // behind a proxy that adds 1 ms to each request
	gorm        *gorm.DB // on near.usual
	closes      []func() error
}

type pools struct {
	plain, wrapped *sql.DB
	// usual is the one that transaction locks need: wrapped only on MariaDB and MySQL.
	usual *sql.DB
}

func inLab(ctx context.Context, e *engine, budget time.Duration, name string, run func(context.Context, *lab) error) error {
	dsn := os.Getenv(e.variable)
	if dsn == "" {
		return fmt.Errorf("%s is not set; run make bench", e.variable)
	}
	return inLabAt(ctx, e, dsn, budget, name, run)
}

func inLabAt(ctx context.Context, e *engine, dsn string, budget time.Duration, name string, run func(context.Context, *lab) error) (err error) {
	admin, err := sql.Open(e.driver, dsn)
	if err != nil {
		return err
	}
	defer admin.Close()
	var version string
	if err := admin.QueryRowContext(ctx, "SELECT version()").Scan(&version); err != nil {
		return err
	}
	database := "txlock_bench_" + strings.ToLower(rand.Text())
	if _, err := admin.ExecContext(ctx, "CREATE DATABASE "+database); err != nil {
		return err
	}
	l := &lab{engine: e, budget: budget}
	defer func() {
		for _, closeOne := range l.closes {
			err = errors.Join(err, closeOne())
		}
		_, dropErr := admin.Exec(fmt.Sprintf(e.dropSQL, database))
		err = errors.Join(err, dropErr)
	}()
	if err := l.open(ctx, dsn, database); err != nil {
		return err
	}
	version, _, _ = strings.Cut(version, " (")
	fmt.Printf("\n%s, on %s\n", name, version)
	return run(ctx, l)
}

func (l *lab) open(ctx context.Context, server, database string) (err error) {
	if l.dsn, err = l.point(server, database, func(addr string) (string, error) { return addr, nil }); err != nil {
		return err
	}
	l.farDSN, err = l.point(server, database, func(addr string) (string, error) {
		proxy, err := faultproxy.Start(addr)
		if err != nil {
			return "", err
		}
		l.closes = append(l.closes, proxy.Close)
		proxy.SetDelay(time.Millisecond)
		return proxy.Addr(), nil
	})
	if err != nil {
		return err
	}
	if l.near, err = l.connect(l.dsn); err != nil {
		return err
	}
	if l.far, err = l.connect(l.farDSN); err != nil {
		return err
	}
	if l.gorm, err = gorm.Open(l.dialector(l.near.usual), &gorm.Config{Logger: logger.Discard}); err != nil {
		return err
	}
	rows := make([]string, accounts)
	for id := range rows {
		rows[id] = fmt.Sprintf("(%d, 0)", id)
	}
	return l.exec(ctx, "CREATE TABLE accounts (id bigint PRIMARY KEY, balance bigint NOT NULL)", "INSERT INTO accounts VALUES "+strings.Join(rows, ", "))
}

func (l *lab) connect(dsn string) (p pools, err error) {
	if p.plain, err = sql.Open(l.driver, dsn); err != nil {
		return p, err
	}
	if p.wrapped, err = txlock.Open(l.driver, dsn); err != nil {
		return p, err
	}
	for _, db := range []*sql.DB{p.plain, p.wrapped} {
		db.SetMaxOpenConns(poolSize)
		db.SetMaxIdleConns(poolSize)
		l.closes = append([]func() error{db.Close}, l.closes...)
	}
	if p.usual = p.plain; l.unlockSQL != "" {
		p.usual = p.wrapped
	}
	return p, nil
}

func (l *lab) exec(ctx context.Context, statements ...string) error {
	for _, statement := range statements {
		if _, err := l.near.plain.ExecContext(ctx, statement); err != nil {
			return err
		}
	}
	return nil
}
