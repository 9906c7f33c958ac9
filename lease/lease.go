package lease

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/internal/lock"
)

// Lease is the grant of a key. Printing or logging it leaves out the token.
type Lease struct {
	Key txlock.Key
	// Token is the unguessable proof of the grant. Whoever has it, in any
	// process, can extend, guard and release the lease.
	Token string
	// Fence is greater than that of every earlier lease on the key. A service
	// that refuses a fence below the highest it has seen is safe from a holder
	// whose lease has expired.
	Fence int64
}

// String returns the key and the fence.
func (l Lease) String() string { return fmt.Sprintf("%s (fence %d)", about(l.Key), l.Fence) }

// GoString keeps the token out of %#v.
func (l Lease) GoString() string { return l.String() }

// LogValue makes log/slog print the key and the fence.
func (l Lease) LogValue() slog.Value {
	return slog.GroupValue(slog.Any("key", l.Key), slog.Int64("fence", l.Fence))
}

// Extend makes the lease last for at least ttl from now, and never shortens
// it. A wrong or expired token gives [txlock.ErrLockLost].
//
// On MySQL, MariaDB and SQLite it waits for the transactions that guard the
// lease. An expiry during that wait is not a loss, and ttl counts from its end.
func (s *Store) Extend(ctx context.Context, key txlock.Key, token string, ttl time.Duration) error {
	c, err := s.claim(ctx, key, token)
	if err != nil {
		return err
	}
	if c.TTL = ttl; ttl <= 0 {
		return about(key).Refuse(fmt.Sprintf("the TTL must be positive, not %v", ttl))
	}
	return report(ctx, about(key), s.change(ctx, c, func(t *table, c lock.Claim) error { return t.Extend(ctx, s.db, c) }))
}

// Release frees key at once. A wrong or expired token, and so a second call,
// releases nothing and gives [txlock.ErrLockLost].
//
// It waits for the transactions that guard the lease, so end those first.
func (s *Store) Release(ctx context.Context, key txlock.Key, token string) error {
	c, err := s.claim(ctx, key, token)
	if err != nil {
		return err
	}
	return report(ctx, about(key), s.release(ctx, c))
}

func (s *Store) release(ctx context.Context, c lock.Claim) error {
	err := s.change(ctx, c, func(t *table, c lock.Claim) error { return t.Release(ctx, s.db, c) })
	if id, ok := lock.ParseID(c.Key); ok && err == nil {
		s.scheduler.LeaseReleased(s.defaults.table, id)
	}
	return err
}

// change writes c's row. It queues for the row only once the lease is known to
// be c's, so that a wrong token never waits for the holder's guard.
func (s *Store) change(ctx context.Context, c lock.Claim, write func(*table, lock.Claim) error) error {
	return unlessEnded(ctx, func() error {
		return s.persist(ctx, func(t *table) error {
			err := write(t, c)
			if errors.Is(err, lock.ErrRowLocked) {
				c.Wait, c.Late = true, true
				return lock.ErrAgain
			}
			return err
		})
	})
}

// surrender releases c for a caller whose context may have ended. It takes at
// most limit, and outlasts a broken connection or two.
func (s *Store) surrender(ctx context.Context, c lock.Claim, limit time.Duration) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), limit)
	defer cancel()
	err := s.release(ctx, c)
	for range 2 {
		if err == nil || lock.FailureOf(err) != nil || pause(ctx, 20*time.Millisecond) != nil {
			break
		}
		again := s.release(ctx, c)
		if again == nil || lock.Is(again, lock.Lost) && c.Period == 0 {
			// The try that failed may have released it, and lost its answer.
			return nil
		}
	}
	return err
}
