package production_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-sql-driver/mysql"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jmoiron/sqlx"
	"github.com/stretchr/testify/require"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/lease"
	"github.com/txlock/txlock/pgxlock"
	"github.com/txlock/txlock/sqlxlock"
	"github.com/txlock/txlock/tests/servers"
	"github.com/txlock/txlock/tests/testdb"
)

// movingAddress is a name that comes to stand for another server. Open
// connections stay where they are.
type movingAddress struct {
	driver driver.Driver
	dsn    atomic.Value
}

func (a *movingAddress) Driver() driver.Driver { return a.driver }

func (a *movingAddress) Connect(context.Context) (driver.Conn, error) {
	return a.driver.Open(a.dsn.Load().(string))
}

// stranded returns a pool whose only connection is to old, while its address leads to primary.
func stranded(t *testing.T, old, primary *testdb.Database) *sql.DB {
	t.Helper()
	address := &movingAddress{driver: old.Open(t).Driver()}
	address.dsn.Store(old.DSN)
	db := sql.OpenDB(txlock.Wrap(address))
	t.Cleanup(func() { db.Close() })
	require.NoError(t, db.Ping())
	address.dsn.Store(primary.DSN)
	return db
}

// asApplication returns d for a user whom read_only binds.
func asApplication(t *testing.T, d *testdb.Database) *testdb.Database {
	t.Helper()
	config, err := mysql.ParseDSN(d.DSN)
	require.NoError(t, err)
	config.User, config.Passwd = "app", ""
	run(t, d.Witness(t), "CREATE USER IF NOT EXISTS app@'127.0.0.1'", "GRANT ALL ON "+d.Name+".* TO app@'127.0.0.1'")
	application := *d
	application.DSN = config.FormatDSN()
	return &application
}

func turnReadOnly(t *testing.T, d *testdb.Database) {
	t.Helper()
	admin := d.Witness(t)
	run(t, admin, "SET GLOBAL read_only = ON")
	t.Cleanup(func() { run(t, admin, "SET GLOBAL read_only = OFF") })
}

// callsThatNeedThePrimary each succeed on a primary where token holds a lease on otherKey.
func callsThatNeedThePrimary(ctx context.Context, driverName, token string) map[string]func(*sql.DB) error {
	return map[string]func(*sql.DB) error{
		"Transact": func(db *sql.DB) error { return txlock.New(db).Transact(ctx, key, increment) },
		"Do":       func(db *sql.DB) error { return txlock.New(db).Do(ctx, key, idle) },
		"Session": func(db *sql.DB) error {
			session, err := txlock.New(db).Session(ctx)
			if err != nil {
				return err
			}
			defer session.Close()
			return session.Lock(ctx, key)
		},
		"Claim": func(db *sql.DB) error {
			_, err := sqlxlock.Claim(ctx, sqlx.NewDb(db, driverName), sqlxlock.Query{SQL: "SELECT id FROM counter LIMIT 1"}, func(*sqlx.Tx, []int) error { return nil })
			return err
		},
		"lease.Do": func(db *sql.DB) error {
			return lease.New(db).Do(ctx, key, func(context.Context, *lease.Lease) error { return nil })
		},
		"lease.Extend":  func(db *sql.DB) error { return lease.New(db).Extend(ctx, otherKey, token, time.Hour) },
		"lease.Migrate": func(db *sql.DB) error { return lease.New(db).Migrate(ctx) },
	}
}

func heldLease(t *testing.T, d *testdb.Database) (token string) {
	t.Helper()
	l, err := lease.New(d.Witness(t)).Lock(t.Context(), otherKey, lease.TTL(time.Hour))
	require.NoError(t, err)
	return l.Token
}

func TestMySQLSwitchoverFailsOneCall(t *testing.T) {
	testdb.Each(t, testdb.MySQLs, func(t *testing.T, primary *testdb.Database) {
		calls := callsThatNeedThePrimary(t.Context(), primary.Driver, heldLease(t, withTables(t, primary)))
		calls["XactLock"] = func(db *sql.DB) error {
			tx := begin(t, db, sql.LevelDefault)
			defer tx.Rollback()
			return txlock.XactLock(t.Context(), tx, key)
		}
		old := asApplication(t, withTables(t, private(t, primary.Target)))
		turnReadOnly(t, old)
		for name, call := range calls {
			t.Run(name, func(t *testing.T) {
				db := stranded(t, old, primary)
				require.ErrorIs(t, call(db), txlock.ErrReplica)
				require.NoError(t, call(db))

				// Here the driver drops a connection whose write is refused, and that call may be repeated.
				db = stranded(t, old.With("rejectReadOnly", "true"), primary)
				_ = call(db)
				require.NoError(t, call(db))
			})
		}
	})
}

