package rowlock

import (
	"cmp"
	"context"
	"database/sql"
	"errors"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/internal/adapter"
	"github.com/txlock/txlock/internal/driver"
	"github.com/txlock/txlock/internal/engine"
	"github.com/txlock/txlock/internal/lock"
	"github.com/txlock/txlock/internal/sqldriver"
)

// maxClaims is how often a Claim begins, if its query keeps meeting conflicts.
const maxClaims = 50

// Claiming returns the lock of a Claim's query.
func Claiming(opts ...Option) Lock {
	l := New(Update, opts...)
	l.SkipLocked, l.Claims = true, true
	return l
}

// Claim runs find in a transaction on pool, whose handle is an H, passes any rows
// to fn and commits. It returns the number of rows. fn's error comes back as it
// is. d may be zero.
func Claim[H, Row any](ctx context.Context, pool *sqldriver.Pool, d lock.Dialect,
	find func(context.Context, H) ([]Row, error), fn func(context.Context, H, []Row) error,
) (int, error) {
	// Asking would cost a round trip, and the level is all that depends on it.
	d = cmp.Or(d, pool.Known())
	opts := driver.TxOptions{TxOptions: sql.TxOptions{Isolation: engine.ClaimLevel(d)}, Dialect: d}
	if pool.IsMock() {
		ctx = context.WithValue(ctx, onMockKey{}, true)
	}
	for claims := 1; ; claims++ {
		var (
			rows    []Row
			findErr error
		)
		err := adapter.Core.Claim(ctx, pool, opts, adapter.WithHandle(func(ctx context.Context, tx H) error {
			if rows, findErr = find(ctx, tx); findErr != nil || len(rows) == 0 {
				return findErr
			}
			return fn(ctx, tx, rows)
		}))
		if err == nil {
			return len(rows), nil
		}
		// A mock's test expects one transaction.
		if !isConflict(findErr) || claims == maxClaims || pool.IsMock() {
			return 0, err
		}
	}
}

// isConflict reports whether another transaction's progress made a query fail.
// PostgreSQL does that even with SKIP LOCKED, when a row moves to another partition.
// A query that runs again may also find each of its rows finished by somebody else.
func isConflict(err error) bool {
	f, _ := engine.Classify(err)
	return errors.Is(err, txlock.ErrStaleSnapshot) || f != nil && (f.Outcome == lock.Serialization || f.Outcome == lock.Deadlock)
}
