// Mistake takes a lock on a pool, which txlockvet must report.
package main

import "database/sql"

func lock(db *sql.DB) error {
	_, err := db.Exec("SELECT pg_advisory_xact_lock(1)")
	return err
}

func main() { _ = lock(nil) }
