package stacks_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/gormlock"
	"github.com/txlock/txlock/internal/lock"
	"github.com/txlock/txlock/tests/testdb"
	"github.com/txlock/txlock/tests/wrapdriver"
)

// A hand-written lock comes after whatever the application's BeginTx sends, and the
// middleware's can come before it. These tests show that nobody can tell.

// aboveMiddleware returns a pool whose wrapper sends statements at each BeginTx. With
// silentFirst it has served a call without them, and so passes for a tracer.
func aboveMiddleware(t *testing.T, d *testdb.Database, silentFirst bool, statements ...string) *sql.DB {
	t.Helper()
	afterBegin := make([]string, len(statements))
	db := wrapdriver.Open(t, layerings["inside"](wrapdriver.Connector(t, d.Driver, d.DSN), afterBegin))
	if silentFirst {
		require.NoError(t, txlock.New(db).Transact(t.Context(), key, nothing))
	}
	copy(afterBegin, statements)
	return db
}

func transactAt(t *testing.T, db *sql.DB, level sql.IsolationLevel) func(func(txlock.Tx) error) error {
	return func(fn func(txlock.Tx) error) error {
		return txlock.New(db).Transact(t.Context(), key, func(_ context.Context, tx *sql.Tx) error { return fn(tx) }, txlock.Isolation(level))
	}
}

func TestWrapperThatStartsAfreshDoesNotDropTheLock(t *testing.T) {
	restarts := [][]string{{"ROLLBACK AND CHAIN"}, {"COMMIT AND CHAIN"}, {"ROLLBACK", "BEGIN"}, {"BEGIN"}, {"SAVEPOINT w", "ROLLBACK TO SAVEPOINT w"}}
	testdb.EachInParallel(t, []testdb.Target{testdb.PostgresPgx, testdb.BouncerPq, testdb.PgpoolPgx}, func(t *testing.T, d *testdb.Database) {
		witness := withAccount(t, d)
		d.AwaitReplay(t)
		for _, statements := range restarts {
			// Each level has new pools, since what one learns would hide a fault of the other.
			for _, level := range []sql.IsolationLevel{sql.LevelDefault, sql.LevelRepeatableRead} {
				t.Run(fmt.Sprint(statements, level), func(t *testing.T) {
					checkTenant(t, witness, setup{}, false, transactAt(t, aboveMiddleware(t, d, true, statements...), level))
					for _, layer := range layerings {
						db := wrapdriver.Open(t, layer(wrapdriver.Connector(t, d.Driver, d.DSN), statements))
						checkTenant(t, witness, setup{}, false, transactAt(t, db, level))
					}
				})
			}
		}
	})
}

func TestWrapperMayResetAllBeforeItSetsItsTenant(t *testing.T) {
	testdb.EachInParallel(t, []testdb.Target{testdb.PostgresPgx, testdb.PostgresPq}, func(t *testing.T, d *testdb.Database) {
		db := aboveMiddleware(t, d, false, "RESET ALL", "SET LOCAL app.tenant = 'acme'", "SELECT 1")
		checkTenant(t, withAccount(t, d), setup{want: "acme"}, false, transactAt(t, db, sql.LevelRepeatableRead))
	})
}

func TestWrapperMayChooseAnotherLevelThanTheOption(t *testing.T) {
	d, witness := newPostgres(t)
	for _, layer := range layerings {
		db := wrapdriver.Open(t, layer(wrapdriver.Connector(t, d.Driver, d.DSN), []string{"SET TRANSACTION ISOLATION LEVEL REPEATABLE READ"}))
		checkTenant(t, witness, setup{}, false, transactAt(t, db, sql.LevelSerializable))
	}
}

