package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"

	"github.com/go-sql-driver/mysql"
	"github.com/jmoiron/sqlx"

	"github.com/txlock/txlock/tests/servers"
)

// A cluster is the servers of a run.
type cluster struct {
	set     *servers.Set
	primary *node
	standby *node // nil without one

	pgBouncer, pgpool *servers.Server // at most one is set

	workerDSN string // reaches the first primary, unless a pooler is in between
	dir       string // holds SQLite's files
}

// A node is a database, and the run's own way into it.
type node struct {
	*servers.Server

	admin *sqlx.DB
}

func newNode(s *servers.Server, err error) (*node, error) {
	if err != nil {
		return nil, err
	}
	admin, err := sqlx.Open(s.Driver, s.DSN)
	if err != nil {
		return nil, err
	}
	// No connection of its own lingers among the workers', or outlives a restart.
	admin.SetMaxIdleConns(0)
	return &node{s, admin}, nil
}

func (n *node) exec(ctx context.Context, statements ...string) error {
	for _, statement := range statements {
		if _, err := n.admin.ExecContext(ctx, statement); err != nil {
			return err
		}
	}
	return nil
}

// await waits until query selects true.
func (n *node) await(ctx context.Context, query string) (err error) {
	var done bool
	if !eventually(patience, func() bool { err = n.admin.GetContext(ctx, &done, query); return done || err != nil }) {
		return fmt.Errorf("%s was still false after %v", query, patience)
	}
	return err
}

func (c *cluster) close() {
	for _, n := range []*node{c.primary, c.standby} {
		if n != nil {
			_ = n.admin.Close()
		}
	}
	_ = c.set.Close()
	_ = os.RemoveAll(c.dir)
}

// setPrimary starts a server and makes the tables.
func (c *cluster) setPrimary(ctx context.Context, start func(context.Context, ...string) (*servers.Server, error), flags ...string) (err error) {
	if c.primary, err = newNode(start(ctx, flags...)); err != nil {
		return err
	}
	c.workerDSN = c.primary.DSN
	return createTables(ctx, c.primary)
}

func startPostgres(ctx context.Context, c *cluster) error { return c.setPrimary(ctx, c.set.Postgres) }

func startWithPgBouncer(ctx context.Context, c *cluster) (err error) {
	if err = startPostgres(ctx, c); err == nil {
		c.pgBouncer, err = c.set.PgBouncer(ctx, c.primary.DSN)
	}
	return err
}

func startWithPgpool(ctx context.Context, c *cluster) (err error) {
	if err = startPostgres(ctx, c); err == nil {
		c.pgpool, err = c.set.Pgpool(ctx, c.primary.Server)
	}
	return err
}

// A dead client's row-lock wait stays on the server for this long.
const shortRowWait = "--innodb-lock-wait-timeout=2"

func startMariaDB(ctx context.Context, c *cluster) error {
	return c.setPrimary(ctx, c.set.MariaDB, shortRowWait)
}

func startMySQL(ctx context.Context, c *cluster) error {
	return c.setPrimary(ctx, c.set.MySQL, shortRowWait)
}

// startMariaDBPair gives the workers an account of their own, since read_only does
// not bind a superuser.
func startMariaDBPair(ctx context.Context, c *cluster) (err error) {
	start := func(id int) (*node, error) {
		return newNode(c.set.MariaDB(ctx, shortRowWait, "--log-bin=binlog", "--binlog-format=ROW", fmt.Sprint("--server-id=", id)))
	}
	if c.primary, err = start(1); err != nil {
		return err
	}
	if c.standby, err = start(2); err != nil {
		return err
	}
	if err := follow(ctx, c.standby, c.primary); err != nil {
		return err
	}
	account, err := mysql.ParseDSN(c.primary.DSN)
	if err != nil {
		return err
	}
	account.User, account.Passwd, account.RejectReadOnly = "worker", rand.Text(), true
	c.workerDSN = account.FormatDSN()
	if err := c.primary.exec(ctx, "GRANT ALL ON txlock.* TO worker@'127.0.0.1' IDENTIFIED BY '"+account.Passwd+"'"); err != nil {
		return err
	}
	return createTables(ctx, c.primary)
}

func startSQLite(ctx context.Context, c *cluster) (err error) {
	if c.dir, err = os.MkdirTemp("", "txlock-torture-"); err != nil {
		return err
	}
	c.workerDSN = "file:" + filepath.Join(c.dir, "torture.db") + "?mode=rwc"
	dsn := c.workerDSN + "&_journal_mode=WAL&_synchronous=0&_busy_timeout=100"
	if c.primary, err = newNode(&servers.Server{Driver: "sqlite3", DSN: dsn}, nil); err != nil {
		return err
	}
	return createTables(ctx, c.primary)
}
