package main

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/DATA-DOG/go-sqlmock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"

	"github.com/txlock/txlock/txlocktest"
)

// mocked returns a mock database, and a way to post to the service on it.
func mocked(t *testing.T) (sqlmock.Sqlmock, func(account, body string) *httptest.ResponseRecorder) {
	pool, mock, err := sqlmock.New()
	require.NoError(t, err)
	t.Cleanup(func() {
		assert.NoError(t, mock.ExpectationsWereMet())
		_ = pool.Close()
	})
	db, err := gorm.Open(postgres.New(postgres.Config{Conn: pool}))
	require.NoError(t, err)
	return mock, func(account, body string) *httptest.ResponseRecorder {
		w := httptest.NewRecorder()
		routes(db, false).ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/accounts/"+account+"/entries", strings.NewReader(body)))
		return w
	}
}

func expectBalance(mock sqlmock.Sqlmock, balance int) {
	mock.ExpectQuery("SELECT COALESCE").WithArgs(42).WillReturnRows(sqlmock.NewRows([]string{"sum"}).AddRow(balance))
}

func expectEntry(mock sqlmock.Sqlmock, amount int) {
	mock.ExpectQuery(`INSERT INTO "account_entries"`).WithArgs(42, amount).WillReturnRows(sqlmock.NewRows([]string{"id"}).AddRow(1))
}

func TestWithdrawalCommitsUnderTheAccountsKey(t *testing.T) {
	mock, post := mocked(t)
	txlocktest.ExpectTransact(mock, accounts.ID(42), lockWait)
	expectBalance(mock, 100)
	expectEntry(mock, -60)
	mock.ExpectCommit()

	w := post("42", `{"amount": -60}`)
	assert.Equal(t, http.StatusCreated, w.Code)
	assert.JSONEq(t, `{"balance": 40}`, w.Body.String())
}

func TestOverdraftRollsBack(t *testing.T) {
	mock, post := mocked(t)
	txlocktest.ExpectTransact(mock, accounts.ID(42), lockWait)
	expectBalance(mock, 40)
	mock.ExpectRollback()

	assert.Equal(t, http.StatusUnprocessableEntity, post("42", `{"amount": -60}`).Code)
}

func TestBusyAccountIsAConflict(t *testing.T) {
	mock, post := mocked(t)
	txlocktest.ExpectTransact(mock, accounts.ID(42), lockWait).WillTimeOut()

	assert.Equal(t, http.StatusConflict, post("42", `{"amount": -60}`).Code)
}

func TestFailedCommitIsNotASuccess(t *testing.T) {
	mock, post := mocked(t)
	txlocktest.ExpectTransact(mock, accounts.ID(42), lockWait)
	expectBalance(mock, 100)
	expectEntry(mock, -60)
	mock.ExpectCommit().WillReturnError(errors.New("disk full"))

	w := post("42", `{"amount": -60}`)
	assert.Equal(t, http.StatusInternalServerError, w.Code)
	assert.Equal(t, "Internal Server Error\n", w.Body.String())
}

func TestBadInputIsRefused(t *testing.T) {
	mock, post := mocked(t)
	assert.Equal(t, http.StatusBadRequest, post("forty-two", `{"amount": 1}`).Code)

	for _, body := range []string{"", "{}", `{"amount": 1.5}`, `{"amount": 9999999999}`} {
		txlocktest.ExpectTransact(mock, accounts.ID(42), lockWait)
		mock.ExpectRollback()
		assert.Equal(t, http.StatusBadRequest, post("42", body).Code, body)
	}
}
