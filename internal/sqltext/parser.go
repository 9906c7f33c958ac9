package sqltext

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/txlock/txlock/internal/lock"
)

// maxNesting bounds the parser's recursion.
const maxNesting = 100

var problemDeep = fmt.Sprintf("the query's FROM clause nests more than %d deep", maxNesting)

var (
	setOperators = wordsOf("UNION INTERSECT EXCEPT")
	notSelect    = wordsOf("INSERT UPDATE DELETE VALUES TABLE")
	lockWords    = wordsOf("UPDATE SHARE NO KEY READ")
	afterFrom    = wordsOf("WHERE GROUP HAVING ORDER LIMIT")
	notAlias     = wordsOf(`CROSS EXCEPT FETCH FOR FORCE FULL GROUP HAVING IGNORE INDEXED INNER INTERSECT INTO JOIN LEFT LIMIT LOCK
		NATURAL NOT OFFSET ON ORDER RIGHT SELECT STRAIGHT_JOIN TABLESAMPLE UNION USE USING WHERE WINDOW WITH`)
	aggregates = wordsOf(`ARRAY_AGG AVG BIT_AND BIT_OR BOOL_AND BOOL_OR COUNT EVERY JSON_AGG JSON_OBJECT_AGG JSONB_AGG
		JSONB_OBJECT_AGG MAX MIN STDDEV STRING_AGG SUM VARIANCE`)
)

// parser follows a SELECT as far as its FROM items, in one pass.
type parser struct {
	scanner
	before, last, tok token
	bodyEnd           int // the end of the last token that is not a semicolon

	broken, executable bool
	unbalanced, deep   bool
	unfinished         bool // the next word would be a name, whatever it is
	nesting            int
	withNames          map[string]bool // in lower case
}

// level is what the parser has learnt about one SELECT.
type level struct {
	sources []source
	problem string
	counts  bool // it calls COUNT outside its subqueries
}

func (l *level) refuse(problem string) { l.problem = cmp.Or(l.problem, problem) }

func (p *parser) advance() {
	p.before, p.last, p.tok = p.last, p.tok, p.next()
	p.broken = p.broken || p.tok.kind == invalid
	p.executable = p.executable || p.tok.kind == conditional
	if p.tok.kind != end && !p.tok.isSymbol(';') {
		p.bodyEnd = p.pos
		p.unfinished = p.tok.isSymbol('.') || p.tok.is("AS")
	}
}

func (p *parser) atOpen() bool  { return p.tok.isSymbol('(') || p.tok.isSymbol('[') }
func (p *parser) atClose() bool { return p.tok.isSymbol(')') || p.tok.isSymbol(']') }
func (p *parser) atStop() bool  { return p.tok.kind == end || p.tok.isSymbol(';') }
func (p *parser) inLevel() bool { return !p.atStop() && !p.atClose() }

// statement consumes the whole text, and says why it cannot be locked, or "".
func (p *parser) statement(of []string) string {
	p.advance()
	l := p.query()
	p.unbalanced = p.unbalanced || p.atClose()
	firstEnd := p.bodyEnd
	for p.tok.kind != end {
		p.advance()
	}
	switch {
	case p.bodyEnd == 0:
		return problemEmpty
	case p.broken:
		return problemBroken
	case p.executable:
		return problemExecutable
	case p.unbalanced:
		return problemUnbalanced
	case p.bodyEnd != firstEnd:
		return problemSeveral
	case p.unfinished:
		return problemUnfinished
	case p.deep:
		return problemDeep
	case l.problem != "":
		return l.problem
	}
	return verdict(l.sources, of, p.family)
}

// query consumes a SELECT, up to the parenthesis or semicolon that ends it.
func (p *parser) query() level {
	var l level
	if p.tok.is("WITH") {
		p.with(&l)
	}
	if p.tok.is("SELECT") {
		p.advance()
	} else {
		l.refuse(problemNotSelect)
	}
	if p.tok.is("DISTINCT") {
		p.grouped(&l)
	}
	for p.inLevel() && !p.atFrom() {
		p.step(&l)
	}
	if p.inLevel() {
		p.advance()
		p.from(&l)
	}
	for p.inLevel() {
		p.step(&l)
	}
	return l
}

func (p *parser) atFrom() bool {
	comparison := p.last.is("DISTINCT") && (p.before.is("IS") || p.before.is("NOT"))
	return p.tok.is("FROM") && !comparison && !p.last.is("AS")
}

// with consumes the WITH queries and notes their names.
func (p *parser) with(l *level) {
	if p.withNames == nil {
		p.withNames = map[string]bool{}
	}
	for p.inLevel() && !p.tok.is("SELECT") && !p.tok.in(notSelect) {
		if p.last.is("WITH") || p.last.is("RECURSIVE") || p.last.isSymbol(',') {
			p.withNames[strings.ToLower(p.tok.bare())] = true
		}
		if p.atOpen() {
			p.group(new(level))
		} else {
			p.step(l)
		}
	}
}

