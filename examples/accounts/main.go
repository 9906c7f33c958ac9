// Command accounts is a small GORM service with a mutex per account. Any number
// of instances can share one PostgreSQL, MySQL or MariaDB database.
//
//	DATABASE_URL=postgres://localhost/bank go run ./examples/accounts
//	curl localhost:8080/accounts/42/entries -d '{"amount": 100}'
//	curl localhost:8080/accounts/42/entries -d '{"amount": -60}'
//	curl localhost:8080/accounts/42
//
// A balance is the sum of an account's entries and must not fall below zero.
// There is no row to lock for that rule, so each posting holds the account's
// key. With -no-lock, concurrent withdrawals overdraw the account.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"gorm.io/driver/mysql"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/gormlock"
	"github.com/txlock/txlock/internal/dsn"
)

func main() {
	addr := flag.String("addr", "localhost:8080", "the address to listen on")
	noLock := flag.Bool("no-lock", false, "take no lock, to show what goes wrong")
	flag.Parse()
	if err := run(*addr, *noLock); err != nil {
		log.Fatal(err)
	}
}

func run(addr string, noLock bool) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	db, err := open(os.Getenv("DATABASE_URL"))
	if err != nil {
		return fmt.Errorf("DATABASE_URL: %w", err)
	}
	// Instances that start together would race to create the table.
	err = gormlock.New(db).Do(ctx, txlock.Name("accounts-migration"), func(ctx context.Context) error {
		return db.WithContext(ctx).AutoMigrate(&entry{})
	})
	if err != nil {
		return err
	}

	listener, err := net.Listen("tcp", addr)
	if err != nil {
		return err
	}
	fmt.Printf("listening on http://%s\n", listener.Addr())
	server := &http.Server{Handler: routes(db, noLock), ReadTimeout: 10 * time.Second}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
		stop()
		return server.Shutdown(context.Background())
	}
}

func open(url string) (*gorm.DB, error) {
	source, err := dsn.Parse(url)
	if err != nil {
		return nil, err
	}
	if source.Driver == "sqlite" {
		return nil, errors.New("this example needs PostgreSQL, MySQL or MariaDB")
	}
	// MySQL and MariaDB need txlock.Open. On PostgreSQL it saves a round trip.
	pool, err := txlock.Open(source.Driver, source.DSN)
	if err != nil {
		return nil, err
	}
	pool.SetMaxOpenConns(16)
	if source.Driver == "mysql" {
		return gorm.Open(mysql.New(mysql.Config{Conn: pool}))
	}
	return gorm.Open(postgres.New(postgres.Config{Conn: pool}))
}
