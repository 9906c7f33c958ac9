package lock

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"strings"
	"sync/atomic"
	"time"
)

// Answers of a lease table that are not final.
var (
	// ErrHeld means that the key has a live lease, or that its job is not due.
	ErrHeld = errors.New("the lease is held")
	// ErrRowLocked means that the statement would have had to wait for the
	// lease's row, and did nothing.
	ErrRowLocked = errors.New("the lease's row is locked by a transaction")
	// ErrAgain means that the statement did nothing, for a reason that passes.
	ErrAgain = errors.New("the database is busy")
	// ErrSeemsExpired means that a guard has locked a row with its token, but
	// that the snapshot may hide a renewal.
	ErrSeemsExpired = errors.New("the lease has expired in this transaction's snapshot")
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

// Claim is a caller's side of a statement about one lease.
type Claim struct {
	Key    string // the text of an [ID]
	Name   string // for listings
	Digest string // of the token
	TTL    time.Duration
	Period time.Duration // of a job that runs once a period, or zero
	Wait   bool          // queue for a locked row, instead of [ErrRowLocked]
	Late   bool          // the lease was live when its row was found locked, so only the token counts

	// Queued, if not nil, is set while the connection of a write that waits has
	// shown that it is at the row, or one statement away from it.
	Queued *atomic.Bool
}

// SetQueued sets c.Queued, if there is one.
func (c Claim) SetQueued(queued bool) {
	if c.Queued != nil {
		c.Queued.Store(queued)
	}
}

// Verb returns plain, or what takes its place for a job with a period.
func (c Claim) Verb(plain string) string {
	if c.Period > 0 {
		return "once-" + plain
	}
	return plain
}

// LeaseRow is a live lease in a listing. Its times are Unix microseconds.
type LeaseRow struct {
	Key, Name                string
	Fence, Acquired, Expires int64
}

// LeaseTable is the quoted name of a lease table.
type LeaseTable string

// QuoteTable quotes a name that may have a schema before a dot.
func QuoteTable(name, quote string) LeaseTable {
	name = strings.ReplaceAll(name, quote, quote+quote)
	return LeaseTable(quote + strings.ReplaceAll(name, ".", quote+"."+quote) + quote)
}

// In returns text with t in place of each {table}.
func (t LeaseTable) In(text string) string { return strings.ReplaceAll(text, "{table}", string(t)) }

// Statement returns text for t, with a tag as [TagPrefix] describes. Between
// \Q and \E any SQL and any table's name are a valid regular expression. The
// tag has a digest of the name, which may not be one.
func (t LeaseTable) Statement(verb, text string, args ...any) Statement {
	return Statement{SQL: `/* \Q */ ` + t.In(text) + ` -- \E|txlock:lease-` + verb + ":" + Digest(string(t))[:8] + ";", Args: args}
}

// NoLease returns the failure of a token that holds no live lease.
func NoLease() *Failure {
	return &Failure{Outcome: Lost, Reason: "the lease has expired or been released, or the token is not its holder's"}
}

// SeveralLeaseTables returns the failure of a name that stands for each of these tables.
func SeveralLeaseTables(names string) *Failure {
	return &Failure{Outcome: Unsupported, Reason: "the tables " + names + " are visible under one name, and the leases of one do not exclude those of another; " +
		`drop all but one, or choose it with lease.Table("schema.name")`}
}

// NoLeaseTable returns the failure of a statement that found no table t.
func NoLeaseTable(t LeaseTable, err error) *Failure {
	return &Failure{Reason: "the table " + string(t) + " does not exist; call Store.Migrate, or run the SQL of lease.Schema", Err: err}
}
