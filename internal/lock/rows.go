package lock

import (
	"strings"
	"time"
)

// Strength says whom a row lock excludes.
type Strength uint8

// The strengths, strongest first.
const (
	Update Strength = iota + 1
	NoKeyUpdate
	Share
	KeyShare
)

// Rows asks for a lock on the rows that a query selects.
type Rows struct {
	Strength   Strength
	NoWait     bool
	SkipLocked bool
	Of         []string      // names or aliases; nil for every table
	Timeout    time.Duration // in whole milliseconds; zero for none
	Fresh      bool
	Claims     bool // it is a Claim's, and so in a READ COMMITTED transaction of the library's
}

// Shared reports whether two transactions may hold r on one row.
func (r Rows) Shared() bool { return r.Strength >= Share }

// Modifiers returns what follows the strength in a locking clause, with table
// names between the given quotes.
func (r Rows) Modifiers(quote string) string {
	var text string
	for i, table := range r.Of {
		separator := ", "
		if i == 0 {
			separator = " OF "
		}
		text += separator + quote + strings.ReplaceAll(table, quote, quote+quote) + quote
	}
	switch {
	case r.NoWait:
		text += " NOWAIT"
	case r.SkipLocked:
		text += " SKIP LOCKED"
	}
	return text
}
