package sqltext

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/txlock/txlock/internal/lock"
)

const (
	problemEmpty      = "the query is empty"
	problemBroken     = "the query has an unterminated quote or comment, or a stray backslash or NUL"
	problemBackslash  = "the query's meaning depends on whether the server takes a backslash for an escape; pass that string as an argument"
	problemUnbalanced = "the query's parentheses do not balance"
	problemDeep       = "the query's parentheses nest more than 10,000 deep"
	problemUnfinished = "the query ends with a dot or AS, where a name should follow"
	problemSeveral    = "the text has several statements, and only the last would lock; make one call for each"
	problemNotSelect  = "the query must be a SELECT, with no parentheses around it; UPDATE and DELETE lock their rows by themselves"
	problemInto       = "SELECT INTO returns no rows; leave the INTO out"
	problemExecutable = "the query has an executable comment (/*! … */), which may change its shape; write its content out or remove it"
	problemLocked     = "the query has a locking clause already; remove it, and pass the lock as an argument"
	problemSet        = "a lock after UNION, INTERSECT or EXCEPT does not cover every arm; lock each arm in a call of its own"
	problemNoTable    = "the query has no table in FROM, so there are no rows to lock; lock a key with XactLock"
	problemFrom       = "the query's FROM clause is not a list of tables, joins and subqueries"
	problemGrouped    = "PostgreSQL cannot lock rows through DISTINCT, GROUP BY, HAVING, an aggregate or a window function; select the rows themselves"
	problemWith       = "rows read through the WITH query %s are not locked; " + fixIndirect
	problemDerived    = "MySQL and MariaDB do not lock rows read through a subquery in FROM; " + fixIndirect
	problemOfUnknown  = "Of(%q) is not in the query's FROM; give the table's alias if it has one, else its name without the schema"
	problemOfNoTable  = "Of(%q) names something that has no rows to lock; name a table"
	problemCount      = "with NoWait, MySQL can end a COUNT at a locked row and report no error; " +
		"select the rows' keys and count them in Go, or leave NoWait out"
	problemSkipped = "with SKIP LOCKED, NOT EXISTS takes a row that another worker has locked for a missing one, so a job could run twice; " +
		"remove the subquery's locking clause"
	problemPick = "a subquery or WITH query picks the rows without a lock, so every worker would pick the same ones; " + fixDirect +
		", as in SELECT … FROM jobs WHERE state = 'new' ORDER BY id LIMIT 1, or end the pick with its own FOR UPDATE SKIP LOCKED"

	fixDirect   = "select from the table itself, with the conditions, ORDER BY and LIMIT on the locking query"
	fixIndirect = fixDirect + ", or, if those rows are only looked up, name the tables to lock with Of"
)

// Check returns nil if a clause for r at the end of q.Text locks the rows that
// q returns. If it would miss some, or the server would reject it, the error is
// a [*lock.Failure] that says what to do instead.
func (q *Query) Check(r lock.Rows) error {
	problem := q.problem(r)
	for _, escapes := range readings(q.Text, q.parser.family)[1:] {
		// A server for which the text is broken rejects it.
		other := read(q.Text, q.parser.family, escapes)
		if !other.tree.broken && (other.Text != q.Text || other.problem(r) != "") {
			problem = cmp.Or(problem, problemBackslash)
		}
	}
	if problem == "" {
		return nil
	}
	return &lock.Failure{Outcome: lock.Unsupported, Reason: "row lock: " + problem}
}

func (q *Query) problem(r lock.Rows) string {
	s, family := q.top, q.parser.family
	switch {
	case q.tree.problem != "":
		return q.tree.problem
	case s.enclosed, s.keyword.is("VALUES"):
		return problemNotSelect
	case s.problem == "" && s.ownLock != "":
		return problemLocked
	}
	if problem := cmp.Or(s.shapeProblem(family), q.sourcesProblem(r)); problem != "" {
		return problem
	}
	switch {
	case r.NoWait && family == lock.MySQL && (s.columns.contains(isCount) || s.rest.contains(isCount)):
		return problemCount
	case r.SkipLocked && family != lock.SQLite && q.picksWithoutLock(r):
		return problemPick
	case r.Claims && s.takesLockedForAbsent():
		return problemSkipped
	}
	return ""
}

// takesLockedForAbsent reports whether the only condition of s is that a subquery
// with SKIP LOCKED finds nothing.
func (s *selection) takesLockedForAbsent() bool {
	where := s.where
	for len(where) == 1 && !where[0].subquery {
		where = where[0].inner
	}
	return len(where) == 3 && where[0].is("NOT") && where[1].is("EXISTS") && slices.ContainsFunc(s.subqueries, func(sub *selection) bool {
		return sub.within(where) && strings.HasSuffix(sub.ownLock, "SKIP LOCKED")
	})
}

func isCount(ns nodes, i int) bool { return ns[i].is("COUNT") && ns.calls(i, aggregates) }

// shapeProblem says why s takes no locking clause, whatever it selects from.
func (s *selection) shapeProblem(family lock.Dialect) string {
	if s.problem == "" && s.grouped && family == lock.Postgres {
		return problemGrouped
	}
	return s.problem
}

// sourcesProblem says why r would miss rows of the items that it is meant for.
func (q *Query) sourcesProblem(r lock.Rows) string {
	if len(r.Of) == 0 {
		locks, problem := q.reachAll(q.top.sources, r)
		if !locks {
			return cmp.Or(problem, problemNoTable)
		}
		return problem
	}
	for _, name := range r.Of {
		src, found := q.source(name)
		if !found {
			return fmt.Sprintf(problemOfUnknown, name)
		}
		if locks, problem := q.reach(src, r); !locks || problem != "" {
			return cmp.Or(problem, fmt.Sprintf(problemOfNoTable, name))
		}
	}
	return ""
}

// reach reports whether r locks any rows of src, and says why it misses some.
func (q *Query) reach(src source, r lock.Rows) (locks bool, problem string) {
	inner, family := src.query, q.parser.family
	switch {
	case inner == nil:
		return src.table != "", ""
	case src.with == "" && family != lock.MySQL:
		// The clause applies to the subquery as well.
		if problem := inner.shapeProblem(family); problem != "" {
			return false, problem
		}
		return q.reachAll(inner.sources, r)
	case !inner.readsTables:
		return false, ""
	case len(r.Of) == 0 && inner.locksItself(r):
		return true, ""
	case src.with != "":
		return false, fmt.Sprintf(problemWith, src.with)
	}
	return false, problemDerived
}

func (q *Query) reachAll(sources []source, r lock.Rows) (locks bool, problem string) {
	for _, src := range sources {
		l, p := q.reach(src, r)
		locks, problem = locks || l, cmp.Or(problem, p)
	}
	return locks, problem
}

// locksItself reports whether the clause of s does for its rows all that r asks.
func (s *selection) locksItself(r lock.Rows) bool {
	for _, src := range s.sources {
		if src.query != nil && src.query.readsTables {
			return false
		}
	}
	return s.problem == "" && s.ownLock == "FOR UPDATE"+r.Modifiers("")
}
