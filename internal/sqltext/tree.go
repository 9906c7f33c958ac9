package sqltext

import (
	"slices"

	"github.com/txlock/txlock/internal/lock"
)

// maxNesting bounds recursion. The servers give up sooner.
const maxNesting = 10_000

// node is a token, or a pair of parentheses or brackets with what is in them.
type node struct {
	token

	start, end int   // its place in the text
	inner      nodes // of a group
	subquery   bool  // it is a group around a query
}

// nodes is a sequence at one depth of parentheses.
type nodes []node

// at returns the node at i, or one that matches nothing.
func (ns nodes) at(i int) *node {
	if i < 0 || i >= len(ns) {
		return &nothing
	}
	return &ns[i]
}

var nothing node

// keyword reports whether the node at i is a word where a keyword can stand.
// After a dot or AS even a reserved word is a name.
func (ns nodes) keyword(i int) bool {
	return ns.at(i).kind == word && !ns.at(i-1).is("AS") && !ns.at(i-1).isSymbol('.')
}

// calls reports whether the node at i is one of functions, with its arguments.
func (ns nodes) calls(i int, functions words) bool {
	return ns.at(i+1).kind == group && ns.keyword(i) && ns[i].in(functions)
}

// contains reports whether match holds at some place in ns or in its groups,
// except those that are subqueries.
func (ns nodes) contains(match func(ns nodes, i int) bool) bool {
	for i := range ns {
		if match(ns, i) || !ns[i].subquery && ns[i].inner.contains(match) {
			return true
		}
	}
	return false
}

var (
	startsQuery    = wordsOf("SELECT WITH VALUES TABLE")
	continuesQuery = wordsOf("UNION INTERSECT EXCEPT ORDER LIMIT OFFSET FETCH FOR")
)

func (ns nodes) isQuery() bool {
	return ns.at(0).in(startsQuery) || ns.at(0).subquery && (len(ns) == 1 || ns[1].in(continuesQuery))
}

// tree is a text as nodes.
type tree struct {
	nodes   nodes
	end     int    // of the last token that is not a semicolon
	broken  bool   // the server cannot split the text into tokens
	problem string // why the text is not one complete statement
}

func readTree(text string, d lock.Dialect, escapes reading) tree {
	var (
		t                               tree
		s                               = scanner{text: text, family: d.Family(), escapes: escapes}
		all                             = make(nodes, 0, 32)
		open                            []int // where the unclosed groups are in all
		last                            token
		ended, several                  bool
		executable, unbalanced, tooDeep bool
	)
	for tok := s.next(); tok.kind != end; tok = s.next() {
		if tok.isSymbol(';') {
			ended, unbalanced = true, unbalanced || len(open) > 0
			continue
		}
		t.end, last, several = s.pos, tok, ended
		t.broken = t.broken || tok.kind == invalid
		executable = executable || tok.kind == conditional
		switch closes := tok.isSymbol(')') || tok.isSymbol(']'); {
		case closes && len(open) == 0:
			unbalanced = true
		case closes:
			i := open[len(open)-1]
			g := &all[i]
			g.kind, g.end, g.inner = group, s.pos, slices.Clone(all[i+1:])
			g.subquery = g.inner.isQuery()
			all, open = all[:i+1], open[:len(open)-1]
		default:
			if tok.isSymbol('(') || tok.isSymbol('[') {
				open = append(open, len(all))
				tooDeep = tooDeep || len(open) > maxNesting
			}
			all = append(all, node{token: tok, start: s.pos - len(tok.text), end: s.pos})
		}
	}
	switch {
	case t.end == 0:
		t.problem = problemEmpty
	case t.broken:
		t.problem = problemBroken
	case executable:
		t.problem = problemExecutable
	case unbalanced, len(open) > 0:
		t.problem = problemUnbalanced
	case several:
		t.problem = problemSeveral
	case last.isSymbol('.'), last.is("AS"):
		t.problem = problemUnfinished
	case tooDeep:
		t.problem = problemDeep
	default:
		t.nodes = all
	}
	return t
}
