package driver

import (
	"context"
	"errors"
)

// OnLiveConn is [OnConn] for work that is safe to repeat. Like a pool's own
// statements, it passes over connections that have died while they were idle.
func OnLiveConn(ctx context.Context, pool Pool, use func(Conn) (discard bool, err error)) error {
	for retries := -1; ; retries-- {
		var err error
		if connErr := OnConn(ctx, pool, func(conn Conn) (discard bool) {
			discard, err = use(conn)
			return discard
		}); connErr != nil {
			return connErr
		}
		if !errors.Is(err, ErrRetry) || retries == 0 {
			return err
		}
		if retries < 0 {
			retries = pool.Idle() + 1
		}
	}
}
