package lock

import "strings"

// TagPrefix opens the comment that closes a locking statement.
//
// The bar makes the statement's own text usable as a regular expression: it
// starts a second alternative that consists of the tag alone. One sqlmock
// expectation then serves both the regexp and the equality matcher. A tagged
// statement that txlocktest expects must therefore be a valid regular
// expression with no other bar, and must not depend on the time.
const TagPrefix = " -- |txlock:"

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
		b.WriteString(id.String())
	}
	b.WriteByte(';')
	return b.String()
}

// Verb names r in a tag.
func (r Request) Verb() string {
	if r.Try {
		return "try"
	}
	return "lock"
}

// Statement is SQL with its arguments.
type Statement struct {
	SQL  string
	Args []any
}
