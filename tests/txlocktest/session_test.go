package txlocktest_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/DATA-DOG/go-sqlmock"
	"github.com/stretchr/testify/require"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/txlocktest"
)

func TestDoGivesTheScriptedOutcome(t *testing.T) {
	slow := txlock.LossTimeout(time.Minute)
	eachBed(t, serverDialects, func(t *testing.T, b bed) {
		for want, script := range scripted {
			db, mock := b.open()
			script(txlocktest.ExpectDo(mock, account, txlock.NoWait, slow))
			if want == nil {
				mock.ExpectExec("DELETE FROM drafts").WillReturnResult(sqlmock.NewResult(0, 1))
				txlocktest.ExpectDoRelease(mock, account)
			}
			require.ErrorIs(t, txlock.New(db).Do(b.ctx, account, func(ctx context.Context) error {
				_, err := db.ExecContext(ctx, "DELETE FROM drafts")
				return err
			}, txlock.NoWait, slow), want)
			require.NoError(t, mock.ExpectationsWereMet())
		}

		db, mock := b.open()
		txlocktest.ExpectDo(mock, account, slow)
		txlocktest.ExpectDoRelease(mock, account).WillReturnError(errFault)
		require.ErrorIs(t, txlock.New(db, slow).Do(b.ctx, account, func(context.Context) error { return nil }), txlock.ErrLockLost)

		db, mock = b.open()
		txlocktest.ExpectDo(mock, account)
		require.Error(t, txlock.New(db).Do(b.ctx, txlock.ID(7), func(context.Context) error { panic("fn ran") }))
	})
}

func TestSessionCallsHaveExpectations(t *testing.T) {
	eachBed(t, serverDialects, func(t *testing.T, b bed) {
		db, mock := b.open()
		pair := txlock.Pair(1, -2)
		txlocktest.ExpectSessionLock(mock, account).WillBeBusy()
		txlocktest.ExpectSessionLock(mock, account).WillTimeOut()
		txlocktest.ExpectSessionLock(mock, account)
		txlocktest.ExpectSessionLock(mock, account)
		txlocktest.ExpectSessionLock(mock, pair, txlock.Shared)
		txlocktest.ExpectSessionUnlock(mock, pair, txlock.Shared)
		txlocktest.ExpectSessionUnlockAll(mock)

		s, err := txlock.New(db).Session(b.ctx)
		require.NoError(t, err)
		ok, err := s.TryLock(b.ctx, account)
		require.NoError(t, err)
		require.False(t, ok)
		require.ErrorIs(t, s.Lock(b.ctx, account, txlock.Timeout(time.Second)), txlock.ErrTimeout)
		require.NoError(t, errors.Join(s.Lock(b.ctx, account), s.Lock(b.ctx, account), s.Lock(b.ctx, pair, txlock.Shared),
			s.Unlock(b.ctx, pair), s.Close(), mock.ExpectationsWereMet()))

		s, err = txlock.New(db).Session(b.ctx)
		require.NoError(t, err)
		txlocktest.ExpectSessionLock(mock, account)
		require.Error(t, s.Lock(b.ctx, account, txlock.Shared))
	})
}

func TestWrongUnlockModeFailsTheTest(t *testing.T) {
	eachBed(t, serverDialects, func(t *testing.T, b bed) {
		db, mock := b.open()
		txlocktest.ExpectSessionLock(mock, account)
		txlocktest.ExpectSessionUnlock(mock, account, txlock.Shared)
		s, err := txlock.New(db).Session(b.ctx)
		require.NoError(t, err)
		require.NoError(t, s.Lock(b.ctx, account))
		require.Error(t, s.Unlock(b.ctx, account))
		require.Error(t, mock.ExpectationsWereMet())
	})
}
