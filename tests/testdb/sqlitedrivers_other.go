//go:build othersqlite

package testdb

import (
	_ "github.com/glebarez/go-sqlite"        // driver "sqlite"
	_ "github.com/ncruces/go-sqlite3/driver" // driver "sqlite3"
)

// SQLites is the SQLite targets whose drivers are linked. GORM's SQLite package
// still imports mattn's driver, so a test that uses it must give that another
// name: -ldflags=-X=github.com/mattn/go-sqlite3.driverName=mattn.
var SQLites = []Target{SQLiteGlebarez, SQLiteNcruces}
