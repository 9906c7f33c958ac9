package txlock

import (
	"github.com/txlock/txlock/internal/engine"
	"github.com/txlock/txlock/internal/lock"
)

// The library's errors match these with [errors.Is], and keep the driver's
// error for [errors.As]. What an engine cannot do matches
// [errors.ErrUnsupported].
var (
	// ErrNotAcquired means that somebody holds or awaits a key, so the call gave
	// up. It holds none of its keys.
	ErrNotAcquired = lock.ErrNotAcquired
	// ErrTimeout means that the call gave up after waiting. It also matches
	// ErrNotAcquired, or else ErrUnavailable.
	ErrTimeout = lock.ErrTimeout
	// ErrUnavailable means that the pool or the server did not answer, or that
	// the pool is too small. Who holds the key is unknown.
	ErrUnavailable = lock.ErrUnavailable
	// ErrDeadlock means that the server refused the lock to break a cycle.
	ErrDeadlock = lock.ErrDeadlock
	// ErrTxAborted accompanies any failure that ended the transaction. Nothing
	// in it was or can be committed.
	ErrTxAborted = lock.ErrTxAborted
	// ErrNoTransaction means that there is no open transaction to hold the lock.
	ErrNoTransaction = lock.ErrNoTransaction
	// ErrNested means that the call could wait for its own caller.
	ErrNested = lock.ErrNested
	// ErrStaleSnapshot means that the transaction would not see what the
	// previous holder wrote.
	ErrStaleSnapshot = lock.ErrStaleSnapshot
	// ErrReplica means that the server is a replica, whose locks exclude nobody
	// on the primary.
	ErrReplica = lock.ErrReplica
	// ErrLockLost means that a lock is not, or may no longer be, held.
	ErrLockLost = lock.ErrLockLost
	// ErrInvalidKey means a zero key, an empty name, a name that the server
	// cannot take, or too few or too many keys.
	ErrInvalidKey = lock.ErrInvalidKey
)

func subjectOf(keys ...Key) lock.Subject { return lock.KeysSubject("lock", keys...) }

// Classify adds the matching sentinels to a driver's error from the caller's
// own SQL: [ErrNotAcquired] for NOWAIT, [ErrTimeout], [ErrDeadlock],
// [ErrStaleSnapshot], [ErrUnavailable], and [ErrTxAborted] where that error ends
// a transaction.
// Any other error, and nil, comes back as it is.
//
// MariaDB and SQLite do not tell NOWAIT from a timeout; both give ErrTimeout.
func Classify(err error) error {
	if err == nil || lock.Explained(err) {
		return err
	}
	f := lock.FailureOf(err)
	if f == nil {
		f, _ = engine.Classify(err)
		if f == nil || f.Outcome == lock.Failed && f.Reason == "" && !f.Unavailable {
			return err
		}
	}
	return lock.Subject("").Explain(f)
}