func TestWrappersLockTimeoutEndsTheWait(t *testing.T) {
	d, witness := newPostgres(t)
	defer hold(t, witness)()
	for middleware, layer := range layerings {
		db := wrapdriver.Open(t, layer(wrapdriver.Connector(t, d.Driver, d.DSN), []string{"SET LOCAL lock_timeout = '5ms'"}))
		for _, level := range []sql.IsolationLevel{sql.LevelDefault, sql.LevelReadCommitted} {
			// A deadline would take the place of the setting.
			ctx, cancel := context.WithCancel(t.Context())
			time.AfterFunc(testdb.Patience, cancel)
			require.ErrorIs(t, txlock.New(db).Transact(ctx, key, nothing, txlock.Isolation(level)), txlock.ErrTimeout, middleware)
			cancel()
		}
	}
}

// In the other order it would deadlock with a transaction that locks by hand.
func TestWrappersOwnLockComesBeforeTheKey(t *testing.T) {
	d, witness := newPostgres(t)
	const tenantLock = "SELECT pg_advisory_xact_lock(777)"
	locker := txlock.New(aboveMiddleware(t, d, false, tenantLock))
	for range 2 {
		byHand, err := witness.DB.BeginTx(t.Context(), nil)
		require.NoError(t, err)
		_, err = byHand.Exec(tenantLock)
		require.NoError(t, err)
		result := make(chan error, 1)
		go func() { result <- locker.Transact(t.Context(), key, nothing) }()
		witness.AwaitWaiters(1)
		require.False(t, witness.Held(key))
		require.NoError(t, errors.Join(byHand.Commit(), <-result))
	}
}

func TestCallKeepsItsTenantWhileAnotherLearnsTheDefaultLevel(t *testing.T) {
	d, witness := newPostgres(t)
	db := withMiddleware(t, d.With("default_transaction_isolation", "repeatable read"))
	tenantOf := func(afterBegin ...string) (tenant string, err error) {
		locker := gormlock.New(openGORM(t, d, tenantPool{db, append(afterBegin, "SET LOCAL app.tenant = 'acme'")}, gorm.Config{}))
		err = locker.Transact(t.Context(), txlock.ID(int64(len(afterBegin))), func(_ context.Context, tx *gorm.DB) error { return tx.Raw(seen).Scan(&tenant).Error })
		return tenant, err
	}
	release, result := hold(t, witness), make(chan string, 1)
	go func() { result <- fmt.Sprint(tenantOf("SELECT pg_advisory_xact_lock(" + testdb.Args(key) + ")")) }()
	witness.AwaitWaiters(1)
	want := fmt.Sprint("acme", nil)
	require.Equal(t, want, fmt.Sprint(tenantOf()))
	release()
	require.Equal(t, want, <-result)
}

func TestTracerOutsideTheMiddlewareCostsNoRoundTrip(t *testing.T) {
	testdb.EachInParallel(t, []testdb.Target{testdb.PostgresPq, testdb.MariaDB}, func(t *testing.T, d *testdb.Database) {
		withAccount(t, d)
		d, proxy := d.Proxied(t)
		locker, fewest := txlock.New(aboveMiddleware(t, d, false), txlock.Direct), int64(100)
		for range 4 {
			before := proxy.Requests()
			require.NoError(t, locker.Transact(t.Context(), key, increment))
			fewest = min(fewest, proxy.Requests()-before)
		}
		require.EqualValues(t, 3, fewest)
	})
}

func TestLockBelongsToTheDatabaseThatTheWrapperChooses(t *testing.T) {
	testdb.EachInParallel(t, testdb.MySQLs, func(t *testing.T, d *testdb.Database) {
		tenant := testdb.New(t, d.Target)
		witness := tenant.Watch(t)
		for _, silentFirst := range []bool{false, true} {
			for _, opts := range [][]txlock.LockerOption{nil, {txlock.Direct}} {
				db := aboveMiddleware(t, d.With("multiStatements", "true"), silentFirst, "USE "+tenant.Name)
				require.NoError(t, txlock.New(db, opts...).Transact(t.Context(), key, func(context.Context, *sql.Tx) error {
					require.True(t, witness.Held(key))
					return nil
				}))
				witness.AwaitFree(key)
				d.Watch(t).AwaitFree(key)
			}
		}
	})
}

