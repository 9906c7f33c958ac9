package txlocktest_test

import (
	"context"
	"database/sql"
	"errors"
	"testing"
	"time"

	"github.com/DATA-DOG/go-sqlmock"
	"github.com/stretchr/testify/require"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/txlocktest"
)

var (
	account  = txlock.Namespace("account").ID(42)
	errFault = errors.New("fault")
)

// bed is one way to set up a unit test.
type bed struct {
	dialect txlock.Dialect
	ctx     context.Context
	open    func() (*sql.DB, sqlmock.Sqlmock)
}

// eachBed runs test for every dialect and matcher, with and without a deadline.
func eachBed(t *testing.T, dialects []txlock.Dialect, test func(*testing.T, bed)) {
	deadline, cancel := context.WithTimeout(t.Context(), time.Hour)
	defer cancel()
	for _, dialect := range dialects {
		for name, matcher := range map[string]sqlmock.QueryMatcher{"regexp": sqlmock.QueryMatcherRegexp, "equal": sqlmock.QueryMatcherEqual} {
			for kind, ctx := range map[string]context.Context{"background": context.Background(), "deadline": deadline} {
				t.Run(dialect.String()+"/"+name+"/"+kind, func(t *testing.T) {
					test(t, bed{dialect, ctx, func() (*sql.DB, sqlmock.Sqlmock) {
						open := func() (*sql.DB, sqlmock.Sqlmock, error) { return txlocktest.New(dialect, matcher) }
						if dialect == txlock.Postgres {
							open = func() (*sql.DB, sqlmock.Sqlmock, error) { return sqlmock.New(sqlmock.QueryMatcherOption(matcher)) }
						}
						db, mock, err := open()
						require.NoError(t, err)
						t.Cleanup(func() { _ = db.Close() })
						return db, mock
					}})
				})
			}
		}
	}
}

var (
	serverDialects = []txlock.Dialect{txlock.Postgres, txlock.MySQL, txlock.MariaDB}
	everyDialect   = []txlock.Dialect{txlock.Postgres, txlock.MySQL, txlock.MariaDB, txlock.SQLite}
	scripted       = map[error]func(*txlocktest.Expectation){
		nil:                   func(*txlocktest.Expectation) {},
		txlock.ErrNotAcquired: (*txlocktest.Expectation).WillBeBusy,
		txlock.ErrTimeout:     (*txlocktest.Expectation).WillTimeOut,
		txlock.ErrDeadlock:    (*txlocktest.Expectation).WillDeadlock,
		errFault:              func(e *txlocktest.Expectation) { e.WillReturnError(errFault) },
	}
)

func beginMock(t *testing.T, db *sql.DB, mock sqlmock.Sqlmock) *sql.Tx {
	t.Helper()
	mock.ExpectBegin()
	tx, err := db.Begin()
	require.NoError(t, err)
	return tx
}

func TestXactLocksGiveTheScriptedOutcome(t *testing.T) {
	eachBed(t, everyDialect, func(t *testing.T, b bed) {
		pair := txlock.Pair(-1, 2)
		for want, script := range scripted {
			for _, opts := range [][]txlock.Option{nil, {txlock.NoWait, txlock.AllowStaleSnapshot}, {txlock.Shared, txlock.Timeout(time.Second), txlock.Observe(nil)}} {
				db, mock := b.open()
				tx := beginMock(t, db, mock)
				script(txlocktest.ExpectXactLock(mock, account, opts...))
				script(txlocktest.ExpectTryXactLock(mock, pair, txlock.Shared))
				script(txlocktest.ExpectXactLockAll(mock, []txlock.Key{txlock.ID(1), txlock.Pair(3, 4)}, opts...))
				mock.ExpectCommit()

				require.ErrorIs(t, txlock.XactLock(b.ctx, tx, account, opts...), want)
				ok, err := txlock.TryXactLock(b.ctx, tx, pair, txlock.Shared)
				require.Equal(t, want == nil, ok)
				require.True(t, errors.Is(err, want) || err == nil && errors.Is(want, txlock.ErrNotAcquired) && !errors.Is(want, txlock.ErrTimeout), err)
				require.ErrorIs(t, txlock.XactLockAll(b.ctx, tx, []txlock.Key{txlock.Pair(3, 4), txlock.ID(1), txlock.ID(1)}, opts...), want)
				require.NoError(t, tx.Commit())
				require.NoError(t, mock.ExpectationsWereMet())
			}
		}
	})
}

