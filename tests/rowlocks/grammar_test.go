package rowlocks_test

import (
	"math/rand/v2"
	"strings"

	"github.com/txlock/txlock/internal/lock"
)

// The grammar offers every name to every server, bare or quoted. A query that
// the server rejects with no lock on it is left out of the comparison.
var (
	tableNames = strings.Fields("jobs jobs jobs jobs Mixed order force rows lateral only offset 2fa größe share recursive a$b")
	aliases    = strings.Fields(`j j j J 1x force ignore use lock indexed offset full over only lateral partition key share
		update tablesample window straight_join count max value rows of skip locked nowait dual recursive select jobs`)
)

// The refusals of the manual's table, by the words that open their rows.
const (
	listedSet        = "UNION, INTERSECT, EXCEPT"
	listedWith       = "A WITH query in FROM"
	listedDerived    = "A subquery in FROM"
	listedExecutable = "An executable comment"
	listedEnclosed   = "Not one SELECT"
)

// query is a generated SELECT. It selects main's id as id, and if it joins
// owners, their id as other.
type query struct {
	with, hint, columns, table, join, where, order string

	main       string // the table behind id, for the witness
	name       string // what the query calls it, as written
	exact      string // the same, for Of
	joinsOwner bool
	useOf      bool
	enclosed   bool
	ending     string
	listed     []string // the listed refusals that describe it
}

func (q query) String() string {
	text := "SELECT " + q.hint + q.columns + " FROM " + q.table + " " + q.join + " WHERE " + q.where
	if q.order != "" {
		text += " ORDER BY " + q.order + " LIMIT 2"
	}
	if q.enclosed {
		text = "(" + text + ")"
	}
	return q.with + text + q.ending
}

type grammar struct {
	*rand.Rand

	dialect lock.Dialect
	schema  string
}

func (g grammar) one(of ...string) string { return of[g.IntN(len(of))] }
func (g grammar) chance(in int) bool      { return g.IntN(in) == 0 }

func (g grammar) either(postgres, mysql string) string {
	if g.dialect == lock.Postgres {
		return postgres
	}
	return mysql
}

func (g grammar) quote(name string) string {
	mark := g.either(`"`, "`")
	return mark + strings.ReplaceAll(name, mark, mark+mark) + mark
}

// spell writes name bare or quoted, and returns the name that the server reads.
func (g grammar) spell(name string) (written, exact string) {
	if g.chance(3) {
		return g.quote(name), name
	}
	return name, g.either(strings.ToLower(name), name)
}

func (g grammar) gap() string {
	return g.one(" ", " ", " ", " ", "\n\t", "\r\n", " /* FOR UPDATE, UNION ( */ ", " -- it's a JOIN\n", g.either(" /* /* ; */ */ ", " # ' )\n"))
}

func (g grammar) query() query {
	var q query
	g.from(&q)
	q.columns = q.name + ".id AS id"
	g.join(&q)
	g.where(&q)
	q.columns += g.one("", "", "", ", (SELECT max(n) FROM owners) AS extra", ", abs("+q.name+".n) "+g.either("AS union", "AS `over`"),
		", CASE WHEN "+q.name+g.either(".n IS DISTINCT FROM 1", ".n <=> 1")+" THEN 1 END extra", ", extract(year FROM now()) extra")
	q.hint = g.one("", "", "", "/*+ MAX_EXECUTION_TIME(60000) */ ", g.either("ALL ", "STRAIGHT_JOIN "), g.either("", "SQL_NO_CACHE "))
	q.order = g.one("", q.name+".id", q.name+".n DESC, 1", "(SELECT count(*) FROM owners), 1")
	q.ending = g.one("", "", "", " -- done", " /* done */", "\r\n")
	switch g.IntN(40) {
	case 0:
		q.enclosed, q.listed = true, append(q.listed, listedEnclosed)
	case 1:
		q.where, q.listed = q.where+" /*!50000 AND 1 = 1 */", append(q.listed, listedExecutable)
	case 2, 3:
		q.columns, q.join, q.order, q.joinsOwner = q.name+".id AS id", "", "", false
		q.where, q.listed = q.name+".id = 1 UNION SELECT id FROM "+q.main+" WHERE id = 3", append(q.listed, listedSet)
	}
	q.useOf = g.chance(3)
	return q
}

