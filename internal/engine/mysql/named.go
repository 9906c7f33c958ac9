package mysql

import (
	"context"
	"encoding/hex"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/txlock/txlock/internal/driver"
	"github.com/txlock/txlock/internal/lock"
)

// namePrefix scopes a lock to the current database, as names are server-wide.
// With the key it fits MySQL's 64 characters, and has no capital letter for
// MySQL to ignore. The format is frozen.
const namePrefix = "'txlock:', LEFT(SHA2(DATABASE(), 256), 16), ':"

// Name renders the expression for the name of id's lock. A user's own name goes
// in hex, which reads the same in every SQL mode and character set.
func Name(id lock.ID) string {
	if id.MySQLName != "" {
		return "_utf8mb4 X'" + hex.EncodeToString([]byte(id.MySQLName)) + "'"
	}
	return "CONCAT(" + namePrefix + id.String() + "')"
}

const (
	answerReplica    = -1
	answerNoDatabase = -2
	answerBadName    = -3
	answerTooOld     = -4

	// These settings are numbers on some servers and words on others. Aurora's
	// readers have only the second one on.
	isReadOnly = "(CONCAT(@@global.read_only, @@global.innodb_read_only) NOT IN ('00', 'OFFOFF', '0OFF', 'OFF0'))"

	badName = "a lock's name is UTF-8 without NUL, of at most 64 characters of up to 3 bytes on MySQL, and of at most 192 bytes on MariaDB"

	// MariaDB does not take -1 as "forever".
	aYear = "31536000"

	// Without a name, the server would send the whole expression back as the column's.
	asAnswer = " AS answer"
)

// checks renders the start of a CASE that selects an answer above if ids cannot
// be taken. A bad name is refused before any key is taken.
func checks(ids []lock.ID) string {
	// Before MySQL 5.7.5 a second GET_LOCK silently frees the first.
	text := "CASE WHEN NOT " + hasSeveralLocks + " THEN -4 WHEN " + isReadOnly + " THEN -1"
	if ids[0].MySQLName == "" {
		text += " WHEN DATABASE() IS NULL THEN -2"
	}
	if slices.ContainsFunc(ids, tooLongForMySQL) {
		text += " /*!50700 WHEN TRUE THEN -3 */"
	}
	return text
}

func tooLongForMySQL(id lock.ID) bool {
	return utf8.RuneCountInString(id.MySQLName) > 64 || strings.ContainsFunc(id.MySQLName, func(r rune) bool { return r > 0xffff })
}

func unfitForAnyServer(id lock.ID) bool {
	return len(id.MySQLName) > 192 || !utf8.ValidString(id.MySQLName) || strings.Contains(id.MySQLName, "\x00")
}

// refusal explains a negative answer.
func refusal(answer int) *lock.Failure {
	switch answer {
	case answerReplica:
		return &lock.Failure{Outcome: lock.Replica}
	case answerTooOld:
		return tooOld("a lock on a key", "5.7", "10.1")
	case answerNoDatabase:
		return &lock.Failure{Outcome: lock.Unsupported, Reason: "locks belong to a database, and the connection has none; name one in the DSN"}
	}
	return &lock.Failure{Outcome: lock.InvalidKey, Reason: badName}
}

// takeSQL renders a statement that takes ids in order, and selects how many
// it left.
func takeSQL(ids []lock.ID, opening, seconds string) string {
	return Marker + opening + takeCase(ids, seconds) + asAnswer
}

func takeCase(ids []lock.ID, seconds string) string {
	var b strings.Builder
	b.WriteString(checks(ids))
	for i, id := range ids {
		b.WriteString(" WHEN GET_LOCK(" + Name(id) + ", " + seconds + ") IS NOT TRUE THEN " + strconv.Itoa(len(ids)-i))
	}
	b.WriteString(" ELSE 0 END")
	return b.String()
}

// takeSlotSQL renders a statement that takes the first free slot, and selects how
// many it passed.
func takeSlotSQL(slots []lock.ID) string {
	var b strings.Builder
	b.WriteString(Marker + "SELECT " + checks(slots))
	for i, id := range slots {
		b.WriteString(" WHEN GET_LOCK(" + Name(id) + ", 0) THEN " + strconv.Itoa(i))
	}
	b.WriteString(" ELSE " + strconv.Itoa(len(slots)) + " END" + asAnswer)
	return b.String()
}

// waitOpening replaces the session's limit on a statement's time, which would
// end a wait early. MySQL's GET_LOCK counts whole seconds, so there the limit
// ends the wait on time.
const waitOpening = "/*M! SET STATEMENT max_statement_time = 0 FOR */ SELECT /*+ MAX_EXECUTION_TIME(%d) */ "

// waitForever has the longest limit that MySQL takes: 49 days.
var waitForever = fmt.Sprintf(waitOpening, uint32(math.MaxUint32))

// waitSQL renders the wait for req's only key.
func waitSQL(req lock.Request) string {
	if req.Blocks() {
		return takeSQL(req.IDs, waitForever, aYear)
	}
	ms := req.Millis()
	return takeSQL(req.IDs, fmt.Sprintf(waitOpening, ms), fmt.Sprintf("/*M! %d.%03d */ /*!50700 %d */", ms/1000, ms%1000, ms/1000+1))
}

