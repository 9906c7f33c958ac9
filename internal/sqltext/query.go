package sqltext

import (
	"slices"
	"strings"

	"github.com/txlock/txlock/internal/lock"
)

// byteOrderMark opens the .sql files of some editors.
const byteOrderMark = "\uFEFF"

// Query is a user's SELECT, read for what a locking clause would do to it.
type Query struct {
	// Text is the query without its closing semicolons, comments and space.
	Text string

	parser parser
	tree   tree
	top    *selection
}

func read(text string, d lock.Dialect, escapes reading) *Query {
	q := &Query{tree: readTree(text, d, escapes), parser: parser{text: text, family: d.Family()}}
	q.Text, q.top = text[:q.tree.end], q.parser.query(q.tree.nodes)
	return q
}

// NameOf returns the name, for a lock's OF, of the item in FROM that is called
// table. Failing that it is the alias of that table, or the first item's name.
func (q *Query) NameOf(table string) string {
	family, sources := q.parser.family, q.top.sources
	key := keyOf(table, family)
	if _, found := q.source(table); found || len(sources) == 0 {
		return table
	}
	i := slices.IndexFunc(sources, func(s source) bool { return s.table == key })
	return sources[max(i, 0)].name.exact(family)
}

// JoinedTables returns the names, for a lock's OF, of the tables in a FROM clause
// up to any LEFT JOIN. It returns nil if the clause has another outer join.
func JoinedTables(from string, d lock.Dialect) (names []string) {
	q := Read("SELECT 1 FROM "+from, d)
	if q.top.from.contains(func(ns nodes, i int) bool { return ns[i].is("RIGHT") || ns[i].is("FULL") }) {
		return nil
	}
	if i := slices.IndexFunc(q.top.from, func(n node) bool { return n.is("LEFT") }); i >= 0 {
		q = Read(q.Text[:q.top.from[i].start], d)
	}
	for _, s := range q.top.sources {
		if s.table != "" {
			names = append(names, s.name.exact(d.Family()))
		}
	}
	return names
}

// source returns the item in FROM that name means in a lock's OF.
func (q *Query) source(name string) (source, bool) {
	family := q.parser.family
	key := keyOf(name, family)
	for _, s := range q.top.sources {
		if s.name.key(family) == key {
			return s, true
		}
	}
	return source{}, false
}

// ReadsSeveralTables reports whether q joins tables, or has a subquery that
// reads one and is not a pick with its own lock. What it reads there can be older than its own lock.
func (q *Query) ReadsSeveralTables() bool { return q.top.looksAside }

// HasSubquery reports whether q has a SELECT besides its own.
func (q *Query) HasSubquery() bool { return len(q.parser.all) > 1 }

// IsRandom reports whether q chooses or orders rows by chance.
func (q *Query) IsRandom() bool { return q.top.shuffled || q.picksByChance() }

// Tables returns the tables that q reads at any depth, as it spells them.
func (q *Query) Tables() []string { return q.parser.tables }

// WithHints returns q's text with optimizer hints. MySQL reads only the first
// comment of hints after SELECT, and the first of two that conflict, so they go
// at the start of any that q has.
func (q *Query) WithHints(hints string) string {
	before, after := q.Text[:q.top.keyword.end], q.Text[q.top.keyword.end:]
	if own, found := strings.CutPrefix(strings.TrimLeft(after, " \t\r\n"), "/*+"); found {
		return before + " /*+ " + hints + " " + own
	}
	return before + " /*+ " + hints + " */" + after
}

// Count is a query that selects nothing but one plain COUNT, in pieces.
type Count struct {
	Before string // what precedes the count, which is SELECT and any comments
	Column string // the count's argument
	Alias  string // with the space and any AS before it
	From   string // the tables and conditions, without the word FROM
	Limit  string // LIMIT or OFFSET to the end, with the space before it
}

// Count returns q's pieces if it is such a query.
func (q *Query) Count() (Count, bool) {
	s := q.top
	call, argument := s.columns.at(0), s.columns.at(1)
	grouped := slices.ContainsFunc(s.rest, func(n node) bool { return n.is("GROUP") || n.is("HAVING") })
	if !call.is("COUNT") || !isColumn(argument.inner) || !isAlias(s.columns[2:]) ||
		len(s.from) == 0 || grouped || s.problem != "" || s.ownLock != "" || s.keyword != q.tree.nodes.at(0) {
		return Count{}, false
	}
	limit := len(q.Text)
	for i, n := range q.tree.nodes {
		// A table may be called offset, but no number follows it then.
		next := q.tree.nodes.at(i + 1)
		if n.is("LIMIT") || n.is("OFFSET") && next.kind != end && (next.isSymbol('?') || next.isSymbol('$') || isDigit(next.text[0])) {
			limit = min(limit, q.tree.nodes[i-1].end)
		}
	}
	if limit < s.from[0].start {
		return Count{}, false
	}
	return Count{
		Before: q.Text[:call.start],
		Column: q.Text[argument.inner[0].start:argument.inner[len(argument.inner)-1].end],
		Alias:  q.Text[argument.end:s.columns[len(s.columns)-1].end],
		From:   q.Text[s.from[0].start:limit],
		Limit:  q.Text[limit:],
	}, true
}

// isColumn reports whether ns is a star, a number or a name with its qualifiers.
func isColumn(ns nodes) bool {
	for i := range ns {
		qualified := ns[i].kind == member || ns[i].isSymbol('.') || ns.at(i-1).isSymbol('.') && ns[i].isName()
		if i > 0 && !qualified {
			return false
		}
	}
	return ns.at(0).isName() || ns.at(0).isSymbol('*')
}

func isAlias(ns nodes) bool {
	if ns.at(0).is("AS") {
		ns = ns[1:]
	}
	return len(ns) == 0 || len(ns) == 1 && ns[0].isName()
}
