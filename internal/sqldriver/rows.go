package sqldriver

import (
	"context"

	"github.com/txlock/txlock/internal/driver"
	"github.com/txlock/txlock/internal/lock"
)

// CheckSnapshot asks the middleware beneath q whether a MySQL or MariaDB
// transaction's snapshot would be older than the locks of query, and fails if so.
func CheckSnapshot(ctx context.Context, q driver.Querier, query string) error {
	c := &call{Context: ctx, guess: lock.MySQL, rowLock: query}
	switch _, err := q.Exec(c, carrierSQL); {
	case c.answered && !c.misdirected():
		return c.err
	case err != nil:
		return err
	}
	return &lock.Failure{Outcome: lock.Unsupported, Reason: "Fresh must know whether this transaction has a snapshot, and on MySQL and MariaDB " +
		`only the middleware can tell; open the database with txlock.Open("mysql", dsn) or txlock.Wrap`}
}

// IsMock reports whether p is sqlmock's.
func (p *Pool) IsMock() bool { return isMock(p.db.Driver()) }
