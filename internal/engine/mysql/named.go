package mysql

import (
	"context"
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/txlock/txlock/internal/lock"
)

// namePrefix scopes a lock to the current database, as names are server-wide.
// With the key it fits MySQL's 64 characters, and has no capital letter for
// MySQL to ignore. The format is frozen.
const namePrefix = "'txlock:', LEFT(SHA2(DATABASE(), 256), 16), ':"

// Name renders the expression for the name of id's lock.
func Name(id lock.ID) string { return "CONCAT(" + namePrefix + id.String() + "')" }

const (
	answerReplica    = -1
	answerNoDatabase = -2

	// read_only is a number on some servers and a word on others.
	takeChecks = "CASE WHEN CONCAT(@@global.read_only) NOT IN ('0', 'OFF') THEN -1 WHEN DATABASE() IS NULL THEN -2"
	// MariaDB does not take -1 as "forever".
	aYear = "31536000"
)

// takeSQL renders a statement that takes ids in order, and selects how many
// it left.
func takeSQL(ids []lock.ID, opening, seconds, tag string) string {
	var b strings.Builder
	b.WriteString(Marker + opening + takeChecks)
	for i, id := range ids {
		b.WriteString(" WHEN GET_LOCK(" + Name(id) + ", " + seconds + ") IS NOT TRUE THEN " + strconv.Itoa(len(ids)-i))
	}
	b.WriteString(" ELSE 0 END" + tag)
	return b.String()
}

// waitOpening replaces the session's limit on a statement's time, which would
// end a wait early. MySQL's GET_LOCK counts whole seconds, so there the limit
// ends the wait on time.
const waitOpening = "/*M! SET STATEMENT max_statement_time = 0 FOR */ SELECT /*+ MAX_EXECUTION_TIME(%d) */ "

// waitForever has the longest limit that MySQL takes: 49 days.
var waitForever = fmt.Sprintf(waitOpening, uint32(math.MaxUint32))

// waitSQL renders the wait for one key.
func waitSQL(id lock.ID, req lock.Request, tag string) string {
	if req.Blocks() {
		return takeSQL([]lock.ID{id}, waitForever, aYear, tag)
	}
	ms := req.Millis()
	return takeSQL([]lock.ID{id}, fmt.Sprintf(waitOpening, ms),
		fmt.Sprintf("/*M! %d.%03d */ /*!50700 %d */", ms/1000, ms%1000, ms/1000+1), tag)
}

// take gets all of ids, or none. An error or a failed wait is followed by a
// release, which would spoil the count of a key that was held already.
func take(ctx context.Context, conn lock.Conn, ids []lock.ID, req lock.Request, tag string) error {
	// Trying first keeps a short timeout from striking a free key.
	waiting := req.Blocks() && len(ids) == 1
	for taken := 0; taken < len(ids); waiting = !waiting {
		asked := ids[taken:]
		var query string
		if waiting {
			asked, query = asked[:1], waitSQL(asked[0], req, tag)
		} else {
			query = takeSQL(asked, "SELECT ", "0", tag)
		}
		left, err := number(ctx, conn, query)
		switch {
		case err != nil:
			// It is unknown how far the statement got.
			return giveBack(ctx, conn, ids[:taken+len(asked)], failure(err))
		case left == answerReplica:
			return giveBack(ctx, conn, ids[:taken], &lock.Failure{Outcome: lock.Replica})
		case left == answerNoDatabase:
			return &lock.Failure{Outcome: lock.Unsupported, Reason: "locks belong to a database, and the connection has none; name one in the DSN"}
		}
		taken += len(asked) - left
		switch {
		case left == 0:
		case waiting && !req.Spent():
			return giveBack(ctx, conn, ids[:taken+1], &lock.Failure{Reason: "the server interrupted the wait"})
		case waiting:
			// The grant can race with the hint's interrupt.
			return giveBack(ctx, conn, ids[:taken+1], req.GaveUp(nil))
		case req.Spent():
			return giveBack(ctx, conn, ids[:taken], req.GaveUp(nil))
		}
	}
	return nil
}

// giveBack releases what a failed request may have taken, and returns f.
func giveBack(ctx context.Context, conn lock.Conn, ids []lock.ID, f *lock.Failure) error {
	if len(ids) == 0 || f.Dirty {
		return f
	}
	if _, err := conn.Text(ctx, releaseSQL(ids, "")); err != nil {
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
	b.WriteString(")" + tag)
	return b.String()
}

// expectZero runs a statement that selects 0 if the connection holds a lock.
func expectZero(ctx context.Context, conn lock.Conn, query string) error {
	n, err := number(ctx, conn, query)
	if err == nil && n != 0 {
		return &lock.Failure{Outcome: lock.Lost, Reason: "the server says that this connection does not hold it"}
	}
	return err
}

func number(ctx context.Context, conn lock.Conn, query string) (int, error) {
	text, err := conn.Text(ctx, query)
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(text)
}
