package httplock_test

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/DATA-DOG/go-sqlmock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/httplock"
	"github.com/txlock/txlock/txlocktest"
)

func TestHandlersCanBeTestedWithAMock(t *testing.T) {
	insert := func(mock sqlmock.Sqlmock) *sqlmock.ExpectedExec {
		txlocktest.ExpectTransact(mock, key)
		return mock.ExpectExec("INSERT INTO notes").WillReturnResult(sqlmock.NewResult(0, 1))
	}
	for name, c := range map[string]struct {
		expect func(sqlmock.Sqlmock)
		status int
	}{
		"commit":        {func(m sqlmock.Sqlmock) { insert(m); m.ExpectCommit() }, http.StatusCreated},
		"failed commit": {func(m sqlmock.Sqlmock) { insert(m); m.ExpectCommit().WillReturnError(errors.New("no")) }, http.StatusInternalServerError},
		"rollback":      {func(m sqlmock.Sqlmock) { insert(m).WillReturnError(sqlmock.ErrCancelled); m.ExpectRollback() }, http.StatusBadGateway},
		"timeout":       {func(m sqlmock.Sqlmock) { txlocktest.ExpectTransact(m, key).WillTimeOut() }, http.StatusConflict},
	} {
		for _, dialect := range []txlock.Dialect{txlock.Postgres, txlock.MySQL, txlock.MariaDB, txlock.SQLite} {
			t.Run(name+"/"+dialect.String(), func(t *testing.T) {
				db, mock, err := txlocktest.New(dialect)
				require.NoError(t, err)
				defer db.Close()
				c.expect(mock)
				w := httptest.NewRecorder()
				httplock.Middleware(txlock.New(db), theKey)(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
					status := http.StatusCreated
					if _, err := txOf(r).Exec(addNote); err != nil {
						status = http.StatusBadGateway
					}
					w.WriteHeader(status)
				})).ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/", nil))
				assert.Equal(t, c.status, w.Code)
				assert.NoError(t, mock.ExpectationsWereMet())
			})
		}
	}
}
