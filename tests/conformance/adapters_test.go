// Package conformance_test holds the promises that every engine, driver and
// adapter keeps. Each is written once. Where an engine differs, the difference
// is declared and has an assertion of its own.
package conformance_test

import (
	"context"
	"database/sql"
	"slices"
	"testing"

	"github.com/jmoiron/sqlx"
	"github.com/stretchr/testify/require"
	gormmysql "gorm.io/driver/mysql"
	gormpostgres "gorm.io/driver/postgres"
	gormsqlite "gorm.io/driver/sqlite"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/gormlock"
	"github.com/txlock/txlock/internal/lock"
	"github.com/txlock/txlock/lease"
	"github.com/txlock/txlock/sqlxlock"
	"github.com/txlock/txlock/tests/testdb"
	"github.com/txlock/txlock/tests/wrapdriver"
)

// capabilities are the ways in which engines differ. docs/engines.md has the
// same table.
type capabilities struct {
	sharedOverlap   bool // shared holders coexist
	keysApart       bool // different keys are different locks
	snapshotAtBegin bool // REPEATABLE READ is refused even before a read
	losesUpdates    bool // without a lock; SQLite fails the second writer instead
	longLocks       bool // Do, Session and Locks
	needsMiddleware bool
}

var engines = map[lock.Dialect]capabilities{
	lock.Postgres: {sharedOverlap: true, keysApart: true, snapshotAtBegin: true, losesUpdates: true, longLocks: true},
	lock.MySQL:    {keysApart: true, losesUpdates: true, longLocks: true, needsMiddleware: true},
	lock.MariaDB:  {keysApart: true, losesUpdates: true, longLocks: true, needsMiddleware: true},
	lock.SQLite:   {},
}

// fullSizeTargets has one target for each engine.
var fullSizeTargets = []testdb.Target{testdb.PostgresPgx, testdb.MariaDB, testdb.MySQL, testdb.SQLiteMattn}

// workload returns how often to repeat a step. Long runs look for rare faults
// in an engine's locking, which drivers and adapters share, so one client of
// each engine gets the full number and the others a tenth.
func workload(full int, d *testdb.Database, firstAdapter bool) int {
	if firstAdapter && slices.Contains(fullSizeTargets, d.Target) {
		return full
	}
	return full / 10
}

// txOptions asks for level, except of ncruces's driver, which refuses the levels
// that the other SQLite drivers ignore.
func txOptions(d *testdb.Database, level sql.IsolationLevel) *sql.TxOptions {
	if d.Target == testdb.SQLiteNcruces {
		level = sql.LevelDefault
	}
	return &sql.TxOptions{Isolation: level}
}

// transaction is what the tests need of any driver's transaction.
type transaction interface {
	exec(ctx context.Context, statement string) error
	scan(ctx context.Context, query string, dest any) error
	forGuard() txlock.Tx
	Commit() error
	Rollback() error
}

type sqlTx struct{ txlock.Tx }

func (tx sqlTx) exec(ctx context.Context, statement string) error {
	_, err := tx.ExecContext(ctx, statement)
	return err
}

func (tx sqlTx) scan(ctx context.Context, query string, dest any) error {
	return tx.QueryRowContext(ctx, query).Scan(dest)
}

func (tx sqlTx) forGuard() txlock.Tx { return tx.Tx }

// xact is an adapter's transaction with that adapter's locking calls.
type xact struct {
	transaction

	with func(context.Context, txlock.Key, func() error, ...txlock.Option) error
	lock func(context.Context, txlock.Key, ...txlock.Option) error
	try  func(context.Context, txlock.Key, ...txlock.TryOption) (bool, error)
	all  func(context.Context, []txlock.Key, ...txlock.Option) error
}

type longLocker interface {
	Do(context.Context, txlock.Key, func(context.Context) error, ...txlock.DoOption) error
	Session(context.Context) (*txlock.Session, error)
	Locks(context.Context) ([]txlock.LockInfo, error)
	Holders(context.Context, txlock.Key) ([]txlock.LockInfo, error)
}

type work = func(context.Context, transaction) error

// client is one adapter on one database.
type client struct {
	longLocker
	capabilities

	adapter  string
	d        *testdb.Database
	db       *sql.DB // nil for native pgx
	wrapped  bool    // in the middleware
	inUse    func() int
	leases   *lease.Store
	witness  *testdb.Watcher
	beginTx  func(context.Context, *sql.TxOptions) (xact, error)
	transact func(context.Context, []txlock.Key, work, ...txlock.TransactOption) error
}

