// Package txlocktest lets code that locks be tested with go-sqlmock.
//
// On a mock that [Fake] opens, locks need no expectation, so a test still passes
// when its code starts to lock. On any other mock, declare each lock. The test
// never spells out the library's SQL, which may change between releases.
//
//	mock.ExpectBegin()
//	txlocktest.ExpectXactLock(mock, key)
//	mock.ExpectExec("UPDATE accounts").WillReturnResult(sqlmock.NewResult(0, 1))
//	mock.ExpectCommit()
//
// The expectations serve database/sql, sqlx and GORM, sqlmock's regexp and
// equality matchers, and contexts with or without a deadline. Each takes the
// options that the call runs with, the defaults of a Locker or plugin included.
// A wrong key or mode fails the test, as does NoWait for a transaction lock or
// a Locker.Do that waits.
//
// For PostgreSQL and SQLite any sqlmock.New() will do. For MySQL and MariaDB
// open the mock with [New].
//
// A mock shows that code asks for a lock. Only a real server shows that the
// lock excludes.
package txlocktest
