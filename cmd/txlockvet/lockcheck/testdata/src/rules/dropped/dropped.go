package dropped

import (
	"context"
	"database/sql"
	"sync"

	"github.com/jackc/pgx/v5"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/lease"
	"github.com/txlock/txlock/pgxlock"
	"github.com/txlock/txlock/sqlxlock"
)

var (
	ctx    context.Context
	key    txlock.Key
	tx     *sql.Tx
	locker *txlock.Locker
	store  *lease.Store
)

func mistakes(conn *sql.Conn, native pgx.Tx) {
	txlock.XactLock(ctx, tx, key)                  // want "the error of XactLock is dropped, so the code goes on without the lock"
	_ = txlock.XactLock(ctx, txlock.From(tx), key) // want "error of XactLock"
	var _ = pgxlock.XactLock(ctx, native, key)     // want "error of XactLock"
	txlock.WithXactLock(tx, key, nil)              // want "its function did not run"
	go locker.Do(ctx, key, nil)                    // want "error of Do"
	defer locker.Transact(ctx, key, nil)           // want "error of Transact"
	sqlxlock.Get(ctx, nil, nil, "")                // want "error of Get"
	n, _ := 1, store.Guard(ctx, tx, key, "")       // want "error of Guard"

	_, err := txlock.TryXactLock(ctx, tx, key) // want "the answer of TryXactLock is dropped"
	ok, _ := txlock.TryXactLock(ctx, tx, key)  // want "error of TryXactLock"

	s, err := txlock.SessionOn(ctx, conn)
	s.Lock(ctx, key)    // want "error of Lock"
	s.TryLock(ctx, key) // want "answer of TryLock"
	println(n, ok, err)
}

func correct(s *txlock.Session, mu *sync.Mutex, batch *pgx.Batch) error {
	ok, err := txlock.TryXactLock(ctx, tx, key)
	_, err = ok, txlock.XactLock(ctx, tx, key)
	_, err = store.Once(ctx, key, nil)
	_, err = sqlxlock.Claim[int](ctx, nil, "", nil)
	println(err, s.Lock(ctx, key))
	defer s.Close()
	defer s.Unlock(ctx, key)
	defer store.Release(ctx, key, "")
	pgxlock.Queue(batch, key)
	mu.Lock()
	mu.TryLock()
	return locker.Do(ctx, key, nil)
}

func silenced() {
	txlock.XactLock(ctx, tx, key) //txlockvet:ignore the next statement fails too
	txlock.XactLock(ctx, tx, key) // want "error of XactLock"
	//txlockvet:ignore a reason
	// that goes on
	txlock.XactLock(ctx, tx, key)
	txlock.XactLock(ctx, tx, key) // want "error of XactLock"
	locker.Do(ctx, key, func(context.Context) error {
		txlock.XactLock(ctx, tx, key) // want "error of XactLock"
		return nil
	}) // txlockvet:ignore
}
