package sqltext

import (
	"cmp"
	"strings"

	"github.com/txlock/txlock/internal/lock"
)

// selection is one SELECT: the statement itself, a subquery or a WITH query.
type selection struct {
	keyword    *node // SELECT
	columns    nodes
	from       nodes // with the joins' conditions
	where      nodes
	rest       nodes // from GROUP BY, HAVING, ORDER BY or LIMIT onwards
	sources    []source
	subqueries []*selection // outside FROM's items

	problem  string // why no locking clause can be added to it
	ownLock  string // its own locking clause, in upper case
	grouped  bool   // a row of its result stands for several
	enclosed bool   // it has parentheses of its own
	limited  bool   // it has LIMIT or FETCH
	shuffled bool   // its order is by chance

	// These are kept so that a WITH query is examined once, however often it is used.
	readsTables bool // FROM leads to a table
	looksAside  bool // see [Query.ReadsSeveralTables]
}

func (s *selection) refuse(problem string) { s.problem = cmp.Or(s.problem, problem) }

// parser turns nodes into selections.
type parser struct {
	text   string
	family lock.Dialect
	with   map[string][]*selection // the WITH queries in scope, innermost last

	all     []*selection
	tables  []string // every table's name, as it is written
	sampled bool     // chance decides whether a row matches
}

var (
	setOperators = wordsOf("UNION INTERSECT EXCEPT")
	startsBody   = wordsOf("SELECT INSERT UPDATE DELETE VALUES TABLE")
	lockWords    = wordsOf("UPDATE SHARE NO KEY READ")
	afterWhere   = wordsOf("GROUP HAVING ORDER LIMIT FETCH")
	absenceWords = wordsOf("NOT IS ISNULL EXISTS ALL LEFT RIGHT FULL CASE COALESCE IFNULL")
	byChance     = wordsOf("RAND RANDOM UUID GEN_RANDOM_UUID UUID_GENERATE_V4")
	aggregates   = wordsOf(`ARRAY_AGG AVG BIT_AND BIT_OR BOOL_AND BOOL_OR COUNT EVERY JSON_AGG JSON_OBJECT_AGG JSONB_AGG
		JSONB_OBJECT_AGG MAX MIN STDDEV STRING_AGG SUM VARIANCE`)
)

// query parses a SELECT and its WITH queries. The further arms of a UNION count
// as subqueries of the first.
func (p *parser) query(ns nodes) *selection {
	if ns.at(0).is("WITH") {
		var names []string
		ns, names = p.withQueries(ns[1:])
		defer p.forget(names)
	}
	var first *selection
	for start, i := 0, 0; i <= len(ns); i++ {
		if i < len(ns) && (!ns.keyword(i) || !ns[i].in(setOperators)) {
			continue
		}
		arm := p.arm(ns[start:i])
		if start = i + 1; ns.at(start).is("ALL") || ns.at(start).is("DISTINCT") {
			start++
		}
		if first == nil {
			first = arm
			continue
		}
		first.refuse(problemSet)
		first.subqueries = append(first.subqueries, arm)
		first.readsTables = first.readsTables || arm.readsTables
		first.looksAside = first.looksAside || arm.looksAside || arm.readsTables
	}
	return first
}

// withQueries brings the WITH queries at the start of ns into scope. It returns
// what follows them, and their names.
func (p *parser) withQueries(ns nodes) (rest nodes, names []string) {
	recursive := ns.at(0).is("RECURSIVE") && !ns.at(1).is("AS") && ns.at(1).kind != group
	if recursive {
		ns = ns[1:]
	}
	var bodies []nodes
	name, i := ns.at(0), 1
	for ; i < len(ns); i++ {
		switch before := ns[i-1]; {
		case ns[i].kind == group && (before.is("AS") || before.is("MATERIALIZED") && &ns[i-1] != name):
			names, bodies = append(names, name.key(p.family)), append(bodies, ns[i].inner)
		case before.isSymbol(','):
			name = &ns[i]
		case ns[i].in(startsBody), ns[i].subquery:
			rest, ns = ns[i:], nil
		}
	}
	if p.with == nil {
		p.with = map[string][]*selection{}
	}
	// Only with RECURSIVE does a WITH query see itself and those after it.
	if recursive {
		for _, name := range names {
			p.with[name] = append(p.with[name], new(selection))
		}
	}
	for i, name := range names {
		body := p.query(bodies[i])
		if recursive {
			*p.with[name][len(p.with[name])-1] = *body
		} else {
			p.with[name] = append(p.with[name], body)
		}
	}
	return rest, names
}

func (p *parser) forget(names []string) {
	for _, name := range names {
		p.with[name] = p.with[name][:len(p.with[name])-1]
	}
}

