package mysql

import (
	"context"
	"regexp"
	"strconv"

	"github.com/txlock/txlock/internal/lock"
)

// Shortcut lets a connection's later locks leave out what its first one found out.
// The server parses each statement anew, and the checks and the hashing of the
// database's name cost a short transaction a fifth of its speed. So the first lock
// also selects the result of the hashing, and the values that it checked. Later ones
// only have the server confirm that those values are still the same.
type Shortcut struct {
	prefix  string // of the names of this database's locks
	checked string // the value of checkedValues
}

const (
	// In hex, since the server would compare text without regard to letter case.
	checkedValues = "HEX(CONCAT(@@global.read_only, @@global.innodb_read_only, DATABASE()))"
	answerChanged = -5
)

var answerWithShortcut = regexp.MustCompile(`^(-?\d+)(?: (txlock:[0-9a-f]{16}:) ([0-9A-F]+))?`)

// fits reports whether the short statements can be written for ids.
func (s *Shortcut) fits(ids []lock.ID) bool {
	return s != nil && len(ids) == 1 && ids[0].MySQLName == ""
}

func (s *Shortcut) takeSQL(id lock.ID) string {
	return Marker + "SELECT IF(" + checkedValues + " = '" + s.checked + "', GET_LOCK('" + s.prefix + id.String() + "', 0) IS NOT TRUE, -5)" + asAnswer
}

func (s *Shortcut) releaseSQL(id lock.ID) string {
	return Marker + "SELECT RELEASE_LOCK('" + s.prefix + id.String() + "') IS NOT TRUE" + asAnswer
}

// try takes ids in order without waiting, and answers as [takeSQL] does.
func (t *taker) try(ctx context.Context, ids []lock.ID) (int, error) {
	s := t.shortcut
	if !s.fits(ids) {
		return t.ask(ctx, takeSQL(ids, "SELECT ", "0"))
	}
	if s.prefix != "" {
		if left, err := t.ask(ctx, s.takeSQL(ids[0])); left != answerChanged {
			t.tookShortcut = true
			return left, err
		}
		*s = Shortcut{}
	}
	text, err := t.askText(ctx, Marker+"SELECT CONCAT_WS(' ', "+takeCase(ids, "0")+", CONCAT("+namePrefix+"'), "+checkedValues+")"+asAnswer)
	if err != nil {
		return 0, err
	}
	if parts := answerWithShortcut.FindStringSubmatch(text); parts != nil {
		// A refusal shows values that must not pass later.
		if text = parts[1]; text[0] != '-' {
			s.prefix, s.checked = parts[2], parts[3]
		}
	}
	return strconv.Atoi(text)
}

// Statements returns, for benchmarks, what takes and what releases a free key: in
// full, or by the shortcut for a database's prefix and checked values.
func Statements(id lock.ID, prefix, checked string) (take, release string) {
	req := lock.Request{IDs: []lock.ID{id}}
	if prefix == "" {
		return takeSQL(req.IDs, "SELECT ", "0") + req.XactTag(), releaseSQL(req.IDs, "")
	}
	s := Shortcut{prefix, checked}
	return s.takeSQL(id) + req.XactTag(), s.releaseSQL(id)
}
