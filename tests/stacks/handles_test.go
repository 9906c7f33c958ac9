package stacks_test

import (
	"context"
	"database/sql"
	"errors"
	"strings"
	"testing"
	"time"

	entsql "entgo.io/ent/dialect/sql"
	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"
	"github.com/uptrace/bun"
	"github.com/uptrace/bun/dialect/pgdialect"
	"github.com/uptrace/bun/driver/pgdriver"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/internal/lock"
	"github.com/txlock/txlock/lease"
	"github.com/txlock/txlock/pgxlock"
	"github.com/txlock/txlock/tests/stacks/ent"
	"github.com/txlock/txlock/tests/stacks/sqlc/sqlcpgx"
	"github.com/txlock/txlock/tests/stacks/sqlc/sqlcsql"
	"github.com/txlock/txlock/tests/testdb"
	"github.com/txlock/txlock/tests/wrapdriver"
)

func openEnt(d *testdb.Database, db *sql.DB) *ent.Client {
	dialect := map[lock.Dialect]string{lock.Postgres: "postgres", lock.MySQL: "mysql", lock.SQLite: "sqlite3"}[d.Dialect.Family()]
	return ent.NewClient(ent.Driver(entsql.OpenDB(dialect, db)))
}

func openBun(db *sql.DB) *bun.DB { return bun.NewDB(db, pgdialect.New()) }

func openPgdriver(t *testing.T, d *testdb.Database) *sql.DB {
	return wrapdriver.Open(t, pgdriver.NewConnector(pgdriver.WithDSN(d.DSN), pgdriver.WithTimeout(testdb.Patience)))
}

// stackTx is a library's transaction, with a write in that library's own way.
type stackTx struct {
	handle     txlock.Tx
	setBalance func(int64) error
	commit     func() error
}

// stack is a library on one pool.
type stack struct {
	outside []txlock.Tx // its handles that are in no transaction
	begin   func() stackTx
}

func sqlcStack(t *testing.T, _ *testdb.Database, db *sql.DB) stack {
	conn, err := db.Conn(t.Context())
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return stack{[]txlock.Tx{txlock.From(sqlcsql.DBTX(db)), txlock.From(sqlcsql.DBTX(conn))}, func() stackTx {
		tx, err := db.BeginTx(t.Context(), nil)
		require.NoError(t, err)
		return stackTx{txlock.From(sqlcsql.DBTX(tx)), func(n int64) error {
			return sqlcsql.New(db).WithTx(tx).SetBalance(t.Context(), sqlcsql.SetBalanceParams{ID: 1, Balance: n})
		}, tx.Commit}
	}}
}

func sqlcPgxStack(t *testing.T, d *testdb.Database, _ *sql.DB) stack {
	pool := newPgxPool(t, d, "2")
	return stack{[]txlock.Tx{pgxlock.Tx(sqlcpgx.DBTX(pool))}, func() stackTx {
		tx, err := pool.Begin(t.Context())
		require.NoError(t, err)
		t.Cleanup(func() { _ = tx.Rollback(context.Background()) })
		return stackTx{pgxlock.Tx(sqlcpgx.DBTX(tx)), func(n int64) error {
			return sqlcpgx.New(tx).SetBalance(t.Context(), sqlcpgx.SetBalanceParams{ID: 1, Balance: n})
		}, func() error { return tx.Commit(t.Context()) }}
	}}
}

func entStack(t *testing.T, d *testdb.Database, db *sql.DB) stack {
	client := openEnt(d, db)
	return stack{[]txlock.Tx{txlock.From(client)}, func() stackTx {
		tx, err := client.Tx(t.Context())
		require.NoError(t, err)
		return stackTx{txlock.From(tx), func(n int64) error { return tx.Account.UpdateOneID(1).SetBalance(n).Exec(t.Context()) }, tx.Commit}
	}}
}

func bunStack(t *testing.T, _ *testdb.Database, pool *sql.DB) stack {
	db := openBun(pool)
	conn, err := db.Conn(t.Context())
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return stack{[]txlock.Tx{txlock.From(bun.IDB(db)), txlock.From(bun.IDB(conn))}, func() stackTx {
		tx, err := db.BeginTx(t.Context(), nil)
		require.NoError(t, err)
		return stackTx{txlock.From(bun.IDB(tx)), func(n int64) error {
			_, err := tx.NewUpdate().Table("accounts").Set("balance = ?", n).Where("id = 1").Exec(t.Context())
			return err
		}, tx.Commit}
	}}
}

