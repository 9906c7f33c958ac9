package postgres

import (
	"strconv"

	"github.com/txlock/txlock/internal/lock"
)

// An attempt reports its outcome as its row count, so that one Exec serves and
// nothing has to be scanned. The count is a sum of these.
const (
	rowsAcquired = 1
	rowsStale    = 2
	rowsReplica  = 4
	rowsPerIndex = 8 // times the index of the first busy key, or of the slot that was taken
)

const (
	isReplica = "pg_is_in_recovery()"
	// A function is quicker to resolve than an operator, which counts
	// where the server plans a statement each time.
	isFresh = "textlike(current_setting('transaction_isolation'), 'read %')" // committed or uncommitted
	isStale = "NOT " + isFresh

	attemptOpen  = "SELECT generate_series(1, CASE WHEN " + isReplica + " THEN 4"
	attemptStale = " WHEN " + isStale + " THEN 2"
	attemptClose = " END)"

	xactLock      = "pg_advisory_xact_lock"
	xactTry       = "pg_try_advisory_xact_lock"
	sessionLock   = "pg_advisory_lock"
	sessionTry    = "pg_try_advisory_lock"
	sessionUnlock = "pg_advisory_unlock"

	// onPrimary is a condition that is always true, for a query that takes no lock.
	// Pgpool-II takes its volatile function for a write, and so sends neither that
	// query nor the rest of its transaction to a standby.
	onPrimary = "clock_timestamp() IS NOT NULL"
	// onPrimarySQL does nothing. Its function makes Pgpool-II take it for a write.
	onPrimarySQL = "SELECT WHERE false AND " + xactTry + "(0)"
	// writeFirst does nothing, and needs no plan. Pgpool-II judges a message by its
	// first statement, and takes this one for a write. So it keeps the rest of the
	// transaction on the primary too.
	writeFirst = "UNLISTEN txlock; "
)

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

// array renders ids as an array's text. It also returns the positions, counted
// from 1, of the first and the last pair, between which there are only pairs.
func array(ids []lock.ID) (text string, firstPair, lastPair int64) {
	b := make([]byte, 0, 21*len(ids)+1)
	separator := byte('{')
	for i, id := range ids {
		b = strconv.AppendInt(append(b, separator), id.N, 10)
		separator = ','
		if id.Pair {
			if lastPair = int64(i + 1); firstPair == 0 {
				firstPair = lastPair
			}
		}
	}
	return string(append(b, '}')), firstPair, lastPair
}

// keyText is how a statement refers to its keys: as a lock function's arguments,
// or as an array with the range of its pairs.
type keyText struct{ one, array, pairs string }

func inlineKeys(ids []lock.ID) keyText {
	if len(ids) == 1 {
		return keyText{one: literal(ids[0])}
	}
	text, first, last := array(ids)
	return keyText{array: "'" + text + "'", pairs: strconv.FormatInt(first, 10) + " AND " + strconv.FormatInt(last, 10)}
}

// call renders a call of function on the key, or on the current one of [keyText.from].
func (k keyText) call(function string, shared bool) string {
	if k.array == "" {
		return invoke(function, shared, k.one)
	}
	return "CASE WHEN i BETWEEN " + k.pairs + " THEN " + invoke(function, shared, "CAST(k >> 32 AS int4), CAST(k << 32 >> 32 AS int4)") +
		" ELSE " + invoke(function, shared, "k") + " END"
}

// from renders a scan of the keys, in the array's order.
func (k keyText) from() string {
	if k.array == "" {
		return ""
	}
	return " FROM unnest(CAST(" + k.array + " AS int8 ARRAY)) WITH ORDINALITY AS keys(k, i)"
}

// overKeys renders a query that calls function on each of req's keys, after the
// expressions in before. It has no arguments, so it can share a message.
func overKeys(before, function string, req lock.Request) string {
	keys := inlineKeys(req.IDs)
	return "SELECT " + before + keys.call(function, req.Shared) + keys.from()
}

// millisOf renders the session's value of a timeout, and NULL for none.
func millisOf(setting string) string {
	return "nullif(CAST(1000 * date_part('epoch', CAST(current_setting('" + setting + "') AS interval)) AS int8), 0)"
}

// limit renders the expression that bounds the wait for the next key, by req's
// limit and by atMost. lock_timeout counts for each key anew, so it is
// recomputed for each.
func limit(req lock.Request, atMost string) string {
	if req.Blocks() {
		return ""
	}
	return "set_config('lock_timeout', CAST(least(" + atMost + ", greatest(1, " + strconv.FormatInt(req.Millis(), 10) +
		" - CAST(floor(1000 * date_part('epoch', clock_timestamp() - statement_timestamp())) AS int8))) AS text), true), "
}

const noOtherLimit = "NULL"

// shape is all that the text of a transaction lock's first statement depends on.
type shape struct{ many, pair, shared, try, allowStale, owned, slots bool }

