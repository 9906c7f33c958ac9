package stacks_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"reflect"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	gormmysql "gorm.io/driver/mysql"
	"gorm.io/driver/postgres"
	gormsqlite "gorm.io/driver/sqlite"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"
	"gorm.io/plugin/dbresolver"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/gormlock"
	"github.com/txlock/txlock/internal/lock"
	"github.com/txlock/txlock/tests/testdb"
	"github.com/txlock/txlock/tests/wrapdriver"
)

type Account struct{ ID, Balance int64 }

func openGORM(t *testing.T, d *testdb.Database, pool gorm.ConnPool, config gorm.Config) *gorm.DB {
	t.Helper()
	config.Logger = logger.Discard
	db, err := gorm.Open(map[lock.Dialect]gorm.Dialector{
		lock.Postgres: postgres.New(postgres.Config{Conn: pool}),
		lock.MySQL:    gormmysql.New(gormmysql.Config{Conn: pool}),
		lock.SQLite:   gormsqlite.New(gormsqlite.Config{Conn: pool}),
	}[d.Dialect.Family()], &config)
	require.NoError(t, err)
	return db
}

func withMiddleware(t *testing.T, d *testdb.Database) *sql.DB {
	t.Helper()
	return wrapdriver.Open(t, txlock.Wrap(wrapdriver.Connector(t, d.Driver, d.DSN)))
}

// tenantPool is a gorm.ConnPool that runs statements at the start of each transaction.
type tenantPool struct {
	*sql.DB

	afterBegin []string
}

func (p tenantPool) GetDBConn() (*sql.DB, error) { return p.DB, nil }

func (p tenantPool) BeginTx(ctx context.Context, opts *sql.TxOptions) (gorm.ConnPool, error) {
	tx, err := p.DB.BeginTx(ctx, opts)
	if err != nil {
		return nil, err
	}
	for _, statement := range p.afterBegin {
		if _, err := tx.ExecContext(ctx, statement); err != nil {
			return nil, errors.Join(err, tx.Rollback())
		}
	}
	return tx, nil
}

func TestTransactKeepsWhatAGORMPoolSetsUp(t *testing.T) {
	targets := []testdb.Target{testdb.PostgresPgx, testdb.BouncerPq}
	eachDefaultLevel(t, targets, func(t *testing.T, d *testdb.Database, witness *testdb.Watcher, levels map[sql.IsolationLevel]bool) {
		for middleware, pool := range map[bool]*sql.DB{true: withMiddleware(t, d), false: d.Open(t)} {
			for name, s := range setups {
				t.Run(fmt.Sprint("middleware ", middleware, "/", name), func(t *testing.T) {
					locker := gormlock.New(openGORM(t, d, tenantPool{pool, s.statements}, gorm.Config{}))
					for level, snapshot := range levels {
						checkTenant(t, witness, s, snapshot && s.local && !middleware, func(fn func(txlock.Tx) error) error {
							return locker.Transact(t.Context(), key, func(_ context.Context, tx *gorm.DB) error {
								inner, err := gormlock.Tx(tx)
								return errors.Join(err, fn(inner))
							}, txlock.Isolation(level))
						})
					}
				})
			}
		}
	})
}

func TestTransactAndClaimReadTheTenantsOwnRows(t *testing.T) {
	d, witness := newPostgres(t)
	witness.Exec("CREATE SCHEMA acme", "CREATE TABLE acme.accounts AS SELECT 1::int8 AS id, 77::int8 AS balance")
	want := []Account{{1, 77}}
	for _, prepare := range []bool{false, true} {
		for _, pool := range []*sql.DB{d.Open(t), withMiddleware(t, d)} {
			db := openGORM(t, d, tenantPool{pool, []string{"SET LOCAL search_path = acme"}}, gorm.Config{PrepareStmt: prepare})
			var found, claimed []Account
			find := func(_ context.Context, tx *gorm.DB) error { return tx.Find(&found).Error }
			require.NoError(t, gormlock.New(db).Transact(t.Context(), key, find))
			require.Equal(t, want, found)
			_, err := gormlock.Claim(db, 5, func(_ *gorm.DB, rows []Account) error {
				claimed = rows
				return nil
			})
			require.NoError(t, err)
			require.Equal(t, want, claimed)

			commit := hold(t, witness)
			require.ErrorIs(t, gormlock.New(db).Transact(t.Context(), key, find, txlock.Timeout(5*time.Millisecond)), txlock.ErrTimeout)
			commit()
		}
	}
}

func TestGORMPoolsOwnBeginWorksOnEveryEngine(t *testing.T) {
	testdb.EachInParallel(t, append([]testdb.Target{testdb.MariaDB}, testdb.SQLites...), func(t *testing.T, d *testdb.Database) {
		witness := withAccount(t, d)
		db := openGORM(t, d, tenantPool{withMiddleware(t, d), []string{addOne}}, gorm.Config{})
		require.NoError(t, gormlock.New(db).Transact(t.Context(), key, func(context.Context, *gorm.DB) error {
			require.True(t, witness.Held(key))
			return nil
		}))
		require.Equal(t, 1, witness.Int(readBalance))
		require.False(t, witness.Held(key))
	})
}

func TestGORMsTransactionTimeoutLimitsTransactAndClaim(t *testing.T) {
	d, witness := newPostgres(t)
	pool := d.Open(t)
	require.NoError(t, pool.Ping())
	db := openGORM(t, d, pool, gorm.Config{DefaultTransactionTimeout: 300 * time.Millisecond})
	outlast := func(tx *gorm.DB) error {
		err := tx.Exec(addOne).Error
		<-tx.Statement.Context.Done()
		return err
	}
	transact := func() error {
		return gormlock.New(db).Transact(t.Context(), key, func(_ context.Context, tx *gorm.DB) error { return outlast(tx) })
	}
	require.ErrorIs(t, transact(), context.DeadlineExceeded)
	_, err := gormlock.Claim(db, 1, func(tx *gorm.DB, _ []Account) error { return outlast(tx) })
	require.ErrorIs(t, err, context.DeadlineExceeded)
	require.Zero(t, witness.Int(readBalance))

	defer hold(t, witness)()
	require.ErrorIs(t, transact(), txlock.ErrTimeout)
}

