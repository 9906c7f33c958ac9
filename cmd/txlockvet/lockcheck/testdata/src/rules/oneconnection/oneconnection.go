package oneconnection

import "database/sql"

func migrate(db *sql.DB) {
	db.SetMaxOpenConns(1)
	lock(db)
}

func lock(db *sql.DB) {
	db.Exec("SELECT pg_advisory_lock(1)")
	db.Exec("SELECT pg_advisory_xact_lock(1)") // want "is released as soon as the statement ends"
}

type migrator struct{ db *sql.DB }

func oneConnection(db *sql.DB) migrator {
	db.SetMaxOpenConns(1)
	db.Exec("SELECT pg_advisory_lock(1)")
	return migrator{db}
}

func (m migrator) lock() { m.db.Exec("SELECT pg_advisory_lock(1)") }
