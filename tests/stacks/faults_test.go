package stacks_test

import (
	"context"
	"database/sql"
	"errors"
	"testing"
	"time"

	"github.com/jmoiron/sqlx"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/gormlock"
	"github.com/txlock/txlock/internal/lock"
	"github.com/txlock/txlock/lease"
	"github.com/txlock/txlock/sqlxlock"
	"github.com/txlock/txlock/tests/stacks/sqlite"
	"github.com/txlock/txlock/tests/testdb"
	"github.com/txlock/txlock/tests/wrapdriver"
)

func TestUnknownDriverNameIsNotTakenForPostgres(t *testing.T) {
	testdb.EachInParallel(t, testdb.MySQLs, func(t *testing.T, d *testdb.Database) {
		ctx, witness := t.Context(), withAccount(t, d)
		locked := func() bool { return witness.Int("SELECT count(*) FROM accounts FOR UPDATE SKIP LOCKED") == 0 }
		traced := wrapdriver.Open(t, wrapdriver.Wrap(wrapdriver.Connector(t, d.Driver, d.DSN)))
		for _, pool := range []*sql.DB{d.Open(t), traced} {
			db := sqlx.NewDb(pool, "nrmysql")
			for _, query := range []string{"SELECT id FROM accounts # comment", "SELECT id FROM accounts -- comment", "SELECT `id` FROM accounts"} {
				tx, err := db.BeginTxx(ctx, nil)
				require.NoError(t, err)
				err = sqlxlock.Select(ctx, tx, new([]int), sqlxlock.ForUpdate(), query)
				held := locked()
				require.NoError(t, errors.Join(err, tx.Rollback()), query)
				require.True(t, held, query)

				n, err := sqlxlock.Claim(ctx, db, sqlxlock.Query{SQL: query}, func(*sqlx.Tx, []int) error {
					require.True(t, locked(), query)
					return nil
				})
				require.NoError(t, err, query)
				require.Equal(t, 1, n)
			}
		}
	})
}

func TestTimeoutOnSQLiteIgnoresTheBusyTimeout(t *testing.T) {
	testdb.EachInParallel(t, testdb.SQLites, func(t *testing.T, d *testdb.Database) {
		// A wait as long as the driver's own would end the test.
		db, short := d.Open(t), txlock.Timeout(200*time.Millisecond)
		db.SetMaxOpenConns(1)
		_, err := db.Exec("PRAGMA busy_timeout = 3600000")
		require.NoError(t, err)
		require.NoError(t, txlock.New(d.Open(t)).Transact(t.Context(), key, func(context.Context, *sql.Tx) error {
			result := make(chan error, 1)
			go func() { result <- txlock.New(db).Transact(t.Context(), key, nothing, short) }()
			testdb.Await(t, "the call gives up", func() bool { return len(result) > 0 })
			err := <-result
			require.ErrorIs(t, err, txlock.ErrTimeout)
			require.ErrorIs(t, err, txlock.ErrNotAcquired, "the library's own timer was not needed")
			return nil
		}))
	})
}

func TestApplicationsErrorIsNotTakenForADrivers(t *testing.T) {
	const busy = 5
	for _, own := range []error{sqlite.Error{ExtendedCode: busy}, &sqlite.Error{ExtendedCode: busy}} {
		require.Equal(t, own, txlock.Classify(own))
	}
}

