package sqltext_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txlock/txlock/internal/lock"
	"github.com/txlock/txlock/internal/sqltext"
)

var dialects = []lock.Dialect{lock.Postgres, lock.MySQL, lock.MariaDB, lock.SQLite}

// shape is a query, with spaces between its tokens, and the problem with it on
// each family. ? stands for any string and ~ for any alias.
type shape struct {
	query                   string
	of                      []string
	postgres, mysql, sqlite string
}

func everywhere(query, problem string, of ...string) shape {
	return shape{query, of, problem, problem, problem}
}

func (s shape) problem(d lock.Dialect) string {
	return map[lock.Dialect]string{lock.Postgres: s.postgres, lock.MySQL: s.mysql, lock.SQLite: s.sqlite}[d.Family()]
}

// The telling part of each refusal.
const (
	throughWith       = "rows read through the WITH query"
	problemEmpty      = "the query is empty"
	problemBroken     = "an unterminated quote or comment"
	problemUnbalanced = "parentheses do not balance"
	problemDeep       = "nest more than 10,000 deep"
	problemUnfinished = "ends with a dot or AS"
	problemSeveral    = "several statements"
	problemNotSelect  = "must be a SELECT"
	problemInto       = "SELECT INTO returns no rows"
	problemExecutable = "an executable comment"
	problemLocked     = "a locking clause already"
	problemSet        = "does not cover every arm"
	problemNoTable    = "no table in FROM"
	problemFrom       = "not a list of tables"
	problemGrouped    = "PostgreSQL cannot lock rows through DISTINCT"
	problemDerived    = "do not lock rows read through a subquery in FROM"
	problemOfUnknown  = "Of(%q) is not in the query's FROM"
	problemOfNoTable  = "Of(%q) names something that has no rows to lock"
	problemPick       = "every worker would pick the same ones"
)

const (
	byteOrderMark = "\uFEFF"
	maxNesting    = 10_000
)

// lockable returns query as it is sent before a lock on the tables in of.
func lockable(query string, d lock.Dialect, of []string) (string, error) {
	q := sqltext.Read(query, d)
	return q.Text, q.Check(lock.Rows{Of: of})
}

