package main

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-sql-driver/mysql"
	"go.uber.org/goleak"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/lease"
)

// ordersVariable holds the orders that make this program a worker.
const ordersVariable = "TXLOCK_TORTURE_ORDERS"

type orders struct {
	route

	DSN            string
	Kinds          []kind
	PrimaryReadSQL string
	OneLock        bool  // every key is the same lock
	Number         int64 // unique in the run, from 1
	Settle         time.Duration
	Seed           uint64
	Sabotage       sabotage
}

const (
	callers  = 4
	poolSize = 10
	// Faults last up to longestFault, so they outlast these.
	lossTimeout = 300 * time.Millisecond
	leaseTTL    = 400 * time.Millisecond
	// settle is the time for a broken connection's traces to go, and patience
	// that for which a worker may be silent once the faults have ended.
	settle   = 20 * time.Second
	patience = time.Minute
)

// A worker is one client process. A line on its input ends its operations, and
// the end of the input closes its pool.
type worker struct {
	orders

	client client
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

func (w *worker) run(in *bufio.Reader) (err error) {
	// GORM asks the server for its version, and a fault may be in the way.
	if !eventually(patience, func() bool { w.client, err = connect(w.orders); return err == nil }) {
		return err
	}
	w.leases = w.client.leases(lease.TTL(leaseTTL), lease.RetryEvery(10*time.Millisecond))

	working, stop := context.WithCancel(context.Background())
	var all sync.WaitGroup
	for i := range int64(callers) {
		c := w.caller(i)
		all.Go(func() {
			for working.Err() == nil {
				_ = c.step(pick(c.random, w.Kinds...), c.chooseTimeout())
			}
		})
	}
	_, _ = in.ReadString('\n')
	stop()
	all.Wait()

	w.checkRecovery()
	if !eventually(w.Settle, func() bool { return w.client.inUse() == 0 }) {
		w.send(report{Broken: leftover, Detail: fmt.Sprintf("%d connections never returned to the pool", w.client.inUse())})
	}
	w.send(report{Drained: true})
	_, _ = io.Copy(io.Discard, in)
	w.client.close()
	if !eventually(w.Settle, func() bool { err = goleak.Find(); return err == nil }) {
		w.send(report{Broken: leftover, Detail: err.Error()})
	}
	return nil
}

// caller returns one with a stream of choices of its own, for i up to callers.
func (w *worker) caller(i int64) caller {
	return caller{w, rand.New(rand.NewPCG(w.Seed, uint64(w.Number*(callers+1)+i)))}
}

// checkRecovery wants every kind of operation to work again once the faults have
// ended, on the pool that went through them.
func (w *worker) checkRecovery() {
	c, end := w.caller(callers), time.Now().Add(w.Settle)
	for _, k := range slices.Compact(slices.Clone(w.Kinds)) {
		for tries := 1; ; tries++ {
			err := c.step(k, txlock.Timeout(2*time.Second))
			if err == nil {
				break
			}
			if tries > 2*poolSize && time.Now().After(end) {
				w.send(report{Broken: noRecovery, Detail: fmt.Sprintf("%s failed %d times after the last fault: %v", k, tries, err)})
				break
			}
		}
	}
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
