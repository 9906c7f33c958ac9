// Command demo shows updates being lost without a lock and none with it, and
// then workers draining a table with SKIP LOCKED.
//
// It uses DATABASE_URL if that is set, and there touches only tables that it
// creates and drops. Otherwise it starts a throw-away PostgreSQL, or if none is
// installed uses embedded SQLite.
package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/internal/lock"
)

const workers = 8

const sqliteNote = `What differs on SQLite:
  - Every lock is the database's one write lock, so unrelated transfers wait too.
  - There is no SKIP LOCKED, so workers take turns instead of working side by side.
  - A transaction that writes after a stale read fails rather than lose an update,
    so the run without the lock uses no transactions.
`

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, os.Stdout, os.Getenv("DATABASE_URL"))
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, out io.Writer, url string) (err error) {
	place, err := findDatabase(ctx, url)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, place.remove()) }()

	pool, err := txlock.Open(place.Driver, place.DSN) // sql.Open, plus what MySQL needs for locks
	if err != nil {
		return err
	}
	defer pool.Close()
	pool.SetMaxIdleConns(workers)
	soon, cancel := context.WithTimeout(ctx, 15*time.Second)
	defer cancel()
	if err := pool.PingContext(soon); err != nil {
		return fmt.Errorf("cannot reach %s: %w", place.description, err)
	}

	d := demo{db: sqlx.NewDb(pool, place.Driver), out: out, sqlite: place.Dialect == lock.SQLite}
	fmt.Fprintf(out, "Database: %s\n", place.description)
	if d.sqlite {
		fmt.Fprint(out, "\n", sqliteNote)
	}
	if err := d.showTransfers(ctx); err != nil {
		return err
	}
	return d.showClaims(ctx)
}

type demo struct {
	db     *sqlx.DB
	out    io.Writer
	sqlite bool
}

const (
	createSQL = `CREATE TABLE %s (id integer PRIMARY KEY, %s)`
	fillSQL   = `INSERT INTO %s (id) VALUES %s`
	dropSQL   = `DROP TABLE %s`
)

// withTable gives fn a table of its own, with ids from 0 to rows-1.
func (d demo) withTable(ctx context.Context, columns string, rows int, fn func(table string) error) (err error) {
	table := "txlock_demo_" + strings.ToLower(rand.Text()[:10])
	// Ctrl-C must neither hide that the table was made nor stop its removal.
	always := context.WithoutCancel(ctx)
	if _, err := d.db.ExecContext(always, fmt.Sprintf(createSQL, table, columns)); err != nil {
		return err
	}
	defer func() {
		_, dropErr := d.db.ExecContext(always, fmt.Sprintf(dropSQL, table))
		err = errors.Join(err, dropErr)
	}()

	ids := make([]string, rows)
	for id := range ids {
		ids[id] = fmt.Sprintf("(%d)", id)
	}
	if _, err := d.db.ExecContext(ctx, fmt.Sprintf(fillSQL, table, strings.Join(ids, ", "))); err != nil {
		return err
	}
	return fn(table)
}

// work stands for what an application does between a read and a write.
func work() { time.Sleep(time.Millisecond) }
