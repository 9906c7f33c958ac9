package sqltext

import (
	"slices"
	"strings"

	"github.com/txlock/txlock/internal/lock"
)

// picksWithoutLock reports whether q leaves the choice of its rows to a pick: a
// subquery that takes the first few matching rows of the table that r locks.
//
//	SELECT * FROM jobs WHERE id = (SELECT id FROM jobs WHERE state = 'new' LIMIT 1)
//
// SKIP LOCKED cannot work there, since the pick does not skip. The test is
// narrow, so that it refuses no correct query: with any further condition on
// the locked rows, q may be right.
func (q *Query) picksWithoutLock(r lock.Rows) bool {
	top, family := q.top, q.parser.family
	conditions := slices.Concat(top.from, top.where)
	joined := top.from.contains(func(ns nodes, i int) bool { return ns[i].is("ON") || ns[i].is("USING") })
	if joined && len(top.where) > 0 || conditions.contains(isMoreThanEquality) {
		return false
	}
	for _, src := range top.sources {
		name := src.name.key(family)
		if src.table == "" || len(r.Of) > 0 && !slices.ContainsFunc(r.Of, func(of string) bool { return keyOf(of, family) == name }) {
			continue
		}
		for _, s := range q.parser.all {
			if s != top && s.picksFrom(src, family) && !s.within(top.columns) &&
				namesKey(s.pickedColumn().key(family), src.table) && conditions.contains(naming(s.pickedColumn(), family)) {
				return true
			}
		}
	}
	return false
}

func isMoreThanEquality(ns nodes, i int) bool {
	return ns[i].is("AND") || ns[i].is("OR") || ns[i].is("NOT") || ns[i].isSymbol('<') || ns[i].isSymbol('>') || ns[i].isSymbol('!')
}

// namesKey reports whether column is named as table's key: id, or job_id in jobs.
// Many rows can share the value of another, such as the highest priority.
func namesKey(column, table string) bool {
	owner, isID := strings.CutSuffix(strings.ToLower(column), "id")
	return isID && (owner == "" || owner == "ct" || owner == "uu" || strings.HasPrefix(strings.ToLower(table), strings.TrimSuffix(owner, "_")))
}

var extremes = wordsOf("MIN MAX")

// picksFrom reports whether s takes a few rows of src's table, with no lock, and
// the same ones for every row of src.
func (s *selection) picksFrom(src source, family lock.Dialect) bool {
	few := s.limited || s.columns.calls(0, extremes) && len(s.rest) == 0
	if !few || s.ownLock != "" || len(s.where) == 0 || len(s.sources) != 1 || s.sources[0].table != src.table {
		return false
	}
	shadowed := s.sources[0].name.key(family) == src.name.key(family)
	return shadowed || !s.where.contains(naming(src.name, family))
}

// pickedColumn returns the name of the first column that s selects.
func (s *selection) pickedColumn() token {
	ns := s.columns
	if ns.calls(0, extremes) {
		ns = ns[1].inner
	}
	i := 0
	for ns.at(i+1).kind == member || ns.at(i+1).isSymbol('.') || ns.at(i).isSymbol('.') {
		i++
	}
	return ns.at(i).token
}

// within reports whether s is a subquery in ns.
func (s *selection) within(ns nodes) bool {
	return len(ns) > 0 && ns[0].start <= s.keyword.start && s.keyword.start < ns[len(ns)-1].end
}

// naming returns a match for the places that hold name.
func naming(name token, family lock.Dialect) func(nodes, int) bool {
	key := name.key(family)
	return func(ns nodes, i int) bool {
		return (ns[i].isName() || ns[i].kind == member) && ns[i].key(family) == key
	}
}