// arm parses a SELECT that has no WITH and no set operator.
func (p *parser) arm(ns nodes) *selection {
	s := &selection{keyword: ns.at(0)}
	switch {
	case s.keyword.is("SELECT"):
		p.clauses(s, ns[1:])
	case s.keyword.subquery:
		s = p.query(s.keyword.inner)
		s.enclosed = true
		if len(ns) > 1 {
			s.refuse(problemNotSelect)
		}
		return s
	case s.keyword.is("VALUES"):
		s.columns = ns[1:]
	default:
		s.problem, s.readsTables = problemNotSelect, true
	}
	for _, part := range []nodes{s.columns, s.where, s.rest} {
		p.expressions(s, part)
	}
	tables := 0
	for _, src := range s.sources {
		s.readsTables = s.readsTables || src.readsTables()
		s.looksAside = s.looksAside || src.query != nil && src.query.looksAside
		if src.table != "" || src.query != nil && s.mayBeStale(src.query) {
			tables++
		}
	}
	s.looksAside = s.looksAside || tables > 1
	for _, sub := range s.subqueries {
		s.looksAside = s.looksAside || s.mayBeStale(sub)
	}
	p.all = append(p.all, s)
	return s
}

// mayBeStale reports whether what s learns from sub can be older than s's lock. A
// lock of sub's own keeps the rows that it found current, but not the absence of
// others. So that is enough only where sub picks rows for s.
func (s *selection) mayBeStale(sub *selection) bool {
	picks := sub.ownLock != "" && sub.limited && !sub.grouped && !sub.within(s.columns) &&
		!s.from.contains(testsAbsence) && !s.where.contains(testsAbsence)
	return sub.looksAside || sub.readsTables && !picks
}

func testsAbsence(ns nodes, i int) bool { return ns[i].in(absenceWords) }

// clauses divides what follows SELECT among the fields of s.
func (p *parser) clauses(s *selection, ns nodes) {
	s.grouped = ns.at(0).is("DISTINCT")
	part, start := &s.columns, 0
	hasFrom := false
	for i := 0; i < len(ns) && s.ownLock == ""; i++ {
		n, before := &ns[i], ns.at(i-1)
		var next *nodes
		switch {
		case !ns.keyword(i), before.is("FOR"): // MySQL's index hints say FOR ORDER BY.
		case n.is("FROM") && !hasFrom && (!before.is("DISTINCT") || !ns.at(i-2).is("IS") && !ns.at(i-2).is("NOT")):
			next, hasFrom = &s.from, true
		case n.is("WHERE"):
			next = &s.where
		case n.in(afterWhere) && (p.family != lock.SQLite || !n.is("FETCH")), n.is("WINDOW") && ns.at(i+2).is("AS"):
			next = &s.rest
			s.grouped = s.grouped || n.is("GROUP") || n.is("HAVING")
			s.limited = s.limited || n.is("LIMIT") || n.is("FETCH")
		case n.is("FOR") && ns.at(i+1).in(lockWords), n.is("LOCK") && ns.at(i+1).is("IN") && p.family == lock.MySQL:
			s.ownLock, ns = upperWords(ns[i:]), ns[:i]
		case n.is("INTO"):
			s.refuse(problemInto)
		case n.is("SELECT") && hasFrom: // It follows MariaDB's MINUS.
			s.refuse(problemSet)
		}
		if next != nil && next != part {
			*part, part, start = ns[start:i], next, i+1
			if next == &s.rest {
				start = i
			}
		}
	}
	*part = ns[start:]
	if hasFrom {
		p.from(s, s.from)
	}
	s.grouped = s.grouped || s.columns.contains(combinesRows) || s.rest.contains(combinesRows)
	s.shuffled, p.sampled = s.rest.contains(isRandom), p.sampled || s.where.contains(isRandom)
}

func combinesRows(ns nodes, i int) bool {
	window := ns[i].is("OVER") && ns.at(i-1).kind == group && (ns.at(i+1).kind == group || ns.at(i+1).isName())
	return window || ns.calls(i, aggregates)
}

func isRandom(ns nodes, i int) bool { return ns.calls(i, byChance) }

func upperWords(ns nodes) string {
	texts := make([]string, len(ns))
	for i := range ns {
		texts[i] = strings.ToUpper(ns[i].text)
	}
	return strings.Join(texts, " ")
}

// expressions adds the subqueries in ns to s.
func (p *parser) expressions(s *selection, ns nodes) {
	for i := range ns {
		if ns[i].subquery {
			s.subqueries = append(s.subqueries, p.query(ns[i].inner))
		} else {
			p.expressions(s, ns[i].inner)
		}
	}
}
