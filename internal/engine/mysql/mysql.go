// Package mysql takes the named locks of MySQL and MariaDB.
//
// Executable comments let one text serve both: only MariaDB runs /*M! … */,
// and only MySQL runs /*!50700 … */.
package mysql

import (
	"context"
	"strings"

	"github.com/txlock/txlock/internal/lock"
)

// Engine is the engine for MySQL and MariaDB.
type Engine struct{}

// Shares is false: named locks are always exclusive.
func (Engine) Shares() bool { return false }

// HasKeys is true.
func (Engine) HasKeys() bool { return true }

// Flavour tells MariaDB from MySQL by the server's version.
func Flavour(version string) lock.Dialect {
	if strings.Contains(strings.ToLower(version), "mariadb") {
		return lock.MariaDB
	}
	return lock.MySQL
}

// Marker opens the statements of this engine. Those that select a value
// select 0 when all is well, which is what txlocktest answers.
const Marker = "/* txlock */ "

const (
	errRecordChanged    = 1020
	errUnknownTable     = 1109
	errTableAccess      = 1142
	errLockWaitTimeout  = 1205
	errDeadlock         = 1213
	errNeedsPrivilege   = 1227
	errConnectionKilled = 1927
	errStatementTimeout = 1969 // MariaDB
	errQueryTimeout     = 3024 // MySQL
	errUserLockDeadlock = 3058 // MySQL
	errLockNoWait       = 3572 // MySQL
)

// Number returns the number of the server's error in err, or 0.
func Number(err error) uint64 {
	if field, ok := lock.ErrorField(err, "mysql", "Number"); ok && field.CanUint() {
		return field.Uint()
	}
	return 0
}

// Classify explains an error of go-sql-driver/mysql.
func (Engine) Classify(err error) *lock.Failure {
	f := &lock.Failure{Err: err}
	switch Number(err) {
	case 0:
		return nil
	case errDeadlock:
		f.Outcome, f.Aborted = lock.Deadlock, true
	case errUserLockDeadlock:
		f.Outcome = lock.Deadlock
	case errRecordChanged:
		f.Outcome, f.Aborted = lock.Serialization, true
	case errLockWaitTimeout:
		f.Outcome = lock.TimedOut
	case errLockNoWait:
		f.Outcome = lock.Busy
	}
	return f
}

// failure explains any error of a statement that the library sent.
func failure(err error) *lock.Failure {
	if f := lock.FailureOf(err); f != nil {
		return f
	}
	f := Engine{}.Classify(err)
	switch number := Number(err); number {
	case 0, errConnectionKilled:
		return &lock.Failure{Aborted: true, Dirty: true, Err: err}
	case errStatementTimeout, errQueryTimeout:
		f.Outcome = lock.TimedOut
	}
	// A deadlock among named locks leaves the transaction alive.
	f.Aborted = false
	return f
}

// carrierSQL takes a request to the middleware, which answers in its place.
// It is harmless on every engine, and its comment is for whoever sees it fail.
const carrierSQL = "SELECT 1 -- MySQL locks need the middleware: txlock.Open, txlock.Wrap or txlocktest.New"

// Lock leaves the request to the middleware's [Tx], since only the middleware
// can release named locks when the transaction ends.
func (Engine) Lock(ctx context.Context, tx lock.Conn, _ lock.Request) error {
	_, err := tx.Exec(ctx, carrierSQL)
	if err != nil {
		return failure(err)
	}
	if lock.CallOf(ctx).Actual == 0 {
		return &lock.Failure{Outcome: lock.Unsupported, Reason: "a MySQL or MariaDB lock outlives its transaction unless the middleware releases it; " +
			`open the database with txlock.Open("mysql", dsn) or txlock.Wrap`}
	}
	return nil
}
