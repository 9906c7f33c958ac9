package postgres

import (
	"strconv"
	"strings"

	"github.com/txlock/txlock/internal/lock"
)

// In a batch nobody reads a row count before the later statements run, so a
// refusal has to be an error. Plain SQL raises one by casting text to a number,
// and the server quotes the text in every language.
var raised = [...]struct {
	outcome lock.Outcome
	text    string
}{
	{lock.Busy, "txlock: another session holds the lock"},
	{lock.Replica, "txlock: the server is a replica"},
	{lock.Stale, "txlock: the snapshot is older than the lock; use Locker.Transact or READ COMMITTED, or pass AllowStaleSnapshot"},
	{lock.InvalidKey, "txlock: the key is zero or has an empty name"},
	{lock.Unsupported, "txlock: the options do not suit pgx"},
}

func raisedText(outcome lock.Outcome) string {
	for _, r := range raised {
		if r.outcome == outcome {
			return "'" + r.text + "'"
		}
	}
	panic("txlock: a batch cannot raise that outcome")
}

func raisedOutcome(err error) lock.Outcome {
	for _, r := range raised {
		if strings.Contains(err.Error(), r.text) {
			return r.outcome
		}
	}
	return lock.Failed
}

// Raise returns a statement that fails with an outcome, which is InvalidKey or
// Unsupported.
func Raise(outcome lock.Outcome) string {
	// The condition keeps the server from failing as early as it plans.
	return "SELECT CAST(CASE WHEN " + isReplica + " IS NOT NULL THEN " + raisedText(outcome) + " END AS int4)"
}

// Batched returns one statement that takes req's only key, or fails. A limit of
// millis replaces the session's lock_timeout for the wait, unless it is 0.
func Batched(req lock.Request, millis int64) lock.Statement {
	s := shapeOf(req)
	keys, args := s.parameters(1), s.arguments(nil, req)
	text := "SELECT CAST(CASE WHEN " + isReplica + " THEN " + raisedText(lock.Replica)
	if !req.AllowStale {
		text += " WHEN " + isStale + " THEN CASE WHEN strpos(current_setting('" + freshSetting + "', true), $" + strconv.Itoa(len(args)+1) +
			") > 0 THEN '1' ELSE " + raisedText(lock.Stale) + " END"
		args = append(args, freshEntry(req.IDs[0], req.Shared))
	}
	wait := " WHEN " + keys.call(xactLock, req.Shared) + " IS NULL THEN '0'"
	switch {
	case req.Try:
		text += " WHEN NOT " + keys.call(xactTry, req.Shared) + " THEN " + raisedText(lock.Busy)
	case millis == 0:
		text += wait
	default:
		// No condition here is true. CASE runs them in order.
		text += " WHEN set_config('txlock.lock_timeout', current_setting('lock_timeout'), true) IS NULL THEN '0'" +
			" WHEN set_config('lock_timeout', $" + strconv.Itoa(len(args)+1) + ", true) IS NULL THEN '0'" + wait +
			" WHEN set_config('lock_timeout', current_setting('txlock.lock_timeout'), true) IS NULL THEN '0'"
		args = append(args, strconv.FormatInt(millis, 10))
	}
	return lock.Statement{SQL: text + " ELSE '1' END AS int4)", Args: args}
}
