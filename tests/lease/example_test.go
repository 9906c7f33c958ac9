package lease_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"time"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/lease"
)

// openExample returns a migrated SQLite database. Any engine would do.
func openExample() (db *sql.DB, remove func()) {
	dir, err := os.MkdirTemp("", "lease")
	if err != nil {
		log.Fatal(err)
	}
	if db, err = sql.Open("sqlite", filepath.Join(dir, "example.db")); err != nil {
		log.Fatal(err)
	}
	if err := lease.New(db).Migrate(context.Background()); err != nil {
		log.Fatal(err)
	}
	return db, func() { db.Close(); os.RemoveAll(dir) }
}

func Example() {
	db, remove := openExample()
	defer remove()
	ctx, store, key := context.Background(), lease.New(db), txlock.Namespace("document").ID(42)

	l, err := store.Lock(ctx, key, lease.TTL(time.Minute))
	if err != nil {
		log.Fatal(err)
	}
	_, err = store.TryLock(ctx, key)
	fmt.Println(errors.Is(err, txlock.ErrNotAcquired), err)

	// Any process that is given the token can do this.
	fmt.Println(store.Release(ctx, key, l.Token))
	// Output:
	// true txlock: lease "document:42": the lease is held
	// <nil>
}

func ExampleStore_Do() {
	db, remove := openExample()
	defer remove()
	store := lease.New(db)

	for range 2 {
		err := store.Do(context.Background(), txlock.Name("export"), func(ctx context.Context, l *lease.Lease) error {
			// ctx is cancelled if the lease is lost.
			fmt.Println("exporting with fence", l.Fence)
			return ctx.Err()
		})
		if err != nil {
			log.Fatal(err)
		}
	}
	// Output:
	// exporting with fence 1
	// exporting with fence 2
}

func ExampleStore_Guard() {
	db, remove := openExample()
	defer remove()
	ctx, store, key := context.Background(), lease.New(db), txlock.Name("import")

	save := func(token string) error {
		tx, err := db.BeginTx(ctx, nil)
		if err != nil {
			return err
		}
		defer tx.Rollback()
		if err := store.Guard(ctx, tx, key, token); err != nil {
			return err
		}
		// Whatever tx writes here commits before anyone else has the lease.
		return tx.Commit()
	}

	l, err := store.Lock(ctx, key)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(save(l.Token))
	if err := store.Release(ctx, key, l.Token); err != nil {
		log.Fatal(err)
	}
	fmt.Println(errors.Is(save(l.Token), txlock.ErrLockLost))
	// Output:
	// <nil>
	// true
}

func ExampleStore_Once() {
	db, remove := openExample()
	defer remove()
	store := lease.New(db)

	for _, result := range []error{errors.New("no mail server"), nil, nil} {
		fmt.Println(store.Once(context.Background(), txlock.Name("digest"), time.Hour, func(context.Context) error {
			return result
		}))
	}
	// Output:
	// true no mail server
	// true <nil>
	// false <nil>
}