var shapes = []shape{
	everywhere("SELECT * FROM a WHERE s = ? ORDER BY id LIMIT 5 OFFSET 1", ""),
	everywhere("SELECT ? AS ~ , t .union , t .from FROM db .a AS t", ""),
	everywhere("SELECT * FROM a WHERE id IN ( SELECT max ( id ) FROM b GROUP BY n UNION SELECT 1 ) AND s <> ?", ""),
	everywhere("SELECT * FROM a WHERE id IN ( SELECT id FROM b FOR UPDATE )", ""),
	everywhere("SELECT ( SELECT count ( * ) FROM b ) , extract ( year FROM at ) FROM a", ""),
	everywhere("SELECT * FROM ( a JOIN b ON b .s = ? ) , c ~", ""),
	everywhere("WITH c AS ( SELECT id FROM b ) SELECT * FROM a WHERE id IN ( SELECT id FROM c )", ""),
	everywhere("WITH c AS ( SELECT id FROM b ) SELECT * FROM db .c", ""),
	everywhere("WITH c AS ( SELECT id FROM b ) SELECT * FROM a JOIN c ON c .id = a .id", "", "a"),
	everywhere("SELECT * FROM db .a JOIN b x ON x .id = a .id", "", "a", "x"),
	everywhere("SELECT * FROM a , ( SELECT count ( * ) FROM b ) d", "", "a"),
	everywhere("SELECT * FROM a , json_each ( ? ) j", ""),

	everywhere("WITH c AS ( SELECT id FROM a ) SELECT * FROM c", throughWith),
	everywhere("WITH RECURSIVE x ( id ) AS ( SELECT 1 ) , c AS ( SELECT id FROM a ) SELECT * FROM b JOIN c ~ ON s = ?", throughWith),
	everywhere("WITH c AS ( SELECT id FROM a ) SELECT * FROM b , ( b2 JOIN c ON true )", throughWith),
	everywhere("WITH c AS ( SELECT id FROM a ) SELECT * FROM b , c", throughWith, "c"),
	everywhere("SELECT * FROM a WHERE s = ? UNION SELECT * FROM b", problemSet),
	everywhere("SELECT * FROM a WHERE id = 1.UNION ( SELECT * FROM b )", problemSet),
	everywhere("SELECT * FROM a WHERE id = 1.5e3EXCEPT ( SELECT * FROM b )", problemSet),
	everywhere("SELECT * FROM a MINUS SELECT * FROM b", problemSet),
	everywhere("SELECT * FROM a ; SELECT ?", problemSeveral),
	everywhere("UPDATE a SET s = ?", problemNotSelect),
	everywhere("INSERT INTO b SELECT * FROM a", problemNotSelect),
	everywhere("WITH c AS ( SELECT 1 ) DELETE FROM a", problemNotSelect),
	everywhere("( SELECT * FROM a LIMIT 1 ) LIMIT 1", problemNotSelect),
	everywhere("SELECT id INTO b FROM a", problemInto),
	everywhere("SELECT * FROM a FOR UPDATE", problemLocked),
	everywhere("SELECT * FROM a WHERE s = ? FOR KEY SHARE", problemLocked),
	everywhere("SELECT ?", problemNoTable),
	everywhere("SELECT ( SELECT id FROM a )", problemNoTable),
	everywhere("SELECT 1 IS DISTINCT FROM x", problemNoTable),
	everywhere("SELECT * FROM generate_series ( 1 , 2 ) ~", problemNoTable),
	everywhere("SELECT * FROM ( VALUES ( 1 ) ) ~", problemNoTable),
	everywhere("SELECT * FROM", problemFrom),
	everywhere("SELECT * FROM a WHERE ( id = 1", problemUnbalanced),
	everywhere("SELECT * FROM a WHERE id = 1 )", problemUnbalanced),
	everywhere("SELECT * FROM a x", fmt.Sprintf(problemOfUnknown, "a"), "a"),
	everywhere("SELECT * FROM a , unnest ( ? ) u", fmt.Sprintf(problemOfNoTable, "u"), "u"),

	{query: "SELECT * FROM ( SELECT * FROM a ) ~", mysql: problemDerived},
	{query: "SELECT * FROM b JOIN ( SELECT * FROM a ) ~ ON true", mysql: problemDerived},
	{query: "SELECT * FROM b USE INDEX FOR ORDER BY ( i ) , ( SELECT * FROM a ) ~", mysql: problemDerived},
	{"SELECT * FROM ( WITH c AS ( SELECT * FROM a ) SELECT * FROM c ) ~", nil, throughWith, problemDerived, throughWith},
	everywhere("SELECT * FROM ( SELECT 1 ) ~", problemNoTable),
	everywhere("SELECT * FROM a j , LATERAL ( SELECT j .n * 2 AS score ) ~", ""),
	everywhere("WITH c AS ( SELECT 1 AS n ) SELECT * FROM a JOIN c USING ( n )", ""),
	everywhere("WITH c AS ( SELECT id FROM a LIMIT 1 FOR UPDATE ) SELECT * FROM a JOIN c USING ( id )", ""),
	everywhere("WITH c AS ( SELECT id FROM a LIMIT 1 FOR SHARE ) SELECT * FROM a JOIN c USING ( id )", throughWith),
	everywhere("WITH a AS ( SELECT * FROM a ) SELECT * FROM a", throughWith),
	everywhere("SELECT ( WITH a AS ( SELECT 1 ) SELECT * FROM a ) FROM a", ""),
	everywhere("SELECT * FROM a WINDOW v AS ( ) , w AS ( )", "", "a"),
	everywhere("WITH c AS ( SELECT 1 ) ( SELECT * FROM a )", problemNotSelect),
	{query: "SELECT 1 FROM DUAL", mysql: problemNoTable},
	{query: "SELECT * FROM a LOCK IN SHARE MODE", mysql: problemLocked},
	{query: "SELECT count ( * ) FROM a", postgres: problemGrouped},
	{query: "SELECT coalesce ( sum ( n ) , 0 ) FROM a", postgres: problemGrouped},
	{query: "SELECT DISTINCT n FROM a", postgres: problemGrouped},
	{query: "SELECT n FROM a GROUP BY n", postgres: problemGrouped},
	{query: "SELECT rank ( ) OVER ( ) FROM a", postgres: problemGrouped},
}

