package sqltext

import (
	"slices"
	"strings"

	"github.com/txlock/txlock/internal/lock"
)

// Narrowed returns text, which has q in it, with the further condition that the
// result's column is one of values, a list in SQL. It reports false if the rows
// of that query need not be rows of q, or if it cannot tell what the column reads.
func (q *Query) Narrowed(text, column, values string) (string, bool) {
	s := q.top
	key := q.expressionOf(column)
	if key == "" || len(s.from) == 0 || s.grouped || q.picksByChance() || q.tree.nodes.contains(skipsRows) {
		return "", false
	}
	start, end := s.from[0].start, s.from[len(s.from)-1].end
	narrowed := q.Text[start:end] + " WHERE "
	if len(s.where) > 0 {
		end = s.where[len(s.where)-1].end
		narrowed += "(" + q.Text[s.where[0].start:end] + ") AND "
	}
	at := strings.LastIndex(text, q.Text[start:])
	if at < 0 {
		return "", false
	}
	return text[:at] + narrowed + key + " IN (" + values + ")" + text[at+end-start:], true
}

// picksByChance reports whether chance does more in q than order its result.
func (q *Query) picksByChance() bool {
	return q.parser.sampled || slices.ContainsFunc(q.parser.all, func(s *selection) bool { return s != q.top && s.shuffled })
}

// skipsRows matches OFFSET, and MySQL's LIMIT with two numbers.
func skipsRows(ns nodes, i int) bool {
	return ns[i].is("OFFSET") || ns[i].is("LIMIT") && ns.at(i+2).isSymbol(',')
}

// expressionOf returns the table's column that q selects under name, or "".
func (q *Query) expressionOf(name string) string {
	family, columns := q.parser.family, q.top.columns
	var stars []nodes
	for len(columns) > 0 {
		end := slices.IndexFunc(columns, func(n node) bool { return n.isSymbol(',') })
		if end < 0 {
			end = len(columns)
		}
		item := columns[:end]
		columns = columns[min(end+1, len(columns)):]
		switch last := item.at(end - 1); {
		case last.isSymbol('*'):
			stars = append(stars, item)
		case (last.isName() || last.kind == member) && last.key(family) == keyOf(name, family):
			if item.at(end - 2).is("AS") {
				item = item[:end-2]
			}
			if !isColumn(item) || item[0].kind == word && isDigit(item[0].text[0]) {
				return ""
			}
			return q.Text[item[0].start:item[len(item)-1].end]
		}
	}
	// Any other item may have given the column its name, so only id is looked for in a star.
	if len(stars) != 1 || len(stars[0]) == 1 && len(q.top.sources) != 1 || !strings.EqualFold(name, "id") {
		return ""
	}
	if family == lock.Postgres {
		name = `"` + name + `"`
	}
	return q.Text[stars[0][0].start:stars[0][len(stars[0])-1].start] + name
}
