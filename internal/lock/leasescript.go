package lock

import (
	"crypto/sha256"
	"database/sql/driver"
	"encoding/hex"
)

// DefaultLeaseTable is the table of a store that names none.
const DefaultLeaseTable = "txlock_leases"

// Digest returns what the lease table stores for token. Lower-case hex of a
// fixed length compares exactly in every collation, and is of no use to
// someone who reads the table or the server's log.
func Digest(token string) string {
	sum := sha256.Sum256([]byte(token))
	return hex.EncodeToString(sum[:])
}

// LeaseCall is an operation on a lease table.
type LeaseCall uint8

// The operations that txlocktest expects.
const (
	LeaseMigrate LeaseCall = iota
	LeaseAcquire
	LeaseExtend
	LeaseRelease
	LeaseGuard
	LeaseList
	LeasePrune
)

// Step is a statement with the answer that lets its operation succeed.
type Step struct {
	Statement
	Row []driver.Value // nil if the statement is executed, and changes one row
}

// Answered returns the step of a query that selects row.
func Answered(s Statement, row ...driver.Value) Step { return Step{s, row} }
