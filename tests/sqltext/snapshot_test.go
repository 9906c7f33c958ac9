package sqltext_test

import (
	"database/sql"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txlock/txlock/internal/lock"
	"github.com/txlock/txlock/internal/sqltext"
	"github.com/txlock/txlock/tests/testdb"
)

// These are written as shapes are, and run on both servers.
var (
	openNoSnapshot = []string{
		"INSERT INTO a ( n , s ) VALUES ( 1 , ? ) , ( abs ( 2 ) , NULL ) ON DUPLICATE KEY UPDATE n = VALUES ( n )",
		"INSERT a SET s = ?",
		"REPLACE INTO a ( id , s ) VALUES ( 1 , concat ( ? , now() ) )",
		"UPDATE a SET n = n + 1 WHERE id IN ( 1 , 2 ) AND s <> ?",
		"UPDATE a JOIN b ON ( b .id = a .id ) SET a .n = b .n",
		"DELETE a FROM a JOIN b USING ( id ) WHERE b .n = 7",
		"DELETE FROM a WHERE s = ?",
		"SELECT * FROM a WHERE s = ? FOR UPDATE",
		"SELECT count(*) FROM a JOIN b ON b .id = a .id FOR UPDATE SKIP LOCKED",
		"SELECT * FROM a LOCK IN SHARE MODE",
		"SELECT ? , now() , last_insert_id() , connection_id() , database() , version() , @@autocommit",
		"SET @x = ?",
		"DO release_lock ( 'x' )",
		"SAVEPOINT s ; ROLLBACK TO s ; RELEASE SAVEPOINT s",
	}
	openSnapshot = []string{
		"SELECT * FROM a WHERE s = ?",
		"SELECT * FROM a WHERE id IN ( SELECT id FROM b ) FOR UPDATE",
		"SELECT * FROM ( SELECT * FROM a LIMIT 5 ) d FOR UPDATE",
		"SELECT id FROM a UNION SELECT id FROM b FOR UPDATE",
		"WITH c AS ( SELECT * FROM a LIMIT 5 ) SELECT * FROM c FOR UPDATE",
		"SELECT ( SELECT n FROM a LIMIT 1 )",
		"SELECT reads_b ( )",
		"UPDATE a SET s = ? ; SELECT * FROM b",
	}
)

func TestSnapshotAnswerIgnoresCaseSpaceCommentsAndQuotedText(t *testing.T) {
	r := rand.New(rand.NewPCG(3, 3))
	for want, queries := range map[bool][]string{false: openNoSnapshot, true: openSnapshot} {
		for _, query := range queries {
			for range 50 {
				body, ending := disguise(r, query, lock.MySQL)
				require.Equal(t, want, sqltext.MayOpenSnapshot(body+ending), "%q", body+ending)
				require.False(t, sqltext.SetsIsolation(body+ending), "%q", body+ending)
			}
		}
	}
}

func TestDoubtMayOpenSnapshot(t *testing.T) {
	for _, query := range []string{
		"CALL p()", "EXECUTE s", "TABLE a", "SHOW TABLES", "(SELECT * FROM a)",
		"SELECT * FROM a, b FOR UPDATE OF a",
		"SELECT * FROM a /*!99999 FOR UPDATE */",
		"SELECT * FROM a -- FOR UPDATE",
		"SELECT db.now()", "SELECT `now`()",
		"UPDATE a SET n = f(n)", "INSERT INTO a VALUES (f(1))", "INSERT a SET n = f(1)",
		"INSERT INTO a TABLE b", "SET @x = (SELECT n FROM a)",
		"SET STATEMENT max_statement_time = 1 FOR CALL p",
		"UPDATE a SET s = 'open",
		`UPDATE a SET s = 'x\'; SELECT * FROM b -- '`,
	} {
		assert.True(t, sqltext.MayOpenSnapshot(query), query)
	}
	assert.False(t, sqltext.MayOpenSnapshot(`INSERT INTO db.a (s, t) VALUES ('it\'s', 'SELECT \'')`))
}