func TestGORMsContextTimeoutLimitsTheWait(t *testing.T) {
	var config gorm.Config
	field := reflect.ValueOf(&config).Elem().FieldByName("DefaultContextTimeout")
	if !field.IsValid() {
		t.Skip("this GORM has no DefaultContextTimeout")
	}
	field.SetInt(int64(100 * time.Millisecond))
	d, witness := newPostgres(t)
	db := openGORM(t, d, d.Open(t), config)
	defer hold(t, witness)()
	require.ErrorIs(t, gormlock.New(db).Transact(t.Context(), key, func(context.Context, *gorm.DB) error { return nil }), txlock.ErrTimeout)
	require.ErrorIs(t, db.Transaction(func(tx *gorm.DB) error { return gormlock.XactLock(tx, key) }), txlock.ErrTimeout)
}

func TestClaimGoesWhereDBResolverSendsTheModel(t *testing.T) {
	first, firstWitness := newPostgres(t)
	firstWitness.Exec("DELETE FROM accounts")
	second := testdb.New(t, testdb.PostgresPgx)
	witness := withAccount(t, second)
	for _, prepare := range []bool{false, true} {
		db := openGORM(t, first, first.Open(t), gorm.Config{PrepareStmt: prepare})
		require.NoError(t, db.Use(dbresolver.Register(dbresolver.Config{
			Sources:  []gorm.Dialector{postgres.New(postgres.Config{Conn: second.Open(t)})},
			Replicas: []gorm.Dialector{postgres.New(postgres.Config{Conn: second.Standby(t).Open(t)})},
		}, &Account{})))
		for _, query := range []*gorm.DB{db, db.Model(&Account{}).Where("id = 1"), db.Table("accounts")} {
			before := witness.Int(readBalance)
			n, err := gormlock.Claim(query, 5, func(tx *gorm.DB, rows []Account) error {
				require.Zero(t, witness.Int("SELECT count(*) FROM (SELECT FROM accounts FOR UPDATE SKIP LOCKED) free"))
				return tx.Model(&rows[0]).Update("balance", rows[0].Balance+1).Error
			})
			require.NoError(t, err)
			require.Equal(t, 1, n)
			require.Equal(t, before+1, witness.Int(readBalance))
		}
	}
}

// shardPool is shaped like the sharding plugin's pool, which has Commit and
// Rollback whether or not it is in a transaction.
type shardPool struct{ gorm.ConnPool }

func (shardPool) Commit() error   { return nil }
func (shardPool) Rollback() error { return nil }

// opaquePool is a shardPool that does not show what it wraps.
type opaquePool struct {
	shardPool

	hidden gorm.ConnPool
}

func (p opaquePool) ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error) {
	return p.hidden.ExecContext(ctx, query, args...)
}

func (p opaquePool) QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error) {
	return p.hidden.QueryContext(ctx, query, args...)
}

func (p opaquePool) QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row {
	return p.hidden.QueryRowContext(ctx, query, args...)
}

func TestXactLockUnderAShardingPluginNeedsARealTransaction(t *testing.T) {
	wrappers := map[string]func(gorm.ConnPool) gorm.ConnPool{
		"embedding": func(pool gorm.ConnPool) gorm.ConnPool { return &shardPool{pool} },
		"opaque":    func(pool gorm.ConnPool) gorm.ConnPool { return &opaquePool{hidden: pool} },
	}
	targets := append([]testdb.Target{testdb.PostgresPgx, testdb.PostgresPq, testdb.MariaDB}, testdb.SQLites...)
	testdb.EachInParallel(t, targets, func(t *testing.T, d *testdb.Database) {
		witness, holders := withAccount(t, d), withMiddleware(t, d)
		pools := []*sql.DB{withMiddleware(t, d), d.Open(t)}
		if d.Dialect == lock.MariaDB {
			pools = pools[:1]
		}
		for name, wrap := range wrappers {
			for i := range 2 * len(pools) {
				pool, prepare := pools[i/2], i%2 == 1
				if prepare && name == "opaque" {
					continue // Nothing can get beneath its statement cache.
				}
				t.Run(fmt.Sprint(name, "/middleware ", i < 2, "/prepare ", prepare), func(t *testing.T) {
					db := openGORM(t, d, pool, gorm.Config{PrepareStmt: prepare})
					require.NoError(t, db.Callback().Query().Before("gorm:query").Register("shard", func(db *gorm.DB) {
						db.Statement.ConnPool = wrap(db.Statement.ConnPool)
						_ = db.AddError(gormlock.XactLock(db.Session(&gorm.Session{NewDB: true}), key, txlock.Timeout(20*time.Millisecond)))
					}))
					require.ErrorIs(t, db.Find(new([]Account)).Error, txlock.ErrNoTransaction)

					tx := db.Begin()
					defer tx.Rollback()
					require.NoError(t, txlock.New(holders).Transact(t.Context(), key, func(context.Context, *sql.Tx) error {
						require.ErrorIs(t, tx.Find(new([]Account)).Error, txlock.ErrNotAcquired)
						return nil
					}))
					require.NoError(t, tx.Find(new([]Account)).Error)
					require.True(t, witness.Held(key))
				})
			}
		}
	})
}
