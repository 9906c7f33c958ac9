package simulation_test

import (
	"context"
	"database/sql"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/txlock/txlock/internal/driver"
	"github.com/txlock/txlock/internal/engine/postgres"
	"github.com/txlock/txlock/internal/lock"
)

// conn is a session on the server. It understands as much of the PostgreSQL
// engine's SQL as takes, waits for and drops locks.
type conn struct {
	driver.Lister // no other method is called

	pool      *pool
	owner     *call
	requests  []*request // held or awaited, oldest first
	savepoint int        // how many requests are older than it
	closed    bool
}

type lockTimeoutError struct{}

func (lockTimeoutError) Error() string    { return "canceling statement due to lock timeout" }
func (lockTimeoutError) SQLState() string { return "55P03" }

// Exec takes one trip to the server and one back. Like a real driver, it closes
// the connection if ctx ends on the way.
func (c *conn) Exec(ctx context.Context, query string, _ ...any) (rows int64, err error) {
	w := c.pool.world
	s := parse(query)
	if s.waits && s.timeout > 0 {
		w.change(func() { c.pool.toldBusy[s.keys[0]] = time.Now().Add(s.timeout) })
	}
	if err := c.travel(ctx); err != nil {
		return 0, err
	}
	var refused int64
	w.change(func() { rows, refused = c.run(s) })
	if s.waits {
		refused, err = s.keys[0], c.wait(ctx, s)
	}
	if err := c.travel(ctx); err != nil {
		return 0, err
	}
	if refused != 0 {
		w.change(func() { c.pool.toldBusy[refused] = time.Now() })
	}
	return rows, err
}

// ScanRow answers the engine's question about the session's own timeouts: it has none.
func (c *conn) ScanRow(ctx context.Context, _ lock.Statement, dest ...any) error {
	*dest[0].(*sql.NullInt64) = sql.NullInt64{}
	return c.travel(ctx)
}

func (c *conn) travel(ctx context.Context) error {
	if c.closed {
		return io.ErrUnexpectedEOF
	}
	err := c.pool.travel(ctx)
	if err != nil {
		c.pool.world.change(c.close)
	}
	return err
}

func (c *conn) close() {
	c.closed = true
	c.dropAfter(0)
}

func (c *conn) dropAfter(n int) {
	for _, r := range c.requests[n:] {
		c.pool.world.server.drop(r)
	}
	c.requests = c.requests[:n]
}

// statement is what a query asks of the lock table.
type statement struct {
	text         string
	keys         []int64
	shared       bool
	tries, waits bool
	timeout      time.Duration // 0 for none
}

func parse(query string) statement {
	s := statement{text: query}
	list, ok := between(query, "'{", "}'")
	for _, opening := range [...]string{"lock('", "lock_shared('"} {
		if !ok {
			list, ok = between(query, opening, "'")
		}
	}
	if !ok {
		return s
	}
	for key := range strings.SplitSeq(list, ",") {
		s.keys = append(s.keys, number(key))
	}
	s.shared = strings.Contains(query, "lock_shared(")
	s.waits = strings.Contains(query, "pg_advisory_xact_lock") || strings.Contains(query, "pg_advisory_lock")
	s.tries = !s.waits && strings.Contains(query, "pg_try_advisory")
	if millis, ok := between(query, "greatest(1, ", " "); ok {
		s.timeout = time.Duration(number(millis)) * time.Millisecond
	}
	return s
}

func between(s, opening, closing string) (string, bool) {
	_, s, ok := strings.Cut(s, opening)
	s, _, _ = strings.Cut(s, closing)
	return s, ok
}

func number(s string) int64 {
	n, err := strconv.ParseInt(s, 10, 64)
	if err != nil {
		panic("the fake server has misread a statement: " + err.Error())
	}
	return n
}

// run returns the row count of all but a wait, and the key that was busy, if any.
func (c *conn) run(s statement) (rows, refused int64) {
	switch {
	case s.tries && strings.Contains(s.text, "8 * i - 7"): // the first free slot
		for i, key := range s.keys {
			if c.try(key, false) {
				return int64(8*i + 1), 0
			}
		}
		return 0, s.keys[0]
	case s.tries:
		for i, key := range s.keys {
			if !c.try(key, s.shared) {
				return int64(8 * i), key
			}
		}
		return 1, 0
	case strings.HasPrefix(s.text, "SAVEPOINT"):
		c.savepoint = len(c.requests)
	case strings.HasPrefix(s.text, "ROLLBACK TO"):
		c.dropAfter(c.savepoint)
	case strings.HasPrefix(s.text, "ROLLBACK"), s.text == "COMMIT", strings.Contains(s.text, "pg_advisory_unlock_all"):
		c.dropAfter(0)
	case strings.Contains(s.text, "pg_advisory_unlock"):
		if i := slices.IndexFunc(c.requests, func(r *request) bool { return r.key == s.keys[0] }); i >= 0 {
			c.pool.world.server.drop(c.requests[i])
			c.requests = slices.Delete(c.requests, i, i+1)
			return 1, 0
		}
	}
	return 0, 0
}

func (c *conn) try(key int64, shared bool) bool {
	r := &request{conn: c, key: key, shared: shared}
	if !c.pool.world.server.try(r) {
		return false
	}
	c.requests = append(c.requests, r)
	return true
}

func (c *conn) wait(ctx context.Context, s statement) error {
	w := c.pool.world
	var expiry <-chan time.Time
	if s.timeout > 0 {
		expiry = time.After(s.timeout)
	}
	for _, key := range s.keys {
		var r *request
		w.change(func() {
			if !c.try(key, s.shared) {
				r = &request{conn: c, key: key, shared: s.shared}
				w.server.enqueue(r)
				c.requests = append(c.requests, r)
			}
		})
		if r == nil {
			continue
		}
		select {
		case <-r.granted:
		case <-ctx.Done():
			return ctx.Err()
		case <-expiry:
			w.change(func() { c.dropAfter(len(c.requests) - 1) })
			return lockTimeoutError{}
		}
	}
	return nil
}

// Release implements [driver.Conn].
func (c *conn) Release(discard bool) {
	c.pool.world.change(func() {
		if !discard && len(c.requests) > 0 {
			c.pool.world.fail("nothing kept: %v put a connection back with key %d on it", c.owner, c.requests[0].key)
		}
		c.close()
		c.pool.put(c)
	})
}

// tx is a transaction on conn, whether the library or the application began it.
type tx struct {
	driver.Tx // no other method is called

	conn *conn
}

func (t tx) Handle() any { return t }

func (t tx) Commit(ctx context.Context) error {
	ctx, stop := lock.WithGrace(ctx)
	defer stop()
	_, err := t.conn.Exec(ctx, "COMMIT")
	t.conn.Release(err != nil)
	return err
}

func (t tx) Rollback(ctx context.Context, _ bool) {
	ctx, stop := lock.WithGrace(ctx)
	defer stop()
	_, err := t.conn.Exec(ctx, "ROLLBACK")
	t.conn.Release(err != nil)
}

func (t tx) Exec(ctx context.Context, query string, _ ...any) (int64, error) {
	return t.conn.Exec(ctx, query)
}

// Lock leaves all waiting to the engine's second statement, so that the fake
// need not know the first one's many forms.
func (t tx) Lock(ctx context.Context, req lock.Request) (err error) {
	var rows int64
	if len(req.IDs) == 1 {
		rows, err = t.conn.Exec(ctx, postgres.InlineAttempt(lock.Request{IDs: req.IDs, Shared: req.Shared, Owned: true}))
	}
	return postgres.Lock(ctx, t.conn, req, rows, err)
}