// begin returns a transaction that ends with the test at the latest.
func (c *client) begin(t *testing.T) xact {
	t.Helper()
	tx, err := c.beginTx(context.Background(), nil)
	require.NoError(t, err)
	t.Cleanup(func() { _ = tx.Rollback() })
	return tx
}

// adapter is one way to reach a database.
type adapter struct {
	name   string
	attach func(*testing.T, *client)
}

// adaptersOf returns the adapters that run on target. The database/sql adapter
// has only the middleware to tell it the dialect, and the others go without the
// middleware wherever it is optional.
func adaptersOf(target testdb.Target) []adapter {
	adapters := []adapter{
		{"sql", func(t *testing.T, c *client) { attachSQL(c.open(t, true, false)) }},
		{"sqlx", func(t *testing.T, c *client) { attachSqlx(c.open(t, false, false)) }},
		{"gorm", func(t *testing.T, c *client) { attachGORM(t, c.open(t, false, false)) }},
	}
	// Only PostgreSQL has another way to lock behind a wrapper, so one target of each other engine is enough.
	if target.Dialect == lock.Postgres || target == testdb.MariaDB || target == testdb.SQLites[0] {
		adapters = append(adapters, adapter{"wrapping-driver", func(t *testing.T, c *client) { attachSqlx(c.open(t, false, true)) }})
	}
	for _, mode := range execModes[target] {
		adapters = append(adapters, adapter{"pgx-" + mode, func(t *testing.T, c *client) { attachPgx(t, c, mode) }})
	}
	return adapters
}

// open gives c a database/sql pool.
func (c *client) open(t *testing.T, middleware, wrappingDriver bool) *client {
	connector := wrapdriver.Connector(t, c.d.Driver, c.d.DSN)
	if wrappingDriver {
		connector = wrapdriver.Wrap(connector)
	}
	if c.wrapped = middleware || c.needsMiddleware; c.wrapped {
		connector = txlock.Wrap(connector)
	}
	c.db = wrapdriver.Open(t, connector)
	c.db.SetMaxIdleConns(16)
	c.inUse = func() int { return c.db.Stats().InUse }
	c.leases = lease.New(c.db)
	return c
}

// conform runs test for every engine, driver and adapter, on a database with the
// table counter, whose row 1 has n = 0.
func conform(t *testing.T, test func(*testing.T, *client)) { conformOn(t, testdb.All, test) }

// conformWithPgpool adds Pgpool-II, whose connections are costly, for a test that
// depends on where statements go.
func conformWithPgpool(t *testing.T, test func(*testing.T, *client)) {
	conformOn(t, slices.Concat(testdb.All, testdb.Pgpools), test)
}

func conformOn(t *testing.T, targets []testdb.Target, test func(*testing.T, *client)) {
	testdb.EachInParallel(t, targets, func(t *testing.T, d *testdb.Database) {
		pool := d.Witness(t)
		d.Watch(t).Exec("CREATE TABLE counter (id int PRIMARY KEY, n int)", "INSERT INTO counter VALUES (1, 0)")
		d.AwaitReplay(t)
		for _, a := range adaptersOf(d.Target) {
			t.Run(a.name, func(t *testing.T) {
				c := &client{capabilities: engines[d.Dialect], adapter: a.name, d: d, witness: d.Watch(t)}
				c.witness.DB = pool
				c.witness.Exec("UPDATE counter SET n = 0")
				a.attach(t, c)
				test(t, c)
			})
		}
	})
}

// plainXact binds the calls of the core or of sqlxlock to tx.
func plainXact[T txlock.Tx, H any](tx T, handle H,
	with func(context.Context, T, txlock.Key, func(T) error, ...txlock.Option) error,
	one func(context.Context, H, txlock.Key, ...txlock.Option) error,
	try func(context.Context, H, txlock.Key, ...txlock.TryOption) (bool, error),
	all func(context.Context, H, []txlock.Key, ...txlock.Option) error,
) xact {
	return xact{
		transaction: sqlTx{tx},
		with: func(ctx context.Context, key txlock.Key, fn func() error, opts ...txlock.Option) error {
			return with(ctx, tx, key, func(T) error { return fn() }, opts...)
		},
		lock: func(ctx context.Context, key txlock.Key, opts ...txlock.Option) error {
			return one(ctx, handle, key, opts...)
		},
		try: func(ctx context.Context, key txlock.Key, opts ...txlock.TryOption) (bool, error) {
			return try(ctx, handle, key, opts...)
		},
		all: func(ctx context.Context, keys []txlock.Key, opts ...txlock.Option) error {
			return all(ctx, handle, keys, opts...)
		},
	}
}