func TestPostgresSwitchoverFailsOneCall(t *testing.T) {
	testdb.EachInParallel(t, []testdb.Target{testdb.PostgresPgx, testdb.PostgresPq}, func(t *testing.T, primary *testdb.Database) {
		calls := callsThatNeedThePrimary(t.Context(), primary.Driver, heldLease(t, withTables(t, primary)))
		old := primary.Standby(t)
		for name, call := range calls {
			db := stranded(t, old, primary)
			require.ErrorIs(t, call(db), txlock.ErrReplica, name)
			require.NoError(t, call(db), name)
		}
	})
}

func TestSwitchoverFailsOneCallOnNativePgx(t *testing.T) {
	t.Parallel()
	ctx, primary := t.Context(), withTables(t, testdb.New(t, testdb.PostgresPgx))
	old := primary.Standby(t)
	for name, call := range map[string]func(*pgxlock.Locker) error{
		"Transact": func(l *pgxlock.Locker) error {
			return l.Transact(ctx, key, func(context.Context, pgx.Tx) error { return nil })
		},
		"Do": func(l *pgxlock.Locker) error { return l.Do(ctx, key, idle) },
		"lease.Do": func(l *pgxlock.Locker) error {
			return l.Leases().Do(ctx, key, func(context.Context, *lease.Lease) error { return nil })
		},
	} {
		config, err := pgxpool.ParseConfig(primary.DSN)
		require.NoError(t, err)
		var moved atomic.Bool
		config.BeforeConnect = func(_ context.Context, c *pgx.ConnConfig) error {
			first, err := pgx.ParseConfig(old.DSN)
			if err == nil && !moved.Swap(true) {
				*c = *first
			}
			return err
		}
		pool, err := pgxpool.NewWithConfig(ctx, config)
		require.NoError(t, err)
		t.Cleanup(pool.Close)
		require.ErrorIs(t, call(pgxlock.New(pool)), txlock.ErrReplica, name)
		require.NoError(t, call(pgxlock.New(pool)), name)
	}
}

func TestDoLosesItsLockWhenItsServerTurnsReadOnly(t *testing.T) {
	for _, target := range testdb.MySQLs {
		t.Run(target.Name+"/while fn runs", func(t *testing.T) {
			d := private(t, target)
			err := txlock.New(wrapped(t, d)).Do(t.Context(), key, func(ctx context.Context) error {
				turnReadOnly(t, d)
				select {
				case <-ctx.Done():
				case <-time.After(2 * time.Second):
				}
				require.ErrorIs(t, context.Cause(ctx), txlock.ErrLockLost, "within the LossTimeout")
				return nil
			}, txlock.LossTimeout(2*time.Second))
			require.ErrorIs(t, err, txlock.ErrLockLost)
			require.ErrorContains(t, err, "read-only")
		})
		t.Run(target.Name+"/just before fn returns", func(t *testing.T) {
			d := private(t, target)
			err := txlock.New(wrapped(t, d)).Do(t.Context(), key, func(context.Context) error {
				turnReadOnly(t, d)
				return nil
			}, txlock.LossTimeout(time.Hour))
			require.ErrorIs(t, err, txlock.ErrLockLost)
		})
	}
}

func TestServerWithOnlyInnoDBReadOnlyIsAReplica(t *testing.T) {
	d := onDemand((*servers.Set).MariaDB, "--innodb-read-only").database(t, testdb.MariaDB)
	require.Zero(t, d.Watch(t).Int("SELECT @@global.read_only + 0"))
	ddl, err := lease.Schema(txlock.MariaDB, "")
	require.NoError(t, err)
	run(t, d.Witness(t), strings.Replace(ddl, "InnoDB", "Aria", 1)) // InnoDB cannot create it here.

	calls := callsThatNeedThePrimary(t.Context(), d.Driver, "token")
	for _, name := range []string{"Transact", "Do", "Session", "lease.Do", "lease.Extend"} {
		require.ErrorIs(t, calls[name](wrapped(t, d)), txlock.ErrReplica, name)
	}
	require.ErrorIs(t, txlock.XactLock(t.Context(), begin(t, wrapped(t, d), sql.LevelDefault), key), txlock.ErrReplica)
}
