package lock

import (
	"encoding/hex"
	"strconv"
	"strings"
)

// TagPrefix opens the comment that closes a locking statement.
//
// The bar makes the statement's own text usable as a regular expression: it
// starts a second alternative that consists of the tag alone, and the caret
// keeps the first from matching anything. One sqlmock expectation then serves
// both the regexp and the equality matcher. A tagged
// statement that txlocktest expects must therefore be a valid regular
// expression with no other bar, and must not depend on the time.
const TagPrefix = " -- ^|txlock:"

// Tag returns a closing comment that states the call, the mode and any keys
// that the statement does not bind as arguments.
func Tag(call string, shared bool, ids ...ID) string {
	var b strings.Builder
	b.WriteString(TagPrefix)
	b.WriteString(call)
	if shared {
		b.WriteString(":shared")
	} else {
		b.WriteString(":exclusive")
	}
	for _, id := range ids {
		b.WriteByte(':')
		b.WriteString(id.tag())
	}
	b.WriteByte(';')
	return b.String()
}

// tag names id in a tag. Hex keeps a MySQL name from ending the comment.
func (id ID) tag() string {
	if id.MySQLName != "" {
		return "x" + hex.EncodeToString([]byte(id.MySQLName))
	}
	return id.String()
}

// Verb names r in a tag.
func (r Request) Verb() string {
	verb := "lock"
	if r.Try {
		verb = "try"
	}
	if r.Limit > 1 {
		verb += "-one-of-" + strconv.Itoa(r.Limit)
	}
	return verb
}

// XactTag returns the tag of a transaction lock that does not bind its keys.
func (r Request) XactTag() string { return Tag(r.Verb(), r.Shared, r.IDs...) }

// SessionTag returns the tag of a session lock. It has no verb, since a
// re-entry is sent as a try.
func (r Request) SessionTag() string { return Tag("session", r.Shared, r.IDs...) }

// HoldTag returns the tag of the lock of Do.
func (r Request) HoldTag() string { return Tag("do-"+r.Verb(), r.Shared, r.IDs...) }

// UnlockTag returns the tag of a session's unlock.
func UnlockTag(id ID, shared bool) string { return Tag("unlock", shared, id) }

// ReleaseTag returns the tag of the release of Do.
func ReleaseTag(id ID) string { return TagPrefix + "release:" + id.tag() + ";" }

// UnlockAllTag is the tag of the release of all of a session's locks.
const UnlockAllTag = TagPrefix + "unlock-all;"

// Statement is SQL with its arguments.
type Statement struct {
	SQL  string
	Args []any
}