// taker takes named locks on one connection. An error or a failed wait is
// followed by a release, which would spoil the count of a key that was held
// already.
type taker struct {
	conn     driver.Querier
	tag      string
	keepConn bool      // a cancellation should spare the connection
	shortcut *Shortcut // of the connection; nil if it has nowhere to keep one

	tookShortcut bool
}

// take gets req's keys, or one of its slots, and returns what it holds.
func (t *taker) take(ctx context.Context, req lock.Request) ([]lock.ID, error) {
	if req.Limit <= 1 {
		return req.IDs, t.takeAll(ctx, req)
	}
	if unfitForAnyServer(req.IDs[0]) {
		return nil, refusal(answerBadName)
	}
	slots := req.IDs[0].Slots(req.Limit)
	switch slot, err := t.ask(ctx, takeSlotSQL(slots)); {
	case err != nil:
		return nil, t.giveBack(ctx, slots, failure(err))
	case slot < 0:
		return nil, refusal(slot)
	case slot < len(slots):
		return slots[slot : slot+1], nil
	}
	return nil, req.WaitFor(ctx, 0).GaveUp(nil)
}

// takeAll gets all of req's keys, or none.
func (t *taker) takeAll(ctx context.Context, req lock.Request) error {
	ids := req.IDs
	if slices.ContainsFunc(ids, unfitForAnyServer) {
		return refusal(answerBadName)
	}
	for taken := 0; taken < len(ids); taken++ {
		// Trying first keeps a short timeout from striking a free key.
		left, err := t.try(ctx, ids[taken:])
		switch {
		case err != nil:
			// It is unknown how far the statement got.
			return t.giveBack(ctx, ids, failure(err))
		case left < 0:
			return t.giveBack(ctx, ids[:taken], refusal(left))
		case left == 0:
			return nil
		}
		taken = len(ids) - left
		if f := t.wait(ctx, req.WaitFor(ctx, taken)); f != nil {
			return t.giveBack(ctx, ids[:taken], f)
		}
	}
	return nil
}

// A driver cancels a statement by closing the connection, but the server keeps
// the session of a waiter for another second. Callers that come and go faster
// than that would use up its connections. So the first second of a wait that can
// be cancelled goes in short steps, each of which is left to finish.
const stepsFor, stepLength = time.Second, 100 * time.Millisecond

// wait queues for req's only key.
func (t *taker) wait(ctx context.Context, req lock.Request) *lock.Failure {
	for start := time.Now(); !req.Spent(); {
		step, asker := req, *t
		asker.keepConn = t.keepConn && ctx.Done() != nil && time.Since(start) < stepsFor
		if end := time.Now().Add(stepLength); asker.keepConn && (req.Blocks() || end.Before(req.Until)) {
			step.Until = end
		}
		left, err := asker.ask(ctx, waitSQL(step))
		f := step.GaveUp(nil)
		switch {
		case err != nil:
			f = failure(err)
		case left == 0:
			return nil
		case left < 0:
			return refusal(left)
		case !step.Spent():
			f = &lock.Failure{Reason: "the server interrupted the wait"}
		}
		// The grant can race with the hint's interrupt.
		if f = t.giveBack(ctx, req.IDs, f); f.Dirty || f.Outcome != lock.TimedOut || !step.Spent() {
			return f
		}
		if err := ctx.Err(); err != nil {
			return &lock.Failure{Err: err}
		}
	}
	return req.GaveUp(nil)
}

func (t *taker) ask(ctx context.Context, query string) (int, error) {
	text, err := t.askText(ctx, query)
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(text)
}

func (t *taker) askText(ctx context.Context, query string) (string, error) {
	if t.keepConn {
		var stop func()
		ctx, stop = lock.WithGrace(ctx)
		defer stop()
	}
	return driver.Text(ctx, t.conn, query+t.tag)
}

// giveBack releases what a failed request may have taken, and returns f.
func (t *taker) giveBack(ctx context.Context, ids []lock.ID, f *lock.Failure) *lock.Failure {
	if len(ids) == 0 || f.Dirty {
		return f
	}
	untagged := taker{conn: t.conn, keepConn: t.keepConn}
	if _, err := untagged.ask(ctx, releaseSQL(ids, "")); err != nil {
		f.Aborted, f.Dirty = true, true
	}
	return f
}

// releaseSQL renders a statement that releases each of ids, and selects 0 if
// all were held. A sum would nest too deeply for the server's stack.
func releaseSQL(ids []lock.ID, tag string) string {
	var b strings.Builder
	b.WriteString(Marker + "SELECT GREATEST(0")
	for _, id := range ids {
		b.WriteString(", RELEASE_LOCK(" + Name(id) + ") IS NOT TRUE")
	}
	b.WriteString(")" + asAnswer + tag)
	return b.String()
}

// expectZero runs a statement that selects 0 if the connection holds a lock.
func expectZero(ctx context.Context, conn driver.Querier, query string) error {
	n, err := number(ctx, conn, query)
	switch {
	case err != nil || n == 0:
		return err
	case n == answerReplica:
		return &lock.Failure{Outcome: lock.Lost, Reason: "the server has turned read-only, so a new primary may have granted the key"}
	}
	return &lock.Failure{Outcome: lock.Lost, Reason: "the server says that this connection does not hold it"}
}

func number(ctx context.Context, conn driver.Querier, query string) (int, error) {
	text, err := driver.Text(ctx, conn, query)
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(text)
}