// step consumes one token or group, and notes what it means for the lock.
func (p *parser) step(l *level) {
	switch t := p.tok; {
	case p.atOpen():
		p.group(l)
		return
	case t.kind != word, p.last.is("AS") && p.family == lock.Postgres:
	case t.in(setOperators), t.is("SELECT"):
		l.refuse(problemSet)
	case p.last.is("FOR") && t.in(lockWords), p.last.is("LOCK") && t.is("IN") && p.family == lock.MySQL:
		l.refuse(problemLocked)
	case t.is("INTO"):
		l.refuse(problemInto)
	case t.is("GROUP"), t.is("HAVING"), t.is("OVER") && p.last.isSymbol(')'):
		p.grouped(l)
	}
	p.advance()
}

func (p *parser) grouped(l *level) {
	if p.family == lock.Postgres {
		l.refuse(problemGrouped)
	}
}

// group consumes a pair of parentheses. A subquery in them may have any shape.
func (p *parser) group(l *level) {
	for depth, subquery := 0, 0; !p.atStop(); {
		switch {
		case p.atOpen():
			if subquery == 0 && p.last.in(aggregates) && p.tok.isSymbol('(') && !p.before.is("AS") {
				p.grouped(l)
				l.counts = l.counts || p.last.is("COUNT")
			}
			depth++
		case p.atClose():
			if depth--; depth < subquery {
				subquery = 0
			}
		case subquery == 0 && p.tok.is("SELECT"):
			subquery = depth
		}
		if p.advance(); depth == 0 {
			return
		}
	}
	p.unbalanced = true
}

// from consumes a list of FROM items and their joins.
func (p *parser) from(l *level) {
	p.item(l)
	// MySQL's index hints say FOR JOIN, FOR ORDER BY and FOR GROUP BY.
	for p.inLevel() && (!p.tok.in(afterFrom) || p.last.is("FOR")) {
		joins := p.tok.isSymbol(',') || p.tok.is("JOIN") && !p.last.is("FOR") || p.tok.is("STRAIGHT_JOIN") && p.family == lock.MySQL
		if p.step(l); joins {
			p.item(l)
		}
	}
}

// item consumes one FROM item and its alias.
func (p *parser) item(l *level) {
	for p.tok.is("LATERAL") || p.tok.is("ONLY") && p.family == lock.Postgres {
		p.advance()
	}
	var s source
	switch {
	case p.tok.isSymbol('('):
		s = p.nested(l)
	case p.tok.isName():
		s = p.named()
	default:
		l.refuse(problemFrom)
		return
	}
	if p.tok.is("PARTITION") && p.family == lock.MySQL {
		if p.advance(); p.atOpen() {
			p.group(l)
		}
	}
	if p.tok.is("AS") {
		p.advance()
	}
	if p.tok.isName() && !p.tok.in(notAlias) {
		s.name = p.tok
		p.advance()
	}
	l.sources = append(l.sources, s)
}

// named consumes a table, a WITH query's name or a function.
func (p *parser) named() source {
	s, qualified := source{name: p.tok}, false
	for p.advance(); ; p.advance() {
		// MySQL's names may start with digits, which the scanner takes for a number.
		joined := p.tok.kind == word && p.last.kind == word && strings.HasSuffix(p.text[:p.pos-len(p.tok.text)], p.last.text)
		if joined {
			s.name.text = p.text[p.pos-len(p.tok.text)-len(p.last.text) : p.pos]
		} else if p.tok.kind == member || p.tok.isName() && p.last.isSymbol('.') {
			s.name, qualified = p.tok, true
		} else if !p.tok.isSymbol('.') {
			break
		}
	}
	if s.name.is("ROWS") && p.tok.is("FROM") {
		p.advance()
	}
	switch {
	case p.tok.isSymbol('('):
		p.group(new(level))
	case !qualified && p.withNames != nil && p.withNames[strings.ToLower(s.name.bare())]:
		s.problem = fmt.Sprintf(problemCTE, s.name.text)
	default:
		s.table = !s.name.is("DUAL") || p.family != lock.MySQL
	}
	return s
}

// nested consumes a subquery or joins in parentheses. The joins' items are l's.
func (p *parser) nested(l *level) source {
	var s source
	if p.nesting == maxNesting {
		p.deep = true
		p.group(l)
		return s
	}
	p.nesting++
	switch p.advance(); {
	case p.tok.is("VALUES"):
		var rest level
		for p.inLevel() {
			p.step(&rest)
		}
		s.problem = rest.problem
	case p.tok.is("SELECT"), p.tok.is("WITH"), p.tok.is("TABLE"):
		inner := p.query()
		s.problem = cmp.Or(inner.problem, verdict(inner.sources, nil, p.family))
		if p.family == lock.MySQL {
			s.problem = problemDerived
		}
		s.table = s.problem == ""
	default:
		for p.from(l); p.inLevel(); {
			p.step(l)
		}
	}
	p.nesting--
	if p.atClose() {
		p.advance()
	} else {
		p.unbalanced = true
	}
	return s
}
