package onepgxconnection

import "database/sql"

type config struct{ MaxConns int32 }

func lock(c *config, db *sql.DB) {
	c.MaxConns = 1
	db.Exec("SELECT pg_advisory_lock(1)")
}
