package mysql

import (
	"fmt"

	"github.com/txlock/txlock/internal/lock"
)

const (
	forUpdateSQL   = "FOR UPDATE"
	forShareSQL    = "FOR SHARE"
	inShareModeSQL = "LOCK IN SHARE MODE"
)

// RowClause returns the locking clause for r on MySQL or MariaDB. InnoDB has
// no key strengths, and MariaDB has no OF; what stands in for them locks more.
func RowClause(d lock.Dialect, r lock.Rows) string {
	strength := forShareSQL
	if d == lock.MariaDB {
		strength, r.Of = inShareModeSQL, nil
	}
	if !r.Shared() {
		strength = forUpdateSQL
	}
	return strength + r.Modifiers("`")
}

const (
	// The hint keeps MySQL from folding the two queries into one again.
	countBeforeSQL = "SELECT /*+ NO_MERGE(locked) */ count(counted)%s FROM ("
	countRowsSQL   = "SELECT %s AS counted FROM "
	countAfterSQL  = ") AS locked"
)

// LockingCount counts over a locking subquery, since MySQL's count of a whole
// table does not report a row that NOWAIT failed to lock.
func LockingCount(column, as string) (before, rows, after string) {
	return fmt.Sprintf(countBeforeSQL, as), fmt.Sprintf(countRowsSQL, column), countAfterSQL
}

// RowsNeedFlavour reports whether MySQL and MariaDB spell r differently.
func RowsNeedFlavour(r lock.Rows) bool { return r.Shared() || r.Of != nil }

// RefineRowFailure adds to f what follows from its being a locking read's.
func RefineRowFailure(f *lock.Failure, r lock.Rows) {
	// MariaDB reports NOWAIT as a timeout.
	if r.NoWait && f.Outcome == lock.TimedOut {
		f.Outcome = lock.Busy
	}
}
