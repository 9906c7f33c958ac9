package sqldriver

import "github.com/txlock/txlock/internal/lock"

// Interrupts implements [driver.Interrupter]. lib/pq and bun's pgdriver go on
// waiting for a silent server, and nothing is known of a wrapper.
func (p *Pool) Interrupts() bool {
	path, _ := lock.TypeOf(p.db.Driver())
	return path == "github.com/jackc/pgx/v5/stdlib" || path == "github.com/go-sql-driver/mysql"
}