// disguise rewrites a shape in ways that leave its meaning alone.
func disguise(r *rand.Rand, query string, d lock.Dialect) (body, ending string) {
	pick := func(from []string) string { return from[r.IntN(len(from))] }
	gaps := []string{" ", "\t", "\r\n", "\n\n", " /* UNION ' ( ; */ ", " -- FOR UPDATE ' \" )\n"}
	strs := []string{"''", "' UNION SELECT '", "'it''s; -- /* ('", `'" FOR UPDATE'`, "'世界 FROM a'"}
	names := []string{"x9", `"union"`, `"a"" ; ( -- '"`}
	switch d.Family() {
	case lock.Postgres:
		gaps = append(gaps, " /* /* ' */ UNION */ ", " -- ;\r")
		strs = append(strs, "$$ ' UNION $$", "$q$ $$ ; $q$", `E'\' UNION '`, "E'a'\n'\\' UNION '")
	case lock.MySQL:
		gaps = append(gaps, " # UNION ' \r UNION\n", " /* /* */ ", " /*+ UNION */ ")
		strs = append(strs, `'a\\'`, `"; UNION '"`)
		names = append(names, "`a`` UNION '`")
	default:
		gaps = append(gaps, " /*! UNION */ ", " --UNION\n")
		strs = append(strs, `'\'`)
		names = append(names, "[ ' UNION ]", "`;`")
	}
	for t := range strings.FieldsSeq(query) {
		switch {
		case t == "?":
			t = pick(strs)
		case t == "~":
			t = pick(names)
		case r.IntN(2) == 0:
			t = strings.ToLower(t)
		}
		if t[0] != '.' {
			body += pick(gaps)
		}
		body += t
	}
	return body, pick([]string{"", ";", " ;\r\n;", " -- done", "; /* done */"}) + pick([]string{"", "\n", "\n" + pick(gaps)})
}

func TestVerdictIgnoresCaseSpaceCommentsAndQuotedText(t *testing.T) {
	r := rand.New(rand.NewPCG(3, 1))
	for _, s := range shapes {
		for _, d := range dialects {
			for range 50 {
				body, ending := disguise(r, s.query, d)
				got, err := lockable(body+ending, d, s.of)
				if want := s.problem(d); want != "" {
					require.ErrorContains(t, err, want, "%v: %q", d, body+ending)
					continue
				}
				require.NoError(t, err, "%v: %q", d, body+ending)
				require.Equal(t, body, got)
			}
		}
	}
}

func TestTextThatCannotBeReadSafelyIsRefused(t *testing.T) {
	const backslash = "whether the server takes a backslash"
	for _, c := range []struct {
		d              lock.Dialect
		query, problem string
	}{
		{lock.Postgres, " ; -- nothing", problemEmpty},
		{lock.Postgres, "SELECT * FROM a WHERE s = 'x", problemBroken},
		{lock.Postgres, "SELECT * FROM a WHERE s = $x$ $y$", problemBroken},
		{lock.Postgres, "SELECT * FROM a /* /* */", problemBroken},
		{lock.Postgres, "SELECT * FROM a.", problemUnfinished},
		{lock.Postgres, "SELECT * FROM a AS;", problemUnfinished},
		{lock.SQLite, "SELECT * FROM a /* open", problemBroken},
		{lock.SQLite, "SELECT * FROM a \x00", problemBroken},
		{lock.MySQL, `SELECT * FROM a WHERE s = 'x\'`, problemBroken},
		{lock.MySQL, "SELECT * FROM a /*!50000 UNION SELECT 1 */", problemExecutable},
		{lock.MariaDB, "SELECT * FROM a /*M! UNION SELECT 1 */", problemExecutable},
		{lock.MySQL, "SELECT * FROM a WHERE id = 1--1 UNION SELECT 1", problemSet},
		{lock.MySQL, `SELECT * FROM a WHERE s = 'x\' -- '`, backslash},
		{lock.Postgres, `SELECT * FROM a WHERE s = 'x\' AND t = ' -- '`, backslash},
		{lock.MySQL, "WITH `c` AS (SELECT * FROM a) SELECT * FROM C", throughWith},
		{lock.Postgres, "SELECT * FROM " + strings.Repeat("(", maxNesting+1) + "a" + strings.Repeat(")", maxNesting+1), problemDeep},
	} {
		_, err := lockable(c.query, c.d, nil)
		assert.ErrorContains(t, err, c.problem, "%v: %q", c.d, c.query)
	}
}

