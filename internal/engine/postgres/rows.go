package postgres

import (
	"fmt"

	"github.com/txlock/txlock/internal/lock"
)

var strengthSQL = [...]string{
	lock.Update:      "FOR UPDATE",
	lock.NoKeyUpdate: "FOR NO KEY UPDATE",
	lock.Share:       "FOR SHARE",
	lock.KeyShare:    "FOR KEY SHARE",
}

// RowClause returns the locking clause for r.
func RowClause(r lock.Rows) string { return strengthSQL[r.Strength] + r.Modifiers(`"`) }

const (
	countBeforeSQL = "SELECT count(counted)%s FROM ("
	countRowsSQL   = "SELECT %s AS counted FROM "
	countAfterSQL  = ") AS locked"
)

// LockingCount counts over a locking subquery, since a lock beside an
// aggregate is an error.
func LockingCount(column, as string) (before, rows, after string) {
	return fmt.Sprintf(countBeforeSQL, as), fmt.Sprintf(countRowsSQL, column), countAfterSQL
}

const readOnlyTransaction = "25006"

// RefineRowFailure adds to f what follows from its being a locking read's.
func RefineRowFailure(f *lock.Failure) {
	if SQLState(f.Err) == readOnlyTransaction {
		f.Outcome = lock.Replica
	}
}
