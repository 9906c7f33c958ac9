package stacks_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"testing"

	"github.com/jmoiron/sqlx"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/gormlock"
	"github.com/txlock/txlock/lease"
	"github.com/txlock/txlock/tests/testdb"
	"github.com/txlock/txlock/tests/wrapdriver"
)

// lookupPool finds its tenant in a transaction on control, before it begins its own.
type lookupPool struct {
	tenantPool

	control  *sql.DB
	keepOpen bool // until its own has begun
}

func (p lookupPool) BeginTx(ctx context.Context, opts *sql.TxOptions) (gorm.ConnPool, error) {
	lookup, err := p.control.BeginTx(ctx, nil)
	if err != nil {
		return nil, err
	}
	defer lookup.Rollback()
	if !p.keepOpen {
		_ = lookup.Rollback()
	}
	return p.tenantPool.BeginTx(ctx, opts)
}

func TestTransactLocksInTheTransactionThatBeginTxReturns(t *testing.T) {
	d, witness := newPostgres(t)
	for _, keepOpen := range []bool{false, true} {
		for _, pool := range []*sql.DB{d.Open(t), withMiddleware(t, d)} {
			locker := gormlock.New(openGORM(t, d, lookupPool{tenantPool{DB: pool}, withMiddleware(t, d), keepOpen}, gorm.Config{}))
			for range 2 {
				require.NoError(t, locker.Transact(t.Context(), key, func(context.Context, *gorm.DB) error {
					require.True(t, witness.Held(key))
					return nil
				}, txlock.Timeout(testdb.Patience)))
			}
		}
	}
}

func TestBeginTxMayChooseItsLevelWithSetTransaction(t *testing.T) {
	d, witness := newPostgres(t)
	pool := tenantPool{withMiddleware(t, d), []string{"SET TRANSACTION ISOLATION LEVEL SERIALIZABLE"}}
	var level string
	require.NoError(t, gormlock.New(openGORM(t, d, pool, gorm.Config{})).Transact(t.Context(), key, func(_ context.Context, tx *gorm.DB) error {
		require.True(t, witness.Held(key))
		return tx.Raw("SHOW transaction_isolation").Scan(&level).Error
	}))
	require.Equal(t, "serializable", level)
}

// preparingTx prepares each statement, so it cannot send several at once.
type preparingTx struct {
	txlock.Tx

	prepare func(context.Context, string) (*sql.Stmt, error)
}

func (tx preparingTx) ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error) {
	statement, err := tx.prepare(ctx, query)
	if err != nil {
		return nil, err
	}
	defer statement.Close()
	return statement.ExecContext(ctx, args...)
}

func TestWrapperThatPreparesItsStatementsTakesAFreeKey(t *testing.T) {
	d, witness := newPostgres(t)
	db := d.Open(t)
	for range 2 {
		tx, err := db.Begin()
		require.NoError(t, err)
		require.NoError(t, txlock.XactLock(t.Context(), preparingTx{tx, tx.PrepareContext}, key))
		require.True(t, witness.Held(key))
		require.NoError(t, tx.Commit())
		require.ErrorIs(t, txlock.XactLock(t.Context(), preparingTx{tx, db.PrepareContext}, key), txlock.ErrNoTransaction)
	}
}

// textTx is a transaction that the application began with SQL text. No other test
// has this type, so its lock is the type's first.
type textTx struct{ txlock.Tx }

// Pgpool-II begins such a transaction only on the primary, and closes the
// connection at a SAVEPOINT that comes alone.
func TestTransactionBegunInOneMessageWithItsTenantIsConfirmedThroughPgpool(t *testing.T) {
	t.Parallel()
	testdb.Each(t, testdb.Pgpools, func(t *testing.T, d *testdb.Database) {
		conn, err := d.Open(t).Conn(t.Context())
		require.NoError(t, err)
		defer conn.Close()
		_, err = conn.ExecContext(t.Context(), "BEGIN; SET LOCAL app.tenant = 'acme'")
		require.NoError(t, err)
		require.NoError(t, txlock.XactLock(t.Context(), textTx{txlock.From(conn)}, key))
		require.True(t, d.Watch(t).Held(key))
	})
}

// prepareOnly is a wrapping driver without ExecContext, so database/sql prepares each statement.
type prepareOnly struct{ driver.Connector }

func (c prepareOnly) Connect(ctx context.Context) (driver.Conn, error) {
	conn, err := c.Connector.Connect(ctx)
	if err != nil {
		return nil, err
	}
	return struct {
		driver.Conn
		driver.ConnBeginTx
	}{conn, conn.(driver.ConnBeginTx)}, nil
}

func TestDriverThatOnlyPreparesIsNamedAsTheCause(t *testing.T) {
	d, witness := newPostgres(t)
	ctx, locker := t.Context(), txlock.New(wrapdriver.Open(t, prepareOnly{wrapdriver.Connector(t, d.Driver, d.DSN)}))
	require.NoError(t, locker.Transact(ctx, key, nothing))
	errs := []error{
		locker.Transact(ctx, key, nothing, txlock.Isolation(sql.LevelSerializable)),
		locker.Do(ctx, key, func(context.Context) error { return nil }),
	}
	defer hold(t, witness)()
	for _, err := range append(errs, locker.Transact(ctx, key, nothing)) {
		require.ErrorIs(t, err, errors.ErrUnsupported)
		require.ErrorContains(t, err, "ExecContext")
	}
}

// finishedWork embeds the transaction that it had, and has gone back to its pool.
type finishedWork struct {
	*sql.Tx

	pool *sql.DB
}

func (w finishedWork) ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error) {
	return w.pool.ExecContext(ctx, query, args...)
}

func (w finishedWork) QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row {
	return w.pool.QueryRowContext(ctx, query, args...)
}

func TestEmbeddedTransactionDoesNotVouchForItsWrapper(t *testing.T) {
	testdb.Each(t, []testdb.Target{testdb.PostgresPgx, testdb.MariaDB, testdb.SQLiteModernc}, func(t *testing.T, d *testdb.Database) {
		db := withMiddleware(t, d)
		tx, err := db.Begin()
		require.NoError(t, errors.Join(err, tx.Commit()))
		require.ErrorIs(t, txlock.XactLock(t.Context(), finishedWork{tx, db}, key), txlock.ErrNoTransaction)

		store := lease.New(db)
		require.NoError(t, store.Migrate(t.Context()))
		held, err := store.Lock(t.Context(), key)
		require.NoError(t, err)
		require.ErrorIs(t, store.Guard(t.Context(), finishedWork{tx, db}, key, held.Token), txlock.ErrNoTransaction)
	})
	db := testdb.New(t, testdb.PostgresPgx).Open(t)
	tx, err := db.Begin()
	require.NoError(t, errors.Join(err, tx.Commit()))
	require.ErrorIs(t, txlock.XactLock(t.Context(), finishedWork{tx, db}, key), txlock.ErrNoTransaction, "without the middleware")
}

// A driver may put each statement in a transaction of its own, which the server would vouch for.
func TestPoolIsRefusedEvenIfItsConnectionIsInATransaction(t *testing.T) {
	d, _ := newPostgres(t)
	db := wrapdriver.Open(t, wrapdriver.Connector(t, "postgres", d.DSN)) // pgx would drop such a connection.
	db.SetMaxOpenConns(1)
	for _, pool := range []txlock.Querier{db, sqlx.NewDb(db, "postgres")} {
		_, err := db.Exec("BEGIN")
		require.NoError(t, err)
		require.ErrorIs(t, txlock.XactLock(t.Context(), txlock.From(pool), key), txlock.ErrNoTransaction)
	}
}