func TestXactLockOnTransactsOwnKeySucceedsAtEveryLevel(t *testing.T) {
	other := txlock.ID(2)
	testdb.EachInParallel(t, testdb.Servers, func(t *testing.T, d *testdb.Database) {
		ctx := t.Context()
		withAccount(t, d)
		pools := []*sql.DB{withMiddleware(t, d)}
		if d.Dialect == lock.Postgres {
			pools = append(pools, d.Open(t), wrapdriver.Open(t, wrapdriver.Wrap(wrapdriver.Connector(t, d.Driver, d.DSN))))
		}
		for _, db := range pools {
			for _, level := range levels {
				require.NoError(t, txlock.New(db).Transact(ctx, key, func(ctx context.Context, tx *sql.Tx) error {
					require.NoError(t, tx.QueryRowContext(ctx, readBalance).Scan(new(int)))
					taken, err := txlock.TryXactLock(ctx, tx, key)
					require.True(t, taken, "%v: %v", level, err)
					// A hook may have lost Transact's context.
					require.NoError(t, errors.Join(txlock.XactLock(t.Context(), tx, key), txlock.XactLock(ctx, tx, key, txlock.Shared)), level)
					if level == sql.LevelRepeatableRead {
						err := txlock.XactLockAll(ctx, tx, []txlock.Key{key, other})
						require.ErrorIs(t, err, txlock.ErrStaleSnapshot)
						require.ErrorContains(t, err, "TransactAll")
						require.ErrorContains(t, err, "AllowStaleSnapshot")
						require.NotContains(t, err.Error(), "use Locker.Transact")
					}
					return nil
				}, txlock.Isolation(level)))
			}

			// The permission ended with that transaction.
			tx, err := db.BeginTx(ctx, &sql.TxOptions{Isolation: sql.LevelRepeatableRead})
			require.NoError(t, err)
			require.NoError(t, tx.QueryRowContext(ctx, readBalance).Scan(new(int)))
			err = txlock.XactLock(ctx, tx, key)
			require.NoError(t, tx.Rollback())
			require.ErrorIs(t, err, txlock.ErrStaleSnapshot)
			require.ErrorContains(t, err, "use Locker.Transact")
			require.ErrorContains(t, err, "AllowStaleSnapshot")
		}
	})
}

func TestSharedHolderAtSerializableCannotSilentlyBecomeExclusive(t *testing.T) {
	d, _ := newPostgres(t)
	err := txlock.New(d.Open(t)).Transact(t.Context(), key, func(ctx context.Context, tx *sql.Tx) error {
		return txlock.XactLock(ctx, tx, key)
	}, txlock.Shared, txlock.Isolation(sql.LevelSerializable))
	require.ErrorIs(t, err, txlock.ErrStaleSnapshot)
}

func TestClaimsFailedCommitIsAnAbortedTransaction(t *testing.T) {
	testdb.EachInParallel(t, []testdb.Target{testdb.PostgresPgx, testdb.PostgresPq}, func(t *testing.T, d *testdb.Database) {
		witness, pool := withAccount(t, d), d.Open(t)
		witness.Exec("ALTER TABLE accounts ADD UNIQUE (balance) DEFERRABLE INITIALLY DEFERRED")
		// The first fails at the commit, and the second before it.
		for _, statement := range []string{"INSERT INTO accounts VALUES (2, 0)", "SELECT 1/0"} {
			_, err := sqlxlock.Claim(t.Context(), sqlx.NewDb(pool, d.Driver), sqlxlock.Query{SQL: "SELECT id FROM accounts"}, func(tx *sqlx.Tx, _ []int) error {
				_, _ = tx.Exec(statement)
				return nil
			})
			require.ErrorIs(t, err, txlock.ErrTxAborted, statement)
			for _, pool := range []gorm.ConnPool{pool, tenantPool{DB: pool}} {
				_, err = gormlock.Claim(openGORM(t, d, pool, gorm.Config{}), 1, func(tx *gorm.DB, _ []Account) error {
					tx.Exec(statement)
					return nil
				})
				require.ErrorIs(t, err, txlock.ErrTxAborted, "%s on %T", statement, pool)
			}
		}
	})
}

func TestDeadlineDuringGuardIsAnAbortedTransaction(t *testing.T) {
	testdb.EachInParallel(t, testdb.Direct, func(t *testing.T, d *testdb.Database) {
		ctx, db := t.Context(), d.Open(t)
		store := lease.New(db)
		require.NoError(t, store.Migrate(ctx))
		held, err := store.TryLock(ctx, key)
		require.NoError(t, err)
		blocker, err := d.Witness(t).BeginTx(ctx, nil)
		require.NoError(t, err)
		defer blocker.Rollback()
		_, err = blocker.Exec("DELETE FROM txlock_leases")
		require.NoError(t, err)

		tx, err := db.BeginTx(ctx, nil)
		require.NoError(t, err)
		short, cancel := context.WithTimeout(ctx, 200*time.Millisecond)
		defer cancel()
		err = store.Guard(short, tx, key, held.Token)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.ErrorIs(t, err, txlock.ErrTxAborted)
		require.Error(t, tx.Commit())
	})
}
