package sqltext_test

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txlock/txlock/internal/lock"
	"github.com/txlock/txlock/internal/sqltext"
)

// disguised calls check with query in several disguises for each dialect.
func disguised(query string, check func(*sqltext.Query, lock.Dialect)) {
	r := rand.New(rand.NewPCG(3, 6))
	for _, d := range dialects {
		for range 10 {
			body, ending := disguise(r, query, d)
			check(sqltext.Read(body+ending, d), d)
		}
	}
}

func TestSkipLockedRefusesOnlyAnEvidentPick(t *testing.T) {
	const pick = "( SELECT id FROM a WHERE s = ? ORDER BY id LIMIT 1 )"
	for query, refused := range map[string]bool{
		"SELECT * FROM a WHERE id = " + pick:                                                true,
		"SELECT * FROM a WHERE a .id IN ( SELECT * FROM " + pick + " p )":                   true,
		"SELECT * FROM a WHERE id = ( SELECT min ( k .id ) FROM db .a k WHERE k .s = ? )":   true,
		"WITH p AS " + pick + " SELECT * FROM a JOIN p ON p .id = a .id":                    true,
		"WITH p AS " + pick + " SELECT * FROM a JOIN p USING ( id )":                        true,
		"WITH p AS " + pick + " SELECT * FROM a , p WHERE p .id = a .id":                    true,
		"WITH p AS " + pick + " SELECT * FROM a WHERE id IN ( SELECT id FROM p )":           true,
		"SELECT * FROM a JOIN " + pick + " p ON p .id = a .id":                              true,
		"SELECT * FROM a WHERE s = ? AND id = " + pick:                                      false,
		"WITH p AS " + pick + " SELECT * FROM a JOIN p USING ( id ) WHERE s = ?":            false,
		"SELECT * FROM a WHERE a_id = ( SELECT a_id FROM a WHERE s = ? LIMIT 1 )":           true,
		"SELECT * FROM a WHERE s = ? OR id = " + pick:                                       false,
		"SELECT * FROM a WHERE id < " + pick:                                                false,
		"SELECT * FROM a WHERE n = ( SELECT max ( n ) FROM a WHERE s = ? )":                 false,
		"SELECT * FROM a WHERE b_id = ( SELECT b_id FROM a WHERE id = ? LIMIT 1 )":          false,
		"SELECT * FROM a WHERE parent = " + pick:                                            false,
		"SELECT " + pick + " FROM a WHERE id > 0":                                           false,
		"SELECT * FROM a WHERE id = ( SELECT id FROM a WHERE s = ? LIMIT 1 FOR UPDATE )":    false,
		"SELECT * FROM a WHERE id = ( SELECT id FROM b WHERE s = ? LIMIT 1 )":               false,
		"SELECT * FROM a WHERE id IN ( SELECT min ( id ) FROM a WHERE s = ? GROUP BY n )":   false,
		"SELECT * FROM a WHERE id = ( SELECT min ( id ) FROM a k WHERE k .n = a .n )":       false,
		"SELECT * FROM a WHERE ( SELECT count ( * ) FROM a k WHERE k .n = a .n ) < 3":       false,
		"SELECT * FROM a WHERE queue IN ( SELECT queue FROM queues WHERE active LIMIT 10 )": false,
	} {
		disguised(query, func(q *sqltext.Query, d lock.Dialect) {
			require.NoError(t, q.Check(lock.Rows{Of: []string{"a"}}), "%v: %q", d, q.Text)
			err := q.Check(lock.Rows{Of: []string{"a"}, SkipLocked: true})
			if refused && d != lock.SQLite {
				require.ErrorContains(t, err, problemPick, "%v: %q", d, q.Text)
			} else {
				require.NoError(t, err, "%v: %q", d, q.Text)
			}
		})
	}
}

