package sqldriver

import (
	"context"
	"database/sql"

	"github.com/txlock/txlock/internal/driver"
	"github.com/txlock/txlock/internal/engine"
	"github.com/txlock/txlock/internal/engine/postgres"
	"github.com/txlock/txlock/internal/engine/sqlite"
	"github.com/txlock/txlock/internal/lock"
)

// Opener is an adapter's way to begin. It takes a connection, and returns what
// begins a transaction on it. If the application's own BeginTx chooses the
// connection, conn is nil.
type Opener func(wait context.Context) (conn *sql.Conn, begin BeginFunc, err error)

// BeginFunc returns a transaction, and the handle that the application's function
// gets for it.
type BeginFunc func(context.Context, *sql.TxOptions) (tx Transaction, handle any, err error)

// Transaction is a *sql.Tx, or the application's wrapper of one.
type Transaction interface {
	Handle
	Commit() error
	Rollback() error
}

// Plain returns the Opener that begins a *sql.Tx on a connection of db.
func Plain(db *sql.DB, handle func(*sql.Tx) any) Opener {
	return func(wait context.Context) (*sql.Conn, BeginFunc, error) {
		conn, err := db.Conn(wait)
		return conn, func(ctx context.Context, opts *sql.TxOptions) (Transaction, any, error) {
			tx, err := conn.BeginTx(ctx, opts)
			if err != nil {
				return nil, nil, err
			}
			return tx, handle(tx), nil
		}, err
	}
}

// Begin implements [driver.Beginner].
func (p *Pool) Begin(wait, ctx context.Context, opts driver.TxOptions) (driver.OwnedTx, error) {
	conn, begin, err := p.opener(wait)
	if err != nil {
		return nil, err
	}
	t := &ownedTx{pool: p, conn: conn, beginTx: begin, opts: opts, cancel: func() {}}
	switch {
	case opts.Request == nil:
		_, err = t.begin(wait, ctx, nil)
	case opts.Dialect == lock.Postgres:
		err = t.beginOnPostgres(wait, ctx, *opts.Request)
	case opts.Dialect == lock.SQLite:
		err = t.beginOnSQLite(wait, ctx, *opts.Request)
	default:
		var locked bool
		if locked, err = t.begin(wait, ctx, nil); err == nil && !locked {
			err = t.locks().Lock(ctx, *opts.Request)
		}
	}
	if err != nil {
		return nil, t.abandon(engine.CheckDialect(opts.Dialect, err))
	}
	return t, nil
}

// locks returns the transaction for the library's own statements.
func (t *ownedTx) locks() *handleTx {
	tx, _ := TxOf(t.tx, t.opts.Dialect).(*handleTx)
	tx.proof = max(tx.proof, wrapsTx) // It has just been begun.
	return tx
}

// begin calls the application's BeginTx. If the middleware takes req's locks in
// the course of that, it reports true.
func (t *ownedTx) begin(wait, ctx context.Context, req *lock.Request) (locked bool, err error) {
	// database/sql rolls back as soon as BeginTx's context ends, even under a
	// running fn. So the transaction gets one that only the library ends.
	t.cancel()
	lifetime, cancel := ctx, func() {}
	if ctx.Done() != nil || t.conn == nil {
		lifetime, cancel = context.WithCancel(context.WithoutCancel(ctx))
	}
	t.cancel = cancel
	untieWait := func() bool { return true }
	if t.conn == nil {
		untieWait = context.AfterFunc(wait, cancel)
	}
	untie := context.AfterFunc(ctx, cancel)
	wrapped, facts := !t.onPlainDriver(), &t.pool.wrapper
	if wrapped && !t.mayLockBeforeWrapper() {
		req, t.opts.Direct = nil, false
	}
	c := &call{Context: lifetime, begin: &beginCall{request: req, statements: ctx, reached: func() {
		t.followed = true
		untieWait()
	}}}
	if t.opts.Direct && t.opts.Dialect.Family() == lock.MySQL {
		c.begin.direct = t.opts.Request
	}
	t.tx, t.handle, err = t.beginTx(c, &t.opts.TxOptions)
	interrupted := !untie()
	waitEnded := !untieWait() && !t.followed
	switch {
	case c.err != nil:
		return false, c.err
	case waitEnded && !interrupted:
		return false, wait.Err()
	case interrupted:
		return false, lock.Broken(ctx.Err())
	case c.answered && postgres.RefusedAfterQuery(err):
		return false, t.lockApart(ctx) // The wrapper went on to SET TRANSACTION.
	case err == nil && wrapped && c.answered:
		err = t.checkLocks(ctx, c.begin)
		return err == nil, err
	case err == nil && wrapped && c.begin.conn != nil:
		facts.observe(c.begin.sentSQL())
		t.middlewareCanLock = c.begin.conn.plainPostgres && !facts.locksApart.Load()
		return false, nil
	case err == nil:
		return c.answered, nil
	}
	if err = postgres.ExplainBegin(err); lock.FailureOf(err) != nil {
		return false, err
	}
	if f, _ := engine.Classify(err); f != nil {
		return false, f
	}
	return false, lock.Broken(err)
}

// beginOnSQLite also keeps a read-only transaction from writing. The drivers
// either ignore that option, or refuse the write lock too.
func (t *ownedTx) beginOnSQLite(wait, ctx context.Context, req lock.Request) error {
	readOnly := t.opts.ReadOnly
	t.opts.ReadOnly = false
	// SQLite is always serializable, and ncruces's driver refuses a weaker level.
	if t.opts.Isolation < sql.LevelSerializable {
		t.opts.Isolation = sql.LevelDefault
	}
	begin := func() error {
		_, err := t.begin(wait, ctx, nil)
		return err
	}
	var err error
	if t.conn != nil && !isMock(t.pool.db.Driver()) {
		err = sqlite.Begin(ctx, querier{t.conn}, req, !t.onPlainDriver(), begin)
	}
	if t.tx == nil && (err == nil || TurnedAwayByMock(err)) {
		err = begin()
	}
	if err == nil {
		err = t.locks().Lock(ctx, req)
	}
	if err == nil && readOnly {
		if t.restore, err = sqlite.ForbidWrites(ctx, t.locks()); TurnedAwayByMock(err) {
			return nil
		}
	}
	return err
}
