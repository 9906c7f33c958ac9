package simulation_test

import (
	"context"
	"errors"
	"net"
	"strings"
	"sync"
	"time"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/internal/adapter"
	"github.com/txlock/txlock/internal/driver"
	"github.com/txlock/txlock/internal/lock"
	"github.com/txlock/txlock/lease"
)

// leaseRow is a lease table with one key. It answers the MySQL engine, because
// only there does a renewal have to wait for a guard.
type leaseRow struct {
	mu      sync.Mutex
	digest  string // "" once it is released
	fence   int64
	expires time.Time
	guard   chan struct{} // closed when the transaction that locks the row ends
}

// leasePool is one process's way to a leaseRow.
type leasePool struct {
	driver.Pool // no other method is called

	row   *leaseRow
	start time.Time

	// The row's mutex guards the rest.
	before, after func(verb string) (time.Duration, error) // what the network does to a statement, and to its answer
	arrivals      map[string][]time.Duration               // at the server, by verb
}

func newLeasePool(row *leaseRow) (*leasePool, *lease.Store) {
	p := &leasePool{row: row, start: time.Now(), arrivals: map[string][]time.Duration{}, before: instant, after: instant}
	return p, adapter.NewStore(p, []lease.StoreOption{lease.Dialect(txlock.MySQL), lease.TTL(ttl)})
}

func instant(string) (time.Duration, error) { return 0, nil }

func silent(string) (time.Duration, error) { return time.Hour, nil }

func reset(string) (time.Duration, error) {
	return 0, &net.OpError{Op: "read", Err: errors.New("connection reset")}
}

// only applies fault to the statements with that verb.
func only(verb string, fault func(string) (time.Duration, error)) func(string) (time.Duration, error) {
	return func(v string) (time.Duration, error) {
		if v == verb {
			return fault(v)
		}
		return 0, nil
	}
}

func (p *leasePool) locked(f func()) {
	p.row.mu.Lock()
	defer p.row.mu.Unlock()
	f()
}

func (p *leasePool) arrived(verb string) (times []time.Duration) {
	p.locked(func() { times = p.arrivals[verb] })
	return times
}

func (p *leasePool) Identity() any                                { return p }
func (p *leasePool) Limit() int                                   { return 0 }
func (p *leasePool) InUse() int                                   { return 0 }
func (p *leasePool) Acquire(context.Context) (driver.Conn, error) { return p, nil }
func (p *leasePool) Release(bool)                                 {}

// send carries a statement to the row, and its answer back.
func (p *leasePool) send(ctx context.Context, query string, run func(verb string)) error {
	verb, _ := between(query, "txlock:lease-", ":")
	cross := func(fault *func(string) (time.Duration, error)) (err error) {
		var delay time.Duration
		if p.locked(func() { delay, err = (*fault)(verb) }); delay == 0 {
			return err
		}
		select {
		case <-time.After(delay):
			return err
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	if err := cross(&p.before); err != nil {
		return err
	}
	var guard chan struct{}
	p.locked(func() { guard, p.arrivals[verb] = p.row.guard, append(p.arrivals[verb], time.Since(p.start)) })
	if guard != nil && verb != "" && waitsForRow(query) {
		select {
		case <-guard:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	p.locked(func() { run(verb) })
	return cross(&p.after)
}

func waitsForRow(query string) bool {
	return strings.Contains(query, "UPDATE") && !strings.Contains(query, "SKIP LOCKED")
}

func (r *leaseRow) live() bool { return r.digest != "" && time.Now().Before(r.expires) }

func (r *leaseRow) heldBy(digest, late any) bool {
	return r.digest == digest && (late.(bool) || r.live())
}

func (p *leasePool) ScanRow(ctx context.Context, s lock.Statement, dest ...any) error {
	r := p.row
	return p.send(ctx, s.SQL, func(string) {
		*dest[0].(*int64) = r.fence + 1 // 0 would say that there is no row.
		for i, answer := range []bool{r.digest == s.Args[0], r.digest != "", r.live()} {
			*dest[i+1].(*bool) = answer
		}
	})
}

func (p *leasePool) Exec(ctx context.Context, query string, args ...any) (rows int64, err error) {
	r := p.row
	fromNow := func(micros int64) time.Time { return time.Now().Add(time.Duration(micros) * time.Microsecond) }
	if len(args) == 4 && waitsForRow(query) {
		args = []any{args[1], args[2], args[3], args[0]}
	}
	err = p.send(ctx, query, func(verb string) {
		switch {
		case r.guard != nil:
		case verb == "take" && !r.live() && args[1] == r.fence+1:
			rows, r.digest, r.fence, r.expires = 1, args[4].(string), r.fence+1, fromNow(args[5].(int64))
		case verb == "extend" && r.heldBy(args[1], args[2]):
			rows, r.expires = 1, fromNow(args[3].(int64))
		case verb == "release" && r.heldBy(args[1], args[2]):
			rows, r.digest = 1, ""
		}
	})
	return rows, err
}

// guardFor locks the row for d, as a transaction that calls Guard does.
func (p *leasePool) guardFor(d time.Duration) {
	p.locked(func() { p.row.guard = make(chan struct{}) })
	time.Sleep(d)
	p.locked(func() {
		close(p.row.guard)
		p.row.guard = nil
	})
}