func TestReadsSeveralTables(t *testing.T) {
	for query, want := range map[string]bool{
		"SELECT * FROM a WHERE s = ? AND n IN ( 1 , 2 ) ORDER BY n , id":                        false,
		"SELECT ( SELECT 1 ) FROM a , unnest ( ? ) u":                                           false,
		"SELECT * FROM ( SELECT * FROM a ) ~":                                                   false,
		"SELECT * FROM a WHERE id = ( SELECT id FROM a LIMIT 1 FOR UPDATE SKIP LOCKED )":        false,
		"WITH p AS ( SELECT id FROM a LIMIT 1 FOR UPDATE ) SELECT * FROM a JOIN p USING ( id )": false,
		"SELECT * FROM a WHERE NOT EXISTS ( SELECT 1 FROM b LIMIT 1 FOR UPDATE )":               true,
		"SELECT * FROM a WHERE NOT EXISTS ( SELECT 1 FROM a WHERE s = ? LIMIT 1 FOR UPDATE )":   true,
		"SELECT * FROM a WHERE id NOT IN ( SELECT id FROM a LIMIT 1 FOR UPDATE )":               true,
		"SELECT * FROM a LEFT JOIN ( SELECT id FROM b FOR UPDATE ) b USING ( id )":              true,
		"SELECT * FROM a LEFT JOIN b USING ( id )":                                              true,
		"SELECT * FROM ( a , b )":                                                               true,
		"SELECT * FROM ( SELECT * FROM a , b ) ~":                                               true,
		"SELECT ( SELECT n FROM b ) FROM a":                                                     true,
		"SELECT * FROM a ORDER BY abs ( ( SELECT n FROM b ) )":                                  true,
		"SELECT * FROM a , unnest ( ( SELECT n FROM b ) ) u":                                    true,
		"SELECT * FROM a WHERE id IN ( SELECT 1 UNION ALL SELECT id FROM b )":                   true,
		"SELECT * FROM a WHERE id IN ( ( SELECT 1 ) UNION ( TABLE b ) )":                        true,
		"SELECT * FROM a WHERE NOT EXISTS ( SELECT 1 FROM b WHERE b .id = a .id )":              true,
		"SELECT * FROM a WHERE id = ( SELECT id FROM a WHERE n IN ( TABLE b ) FOR UPDATE )":     true,
		"WITH RECURSIVE r AS ( SELECT id FROM b UNION SELECT id FROM r ) SELECT * FROM a , r ~": true,
	} {
		disguised(query, func(q *sqltext.Query, d lock.Dialect) {
			require.Equal(t, want, q.ReadsSeveralTables(), "%v: %q", d, q.Text)
		})
	}
}

func TestNarrowedKeepsTheQueryAndAddsItsKeys(t *testing.T) {
	for query, want := range map[string]string{
		"SELECT id FROM a":                                 "SELECT id FROM a WHERE id IN (7)",
		"SELECT * FROM a -- c\n ORDER BY n LIMIT $1":       `SELECT * FROM a WHERE "id" IN (7) -- c` + "\n ORDER BY n LIMIT $1",
		"SELECT n, a.k AS id FROM a, b WHERE x OR y":       "SELECT n, a.k AS id FROM a, b WHERE (x OR y) AND a.k IN (7)",
		"SELECT a.*, b.n FROM a, b WHERE x LIMIT 1":        `SELECT a.*, b.n FROM a, b WHERE (x) AND a."id" IN (7) LIMIT 1`,
		"SELECT * FROM a, b":                               "",
		"SELECT a.*, b.* FROM a, b":                        "",
		"SELECT a.*, n + 1 AS id FROM a":                   "",
		"SELECT n + id FROM a":                             "",
		"SELECT id FROM a WHERE x OFFSET 1":                "",
		"SELECT id FROM a ORDER BY n LIMIT 1, 1":           "",
		"SELECT id FROM a WHERE x GROUP BY id ORDER BY id": "",
	} {
		got, ok := sqltext.Read(query, lock.Postgres).Narrowed(query, "id", "7")
		require.Equal(t, want != "", ok, query)
		require.Equal(t, want, got, query)
	}
}

func TestNameOfFindsTheModelsTable(t *testing.T) {
	for from, want := range map[string]string{
		"jobs JOIN owners o":          "jobs",
		"owners, jobs":                "jobs",
		"public.jobs j JOIN owners o": "j",
		`"jobs" J JOIN owners o`:      "j",
		`owners o, jobs AS "J"`:       "J",
		"archive a JOIN owners o":     "a",
		"jobs force JOIN owners o":    "force",
	} {
		assert.Equal(t, want, sqltext.Read("SELECT * FROM "+from, lock.Postgres).NameOf("jobs"), from)
	}
}

func TestHintsJoinTheQuerysOwn(t *testing.T) {
	for query, want := range map[string]string{
		"select* FROM a;":                        "select /*+ H */* FROM a",
		"/* SELECT */ SELECT\n/*+ O */ 1 FROM a": "/* SELECT */ SELECT /*+ H  O */ 1 FROM a",
		"WITH c AS (SELECT 1) SELECT 1 FROM a":   "WITH c AS (SELECT 1) SELECT /*+ H */ 1 FROM a",
	} {
		assert.Equal(t, want, sqltext.Read(query, lock.MySQL).WithHints("H"))
	}
}

// There are more texts here than the cache has slots.
func TestRepeatedQueryIsReadAsItsOwnTextAndDialect(t *testing.T) {
	for range 2 {
		for i := range 1000 {
			text := fmt.Sprint("SELECT a FROM t", i)
			require.Equal(t, text, sqltext.Read(text+" # b", lock.MySQL).Text)
			require.Equal(t, text+" # b", sqltext.Read(text+" # b", lock.Postgres).Text)
		}
	}
}
