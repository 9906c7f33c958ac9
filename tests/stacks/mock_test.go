package stacks_test

import (
	"context"
	"database/sql"
	"fmt"
	"testing"
	"time"

	"github.com/DATA-DOG/go-sqlmock"
	"github.com/stretchr/testify/require"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/lease"
	"github.com/txlock/txlock/txlocktest"
)

type (
	embeddingTx struct{ *sql.Tx }
	// opaqueTx proves nothing by its type, so on a real server it costs a check.
	opaqueTx struct{ inner *sql.Tx }
)

func (tx opaqueTx) ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error) {
	return tx.inner.ExecContext(ctx, query, args...)
}

func (tx opaqueTx) QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row {
	return tx.inner.QueryRowContext(ctx, query, args...)
}

func (tx opaqueTx) Commit() error   { return tx.inner.Commit() }
func (tx opaqueTx) Rollback() error { return tx.inner.Rollback() }

func TestWrappedTransactionMocksAsAPlainOneDoes(t *testing.T) {
	wrappers := map[string]func(*sql.Tx) txlock.Tx{
		"From":      func(tx *sql.Tx) txlock.Tx { return txlock.From(tx) },
		"querier":   func(tx *sql.Tx) txlock.Tx { return txlock.From(struct{ txlock.Querier }{tx}) },
		"embedding": func(tx *sql.Tx) txlock.Tx { return embeddingTx{tx} },
		"opaque":    func(tx *sql.Tx) txlock.Tx { return opaqueTx{tx} },
	}
	matchers := map[string]sqlmock.QueryMatcher{"regexp": sqlmock.QueryMatcherRegexp, "equal": sqlmock.QueryMatcherEqual}
	for _, dialect := range []txlock.Dialect{0, txlock.Postgres, txlock.MySQL, txlock.MariaDB, txlock.SQLite} {
		for matching, matcher := range matchers {
			for name, wrap := range wrappers {
				t.Run(fmt.Sprint(dialect, "/", matching, "/", name), func(t *testing.T) {
					db, mock, err := sqlmock.New(sqlmock.QueryMatcherOption(matcher))
					if dialect != 0 {
						require.NoError(t, err)
						db, mock, err = txlocktest.New(dialect, matcher)
					}
					require.NoError(t, err)
					defer db.Close()
					ctx, keys, short := t.Context(), []txlock.Key{key, txlock.ID(2)}, txlock.Timeout(time.Second)
					txlocktest.ExpectLeaseLock(mock, key)
					mock.ExpectBegin()
					txlocktest.ExpectTryXactLock(mock, key).WillBeBusy()
					txlocktest.ExpectXactLock(mock, key, short).WillTimeOut()
					txlocktest.ExpectXactLockAll(mock, keys)
					txlocktest.ExpectLeaseGuard(mock, key)
					mock.ExpectExec("DELETE FROM accounts").WillReturnResult(sqlmock.NewResult(0, 1))
					mock.ExpectCommit()

					store := lease.New(db)
					held, err := store.TryLock(ctx, key)
					require.NoError(t, err)
					plain, err := db.BeginTx(ctx, nil)
					require.NoError(t, err)
					tx := wrap(plain)
					taken, err := txlock.TryXactLock(ctx, tx, key)
					require.NoError(t, err)
					require.False(t, taken)
					require.ErrorIs(t, txlock.XactLock(ctx, tx, key, short), txlock.ErrTimeout)
					require.NoError(t, txlock.XactLockAll(ctx, tx, keys))
					require.NoError(t, store.Guard(ctx, tx, key, held.Token))
					_, err = plain.ExecContext(ctx, "DELETE FROM accounts")
					require.NoError(t, err)
					require.NoError(t, plain.Commit())
					require.NoError(t, mock.ExpectationsWereMet())
				})
			}
		}
	}
}

// No other test has these types, so each lock is its type's first.
type (
	wrapperOnSqlmock    struct{ opaqueTx }
	wrapperOnTxlocktest struct{ opaqueTx }
)

func TestChecksOfAWrapperLeaveALooseExpectationToTheLock(t *testing.T) {
	check := func(db *sql.DB, mock sqlmock.Sqlmock, pattern string, wrap func(opaqueTx) txlock.Tx) {
		defer db.Close()
		mock.ExpectBegin()
		mock.ExpectExec(pattern).WillReturnResult(sqlmock.NewResult(0, 1))
		tx, err := db.Begin()
		require.NoError(t, err)
		require.NoError(t, txlock.XactLock(t.Context(), wrap(opaqueTx{tx}), key), pattern)
		require.NoError(t, mock.ExpectationsWereMet())
	}
	db, mock, err := sqlmock.New()
	require.NoError(t, err)
	check(db, mock, "SELECT", func(tx opaqueTx) txlock.Tx { return wrapperOnSqlmock{tx} })

	db, mock, err = txlocktest.New(txlock.Postgres)
	require.NoError(t, err)
	check(db, mock, ".*", func(tx opaqueTx) txlock.Tx { return wrapperOnTxlocktest{tx} })
}
