package txlocktest_test

import (
	"database/sql"
	"testing"

	"github.com/DATA-DOG/go-sqlmock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txlock/txlock"
)

func TestMissingExpectationIsNamedAndLeavesTheMockUsable(t *testing.T) {
	eachBed(t, everyDialect, func(t *testing.T, b bed) {
		inTx := func(lock func(*sql.Tx) error) func(*sql.DB, sqlmock.Sqlmock) error {
			return func(db *sql.DB, mock sqlmock.Sqlmock) error {
				tx := beginMock(t, db, mock)
				mock.ExpectRollback()
				defer func() { assert.NoError(t, tx.Rollback()) }()
				return lock(tx)
			}
		}
		calls := map[string]func(*sql.DB, sqlmock.Sqlmock) error{
			"XactLock": inTx(func(tx *sql.Tx) error { return txlock.XactLock(b.ctx, tx, account) }),
			"Transact": func(db *sql.DB, mock sqlmock.Sqlmock) error {
				mock.ExpectBegin()
				mock.ExpectRollback()
				return txlock.New(db).Transact(b.ctx, account, work)
			},
		}
		if b.dialect != txlock.SQLite {
			calls["Do"] = func(db *sql.DB, _ sqlmock.Sqlmock) error { return txlock.New(db).Do(b.ctx, account, idle) }
			calls["Session"] = func(db *sql.DB, _ sqlmock.Sqlmock) error {
				session, err := txlock.New(db).Session(b.ctx)
				require.NoError(t, err)
				defer session.Close()
				return session.Lock(b.ctx, account)
			}
		}
		for name, call := range calls {
			db, mock := b.open()
			err := call(db, mock)
			assert.ErrorContains(t, err, "the mock does not expect this lock", name)
			assert.NotContains(t, err.Error(), "bad connection", name)
			assert.NotErrorIs(t, err, txlock.ErrUnavailable, name)
			assert.NoError(t, mock.ExpectationsWereMet(), name)
			mock.ExpectExec(closeAccounts).WillReturnResult(sqlmock.NewResult(0, 1))
			_, err = db.Exec(closeAccounts)
			assert.NoError(t, err, name)
		}

		// A test that was written before the lock expects its own statement there.
		db, mock := b.open()
		fake{Sqlmock: mock}.expectWork()
		err := txlock.New(db).Transact(b.ctx, account, work)
		assert.ErrorContains(t, err, "the mock does not expect this lock")
		assert.NotContains(t, err.Error(), "bad connection")
	})
}
