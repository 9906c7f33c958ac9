package simulation_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"testing/synctest"
	"time"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/internal/adapter"
	"github.com/txlock/txlock/internal/driver"
	"github.com/txlock/txlock/internal/lock"
	"github.com/txlock/txlock/internal/sqldriver"
)

// world runs one schedule through the library, inside a synctest bubble.
type world struct {
	pools   [4]*pool // by locker
	lockers [4]*txlock.Locker
	root    context.Context
	start   time.Time

	mu     sync.Mutex
	random *rand.Rand
	server server
	model

	history []event
	problem string // the first
}

type event struct {
	at   time.Duration
	step *step
	what string
	err  error
}

// callKey lets the pool find out from a context who is asking.
type callKey struct{}

func play(seed uint64, s schedule) *world {
	w := &world{start: time.Now(), random: rand.New(rand.NewPCG(seed, 1)), server: server{}, model: newModel()}
	for i, size := range [...]int{s.poolSize, s.poolSize, 4, 0} {
		if w.pools[i] = w.pools[0]; i != 1 {
			w.pools[i] = &pool{world: w, identity: new(int), size: size, interrupts: seed%2 == 0, toldBusy: map[int64]time.Time{}}
		}
		w.lockers[i] = adapter.Core.NewLocker(w.pools[i], nil)
	}
	var giveUp context.CancelFunc
	w.root, giveUp = context.WithCancel(context.Background())
	defer giveUp()

	done := make(chan struct{})
	go func() {
		defer close(done)
		var wg sync.WaitGroup
		if s.outage != nil {
			wg.Go(func() { w.cutOff(w.pools[0], s.outage) })
		}
		w.runAll(w.root, s.callers, nil)
		wg.Wait()
	}()
	for finished := false; !finished; {
		select {
		case <-done:
			finished = true
		case <-time.After(time.Second):
			w.change(func() {
				if w.hung() {
					giveUp()
				}
			})
		}
	}
	// A Do that has lost its lock closes its connection in the background.
	time.Sleep(time.Second)
	synctest.Wait()
	w.checkNothingKept()
	return w
}

func (w *world) cutOff(p *pool, o *outage) {
	time.Sleep(o.start)
	w.change(func() { p.outage, p.restored = o, make(chan struct{}) })
	time.Sleep(o.length)
	w.change(func() {
		close(p.restored)
		p.outage, w.outageEnded, w.lastEvent = nil, time.Now(), time.Now()
	})
}

// change makes one change to the world, and has the model look at the result.
func (w *world) change(f func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	f()
	w.observe()
}

func (w *world) note(c *call, what string, err error) {
	w.lastEvent = time.Now()
	w.history = append(w.history, event{time.Since(w.start), c.step, what, err})
}

func (w *world) fail(format string, args ...any) {
	if w.problem != "" {
		return
	}
	var b strings.Builder
	fmt.Fprintf(&b, format+", at %v\n", append(args, time.Since(w.start))...)
	for _, e := range w.history {
		fmt.Fprintf(&b, "%14v %v %s", e.at, e.step, e.what)
		if e.err != nil {
			fmt.Fprint(&b, ": ", e.err)
		}
		b.WriteByte('\n')
	}
	w.problem = b.String()
}

func (w *world) runAll(ctx context.Context, steps []*step, outer *call) {
	var wg sync.WaitGroup
	for _, s := range steps {
		wg.Go(func() { w.run(ctx, s, outer) })
	}
	wg.Wait()
}

func (w *world) run(ctx context.Context, s *step, outer *call) {
	time.Sleep(s.delay)
	if s.detached {
		ctx = w.root
	}
	c := &call{step: s, pool: w.pools[s.locker], outer: outer}
	ctx, cancel := context.WithCancel(context.WithValue(ctx, callKey{}, c))
	defer cancel()
	if s.cancel > 0 {
		defer time.AfterFunc(s.cancel, cancel).Stop()
	}
	if s.deadline > 0 {
		ctx, cancel = context.WithTimeout(ctx, s.deadline)
		defer cancel()
	}
	c.ctx = ctx
	w.change(func() { w.started(c) })
	err := w.call(ctx, c, func(ctx context.Context) error {
		w.change(func() { w.granted(c) })
		time.Sleep(s.work)
		w.runAll(ctx, s.body, c)
		w.change(func() { w.finished(c) })
		return nil
	})
	w.change(func() { w.returned(c, err) })
}

// call makes c's call, and runs hold if that succeeds.
func (w *world) call(ctx context.Context, c *call, hold func(context.Context) error) error {
	locker, mode := w.lockers[c.locker], txlock.Exclusive
	if c.shared {
		mode = txlock.Shared
	}
	keys := make([]txlock.Key, len(c.keys))
	for i, key := range c.keys {
		keys[i] = txlock.ID(key)
	}
	inTx := func(ctx context.Context, _ driver.OwnedTx) error { return hold(ctx) }
	switch c.kind {
	case transact:
		return adapter.Core.Transact(ctx, locker, keys, inTx, []txlock.TransactOption{mode, c.timeout, txlock.Limit(c.limit), txlock.MaxWaiters(c.maxWaiters)})
	case do:
		return locker.Do(ctx, keys[0], hold, mode, c.timeout, txlock.Limit(c.limit), txlock.MaxWaiters(c.maxWaiters))
	case claim:
		return adapter.Core.Claim(ctx, c.pool, driver.TxOptions{Dialect: lock.Postgres}, inTx)
	case session:
		var err error
		if c.session, err = locker.Session(ctx); err != nil {
			return err
		}
		return errors.Join(hold(ctx), c.session.Close())
	case sessionLock:
		s := c.connectionOwner().session
		if err := s.Lock(ctx, keys[0], mode, c.timeout); err != nil {
			return err
		}
		return errors.Join(hold(ctx), s.Unlock(ctx, keys[0]))
	case xactLock:
		if err := txlock.XactLockAll(ctx, sqldriver.Foreign{Tx: tx{conn: c.connection()}}, keys, mode, c.timeout); err != nil {
			return err
		}
		return hold(ctx)
	default:
		conn, err := c.pool.acquire(ctx)
		if err != nil {
			return err
		}
		defer tx{conn: conn}.Rollback(w.root, false)
		return hold(ctx)
	}
}