func TestEnginesOwnSyntaxIsAccepted(t *testing.T) {
	for _, c := range []struct {
		d     lock.Dialect
		query string
		of    []string
	}{
		{lock.Postgres, `SELECT * FROM a WHERE s LIKE $1 ESCAPE '\' AND tags && ARRAY[1, 2] AND j #> $2 IS NULL`, nil},
		{lock.Postgres, `SELECT 1 AS union, 2 AS from FROM ONLY public."Jobs" WHERE n IS NOT DISTINCT FROM $1`, []string{"Jobs"}},
		{lock.Postgres, `SELECT * FROM Jobs, LATERAL (SELECT * FROM b) d`, []string{"jobs", "d"}},
		{lock.MySQL, `SELECT * FROM a WHERE s = 'it\'s' AND t = 'it\'s' AND n = @union`, nil},
		{lock.MySQL, "SELECT * FROM `db`.`a``b` PARTITION (p0) FORCE INDEX FOR JOIN (i), 2fa", []string{"a`b", "2fa"}},
	} {
		got, err := lockable(c.query, c.d, c.of)
		require.NoError(t, err, c.query)
		assert.Equal(t, c.query, got)
	}
}

func TestOnlyMySQLsOwnCountIsAProblemForNoWait(t *testing.T) {
	r := rand.New(rand.NewPCG(3, 5))
	for query, counts := range map[string]bool{
		"SELECT count ( * ) FROM a":                           true,
		"SELECT ? , coalesce ( count ( id ) , 0 ) FROM a":     true,
		"SELECT 1 FROM a HAVING count ( * ) > 1":              true,
		"SELECT count , sum ( n ) FROM a WHERE s = ?":         false,
		"SELECT ( SELECT count ( * ) FROM b ) FROM a":         false,
		"WITH c AS ( SELECT count ( * ) ) SELECT id FROM a ~": false,
	} {
		for _, d := range dialects {
			for range 20 {
				body, _ := disguise(r, query, d)
				require.Equal(t, counts && d.Family() == lock.MySQL, isCountProblem(sqltext.Read(body, d).Check(lock.Rows{NoWait: true})), "%v: %q", d, body)
			}
		}
	}
}

func isCountProblem(err error) bool {
	return err != nil && strings.Contains(err.Error(), "count them in Go")
}

func FuzzLockable(f *testing.F) {
	r := rand.New(rand.NewPCG(3, 2))
	for i, s := range shapes {
		body, ending := disguise(r, s.query, dialects[i%4])
		f.Add(body+ending, uint8(i%4))
	}
	f.Fuzz(func(t *testing.T, query string, n uint8) {
		d := dialects[n%4]
		q := sqltext.Read(query, d)
		q.Count()
		q.NameOf("a")
		_ = q.Check(lock.Rows{SkipLocked: true})
		body, err := lockable(query, d, nil)
		if err != nil {
			require.True(t, lock.Is(err, lock.Unsupported))
			return
		}
		require.True(t, strings.HasPrefix(strings.TrimPrefix(query, byteOrderMark), body))
		// What is appended must be code, at the statement's own level.
		for suffix, problem := range map[string]string{" /* tag */ FOR UPDATE": problemLocked, " /* tag */ UNION (SELECT 1)": problemSet} {
			_, err = lockable(body+suffix, d, nil)
			require.Error(t, err, "%q should give: %s", body+suffix, problem)
		}
	})
}

// The time for a byte stays level as the text grows.
func BenchmarkLockable(b *testing.B) {
	for name, unit := range map[string]string{"joins": " JOIN b ON (b.s = 'x')", "parentheses": ",(", "comments": "/*", "dollars": " $a"} {
		for _, n := range []int{1e3, 1e5} {
			query := "WITH c AS (SELECT 1) SELECT * FROM a" + strings.Repeat(unit, n)
			b.Run(fmt.Sprint(name, "/", n), func(b *testing.B) {
				b.SetBytes(int64(len(query)))
				for b.Loop() {
					_, _ = lockable(query, lock.Postgres, nil)
				}
			})
		}
	}
}