func attachSQL(c *client) {
	locker := txlock.New(c.db)
	c.longLocker = locker
	c.beginTx = func(ctx context.Context, opts *sql.TxOptions) (xact, error) {
		tx, err := c.db.BeginTx(ctx, opts)
		return plainXact(tx, txlock.Tx(tx), txlock.WithXactLockContext, txlock.XactLock, txlock.TryXactLock, txlock.XactLockAll), err
	}
	c.transact = func(ctx context.Context, keys []txlock.Key, fn work, opts ...txlock.TransactOption) error {
		return locker.TransactAll(ctx, keys, func(ctx context.Context, tx *sql.Tx) error { return fn(ctx, sqlTx{tx}) }, opts...)
	}
}

func attachSqlx(c *client) {
	db := sqlx.NewDb(c.db, c.d.Driver)
	locker := sqlxlock.New(db)
	c.longLocker = locker
	c.beginTx = func(ctx context.Context, opts *sql.TxOptions) (xact, error) {
		tx, err := db.BeginTxx(ctx, opts)
		return plainXact(tx, tx, sqlxlock.WithXactLockContext, sqlxlock.XactLock, sqlxlock.TryXactLock, sqlxlock.XactLockAll), err
	}
	c.transact = func(ctx context.Context, keys []txlock.Key, fn work, opts ...txlock.TransactOption) error {
		return locker.TransactAll(ctx, keys, func(ctx context.Context, tx *sqlx.Tx) error { return fn(ctx, sqlTx{tx}) }, opts...)
	}
}

func openGORM(t *testing.T, d *testdb.Database, pool *sql.DB) *gorm.DB {
	t.Helper()
	dialector := map[lock.Dialect]gorm.Dialector{
		lock.Postgres: gormpostgres.New(gormpostgres.Config{Conn: pool}),
		lock.MySQL:    gormmysql.New(gormmysql.Config{Conn: pool}),
		lock.SQLite:   gormsqlite.New(gormsqlite.Config{Conn: pool}),
	}[d.Dialect.Family()]
	db, err := gorm.Open(dialector, &gorm.Config{Logger: logger.Discard})
	require.NoError(t, err)
	return db
}

func attachGORM(t *testing.T, c *client) {
	db := openGORM(t, c.d, c.db)
	locker := gormlock.New(db)
	c.longLocker = locker
	c.beginTx = func(ctx context.Context, opts *sql.TxOptions) (xact, error) {
		tx := db.WithContext(ctx).Begin(opts)
		inner, err := gormlock.Tx(tx)
		return xact{
			transaction: sqlTx{inner},
			with: func(ctx context.Context, key txlock.Key, fn func() error, opts ...txlock.Option) error {
				return gormlock.WithXactLock(tx.WithContext(ctx), key, func(*gorm.DB) error { return fn() }, opts...)
			},
			lock: func(ctx context.Context, key txlock.Key, opts ...txlock.Option) error {
				return gormlock.XactLock(tx.WithContext(ctx), key, opts...)
			},
			try: func(ctx context.Context, key txlock.Key, opts ...txlock.TryOption) (bool, error) {
				return gormlock.TryXactLock(tx.WithContext(ctx), key, opts...)
			},
			all: func(ctx context.Context, keys []txlock.Key, opts ...txlock.Option) error {
				return gormlock.XactLockAll(tx.WithContext(ctx), keys, opts...)
			},
		}, err
	}
	c.transact = func(ctx context.Context, keys []txlock.Key, fn work, opts ...txlock.TransactOption) error {
		return locker.TransactAll(ctx, keys, func(ctx context.Context, tx *gorm.DB) error {
			inner, err := gormlock.Tx(tx)
			if err != nil {
				return err
			}
			return fn(ctx, sqlTx{inner})
		}, opts...)
	}
}
