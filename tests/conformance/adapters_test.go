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
	"github.com/txlock/txlock/sqlxlock"
	"github.com/txlock/txlock/tests/testdb"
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

// xact is an adapter's transaction with that adapter's locking calls.
type xact struct {
	txlock.Tx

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

type work = func(context.Context, txlock.Tx) error

// client is one adapter on one database.
type client struct {
	longLocker
	capabilities

	adapter  string
	d        *testdb.Database
	db       *sql.DB
	wrapped  bool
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

// The database/sql adapter has only the middleware to tell it the dialect, and
// the others go without the middleware wherever it is optional.
var adapters = []struct {
	name    string
	wrapped bool
	attach  func(*testing.T, *client)
}{{"sql", true, attachSQL}, {"sqlx", false, attachSqlx}, {"gorm", false, attachGORM}}

// conform runs test for every engine, driver and adapter, on a database with
// the table counter, whose row 1 has n = 0.
func conform(t *testing.T, test func(*testing.T, *client)) {
	testdb.EachInParallel(t, testdb.All, func(t *testing.T, d *testdb.Database) {
		for _, a := range adapters {
			t.Run(a.name, func(t *testing.T) {
				c := &client{capabilities: engines[d.Dialect], adapter: a.name, d: d, witness: d.Watch(t)}
				c.witness.Exec("DROP TABLE IF EXISTS counter", "CREATE TABLE counter (id int PRIMARY KEY, n int)", "INSERT INTO counter VALUES (1, 0)")
				open := sql.Open
				if c.wrapped = a.wrapped || c.needsMiddleware; c.wrapped {
					open = txlock.Open
				}
				var err error
				c.db, err = open(d.Driver, d.DSN)
				require.NoError(t, err)
				t.Cleanup(func() { _ = c.db.Close() })
				c.db.SetMaxIdleConns(16)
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
		Tx: tx,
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

func attachSQL(_ *testing.T, c *client) {
	locker := txlock.New(c.db)
	c.longLocker = locker
	c.beginTx = func(ctx context.Context, opts *sql.TxOptions) (xact, error) {
		tx, err := c.db.BeginTx(ctx, opts)
		return plainXact(tx, txlock.Tx(tx), txlock.WithXactLockContext, txlock.XactLock, txlock.TryXactLock, txlock.XactLockAll), err
	}
	c.transact = func(ctx context.Context, keys []txlock.Key, fn work, opts ...txlock.TransactOption) error {
		return locker.TransactAll(ctx, keys, func(ctx context.Context, tx *sql.Tx) error { return fn(ctx, tx) }, opts...)
	}
}

func attachSqlx(_ *testing.T, c *client) {
	db := sqlx.NewDb(c.db, c.d.Driver)
	locker := sqlxlock.New(db)
	c.longLocker = locker
	c.beginTx = func(ctx context.Context, opts *sql.TxOptions) (xact, error) {
		tx, err := db.BeginTxx(ctx, opts)
		return plainXact(tx, tx, sqlxlock.WithXactLockContext, sqlxlock.XactLock, sqlxlock.TryXactLock, sqlxlock.XactLockAll), err
	}
	c.transact = func(ctx context.Context, keys []txlock.Key, fn work, opts ...txlock.TransactOption) error {
		return locker.TransactAll(ctx, keys, func(ctx context.Context, tx *sqlx.Tx) error { return fn(ctx, tx) }, opts...)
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
			Tx: inner,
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
			return fn(ctx, inner)
		}, opts...)
	}
}
