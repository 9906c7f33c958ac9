package gormlock

import (
	"regexp"
	"strings"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/txlock/txlock/internal/engine"
	"github.com/txlock/txlock/internal/lock"
)

// countPrefix matches a query of one count, and captures its column and its alias.
var countPrefix = regexp.MustCompile(`^(?i)SELECT\s+count\(\s*(\*|[\w."\x60]+)\s*\)((?:\s+AS)?\s+[\w"\x60]+)??\s+FROM `)

// splitCount returns stmt's query. If that is a count which d cannot lock
// through, it returns a query of the counted rows and the text to go around it.
func splitCount(stmt *gorm.Statement, d lock.Dialect) (before, rows, after string) {
	query := stmt.SQL.String()
	match := countPrefix.FindStringSubmatch(query)
	if _, grouped := stmt.Clauses["GROUP BY"]; match == nil || grouped {
		return "", query, ""
	}
	before, rows, after = engine.LockingCount(d, strings.Replace(match[1], "*", "1", 1), match[2])
	if before == "" {
		return "", query, ""
	}
	// A limit applies to the one row of the count.
	from, end := query[len(match[0]):], -1
	if limit, _ := stmt.Clauses["LIMIT"].Expression.(clause.Limit); limit.Limit != nil && *limit.Limit >= 0 {
		end = strings.LastIndex(from, " LIMIT ")
	} else if limit.Offset > 0 {
		end = strings.LastIndex(from, " OFFSET ")
	}
	if end < 0 {
		end = len(from)
	}
	return before, rows + from[:end], after + from[end:]
}
