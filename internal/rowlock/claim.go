package rowlock

import (
	"cmp"
	"context"
	"database/sql"

	"github.com/txlock/txlock/internal/adapter"
	"github.com/txlock/txlock/internal/driver"
	"github.com/txlock/txlock/internal/engine"
	"github.com/txlock/txlock/internal/lock"
	"github.com/txlock/txlock/internal/sqldriver"
)

// Claiming is the lock of a Claim's query.
var Claiming = New(Update, SkipLocked)

// Claim runs step in a transaction on pool, whose handle is a T, and commits it.
// step selects rows with [Claiming], works on them and returns their number; its
// error comes back as it is. d may be zero.
func Claim[T any](ctx context.Context, pool *sqldriver.Pool, d lock.Dialect, step func(context.Context, T) (int, error)) (int, error) {
	// Asking would cost a round trip, and the level is all that depends on it.
	d = cmp.Or(d, pool.Known())
	opts := driver.TxOptions{TxOptions: sql.TxOptions{Isolation: engine.ClaimLevel(d)}, Dialect: d}
	var n int
	err := adapter.Core.Claim(ctx, pool, opts, adapter.WithHandle(func(ctx context.Context, tx T) (err error) {
		n, err = step(ctx, tx)
		return err
	}))
	if err != nil {
		return 0, err
	}
	return n, nil
}
