package main

import (
	"errors"
	"testing"

	"github.com/DATA-DOG/go-sqlmock"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/txlocktest"
)

func TestOrderNeedsTheAccountsLock(t *testing.T) {
	for _, name := range []string{"GORM", "sqlx", "HTTP"} {
		t.Run(name, func(t *testing.T) {
			pool, mock, err := sqlmock.New()
			if err != nil {
				t.Fatal(err)
			}
			expectLock := func() *txlocktest.Expectation {
				if name == "HTTP" {
					return txlocktest.ExpectTransact(mock, accounts.ID(account), txlock.NoWait)
				}
				mock.ExpectBegin()
				return txlocktest.ExpectXactLock(mock, accounts.ID(account), txlock.NoWait)
			}
			expectLock()
			mock.ExpectExec("INSERT INTO").WithArgs(account).WillReturnResult(sqlmock.NewResult(0, 1))
			mock.ExpectCommit()
			expectLock().WillBeBusy()
			if name != "HTTP" {
				mock.ExpectRollback()
			}

			order := paths(t.Context(), pool)[name]
			if err := order(); err != nil {
				t.Errorf("with the key free: %v", err)
			}
			if err := order(); !errors.Is(err, txlock.ErrNotAcquired) {
				t.Errorf("with the key busy: %v", err)
			}
			if err := mock.ExpectationsWereMet(); err != nil {
				t.Error(err)
			}
		})
	}
}
