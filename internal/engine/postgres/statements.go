package postgres

import (
	"strconv"

	"github.com/txlock/txlock/internal/lock"
)

// An attempt reports its outcome as its row count, so that one Exec serves
// and nothing has to be scanned.
const (
	rowsBusy = iota
	rowsAcquired
	rowsReplica
	rowsStale
)

const (
	isReplica = "pg_is_in_recovery()"
	isStale   = "current_setting('transaction_isolation') NOT LIKE 'read %'" // committed or uncommitted

	attemptOpen  = "SELECT generate_series(1, CASE WHEN " + isReplica + " THEN 2"
	attemptStale = " WHEN " + isStale + " THEN 3"
	attemptClose = " END)"

	xactLock      = "pg_advisory_xact_lock"
	xactTry       = "pg_try_advisory_xact_lock"
	sessionLock   = "pg_advisory_lock"
	sessionTry    = "pg_try_advisory_lock"
	sessionUnlock = "pg_advisory_unlock"
)

// refusal explains a row count other than rowsAcquired and rowsBusy.
func refusal(rows int64) *lock.Failure {
	if rows == rowsStale {
		return &lock.Failure{Outcome: lock.Stale, Reason: "a REPEATABLE READ or SERIALIZABLE transaction takes its snapshot before it gets the lock, " +
			"so it would not see the previous holder's writes; use Locker.Transact or READ COMMITTED"}
	}
	if rows == rowsReplica {
		return &lock.Failure{Outcome: lock.Replica}
	}
	return &lock.Failure{Dirty: true, Reason: "the driver reported " + strconv.FormatInt(rows, 10) + " rows for the lock statement"}
}

// invoke renders a call of an advisory lock function.
func invoke(function string, shared bool, args string) string {
	if shared {
		function += "_shared"
	}
	return function + "(" + args + ")"
}

// literal renders id as a lock function's arguments. The quotes keep the most
// negative numbers, which overflow before they are negated.
func literal(id lock.ID) string {
	if id.Pair {
		a, b := id.Halves()
		return "'" + strconv.Itoa(int(a)) + "', '" + strconv.Itoa(int(b)) + "'"
	}
	return "'" + id.String() + "'"
}

// array renders ids as an array's text, and counts those that are not pairs.
func array(ids []lock.ID) (text string, singles int64) {
	b := make([]byte, 0, 21*len(ids)+1)
	separator := byte('{')
	for _, id := range ids {
		b = strconv.AppendInt(append(b, separator), id.N, 10)
		separator = ','
		if !id.Pair {
			singles++
		}
	}
	return string(append(b, '}')), singles
}

// overArray renders a query that calls function on each element of an array,
// after the expressions in before. The array is sorted already, and a call in
// the select list runs in the order of the scan.
func overArray(before, function string, shared bool, keys, singles string) string {
	return "SELECT " + before + "CASE WHEN i <= " + singles + " THEN " + invoke(function, shared, "k") +
		" ELSE " + invoke(function, shared, "CAST(k >> 32 AS int4), CAST(k << 32 >> 32 AS int4)") +
		" END FROM unnest(CAST(" + keys + " AS int8 ARRAY)) WITH ORDINALITY AS keys(k, i)"
}

// overKeys is overArray with req's keys inlined, for text that has several
// statements and so can have no arguments.
func overKeys(before, function string, req lock.Request) string {
	if len(req.IDs) == 1 {
		return "SELECT " + before + invoke(function, req.Shared, literal(req.IDs[0]))
	}
	keys, singles := array(req.IDs)
	return overArray(before, function, req.Shared, "'"+keys+"'", strconv.FormatInt(singles, 10))
}

// limit renders the expression that bounds the wait for the next key.
// lock_timeout counts for each key anew, so it is recomputed for each.
func limit(req lock.Request) string {
	if req.Blocks() {
		return ""
	}
	return "set_config('lock_timeout', CAST(greatest(1, " + strconv.FormatInt(req.Millis(), 10) +
		" - CAST(floor(1000 * date_part('epoch', clock_timestamp() - statement_timestamp())) AS int8)) AS text), true), "
}