func TestTransactGivesTheScriptedOutcome(t *testing.T) {
	eachBed(t, everyDialect, func(t *testing.T, b bed) {
		for want, script := range scripted {
			db, mock := b.open()
			script(txlocktest.ExpectTransact(mock, account, txlock.Isolation(sql.LevelSerializable)))
			if want == nil {
				mock.ExpectCommit()
			}
			require.ErrorIs(t, txlock.New(db).Transact(b.ctx, account, func(context.Context, *sql.Tx) error { return nil },
				txlock.Isolation(sql.LevelSerializable)), want)
			require.NoError(t, mock.ExpectationsWereMet())
		}

		db, mock := b.open()
		txlocktest.ExpectTransact(mock, account).WillDeadlock()
		txlocktest.ExpectTransact(mock, account)
		mock.ExpectCommit()
		require.NoError(t, txlock.New(db).Transact(b.ctx, account, func(context.Context, *sql.Tx) error { return nil }, txlock.Retry(1)))
		require.NoError(t, mock.ExpectationsWereMet())
	})
}

func TestWrongKeyOrModeFailsAndNamesWhatWasWanted(t *testing.T) {
	eachBed(t, everyDialect, func(t *testing.T, b bed) {
		for _, call := range []func(*sql.Tx) error{
			func(tx *sql.Tx) error { return txlock.XactLock(b.ctx, tx, txlock.ID(7), txlock.Shared) },
			func(tx *sql.Tx) error { return txlock.XactLock(b.ctx, tx, account) },
			func(tx *sql.Tx) error { return txlock.XactLock(b.ctx, tx, account, txlock.Shared, txlock.NoWait) },
			func(tx *sql.Tx) error {
				return txlock.XactLockAll(b.ctx, tx, []txlock.Key{account, txlock.Pair(1, 1)}, txlock.Shared)
			},
		} {
			db, mock := b.open()
			tx := beginMock(t, db, mock)
			txlocktest.ExpectXactLock(mock, account, txlock.Shared)
			require.Error(t, call(tx))
			wanted := `shared lock on ["account:42"]`
			if b.dialect == txlock.SQLite {
				wanted = "shared:4097093253131737194"
			}
			require.ErrorContains(t, mock.ExpectationsWereMet(), wanted)
		}
	})
}

func TestMockOfMySQLCatchesAReadBeforeTheLock(t *testing.T) {
	db, mock, err := txlocktest.New(txlock.MySQL)
	require.NoError(t, err)
	tx := beginMock(t, db, mock)
	mock.ExpectQuery("SELECT balance").WillReturnRows(sqlmock.NewRows([]string{"balance"}).AddRow(5))
	mock.ExpectRollback()
	mock.ExpectClose()
	require.NoError(t, tx.QueryRow("SELECT balance FROM accounts").Scan(new(int)))
	require.ErrorIs(t, txlock.XactLock(t.Context(), tx, account), txlock.ErrStaleSnapshot)
	require.NoError(t, errors.Join(tx.Rollback(), db.Close(), mock.ExpectationsWereMet()))
}

func TestOwnMockTakesTheDialectAsAnOption(t *testing.T) {
	db, mock, err := sqlmock.New()
	require.NoError(t, err)
	tx := beginMock(t, db, mock)
	txlocktest.ExpectXactLock(mock, account, txlock.SQLite)
	require.NoError(t, txlock.XactLock(t.Context(), tx, account, txlock.SQLite))
	txlocktest.ExpectXactLock(mock, account, txlock.MySQL)
	require.ErrorContains(t, txlock.XactLock(t.Context(), tx, account, txlock.MySQL), "txlocktest.New")
}

func TestExpectationsThatCannotBeMetAreRefused(t *testing.T) {
	_, _, err := txlocktest.New(0)
	require.ErrorContains(t, err, "Dialect(0)")
	_, mock, err := txlocktest.New(txlock.SQLite)
	require.NoError(t, err)
	require.Panics(t, func() { txlocktest.ExpectXactLock(mock, txlock.Key{}) })
	require.Panics(t, func() { txlocktest.ExpectXactLockAll(mock, nil) })
	require.Panics(t, func() { txlocktest.ExpectDo(mock, account) })
}