// candidates returns the keys that an attempt at req names.
func candidates(req lock.Request) []lock.ID {
	if req.Limit > 1 {
		return req.IDs[0].Slots(req.Limit)
	}
	return req.IDs
}

func shapeOf(req lock.Request) shape {
	many := len(req.IDs) > 1 || req.Limit > 1
	return shape{many, !many && req.IDs[0].Pair, req.Shared, req.Try, req.AllowStale, req.Owned, req.Limit > 1}
}

// omitsReason reports whether the attempt selects no row for a refusal, as for a busy
// key, so that [shape.checks] has to follow. That spares the commonest call
// generate_series, which costs a short transaction 2%.
func (s shape) omitsReason() bool { return !s.many && !s.try && !s.owned }

// checks renders the start of an attempt, which selects the refusals.
func (s shape) checks() string {
	if s.allowStale {
		return attemptOpen
	}
	return attemptOpen + attemptStale
}

// tryAll renders the outcome of taking keys up to the first that is busy, or of
// taking the first free slot.
func (s shape) tryAll(keys keyText) string {
	try := keys.call(xactTry, s.shared)
	switch {
	case s.slots:
		return "coalesce((SELECT 8 * i - 7" + keys.from() + " WHERE " + try + " LIMIT 1), 0)"
	case s.many:
		return "coalesce((SELECT 8 * i - 8" + keys.from() + " WHERE NOT " + try + " LIMIT 1), 1)"
	}
	return "CAST(" + try + " AS int4)"
}

// attempt renders the checks and the lock as one statement. In the caller's
// transaction it waits if blocks is true. Otherwise it leaves several keys alone
// there, since a failed try would keep the keys before it.
func (s shape) attempt(blocks string, keys keyText) string {
	wait := keys.call(xactLock, s.shared)
	switch {
	case s.owned:
		// Counting from -1 adds rowsStale.
		return "SELECT generate_series(CASE WHEN " + isFresh + " THEN 1 ELSE -1 END, CASE WHEN " + isReplica + " THEN 4 ELSE " + s.tryAll(keys) + attemptClose
	case s.many:
		return s.checks() + " WHEN NOT " + blocks + " THEN 0 WHEN (SELECT count(1) FROM (SELECT " + wait + keys.from() + ") AS locks) > 0 THEN 1" + attemptClose
	case s.try:
		return s.checks() + " WHEN NOT " + blocks + " THEN " + s.tryAll(keys) + attemptClose
	}
	refused := isReplica
	if !s.allowStale {
		refused += " OR " + isStale
	}
	return "SELECT WHERE CASE WHEN " + refused + " THEN false WHEN " + blocks + " THEN " + wait + " IS NOT NULL ELSE " + keys.call(xactTry, s.shared) + " END"
}

// parameters returns the keys as parameters, numbered from n.
func (s shape) parameters(n int) keyText {
	next := func(kind string) string {
		n++
		return "CAST($" + strconv.Itoa(n-1) + " AS " + kind + ")"
	}
	switch {
	case s.many:
		return keyText{array: next("text"), pairs: next("int8") + " AND " + next("int8")}
	case s.pair:
		return keyText{one: next("int4") + ", " + next("int4")}
	}
	return keyText{one: next("int8")}
}

// arguments appends the values of [shape.parameters].
func (s shape) arguments(args []any, req lock.Request) []any {
	switch {
	case s.many:
		text, first, last := array(candidates(req))
		return append(args, text, first, last)
	case s.pair:
		a, b := req.IDs[0].Halves()
		return append(args, int64(a), int64(b))
	}
	return append(args, req.IDs[0].N)
}

// bound holds the attempt of every shape.
var bound = func() map[shape]string {
	texts := make(map[shape]string)
	for bits := range 1 << 7 {
		s := shape{bits&1 != 0, bits&2 != 0, bits&4 != 0, bits&8 != 0, bits&16 != 0, bits&32 != 0, bits&64 != 0}
		keys := s.parameters(2)
		if s.owned {
			keys = s.parameters(1)
		}
		texts[s] = s.attempt("CAST($1 AS bool)", keys) + lock.Tag(lock.Request{Try: s.try}.Verb(), s.shared)
	}
	return texts
}()

// Attempt returns the first statement of a transaction lock. Its text is one of
// a few, which drivers can cache. Only an argument that is a bool depends on the
// time.
func Attempt(req lock.Request) lock.Statement {
	s, args := shapeOf(req), make([]any, 0, 4)
	if !s.owned {
		args = append(args, req.Blocks())
	}
	return lock.Statement{SQL: bound[s], Args: s.arguments(args, req)}
}

// InlineAttempt is [Attempt] without arguments.
func InlineAttempt(req lock.Request) string {
	return shapeOf(req).attempt(strconv.FormatBool(req.Blocks()), inlineKeys(candidates(req)))
}
