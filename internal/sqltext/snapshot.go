package sqltext

import (
	"strings"

	"github.com/txlock/txlock/internal/lock"
)

// MayOpenSnapshot reports whether query, sent to MySQL or MariaDB, may open
// InnoDB's read view. It is false only for writes and locking reads with no
// subquery, expressions with no table, savepoints and USE; and only if they call
// nothing but well-known built-ins, since a stored function can read. It cannot
// see into triggers and views.
func MayOpenSnapshot(query string) bool {
	query = WithoutTimeouts(query)
	for i, escapes := range readings(query, lock.MySQL) {
		s := scanner{text: query, family: lock.MySQL, escapes: escapes}
		for s.pos < len(query) {
			reads, valid := s.statementReads()
			if !valid && i > 0 {
				break // A server that reads it this way rejects it.
			}
			if reads || !valid {
				return true
			}
		}
	}
	return false
}

// These enclose the numbers and further timeouts that MariaDB sets for one statement.
const (
	TimeoutsOpen  = "/*M! SET STATEMENT lock_wait_timeout="
	TimeoutsClose = " FOR */ "
)

// WithoutTimeouts returns query without a prefix that starts with [TimeoutsOpen].
func WithoutTimeouts(query string) string {
	settings, found := strings.CutPrefix(query, TimeoutsOpen)
	if !found {
		return query
	}
	settings, statement, found := strings.Cut(settings, TimeoutsClose)
	if !found || strings.ContainsAny(settings, "(;") || strings.Contains(settings, "isolation") {
		return query
	}
	return statement
}

var (
	writes     = wordsOf("INSERT UPDATE DELETE REPLACE")
	savepoints = wordsOf("SAVEPOINT RELEASE ROLLBACK")
	// These stand between INSERT and its table, whose columns look like a call.
	beforeTable = wordsOf("INSERT REPLACE INTO IGNORE LOW_PRIORITY HIGH_PRIORITY DELAYED")
	// Keywords, types and built-in functions that a parenthesis may follow.
	harmless = wordsOf(`
		AGAINST AND AS BETWEEN BY CASE DISTINCT DIV DO ELSE FROM HAVING IN INDEX INTERVAL JOIN KEY LIKE MATCH MOD NOT OF ON OR
		OVER PARTITION RETURNING ROW SELECT SET THEN USING VALUE VALUES WHEN WHERE XOR
		BINARY CHAR DATETIME DECIMAL DEFAULT
		ABS AVG BIN_TO_UUID CAST CEIL CEILING CHAR_LENGTH COALESCE CONCAT CONCAT_WS CONNECTION_ID CONVERT CONVERT_TZ COUNT CRC32
		CURDATE CURRENT_DATE CURRENT_TIME CURRENT_TIMESTAMP CURRENT_USER CURTIME DATABASE DATE DATE_ADD DATE_FORMAT DATE_SUB
		DATEDIFF DAY FIELD FIND_IN_SET FLOOR FOUND_ROWS FROM_UNIXTIME GET_LOCK GREATEST GROUP_CONCAT HEX IF IFNULL INSTR
		IS_FREE_LOCK IS_USED_LOCK ISNULL JSON_ARRAY JSON_ARRAY_APPEND JSON_CONTAINS JSON_EXTRACT JSON_INSERT JSON_LENGTH
		JSON_MERGE_PATCH JSON_OBJECT JSON_REMOVE JSON_REPLACE JSON_SET JSON_UNQUOTE JSON_VALUE LAST_INSERT_ID LEAST LEFT LENGTH
		LOCATE LOWER LPAD LTRIM MAX MD5 MIN MONTH NOW NULLIF POW RAND RELEASE_ALL_LOCKS RELEASE_LOCK REPEAT REPLACE RIGHT ROUND
		ROW_COUNT RPAD RTRIM SCHEMA SHA1 SHA2 SLEEP STR_TO_DATE SUBSTR SUBSTRING SUM SYSDATE TIME TIMESTAMP TIMESTAMPADD
		TIMESTAMPDIFF TRIM UNHEX UNIX_TIMESTAMP UPPER USER UTC_DATE UTC_TIMESTAMP UUID UUID_SHORT UUID_TO_BIN VERSION YEAR`)
)

// statementReads consumes one statement.
func (s *scanner) statementReads() (reads, valid bool) {
	first := s.next()
	if first.kind == end || first.isSymbol(';') {
		return false, true
	}
	selects := first.is("SELECT")
	reads = !selects && !first.in(writes) && !first.is("SET") && !first.is("DO") && !first.is("USE") && !first.in(savepoints)
	var (
		from, locks bool
		depth       int
		atTable     = first.in(beforeTable)
		before      token
	)
	valid = first.kind != invalid
	for last, t := first, s.next(); t.kind != end && !t.isSymbol(';'); before, last, t = last, t, s.next() {
		switch {
		case t.kind == invalid:
			valid = false
		case t.kind == conditional:
			reads = true
		case t.isSymbol('('):
			call := last.kind == member || last.isName() && (!last.in(harmless) || before.isSymbol('.'))
			reads, depth, atTable = reads || call && !atTable, depth+1, false
		case t.isSymbol(')'):
			depth--
		case t.kind != word:
		case t.is("SELECT"), t.is("TABLE"), t.is("UNION"), t.is("OF"), t.is("STATEMENT") && last.is("SET") && before.kind == end:
			reads = true
		case t.is("FROM"):
			from = from || depth == 0
		case t.is("UPDATE"), t.is("SHARE"):
			locks = locks || last.is("FOR") || last.is("IN") && before.is("LOCK")
		case t.is("SET"):
			atTable = false
		}
	}
	return reads || selects && from && !locks, valid
}

// SetsIsolation reports whether query, sent to MySQL or MariaDB, has a SET
// statement that touches the isolation level.
func SetsIsolation(query string) bool {
	query = WithoutTimeouts(query)
	for _, escapes := range readings(query, lock.MySQL) {
		s := scanner{text: query, family: lock.MySQL, escapes: escapes}
		starts, inSet := true, false
		for t := s.next(); t.kind != end; t = s.next() {
			switch {
			case t.kind == conditional:
			case t.isSymbol(';'):
				starts, inSet = true, false
			case starts:
				starts, inSet = false, t.is("SET")
				if !inSet && !strings.Contains(query[s.pos:], ";") {
					s.pos = len(query)
				}
			case inSet && namesIsolation(t):
				return true
			}
		}
	}
	return false
}

func namesIsolation(t token) bool {
	const suffix = "_isolation" // tx_isolation, transaction_isolation
	name := strings.TrimRight(t.text, "`\"")
	return t.is("ISOLATION") || t.kind != literal && len(name) > len(suffix) && strings.EqualFold(name[len(name)-len(suffix):], suffix)
}