// eachPool runs test on every driver that the stacks use.
func eachPool(t *testing.T, test func(*testing.T, *testdb.Database, *sql.DB, *testdb.Watcher)) {
	targets := append([]testdb.Target{testdb.PostgresPgx, testdb.PostgresPq, testdb.MariaDB, testdb.MySQL}, testdb.SQLites...)
	testdb.EachInParallel(t, targets, func(t *testing.T, d *testdb.Database) {
		witness := withAccount(t, d)
		pools := map[string]*sql.DB{"middleware": withMiddleware(t, d)}
		if d.Dialect == lock.Postgres {
			pools["plain"] = d.Open(t)
		}
		if d.Target == testdb.PostgresPgx {
			pools["pgdriver"] = openPgdriver(t, d)
			pools["pgdriver in the middleware"] = wrapdriver.Open(t, txlock.Wrap(pgdriver.NewConnector(pgdriver.WithDSN(d.DSN))))
		}
		for name, db := range pools {
			t.Run(name, func(t *testing.T) { test(t, d, db, witness) })
		}
	})
}

func eachStack(t *testing.T, test func(*testing.T, stack, *sql.DB, *testdb.Watcher)) {
	eachPool(t, func(t *testing.T, d *testdb.Database, db *sql.DB, witness *testdb.Watcher) {
		stacks := map[string]func(*testing.T, *testdb.Database, *sql.DB) stack{"ent": entStack}
		if d.Dialect == lock.Postgres {
			stacks["sqlc"], stacks["bun"] = sqlcStack, bunStack
		}
		if strings.HasSuffix(t.Name(), "pgx/plain") {
			stacks["sqlc on pgx"] = sqlcPgxStack
		}
		for name, open := range stacks {
			t.Run(name, func(t *testing.T) {
				witness.Exec("UPDATE accounts SET balance = 0")
				test(t, open(t, d, db), db, witness)
			})
		}
	})
}

func TestStacksTransactionHoldsItsKeysAndSurvivesATimeout(t *testing.T) {
	eachStack(t, func(t *testing.T, s stack, db *sql.DB, witness *testdb.Watcher) {
		ctx, tx, pair := t.Context(), s.begin(), txlock.Pair(-1, 2)
		require.NoError(t, txlock.New(db).Transact(ctx, key, func(context.Context, *sql.Tx) error {
			taken, err := txlock.TryXactLock(ctx, tx.handle, key)
			require.NoError(t, err)
			require.False(t, taken)
			for _, keys := range [][]txlock.Key{{key}, {key, pair}} {
				err = txlock.XactLockAll(ctx, tx.handle, keys, txlock.Timeout(10*time.Millisecond))
				require.ErrorIs(t, err, txlock.ErrTimeout)
				require.NotErrorIs(t, err, txlock.ErrTxAborted)
			}
			return nil
		}))
		require.NoError(t, txlock.XactLock(ctx, tx.handle, key))
		require.True(t, witness.Held(key))
		require.NoError(t, txlock.XactLockAll(ctx, tx.handle, []txlock.Key{key, pair}))
		require.True(t, witness.Held(pair))
		require.NoError(t, errors.Join(tx.setBalance(5), tx.commit()))
		require.Equal(t, 5, witness.Int(readBalance))
		require.False(t, witness.Held(key) || witness.Held(pair))
		require.ErrorIs(t, txlock.XactLock(ctx, tx.handle, key), txlock.ErrNoTransaction)
	})
}