// shape is all that the text of a transaction lock's first statement depends on.
type shape struct{ many, pair, shared, try, allowStale, owned bool }

func shapeOf(req lock.Request) shape {
	many := len(req.IDs) > 1
	return shape{many, !many && req.IDs[0].Pair, req.Shared, req.Try, req.AllowStale, req.Owned}
}

// terse reports whether the attempt selects no row for a refusal, as for a busy
// key, so that [shape.checks] has to follow. That spares the commonest call
// generate_series, which costs a short transaction 2%.
func (s shape) terse() bool { return !s.many && !s.try && !s.owned }

// checks renders the start of an attempt, which selects the refusals.
func (s shape) checks() string {
	if s.allowStale {
		return attemptOpen
	}
	return attemptOpen + attemptStale
}

// blocking renders the end of an attempt that waits.
func (s shape) blocking(keys, singles string) string {
	if s.many {
		return " WHEN (SELECT count(1) FROM (" + overArray("", xactLock, s.shared, keys, singles) + ") AS locks) > 0 THEN 1" + attemptClose
	}
	return " WHEN " + invoke(xactLock, s.shared, keys) + " IS NOT NULL THEN 1" + attemptClose
}

// trying renders the outcome of an attempt that does not wait. It leaves several
// keys alone, since a failed try would keep the keys before it.
func (s shape) trying(keys string) string {
	if s.many {
		return "0"
	}
	return "CAST(" + invoke(xactTry, s.shared, keys) + " AS int4)"
}

// withParameters renders the checks and the lock as one statement. It waits if
// its first parameter is true.
func (s shape) withParameters() string {
	const blocks = "CAST($1 AS bool)"
	keys := "CAST($2 AS int8)"
	switch {
	case s.many:
		keys = "CAST($2 AS text)"
	case s.pair:
		keys = "CAST($2 AS int4), CAST($3 AS int4)"
	}
	if !s.terse() {
		return s.checks() + " WHEN NOT " + blocks + " THEN " + s.trying(keys) + s.blocking(keys, "CAST($3 AS int8)")
	}
	refused := isReplica
	if !s.allowStale {
		refused += " OR " + isStale
	}
	return "SELECT WHERE CASE WHEN " + refused + " THEN false WHEN " + blocks + " THEN " + invoke(xactLock, s.shared, keys) +
		" IS NOT NULL ELSE " + invoke(xactTry, s.shared, keys) + " END"
}

// bound holds the attempt of every shape.
var bound = func() map[shape]string {
	texts := make(map[shape]string)
	for bits := range 1 << 6 {
		s := shape{bits&1 != 0, bits&2 != 0, bits&4 != 0, bits&8 != 0, bits&16 != 0, bits&32 != 0}
		texts[s] = s.withParameters() + lock.Tag(lock.Request{Try: s.try}.Verb(), s.shared)
	}
	return texts
}()

// Attempt returns the first statement of a transaction lock. Only its first
// argument depends on the time.
func Attempt(req lock.Request) lock.Statement {
	s := shapeOf(req)
	switch {
	case s.many:
		keys, singles := array(req.IDs)
		return lock.Statement{SQL: bound[s], Args: []any{req.Blocks(), keys, singles}}
	case s.pair:
		a, b := req.IDs[0].Halves()
		return lock.Statement{SQL: bound[s], Args: []any{req.Blocks(), int64(a), int64(b)}}
	}
	return lock.Statement{SQL: bound[s], Args: []any{req.Blocks(), req.IDs[0].N}}
}

// inlineAttempt is Attempt without arguments. The server plans it each time, so
// it has only the branch that applies.
func inlineAttempt(req lock.Request) string {
	s := shapeOf(req)
	switch {
	case !req.Blocks():
		return s.checks() + " ELSE " + s.trying(literal(req.IDs[0])) + attemptClose
	case !s.many:
		return s.checks() + s.blocking(literal(req.IDs[0]), "")
	}
	keys, singles := array(req.IDs)
	return s.checks() + s.blocking("'"+keys+"'", strconv.FormatInt(singles, 10))
}
