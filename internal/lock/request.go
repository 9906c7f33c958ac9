// Package lock describes a lock request and its outcome. It is the vocabulary
// that the core, the engines and the driver middleware share, and it imports
// none of them.
package lock

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// ID is a lock's identity: one 64-bit number, or two 32-bit numbers packed
// into one. The two spaces are apart.
type ID struct {
	N    int64
	Pair bool
}

// PairID returns the identity of the pair (a, b).
func PairID(a, b int32) ID {
	return ID{N: int64(a)<<32 | int64(b)&0xffffffff, Pair: true}
}

// Numbers is the part of txlock.Key that gives its identity.
type Numbers interface {
	ID() (int64, bool)
	Pair() (a, b int32, ok bool)
}

// IDOf returns the identity of key.
func IDOf(key Numbers) ID {
	if a, b, ok := key.Pair(); ok {
		return PairID(a, b)
	}
	n, _ := key.ID()
	return ID{N: n}
}

// ParseID is the inverse of [ID.String].
func ParseID(s string) (ID, bool) {
	first, second, pair := strings.Cut(s, ",")
	if !pair {
		n, err := strconv.ParseInt(s, 10, 64)
		return ID{N: n}, err == nil
	}
	a, errA := strconv.ParseInt(first, 10, 32)
	b, errB := strconv.ParseInt(second, 10, 32)
	return PairID(int32(a), int32(b)), errA == nil && errB == nil
}

// Halves returns the two numbers of a pair.
func (id ID) Halves() (a, b int32) {
	return int32(id.N >> 32), int32(id.N)
}

// String returns "42" or "1,2". The form is frozen: it is part of MySQL's
// lock names and of the lease table.
func (id ID) String() string {
	if !id.Pair {
		return strconv.FormatInt(id.N, 10)
	}
	a, b := id.Halves()
	return strconv.Itoa(int(a)) + "," + strconv.Itoa(int(b))
}

// Compare gives the frozen order in which locks are taken: single numbers
// ascending, then pairs ascending.
func (id ID) Compare(other ID) int {
	switch {
	case id.Pair && other.Pair:
		a, b := id.Halves()
		c, d := other.Halves()
		return cmp.Or(cmp.Compare(a, c), cmp.Compare(b, d))
	case id.Pair:
		return 1
	case other.Pair:
		return -1
	}
	return cmp.Compare(id.N, other.N)
}

// MaxWait is the longest limit that a request may carry. The servers count
// timeouts in 32-bit milliseconds.
const MaxWait = 24 * 24 * time.Hour

// DefaultLossTimeout is how long a hold may go unproven unless told otherwise.
const DefaultLossTimeout = 4 * time.Second

// Expiry returns how long the server keeps a silent hold. The margin over the
// loss timeout is the holder's time to stop.
func Expiry(lossTimeout time.Duration) time.Duration { return 2 * lossTimeout }

// Request asks for locks, all or none.
type Request struct {
	IDs        []ID      // sorted, without duplicates, not empty
	Shared     bool      // an engine may exclude more
	Try        bool      // give up at once
	Until      time.Time // when to stop waiting; zero for never
	AllowStale bool      // accept a snapshot that is older than the lock
	Owned      bool      // the library began the transaction, and it is still empty
}

// Sorted sorts ids in place and drops the duplicates.
func Sorted(ids []ID) []ID {
	slices.SortFunc(ids, ID.Compare)
	return slices.Compact(ids)
}

// Overlap reports whether any of some is in sorted.
func Overlap(some, sorted []ID) bool {
	return slices.ContainsFunc(some, func(id ID) bool {
		_, found := slices.BinarySearchFunc(sorted, id, ID.Compare)
		return found
	})
}

// Blocks reports whether r waits without a limit.
func (r Request) Blocks() bool { return !r.Try && r.Until.IsZero() }

// Spent reports whether r may not wait any longer.
func (r Request) Spent() bool {
	return r.Try || !r.Until.IsZero() && !time.Now().Before(r.Until)
}

// Millis returns how long a request that does not block may still wait. A
// timeout of 0 means forever to the servers, so it rounds up, to at least 1.
func (r Request) Millis() int64 {
	if r.Try {
		return 1
	}
	return max(1, int64((time.Until(r.Until)+time.Millisecond-1)/time.Millisecond))
}

// GaveUp returns the failure of a request that met a holder.
func (r Request) GaveUp(cause error) *Failure {
	if r.Try {
		return &Failure{Outcome: Busy, Err: cause}
	}
	return &Failure{Outcome: TimedOut, Err: cause}
}

// Holder is a session that holds a lock or waits for it.
type Holder struct {
	ID          ID
	Shared      bool
	Granted     bool
	PID         int64
	User        string
	Application string
	Waited      time.Duration
	BlockedBy   []int64
}