// from chooses the main table, and the way by which the query reaches it.
func (g grammar) from(q *query) {
	table := g.one(tableNames...)
	q.main = g.quote(table)
	if q.name, q.exact = g.spell(table); q.exact != table || table == "only" && g.dialect == lock.Postgres {
		q.name, q.exact = q.main, table
	}
	q.table = g.one("", "", g.schema+".", g.quote(g.schema)+".", g.schema+" . ") + q.name
	needsAlias, plain := false, false
	switch g.IntN(14) {
	case 0:
		q.table, needsAlias = "(SELECT * FROM "+q.table+g.one("", " LIMIT 3")+")", true
		q.listed = append(q.listed, g.either("", listedDerived))
	case 1:
		q.with = "WITH c AS (SELECT * FROM " + q.table + g.one("", " LIMIT 3", " FOR UPDATE") + ") "
		q.table, q.name, q.exact, q.listed = "c", "c", "c", append(q.listed, listedWith)
	case 2:
		q.table = g.either(g.one("ONLY "+q.table, "ONLY ("+q.table+")", q.table+" *"), q.table)
	default:
		plain = true
	}
	if needsAlias || !g.chance(3) {
		q.name, q.exact = g.spell(g.one(aliases...))
		if g.chance(10) {
			q.exact = g.one("a b", "x.y", `it's "a" `+"`b`", "/* c */")
			q.name = g.quote(q.exact)
		}
		q.table += g.gap() + g.one("", "", "AS ", "as ") + q.name
	}
	if plain && g.chance(4) {
		q.table += g.gap() + g.either("TABLESAMPLE SYSTEM (100)",
			g.one("FORCE INDEX (PRIMARY)", "USE KEY FOR ORDER BY (PRIMARY)", "IGNORE INDEX FOR JOIN (PRIMARY)", "use index ()"))
	}
}

func (g grammar) join(q *query) {
	on := g.gap() + "ON o.id = " + q.name + ".id"
	switch g.IntN(16) {
	case 0, 1, 2, 3:
		q.join = g.one("JOIN", "INNER JOIN", "left join", "LEFT OUTER JOIN", g.either("JOIN", "STRAIGHT_JOIN")) + g.gap() + g.one("owners o", "owners AS o") + on
		q.joinsOwner = true
	case 4:
		q.join, q.joinsOwner = g.one(", owners o", "CROSS JOIN owners o", "JOIN owners o USING (id)", "NATURAL JOIN owners o"), true
	case 5:
		q.join, q.joinsOwner = "JOIN (owners o JOIN owners p ON p.id = o.id)"+on+" AND o.n IN (SELECT n FROM owners)", true
	case 6:
		q.join, q.joinsOwner = "JOIN (SELECT "+g.one("id FROM owners", "id FROM owners LIMIT 3", "id FROM owners FOR UPDATE")+") o"+on, true
		q.listed = append(q.listed, g.either("", listedDerived))
	case 7:
		q.join = g.one(", LATERAL (SELECT "+q.name+".n * 2 AS score) s", "CROSS JOIN (SELECT 1 AS score) s", "JOIN ((SELECT 1 AS score)) s ON true",
			", (SELECT 1 AS score UNION SELECT 1) s", ", (VALUES "+g.either("(1)", "ROW(1)")+") s (score)")
	case 8:
		q.join = g.either(
			g.one(", unnest(ARRAY[1]) u", ", generate_series(1, 1) WITH ORDINALITY u (a, b)", ", ROWS FROM (unnest(ARRAY[1])) u", ", LATERAL abs("+q.name+".n) u"),
			", JSON_TABLE('[1]', '$[*]' COLUMNS (a int PATH '$')) u")
	case 9:
		if q.with == "" {
			name := g.one("w", "recursive", "rows", "materialized")
			q.with = "WITH " + g.one("", "RECURSIVE ") + name + g.one(" ", " (score) ") + "AS " + g.either(g.one("", "MATERIALIZED "), "") + "(SELECT 1 AS score) "
			q.join = "CROSS JOIN " + name + " s"
		}
	case 10:
		if q.with == "" {
			q.with, q.join, q.joinsOwner = "WITH o AS (SELECT id FROM owners"+g.one("", " LIMIT 3")+") ", "JOIN o"+on, true
			q.listed = append(q.listed, listedWith)
		}
	}
	if q.joinsOwner {
		q.columns += ", o.id AS other"
	}
}

func (g grammar) where(q *query) {
	id := q.name + ".id"
	q.where = g.one(
		id+" = 2",
		id+g.gap()+"IN (1, 3)",
		id+" IN (SELECT max(id) FROM owners UNION SELECT 1)",
		id+" = (SELECT min(id) FROM "+q.main+" WHERE n > 1)",
		"EXISTS (SELECT 1 FROM owners x WHERE x.id = "+id+" GROUP BY x.id HAVING count(*) > 0)",
		id+" IN (WITH "+q.main+" AS (SELECT 2 AS id) SELECT id FROM "+q.main+")",
		id+" < 3 AND 'x UNION y; -- FOR UPDATE' <> "+g.either("$$'$$", `"'"`),
		id+" BETWEEN 1 AND 2 AND substring('abc' FROM 1 FOR 2) <> ''",
	)
}