func TestReadInAWrappersBeginTxIsNamedAsTheCause(t *testing.T) {
	testdb.EachInParallel(t, testdb.MySQLs, func(t *testing.T, d *testdb.Database) {
		withAccount(t, d)
		err := txlock.New(aboveMiddleware(t, d, false, readBalance)).Transact(t.Context(), key, nothing)
		require.ErrorIs(t, err, txlock.ErrStaleSnapshot)
		require.ErrorContains(t, err, "BeginTx")
	})
}

func TestWrappersBusyTimeoutHoldsInFn(t *testing.T) {
	testdb.EachInParallel(t, testdb.SQLites, func(t *testing.T, d *testdb.Database) {
		var millis int
		locker := txlock.New(aboveMiddleware(t, d, false, "PRAGMA busy_timeout = 31000"))
		require.NoError(t, locker.Transact(t.Context(), key, func(ctx context.Context, tx *sql.Tx) error {
			return tx.QueryRowContext(ctx, "PRAGMA busy_timeout").Scan(&millis)
		}))
		require.Equal(t, 31000, millis)
	})
}

// lazyConnector sets a transaction up just before its first statement, with that
// statement's context.
type lazyConnector struct {
	driver.Connector

	setUp string
}

type beginnerAndExecer interface {
	driver.Conn
	driver.ConnBeginTx
	driver.ExecerContext
}

type lazyConn struct {
	beginnerAndExecer

	setUp string
	due   bool
}

func (c lazyConnector) Connect(ctx context.Context) (driver.Conn, error) {
	conn, err := c.Connector.Connect(ctx)
	if err != nil {
		return nil, err
	}
	return &lazyConn{beginnerAndExecer: conn.(beginnerAndExecer), setUp: c.setUp}, nil
}

func (c *lazyConn) BeginTx(ctx context.Context, opts driver.TxOptions) (driver.Tx, error) {
	c.due = true
	return c.beginnerAndExecer.BeginTx(ctx, opts)
}

func (c *lazyConn) ExecContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Result, error) {
	if c.due {
		c.due = false
		if _, err := c.beginnerAndExecer.ExecContext(ctx, c.setUp, nil); err != nil {
			return nil, err
		}
	}
	return c.beginnerAndExecer.ExecContext(ctx, query, args)
}

func TestMiddlewarePassesOnWhatAWrapperSendsWithTheLocksContext(t *testing.T) {
	testdb.EachInParallel(t, testdb.Direct, func(t *testing.T, d *testdb.Database) {
		set, get := "SET LOCAL app.tenant = 'acme'", seen
		if d.Dialect != lock.Postgres {
			set, get = "SET @tenant = 'acme'", "SELECT coalesce(@tenant, '')"
		}
		db := wrapdriver.Open(t, lazyConnector{txlock.Wrap(wrapdriver.Connector(t, d.Driver, d.DSN)), set})
		db.SetMaxIdleConns(0)
		witness := d.Watch(t)
		check := func(tx txlock.Tx) error {
			var tenant string
			require.NoError(t, tx.QueryRowContext(t.Context(), get).Scan(&tenant))
			require.Equal(t, "acme", tenant)
			require.True(t, witness.Held(key))
			return nil
		}
		for _, level := range []sql.IsolationLevel{sql.LevelDefault, sql.LevelDefault, sql.LevelRepeatableRead} {
			require.NoError(t, transactAt(t, db, level)(check))
		}
		tx, err := db.BeginTx(t.Context(), nil)
		require.NoError(t, err)
		require.NoError(t, errors.Join(txlock.XactLock(t.Context(), tx, key), check(tx), tx.Commit()))
	})
}
