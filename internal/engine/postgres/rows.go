package postgres

import "github.com/txlock/txlock/internal/lock"

var strengthSQL = [...]string{
	lock.Update:      "FOR UPDATE",
	lock.NoKeyUpdate: "FOR NO KEY UPDATE",
	lock.Share:       "FOR SHARE",
	lock.KeyShare:    "FOR KEY SHARE",
}

// RowClause returns the locking clause for r.
func RowClause(r lock.Rows) string { return strengthSQL[r.Strength] + r.Modifiers(`"`) }

const readOnlyTransaction = "25006"

// RefineRowFailure adds to f what follows from its being a locking read's.
func RefineRowFailure(f *lock.Failure) {
	if SQLState(f.Err) == readOnlyTransaction {
		f.Outcome = lock.Replica
	}
}
