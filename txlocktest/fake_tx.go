package txlocktest

import (
	"context"
	"database/sql/driver"
	"sync"

	"github.com/txlock/txlock/internal/sqldriver"
)

// fakeTx is a transaction of [Fake].
//
// The mock sees Transact's BEGIN only once the key is granted. So it sees the
// transactions on one key one after the other, and none of the scheduler's
// repeated attempts.
type fakeTx struct {
	conn   *fakeConn
	ctx    context.Context //nolint:containedctx // BeginTx's, for the BEGIN that comes later.
	opts   driver.TxOptions
	inner  driver.Tx // nil until the mock has seen the BEGIN
	gaveUp bool      // its latest lock failed for good
}

func (c *fakeConn) BeginTx(ctx context.Context, opts driver.TxOptions) (driver.Tx, error) {
	tx := &fakeTx{conn: c, ctx: ctx, opts: opts}
	if !sqldriver.BegunByLibrary(ctx) {
		if err := tx.begin(); err != nil {
			return nil, err
		}
	}
	c.tx = tx
	return tx, nil
}

// begin shows the mock the BEGIN, if there is one that it has not seen.
func (t *fakeTx) begin() (err error) {
	if t == nil || t.inner != nil {
		return nil
	}
	if t.inner = t.conn.begins.take(); t.inner == nil {
		t.inner, err = t.conn.sqlmockConn.BeginTx(t.ctx, t.opts)
	}
	return err
}

func (t *fakeTx) Commit() error {
	defer t.end()
	if err := t.begin(); err != nil {
		return err
	}
	return t.inner.Commit()
}

func (t *fakeTx) Rollback() error {
	defer t.end()
	if t.inner != nil {
		return t.inner.Rollback()
	}
	// The test may or may not expect the BEGIN and ROLLBACK of a Transact that
	// gave up. A BEGIN with no ROLLBACK after it was meant for the next transaction.
	if t.gaveUp && t.begin() == nil && t.inner.Rollback() != nil {
		t.conn.begins.putBack(t.inner)
	}
	return nil
}

func (t *fakeTx) end() {
	t.conn.tx = nil
	t.conn.locks.release(func(h *hold) bool { return h.owner == t.conn && h.xact })
}

// mockBegins keeps the ExpectBegins that the mock has counted as met, but that no
// transaction has used.
type mockBegins struct {
	mu     sync.Mutex
	unused []driver.Tx
}

func (b *mockBegins) putBack(tx driver.Tx) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.unused = append(b.unused, tx)
}

func (b *mockBegins) take() (tx driver.Tx) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.unused) > 0 {
		tx, b.unused = b.unused[0], b.unused[1:]
	}
	return tx
}
