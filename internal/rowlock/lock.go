// Package rowlock is what the sqlx and GORM adapters share of row locks. A
// [Lock] and a user's query make a [Statement], and running that gives a [Result].
package rowlock

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/txlock/txlock/internal/engine"
	"github.com/txlock/txlock/internal/lock"
)

// Subject opens the errors of row locks.
const Subject lock.Subject = "row lock"

// The strengths, strongest first.
const (
	Update      = lock.Update
	NoKeyUpdate = lock.NoKeyUpdate
	Share       = lock.Share
	KeyShare    = lock.KeyShare
)

// Lock is a row lock.
type Lock lock.Rows

// New returns a lock. [Lock.Clause] reports what is wrong with it.
func New(strength lock.Strength, opts ...Option) Lock {
	l := Lock{Strength: strength}
	for _, opt := range opts {
		if opt != nil {
			l = opt.forRowLock(l)
		}
	}
	return l
}

// Equal reports whether l and other ask for the same.
func (l Lock) Equal(other Lock) bool {
	return l.tag() == other.tag() && l.Timeout == other.Timeout && slices.Equal(l.Of, other.Of)
}

// NeedsFlavour reports whether [Lock.Clause] must be told MariaDB from MySQL.
func (l Lock) NeedsFlavour() bool { return engine.RowsNeedFlavour(lock.Rows(l)) }

// Clause returns the text that follows a SELECT, after one space, to lock its
// rows on d. It starts with a block comment, which on SQLite is all of it.
//
// The comment makes the text a regular expression that matches itself, whatever
// of the query precedes it, and no other lock's text. One sqlmock expectation
// then serves both the regexp and the equality matcher.
func (l Lock) Clause(d lock.Dialect) (string, error) {
	if problem := l.problem(d); problem != "" {
		return "", Subject.Refuse(problem)
	}
	return strings.TrimSuffix(tagOpen+l.tag()+tagClose+" "+engine.RowClause(d, lock.Rows(l)), " "), nil
}

const tagOpen, tagClose = "/*.* txlock:", " .*/"

var strengthTags = [...]string{Update: "update", NoKeyUpdate: "nokeyupdate", Share: "share", KeyShare: "keyshare"}

func (l Lock) tag() string {
	tag := strengthTags[l.Strength]
	if l.NoWait {
		tag += ":nowait"
	}
	if l.SkipLocked {
		tag += ":skip"
	}
	if l.Of != nil {
		tag += ":of" + strconv.Itoa(len(l.Of))
	}
	if l.Fresh {
		tag += ":fresh"
	}
	if l.Timeout > 0 {
		tag += ":timeout"
	}
	return tag
}

func (l Lock) problem(d lock.Dialect) string {
	switch {
	case l.Strength < Update || l.Strength > KeyShare:
		return "the lock is zero; make one with ForUpdate, ForNoKeyUpdate, ForShare or ForKeyShare"
	case d < lock.Postgres || d > lock.SQLite:
		return "the database is not PostgreSQL, MySQL, MariaDB or SQLite"
	case l.NoWait && l.SkipLocked:
		return "NoWait and SkipLocked contradict each other; keep one"
	case l.Of != nil && len(l.Of) == 0:
		return "Of names no table; leave it out to lock the rows of every table"
	}
	for _, table := range l.Of {
		if table == "" || strings.Contains(table, "\x00") {
			return fmt.Sprintf("Of(%q) is not a table's name", table)
		}
	}
	return ""
}