func TestSnapshotAnswerAgreesWithServer(t *testing.T) {
	testdb.Each(t, testdb.MySQLs, func(t *testing.T, d *testdb.Database) {
		db := d.With("multiStatements", "true").Open(t)
		for _, statement := range []string{
			"CREATE TABLE a (id int AUTO_INCREMENT PRIMARY KEY, n int, s text)", "INSERT INTO a (n) VALUES (1), (2)",
			"CREATE TABLE b (id int PRIMARY KEY, n int)", "INSERT INTO b VALUES (1, 1), (2, 2)",
			"CREATE TABLE counter (n int)", "INSERT INTO counter VALUES (0)",
			"CREATE FUNCTION reads_b() RETURNS int READS SQL DATA BEGIN DECLARE x int; SELECT max(n) INTO x FROM b; RETURN x; END",
		} {
			_, err := db.Exec(statement)
			require.NoError(t, err)
		}
		r, commits := rand.New(rand.NewPCG(3, 4)), 0
		opens := func(query string) bool {
			tx, err := db.BeginTx(t.Context(), &sql.TxOptions{Isolation: sql.LevelRepeatableRead})
			require.NoError(t, err)
			defer tx.Rollback()
			body, _ := disguise(r, query, lock.MySQL)
			_, err = tx.Exec(body)
			require.NoError(t, err, body)
			_, err = db.Exec("UPDATE counter SET n = n + 1")
			require.NoError(t, err)
			commits++
			var seen int
			require.NoError(t, tx.QueryRow("SELECT n FROM counter").Scan(&seen))
			return seen != commits
		}
		for _, query := range openNoSnapshot {
			assert.False(t, opens(query), query)
		}
		for _, query := range openSnapshot {
			assert.True(t, opens(query), query)
		}
	})
}

func TestSetsIsolation(t *testing.T) {
	for query, want := range map[string]bool{
		"SET TRANSACTION ISOLATION LEVEL REPEATABLE READ":                  true,
		"/* c */ set session transaction\r\nisolation level serializable;": true,
		"SET autocommit = 1, @@SESSION.tx_isolation = ?":                   true,
		"SET `transaction_isolation` = 'READ-COMMITTED'":                   true,
		"DO 1; SET SESSION Transaction_Isolation = 'SERIALIZABLE'":         true,
		"/*!40101 SET TRANSACTION ISOLATION LEVEL SERIALIZABLE */":         true,
		"SET TRANSACTION READ ONLY":                                        false,
		"SET @x = 'tx_isolation'":                                          false,
		"SELECT @@tx_isolation":                                            false,
		"UPDATE a SET isolation = 1; UPDATE a SET tx_isolation = ';'":      false,
	} {
		assert.Equal(t, want, sqltext.SetsIsolation(query), query)
	}
}

const typicalWrite = "UPDATE accounts SET balance = balance - ?, updated_at = NOW() WHERE id = ? AND state = 'open'"

func TestQuestionsForEveryStatementAllocateNothing(t *testing.T) {
	assert.Zero(t, testing.AllocsPerRun(10, func() {
		sqltext.MayOpenSnapshot(typicalWrite)
		sqltext.SetsIsolation(typicalWrite)
	}))
}

func FuzzMayOpenSnapshot(f *testing.F) {
	for _, query := range append(openNoSnapshot, typicalWrite, `DO 'it\'s'`) {
		f.Add(query)
	}
	f.Fuzz(func(t *testing.T, query string) {
		require.True(t, sqltext.MayOpenSnapshot(query+"\n; SELECT * FROM a"))
		if !sqltext.MayOpenSnapshot(query) {
			require.True(t, sqltext.SetsIsolation(query+"\n; SET tx_isolation = 1"))
		}
	})
}

func BenchmarkEveryStatement(b *testing.B) {
	for name, query := range map[string]string{
		"update": typicalWrite,
		"select": "SELECT id, name FROM accounts WHERE id = ?",
		"bulk":   "INSERT INTO a (n, s) VALUES (0, '')" + strings.Repeat(", (?, ?)", 1000),
	} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				sqltext.MayOpenSnapshot(query)
				sqltext.SetsIsolation(query)
			}
		})
	}
}
