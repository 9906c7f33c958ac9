package sqltext

import (
	"strings"

	"github.com/txlock/txlock/internal/lock"
)

// source is one item of a FROM clause. A function has neither table nor query.
type source struct {
	name  token      // the alias, else its own name
	table string     // a table's key, without the schema
	query *selection // of a subquery or a WITH query
	with  string     // a WITH query's name
}

func (s source) readsTables() bool { return s.table != "" || s.query != nil && s.query.readsTables }

// notAlias holds the words that can follow a table and are not its alias.
var notAlias = func() map[lock.Dialect]words {
	const shared = "CROSS FOR INNER INTO JOIN LEFT NATURAL NOT ON RIGHT SELECT USING "
	return map[lock.Dialect]words{
		lock.Postgres: wordsOf(shared + "FULL OFFSET TABLESAMPLE"),
		lock.MySQL:    wordsOf(shared + "FORCE IGNORE STRAIGHT_JOIN USE"),
		lock.SQLite:   wordsOf(shared + "FULL INDEXED"),
	}
}()

// from adds the items of a FROM clause, or of joins in parentheses, to s.
func (p *parser) from(s *selection, ns nodes) {
	for i := p.item(s, ns, 0); i < len(ns); {
		joins := ns[i].is("JOIN") && !ns.at(i-1).is("FOR") || ns[i].is("STRAIGHT_JOIN") && p.family == lock.MySQL
		if ns[i].isSymbol(',') || joins && ns.keyword(i) {
			i = p.item(s, ns, i+1)
			continue
		}
		p.sampled = p.sampled || ns[i].is("TABLESAMPLE") && p.family == lock.Postgres
		p.expressions(s, ns[i:i+1])
		i++
	}
}

// item adds the FROM item at i to s, and returns the place after its alias.
func (p *parser) item(s *selection, ns nodes, i int) int {
	switch n, next := ns.at(i), ns.at(i+1); {
	case n.is("LATERAL") && (next.kind == group || p.family == lock.Postgres), n.is("ONLY") && p.family == lock.Postgres:
		i++
	case n.isSymbol('{') && next.is("OJ"): // ODBC's outer join, on MySQL
		i += 2
	}
	var src source
	switch n := ns.at(i); {
	case n.subquery:
		src.query = p.query(n.inner)
		i++
	case n.kind == group && ns.at(i-1).is("ONLY") && len(n.inner) > 0:
		src, _ = p.named(s, n.inner, 0)
		i++
	case n.kind == group:
		p.from(s, n.inner)
		i++
	case n.isName(), n.kind == literal && p.family == lock.SQLite:
		src, i = p.named(s, ns, i)
	default:
		s.refuse(problemFrom)
		return i
	}
	if alias, after := p.alias(ns, i); after > i {
		src.name, i = alias, after
	}
	s.sources = append(s.sources, src)
	return i
}

// named reads the table, WITH query or function at i, and returns the place after it.
func (p *parser) named(s *selection, ns nodes, i int) (source, int) {
	start, qualified := ns[i].start, false
	name, i := p.name(ns, i)
	for ns.at(i).kind == member || ns.at(i).isSymbol('.') && i+1 < len(ns) {
		if ns[i].kind != member {
			i++
		}
		name, i = p.name(ns, i)
		qualified = true
	}
	src := source{name: name}
	if name.is("ROWS") && ns.at(i).is("FROM") {
		i++
	}
	switch with := p.with[name.key(p.family)]; {
	case ns.at(i).kind == group:
		p.expressions(s, ns[i].inner)
		i++
	case !qualified && len(with) > 0:
		src.query, src.with = with[len(with)-1], name.text
	case qualified, !name.is("DUAL"), p.family != lock.MySQL:
		src.table = name.key(p.family)
		p.tables = append(p.tables, p.text[start:ns[i-1].end])
	}
	return src, i
}

// name returns the name at i and the place after it. MySQL's names may start
// with digits, which the scanner takes for a number.
func (p *parser) name(ns nodes, i int) (token, int) {
	name, start := ns[i].token, ns[i].start
	for i++; name.kind == word && ns.at(i).kind == word && ns[i].start == ns[i-1].end; i++ {
		name.text = p.text[start:ns[i].end]
	}
	return name, i
}

// alias returns the alias of the item that ends at i and the place after it, or i.
func (p *parser) alias(ns nodes, i int) (token, int) {
	at := i
	switch n, next := ns.at(i), ns.at(i+1); {
	case n.isSymbol('*'): // PostgreSQL's table with its descendants
		at++
	case n.is("PARTITION") && next.kind == group, n.is("WITH") && next.is("ORDINALITY"):
		at += 2
	}
	switch n, next := ns.at(at), ns.at(at+1); {
	case n.is("AS") && (next.isName() || next.kind == literal):
		return p.name(ns, at+1)
	case n.is("OFFSET") && (next.isSymbol('?') || next.kind == word && isDigit(next.text[0])):
		// MariaDB reserves the word, and MySQL does not.
	case n.isName() && !n.in(notAlias[p.family]):
		return p.name(ns, at)
	}
	return token{}, i
}

// bare returns the name in t, without its dot or quotes.
func (t token) bare() string {
	switch t.kind {
	case member:
		return t.text[1:]
	case quoted, literal:
		quote := t.text[len(t.text)-1:]
		return strings.ReplaceAll(t.text[1:len(t.text)-1], quote+quote, quote)
	}
	return t.text
}

// exact returns the name that means t once it is quoted.
func (t token) exact(family lock.Dialect) string {
	if family == lock.Postgres && t.kind != quoted {
		return strings.Map(lowerASCII, t.bare())
	}
	return t.bare()
}

// key returns a string that is equal for the ways to write one name.
func (t token) key(family lock.Dialect) string { return keyOf(t.exact(family), family) }

func keyOf(exact string, family lock.Dialect) string {
	if family == lock.Postgres {
		return exact
	}
	return strings.ToLower(exact)
}

func lowerASCII(r rune) rune {
	if 'A' <= r && r <= 'Z' {
		return r + 'a' - 'A'
	}
	return r
}
