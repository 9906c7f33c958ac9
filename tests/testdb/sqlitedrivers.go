//go:build !othersqlite

package testdb

import (
	_ "github.com/mattn/go-sqlite3" // driver "sqlite3"
	_ "modernc.org/sqlite"          // driver "sqlite"
)

// SQLites is the SQLite targets whose drivers are linked. Two other drivers
// register the same names, so the build tag othersqlite links them instead.
var SQLites = []Target{SQLiteModernc, SQLiteMattn}
