package mysql

import (
	"context"
	"database/sql"
	"slices"

	"github.com/txlock/txlock/internal/lock"
)

const (
	// sessionLevelSQL selects 0 if the session's level is REPEATABLE READ.
	sessionLevelSQL      = Marker + "SELECT /*M! @@tx_isolation */ /*!50700 @@transaction_isolation */ <> 'REPEATABLE-READ'"
	rollbackOnTimeoutSQL = Marker + "SELECT @@innodb_rollback_on_timeout"
)

// Tx ties named locks to one transaction, which the middleware follows.
type Tx struct {
	Level   sql.IsolationLevel // LevelDefault for the session's
	HasRead bool               // a statement may have opened the read view

	held   []lock.ID // sorted
	waived bool      // a lock was taken after a read, with AllowStale
}

// Lock takes those of req's keys that the transaction does not hold yet. It
// can trust its record: rolling back to a savepoint keeps named locks.
func (t *Tx) Lock(ctx context.Context, conn lock.Conn, req lock.Request) error {
	wanted := slices.DeleteFunc(slices.Clone(req.IDs), func(id lock.ID) bool {
		_, held := slices.BinarySearchFunc(t.held, id, lock.ID.Compare)
		return held
	})
	if t.HasRead && !req.AllowStale && (len(wanted) > 0 || t.waived) {
		if err := t.checkLevel(ctx, conn); err != nil {
			return err
		}
	}
	if len(wanted) == 0 {
		return nil
	}
	if err := take(ctx, conn, wanted, req, req.XactTag()); err != nil {
		return err
	}
	t.held = lock.Sorted(append(t.held, wanted...))
	t.waived = t.waived || t.HasRead && req.AllowStale
	return nil
}

// checkLevel refuses REPEATABLE READ. At SERIALIZABLE InnoDB's reads lock, and
// so see the latest commit.
func (t *Tx) checkLevel(ctx context.Context, conn lock.Conn) error {
	if t.Level == sql.LevelDefault {
		other, err := number(ctx, conn, sessionLevelSQL)
		if err != nil {
			return failure(err)
		}
		if other != 0 {
			return nil
		}
	} else if t.Level != sql.LevelRepeatableRead {
		return nil
	}
	return &lock.Failure{Outcome: lock.Stale, Reason: "this REPEATABLE READ transaction already has a snapshot, so it would not see the previous holder's writes; " +
		"lock before the first read, or use Locker.Transact or READ COMMITTED"}
}

// Holds reports whether the transaction took any lock.
func (t *Tx) Holds() bool { return len(t.held) > 0 }

// Release frees the locks. It must follow the commit or rollback.
func (t *Tx) Release(ctx context.Context, conn lock.Conn) error {
	return expectZero(ctx, conn, releaseSQL(t.held, ""))
}

// RolledBack reports whether the server ended the transaction when a
// statement failed with err. In doubt it says yes.
func RolledBack(ctx context.Context, conn lock.Conn, err error) bool {
	switch Number(err) {
	case errDeadlock, errRecordChanged:
		return true
	case errLockWaitTimeout:
		return expectZero(ctx, conn, rollbackOnTimeoutSQL) != nil
	}
	return false
}
