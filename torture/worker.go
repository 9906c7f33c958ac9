package main

import (
	"bufio"
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-sql-driver/mysql"
	"github.com/jmoiron/sqlx"
	_ "github.com/lib/pq" // driver "postgres"
	"go.uber.org/goleak"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/lease"
)

// ordersVariable holds the orders that make this program a worker.
const ordersVariable = "TXLOCK_TORTURE_ORDERS"

type orders struct {
	route

	DSN      string
	Number   int64 // unique in the run, from 1
	Seed     uint64
	Sabotage sabotage
}

const (
	callers  = 4
	poolSize = 10
	// Faults last up to longestFault, so they outlast these.
	lossTimeout = 300 * time.Millisecond
	leaseTTL    = 400 * time.Millisecond
	// settle is the time for a broken connection's traces to go, and patience
	// that for a worker to end.
	settle   = 20 * time.Second
	patience = time.Minute
)

// A worker is one client process. A line on its input ends its operations, and
// the end of the input closes its pool.
type worker struct {
	orders

	db     *sqlx.DB
	locker *txlock.Locker
	leases *lease.Store
	count  atomic.Int64

	mu  sync.Mutex
	out *json.Encoder
}

// workIfAsked does not return in a worker process.
func workIfAsked() {
	_ = mysql.SetLogger(&mysql.NopLogger{}) // Broken connections are the rule here.
	text := os.Getenv(ordersVariable)
	if text == "" {
		return
	}
	w := &worker{out: json.NewEncoder(os.Stdout)}
	if err := json.Unmarshal([]byte(text), &w.orders); err != nil {
		log.Fatal(err)
	}
	if err := w.run(bufio.NewReader(os.Stdin)); err != nil {
		log.Fatal(err)
	}
	os.Exit(0)
}

func (w *worker) run(in *bufio.Reader) error {
	open := sql.Open
	if w.Middleware {
		open = txlock.Open
	}
	db, err := open(w.Driver, w.DSN)
	if err != nil {
		return err
	}
	db.SetMaxOpenConns(poolSize)
	db.SetMaxIdleConns(poolSize)
	w.db = sqlx.NewDb(db, w.Driver)
	w.locker = txlock.New(db, txlock.LossTimeout(lossTimeout))
	w.leases = lease.New(db, lease.TTL(leaseTTL), lease.RetryEvery(10*time.Millisecond))

	working, stop := context.WithCancel(context.Background())
	var all sync.WaitGroup
	for i := range int64(callers) {
		c := caller{w, rand.New(rand.NewPCG(w.Seed, uint64(w.Number*callers+i)))}
		all.Go(func() {
			for working.Err() == nil {
				c.step()
			}
		})
	}
	_, _ = in.ReadString('\n')
	stop()
	all.Wait()

	if !eventually(settle, func() bool { return db.Stats().InUse == 0 }) {
		w.send(report{Leak: fmt.Sprintf("%d connections never returned to the pool", db.Stats().InUse)})
	}
	w.send(report{Drained: true})
	_, _ = io.Copy(io.Discard, in)
	_ = db.Close() // It fails for a connection that a fault has broken.
	if !eventually(settle, func() bool { err = goleak.Find(); return err == nil }) {
		w.send(report{Leak: err.Error()})
	}
	return nil
}

// send writes r in one piece, so that a kill cannot lose what was sent.
func (w *worker) send(r report) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if err := w.out.Encode(r); err != nil {
		log.Fatal(err)
	}
}

// eventually reports whether done comes true within limit. MySQL's list of
// transactions is refreshed only after 100 ms without a reader.
func eventually(limit time.Duration, done func() bool) bool {
	for end := time.Now().Add(limit); !done(); time.Sleep(120 * time.Millisecond) {
		if time.Now().After(end) {
			return false
		}
	}
	return true
}
