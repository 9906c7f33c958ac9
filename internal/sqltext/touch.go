package sqltext

import "github.com/txlock/txlock/internal/lock"

// MayTouchTable reports whether query, sent to MySQL or MariaDB, may read, lock or
// write a table.
func MayTouchTable(query string) bool {
	query = WithoutTimeouts(query)
	for _, escapes := range readings(query, lock.MySQL) {
		s := scanner{text: query, family: lock.MySQL, escapes: escapes}
		for t := s.next(); t.kind != end; t = s.next() {
			if t.in(writes) || t.is("FROM") {
				return true
			}
		}
	}
	return MayOpenSnapshot(query)
}
