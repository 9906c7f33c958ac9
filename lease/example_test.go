package lease_test

import (
	"context"
	"database/sql"
	"fmt"
	"log"
	"time"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/lease"
)

// These examples have no driver. Those that run on a database are in tests/lease.
var (
	ctx = context.Background()
	db  *sql.DB
)

func Example() {
	store, key := lease.New(db), txlock.Namespace("document").ID(42)
	if err := store.Migrate(ctx); err != nil {
		log.Fatal(err)
	}
	l, err := store.Lock(ctx, key, lease.TTL(time.Minute))
	if err != nil {
		log.Fatal(err)
	}
	// Any process that is given the token can do this.
	fmt.Println(store.Release(ctx, key, l.Token))
}

func ExampleStore_Do() {
	err := lease.New(db).Do(ctx, txlock.Name("export"), func(ctx context.Context, l *lease.Lease) error {
		fmt.Println("exporting with fence", l.Fence)
		return ctx.Err() // ctx is cancelled if the lease is lost.
	})
	fmt.Println(err)
}

func ExampleStore_Once() {
	ran, err := lease.New(db).Once(ctx, txlock.Name("digest"), time.Hour, func(context.Context) error {
		fmt.Println("sending this hour's digest")
		return nil
	})
	fmt.Println(ran, err)
}