func TestStacksPoolIsRefusedAndItsTransactionIsGuarded(t *testing.T) {
	eachStack(t, func(t *testing.T, s stack, db *sql.DB, witness *testdb.Watcher) {
		ctx, store := t.Context(), lease.New(db)
		require.NoError(t, store.Migrate(ctx))
		// bun formats statements itself, so this name has what it looks for.
		name := txlock.Name(`it's ? and $1 \`)
		held, err := store.TryLock(ctx, name)
		require.NoError(t, err)
		for _, outside := range s.outside {
			require.ErrorIs(t, txlock.XactLock(ctx, outside, key), txlock.ErrNoTransaction)
			require.ErrorIs(t, store.Guard(ctx, outside, name, held.Token), txlock.ErrNoTransaction)
			require.False(t, witness.Held(key))
		}

		tx := s.begin()
		require.NoError(t, errors.Join(store.Guard(ctx, tx.handle, name, held.Token), tx.setBalance(5), tx.commit()))
		require.Equal(t, 5, witness.Int(readBalance))
		require.NoError(t, store.Release(ctx, name, held.Token))
		tx = s.begin()
		require.ErrorIs(t, store.Guard(ctx, tx.handle, name, held.Token), txlock.ErrLockLost)
		require.NoError(t, tx.commit())
	})
}

func TestSessionOnSharesTheCallersConnection(t *testing.T) {
	eachPool(t, func(t *testing.T, d *testdb.Database, db *sql.DB, witness *testdb.Watcher) {
		ctx, other := t.Context(), txlock.ID(7)
		conn, err := db.Conn(ctx)
		require.NoError(t, err)
		defer conn.Close()
		s, err := txlock.SessionOn(ctx, conn)
		if d.Dialect == lock.SQLite {
			require.ErrorIs(t, err, errors.ErrUnsupported)
			return
		}
		require.NoError(t, err)
		second, err := txlock.SessionOn(ctx, conn)
		require.NoError(t, err)
		require.NoError(t, txlock.New(db).Transact(ctx, key, func(context.Context, *sql.Tx) error {
			require.ErrorIs(t, s.Lock(t.Context(), key, txlock.Timeout(10*time.Millisecond)), txlock.ErrTimeout)
			return nil
		}))
		require.NoError(t, errors.Join(s.Lock(ctx, key), s.Lock(ctx, key), second.Lock(ctx, other)))

		// The end of a transaction on that connection leaves the session's hold on the same key.
		tx, err := conn.BeginTx(ctx, nil)
		require.NoError(t, err)
		require.NoError(t, errors.Join(txlock.XactLock(ctx, tx, key), increment(ctx, tx), tx.Commit(), s.Unlock(ctx, key)))
		require.True(t, witness.Held(key))

		require.NoError(t, s.Close())
		require.False(t, witness.Held(key))
		require.True(t, witness.Held(other))
		require.NoError(t, errors.Join(second.Close(), conn.PingContext(ctx)))
		require.False(t, witness.Held(other))
	})
}

func TestReadOnlyTransactServesEachStacksQueries(t *testing.T) {
	d, witness := newPostgres(t)
	witness.Exec(addOne)
	for _, level := range levels {
		opts := []txlock.TransactOption{txlock.ReadOnly, txlock.Isolation(level)}
		for _, db := range []*sql.DB{d.Open(t), withMiddleware(t, d), openPgdriver(t, d)} {
			require.ErrorContains(t, txlock.New(db).Transact(t.Context(), key, func(ctx context.Context, tx *sql.Tx) error {
				bySqlc, err := sqlcsql.New(tx).Balance(ctx, 1)
				require.NoError(t, err)
				var byBun int64
				require.NoError(t, openBun(db).NewSelect().Conn(tx).Table("accounts").Column("balance").Scan(ctx, &byBun))
				byEnt, err := ent.NewClient(ent.Driver(entsql.NewDriver("postgres", entsql.Conn{ExecQuerier: tx}))).Account.Get(ctx, 1)
				require.NoError(t, err)
				require.Equal(t, []int64{1, 1, 1}, []int64{bySqlc, byBun, byEnt.Balance})
				require.True(t, witness.Held(key))
				return increment(ctx, tx)
			}, opts...), "read-only", level)
			require.NoError(t, db.Close())
		}
		require.ErrorContains(t, pgxlock.New(newPgxPool(t, d, "1")).Transact(t.Context(), key, func(ctx context.Context, tx pgx.Tx) error {
			return sqlcpgx.New(tx).SetBalance(ctx, sqlcpgx.SetBalanceParams{ID: 1})
		}, opts...), "read-only", level)
	}
}

func TestPgdriverRetriesASerializationFailure(t *testing.T) {
	d, witness := newPostgres(t)
	runs := 0
	require.NoError(t, txlock.New(openPgdriver(t, d)).Transact(t.Context(), key, func(ctx context.Context, tx *sql.Tx) error {
		if runs++; runs == 1 {
			witness.Exec(addOne)
		}
		return increment(ctx, tx)
	}, txlock.Isolation(sql.LevelSerializable), txlock.Retry(1)))
	require.Equal(t, 2, runs)
	require.Equal(t, 2, witness.Int(readBalance))
}

func TestDoOnPgdriverWaitsOnAfterItsFirstStatement(t *testing.T) {
	d, witness := newPostgres(t)
	locker, commit, result := txlock.New(openPgdriver(t, d)), hold(t, witness), make(chan error, 1)
	go func() { result <- locker.Do(t.Context(), key, func(context.Context) error { return nil }) }()
	witness.AwaitWaiters(1)
	const later = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'advisory' AND query_start > $1"
	var since time.Time
	require.NoError(t, witness.DB.QueryRow("SELECT now()").Scan(&since))
	testdb.Await(t, "Do asks again", func() bool { return len(result) > 0 || witness.Int(later, since) > 0 })
	commit()
	require.NoError(t, <-result)
}
