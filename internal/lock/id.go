package lock

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"slices"
	"strconv"
	"strings"
)

// ID is a lock's identity: one 64-bit number, or two 32-bit numbers packed
// into one. The two spaces are apart.
type ID struct {
	N    int64
	Pair bool
	// MySQLName, if set, is the lock's whole name on MySQL and MariaDB. The
	// other engines go by N.
	MySQLName string
}

// NameID returns the identity of a name. The format is frozen.
func NameID(name string) ID {
	sum := sha256.Sum256([]byte(name))
	return ID{N: int64(binary.BigEndian.Uint64(sum[:]))}
}

// PairID returns the identity of the pair (a, b).
func PairID(a, b int32) ID {
	return ID{N: int64(a)<<32 | int64(b)&0xffffffff, Pair: true}
}

// Numbers is the part of txlock.Key that gives its numbers.
type Numbers interface {
	ID() (int64, bool)
	Pair() (a, b int32, ok bool)
}

// IDOf returns the identity of key's numbers.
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
// ascending, then pairs ascending, then MySQL names. Those go by their lower
// case first, because MySQL takes names that differ in case for one lock.
func (id ID) Compare(other ID) int {
	switch {
	case id.MySQLName != "" || other.MySQLName != "":
		return cmp.Or(cmp.Compare(strings.ToLower(id.MySQLName), strings.ToLower(other.MySQLName)), cmp.Compare(id.MySQLName, other.MySQLName))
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

// On returns the lock that id stands for on d.
func (id ID) On(d Dialect) ID {
	if d.Family() != MySQL {
		id.MySQLName = ""
	}
	return id
}

// Slots returns the n locks of a key that admits n holders. The first is id
// itself. The format is frozen.
func (id ID) Slots(n int) []ID {
	slots := []ID{id}
	for i := 1; i < n; i++ {
		slot := NameID("txlock-slot:" + id.String() + ":" + strconv.Itoa(i))
		if id.MySQLName != "" {
			// The slots of a server-wide name must be server-wide too.
			name := "txlock-slot:" + NameID(strings.ToLower(id.MySQLName)).String() + ":" + strconv.Itoa(i)
			slot.MySQLName = name
		}
		slots = append(slots, slot)
	}
	return slots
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
