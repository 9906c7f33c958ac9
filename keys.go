package txlock

import (
	"log/slog"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/txlock/txlock/internal/engine/postgres"
	"github.com/txlock/txlock/internal/lock"
)

// Key identifies a lock within one database. It is a 64-bit number or a pair
// of 32-bit numbers, and only those reach the SQL. The mapping from names to
// numbers never changes between releases.
//
// Keys with the same numbers are the same lock however they were made, so they
// are compared with [Key.Equal] and not with ==. The zero Key, and a key made
// from an empty name, give [ErrInvalidKey] when used.
type Key struct {
	_         [0]func()
	name      string
	id        lock.ID
	namespace int32 // its length, at the start of name
	valid     bool
}

// Name returns the key for a name: the first 8 bytes of its SHA-256, read as a
// big-endian signed number. Letter case and white space count.
func Name(name string) Key { return Key{name: name, id: lock.NameID(name), valid: name != ""} }

// ID returns the key that pg_advisory_xact_lock(n) takes.
func ID(n int64) Key { return Key{id: lock.ID{N: n}, valid: true} }

// Pair returns the key that pg_advisory_xact_lock(a, b) takes. No pair is the
// same lock as a single number.
func Pair(a, b int32) Key { return Key{id: lock.PairID(a, b), valid: true} }

// HashText returns the key that pg_advisory_xact_lock(hashtext(name)) takes on
// a little-endian server with a UTF-8 database. It is for sharing locks with
// existing SQL; its 32 bits collide far sooner than those of [Name].
func HashText(name string) Key {
	return Key{name: name, id: lock.ID{N: int64(postgres.HashText(name))}, valid: name != ""}
}

// HashTextExtended returns the key that
// pg_advisory_xact_lock(hashtextextended(name, seed)) takes on a little-endian
// server with a UTF-8 database.
func HashTextExtended(name string, seed int64) Key {
	return Key{name: name, id: lock.ID{N: postgres.HashTextExtended(name, seed)}, valid: name != ""}
}

// MySQLName returns the key that GET_LOCK(name) takes on MySQL and MariaDB, for
// sharing locks with existing SQL. Such a lock belongs to the whole server and
// not to one database, and MySQL ignores its letter case. A name that the server
// cannot take gives [ErrInvalidKey]. On other engines, and for a lease, the key
// is Name(name).
func MySQLName(name string) Key {
	key := Name(name)
	key.id.MySQLName = name
	return key
}

// Namespace makes the keys for one kind of thing, such as Namespace("account").
type Namespace string

// ID returns the same lock as Name("namespace:42").
func (ns Namespace) ID(id int64) Key {
	var digits [20]byte
	return ns.Name(string(strconv.AppendInt(digits[:0], id, 10)))
}

// Name returns the same lock as Name("namespace:name"). Neither part may be
// empty.
func (ns Namespace) Name(name string) Key {
	var b strings.Builder
	b.Grow(len(ns) + 1 + len(name))
	b.WriteString(string(ns))
	b.WriteByte(':')
	b.WriteString(name)
	key := Name(b.String())
	key.namespace, key.valid = int32(len(ns)), ns != "" && name != ""
	return key
}

// Namespace returns the namespace that k was made from, or "". Unlike the name, it
// suits a metric's label.
func (k Key) Namespace() Namespace { return Namespace(k.name[:k.namespace]) }

// Valid reports whether k can be locked.
func (k Key) Valid() bool { return k.valid }

// ID returns k's number, and false if k is a pair.
func (k Key) ID() (n int64, ok bool) {
	if k.id.Pair {
		return 0, false
	}
	return k.id.N, true
}

// Pair returns k's two numbers, and false if k is a single number.
func (k Key) Pair() (a, b int32, ok bool) {
	if !k.id.Pair {
		return 0, 0, false
	}
	a, b = k.id.Halves()
	return a, b, true
}

// Equal reports whether k and other are the same lock.
func (k Key) Equal(other Key) bool { return k.Compare(other) == 0 }

// Compare returns -1, 0 or 1 by the order in which several keys are taken:
// numbers ascending, then pairs ascending, then each [MySQLName] by its lower
// case. Invalid keys come first.
func (k Key) Compare(other Key) int {
	switch {
	case k.valid == other.valid:
		return k.id.Compare(other.id)
	case k.valid:
		return 1
	}
	return -1
}

const longestPrintedName = 200

// String returns the name that k was made from, cut at 200 bytes, or else its
// numbers, as "42" or "1,2".
func (k Key) String() string {
	switch {
	case k.name == "" && k.valid:
		return k.id.String()
	case len(k.name) <= longestPrintedName:
		return k.name
	}
	end := longestPrintedName
	for end > longestPrintedName-utf8.UTFMax && !utf8.RuneStart(k.name[end]) {
		end--
	}
	return k.name[:end] + "…"
}

// LogValue makes log/slog print k as its String.
func (k Key) LogValue() slog.Value { return slog.StringValue(k.String()) }
