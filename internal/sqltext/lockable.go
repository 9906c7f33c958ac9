package sqltext

import (
	"fmt"
	"slices"
	"strings"

	"github.com/txlock/txlock/internal/lock"
)

// byteOrderMark opens the .sql files of some editors.
const byteOrderMark = "\uFEFF"

// Lockable returns query without its closing semicolons, comments and space,
// ready for a locking clause on d. of holds the names in the clause's OF.
//
// If the clause would leave rows of the query's tables unlocked, or the server
// would reject it, the error is a [*lock.Failure] that says what to do instead.
func Lockable(query string, d lock.Dialect, of []string) (string, error) {
	var body string
	query = strings.TrimPrefix(query, byteOrderMark)
	for i, escapes := range readings(query, d) {
		p := parser{scanner: scanner{text: query, family: d.Family(), escapes: escapes}}
		problem := p.statement(of)
		switch {
		case i == 0:
			body = query[:p.bodyEnd]
			query = body
		case p.broken:
			continue // A server that reads it this way rejects it.
		case problem != "" || p.bodyEnd != len(body):
			problem = "the query's meaning depends on whether the server takes a backslash for an escape; pass that string as an argument"
		}
		if problem != "" {
			return "", &lock.Failure{Outcome: lock.Unsupported, Reason: "row lock: " + problem}
		}
	}
	return body, nil
}

// Trim returns query as [Lockable] would, whatever its shape.
func Trim(query string, d lock.Dialect) string {
	query = strings.TrimPrefix(query, byteOrderMark)
	p := parser{scanner: scanner{text: query, family: d.Family(), escapes: readings(query, d)[0]}}
	p.statement(nil)
	return query[:p.bodyEnd]
}

// NoWaitProblem returns a [*lock.Failure] if d may answer query, which
// [Lockable] accepts, as if NOWAIT had met no locked row. MySQL ends a count of
// a whole table at such a row, and returns what it has counted so far.
func NoWaitProblem(query string, d lock.Dialect) error {
	if d.Family() != lock.MySQL {
		return nil
	}
	for _, escapes := range readings(query, d) {
		p := parser{scanner: scanner{text: query, family: lock.MySQL, escapes: escapes}}
		if p.advance(); p.query().counts {
			return &lock.Failure{Outcome: lock.Unsupported, Reason: "row lock: " + problemCount}
		}
	}
	return nil
}

const problemCount = "with NoWait, MySQL can end a COUNT at a locked row and report no error; " +
	"select the rows' keys and count them in Go, or leave NoWait out"

const (
	problemEmpty      = "the query is empty"
	problemBroken     = "the query has an unterminated quote or comment, or a stray backslash or NUL"
	problemUnbalanced = "the query's parentheses do not balance"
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
	problemCTE        = "rows read through the WITH query %s are not locked; " + fixIndirect
	problemDerived    = "MySQL and MariaDB do not lock rows read through a subquery in FROM; " + fixIndirect
	fixIndirect       = "select from the table itself and move the rest into WHERE, or name the tables to lock with Of"
	problemOfUnknown  = "Of(%q) is not in the query's FROM; give the table's alias if it has one, else its name without the schema"
	problemOfNoTable  = "Of(%q) names something that has no rows to lock; name a table"
)

// source is one item of a FROM clause.
type source struct {
	name    token  // the alias, else the table's own name
	table   bool   // it has rows that the lock reaches
	problem string // why the lock does not reach its rows
}

// verdict says why a lock on the sources that of names, or on all of them,
// would fall short, or "".
func verdict(sources []source, of []string, family lock.Dialect) string {
	for _, name := range of {
		i := slices.IndexFunc(sources, func(s source) bool { return s.name.names(name, family) })
		switch {
		case i < 0:
			return fmt.Sprintf(problemOfUnknown, name)
		case sources[i].problem != "":
			return sources[i].problem
		case !sources[i].table:
			return fmt.Sprintf(problemOfNoTable, name)
		}
	}
	if len(of) > 0 {
		return ""
	}
	problem := problemNoTable
	for _, s := range sources {
		if s.problem != "" {
			return s.problem
		}
		if s.table {
			problem = ""
		}
	}
	return problem
}

// bare returns the name in t, without its dot or quotes.
func (t token) bare() string {
	switch t.kind {
	case member:
		return t.text[1:]
	case quoted:
		quote := t.text[len(t.text)-1:]
		return strings.ReplaceAll(t.text[1:len(t.text)-1], quote+quote, quote)
	}
	return t.text
}

// names reports whether name, once quoted, refers to t.
func (t token) names(name string, family lock.Dialect) bool {
	switch {
	case family != lock.Postgres:
		return strings.EqualFold(t.bare(), name)
	case t.kind == quoted:
		return t.bare() == name
	}
	return strings.Map(lowerASCII, t.bare()) == name
}

func lowerASCII(r rune) rune {
	if 'A' <= r && r <= 'Z' {
		return r + 'a' - 'A'
	}
	return r
}
