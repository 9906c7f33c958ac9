// Package mysql takes the named locks of MySQL and MariaDB.
//
// Executable comments let one text serve both: only MariaDB runs /*M! … */,
// and only MySQL runs /*!50700 … */.
package mysql

import (
	"reflect"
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

// everyRow closes a query whose rows the session's sql_select_limit must not cut short.
const everyRow = " LIMIT 18446744073709551615"

const (
	errRecordChanged       = 1020
	errTooManyConnections  = 1040
	errShuttingDown        = 1053
	errNameTooLong         = 1059 // MariaDB
	errDuplicateEntry      = 1062
	errUnknownTable        = 1109
	errTableAccess         = 1142
	errNoSuchTable         = 1146
	errLockWaitTimeout     = 1205
	errLockTableFull       = 1206
	errDeadlock            = 1213
	errNeedsPrivilege      = 1227
	errOptionPrevents      = 1290
	errNoSavepoint         = 1305
	errInTransaction       = 1568
	errReadOnlyTransaction = 1792
	errReadOnlyMode        = 1836
	errConnectionKilled    = 1927
	errStatementTimeout    = 1969 // MariaDB
	errQueryTimeout        = 3024 // MySQL
	errWrongLockName       = 3057 // MySQL
	errUserLockDeadlock    = 3058 // MySQL
	errLockNoWait          = 3572 // MySQL
	errOverlongLockName    = 4163 // MySQL
)

// Number returns the number of the server's error in err, or 0.
func Number(err error) uint64 {
	// The type's name also finds the forks of go-sql-driver.
	if v, _ := lock.DriverError(err, func(_, name string) bool { return name == "MySQLError" }); v.Kind() == reflect.Struct {
		if field := v.FieldByName("Number"); field.CanUint() {
			return field.Uint()
		}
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
	case errLockTableFull:
		f.Aborted = true
	case errInTransaction:
		f.Reason = "the connection is in a transaction already, as it is after every commit under completion_type=CHAIN; add completion_type=NO_CHAIN to the DSN"
	case errTooManyConnections, errShuttingDown, errConnectionKilled:
		f.Unavailable = true
	}
	return f
}

// refusedAsReadOnly reports whether err is the refusal of a write, or of a lock for
// one, by a server or a transaction that is read-only.
func refusedAsReadOnly(err error) bool {
	number := Number(err)
	return number == errOptionPrevents || number == errReadOnlyTransaction || number == errReadOnlyMode
}

// failure explains any error of a statement that the library sent.
func failure(err error) *lock.Failure {
	if f := lock.FailureOf(err); f != nil {
		return f
	}
	f := Engine{}.Classify(err)
	switch number := Number(err); number {
	case 0, errConnectionKilled:
		return lock.Broken(err)
	case errStatementTimeout, errQueryTimeout:
		f.Outcome = lock.TimedOut
	}
	// A deadlock among named locks leaves the transaction alive.
	f.Aborted = false
	return f
}

// explainName recognises the server's refusal of a lock's name.
func explainName(err error) error {
	switch Number(err) {
	case errNameTooLong, errWrongLockName, errOverlongLockName:
		return &lock.Failure{Outcome: lock.InvalidKey, Reason: badName, Err: err}
	}
	return err
}
