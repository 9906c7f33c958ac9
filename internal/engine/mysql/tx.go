package mysql

import (
	"context"
	"database/sql"
	"slices"

	"github.com/txlock/txlock/internal/driver"
	"github.com/txlock/txlock/internal/lock"
)

const (
	// sessionLevelSQL selects 0 if the session's level is REPEATABLE READ.
	sessionLevelSQL      = Marker + "SELECT /*M! @@tx_isolation */ /*!50700 @@transaction_isolation */ <> 'REPEATABLE-READ'"
	rollbackOnTimeoutSQL = Marker + "SELECT @@innodb_rollback_on_timeout"
)

// Tx ties named locks to one transaction, which the middleware follows.
type Tx struct {
	Level      sql.IsolationLevel // LevelDefault for the session's
	HasRead    bool               // a statement may have opened the read view
	HasTouched bool               // a statement may have used a table in any way
	Settings   *Settings          // of the connection; not nil once HasTouched is set
	Shortcut   *Shortcut          // of the connection
	OnReplica  bool               // the server refused a lock as read-only

	held   map[lock.ID]bool
	order  []lock.ID // of taking
	short  bool      // the only key was taken by the shortcut
	owned  bool      // the library began it
	waived bool      // a lock was taken after a read, with AllowStale
}

// Lock takes those of req's keys that the transaction does not hold yet. It
// can trust its record: rolling back to a savepoint keeps named locks.
func (t *Tx) Lock(ctx context.Context, conn driver.Querier, req lock.Request) error {
	tag := req.XactTag()
	req.IDs = slices.DeleteFunc(slices.Clone(req.IDs), func(id lock.ID) bool { return t.held[id] })
	t.owned = t.owned || req.Owned
	if t.HasRead && !req.AllowStale && (len(req.IDs) > 0 || t.waived) {
		if err := t.checkLevel(ctx, conn); err != nil {
			return err
		}
	}
	if t.HasTouched && !req.AllowStale && len(req.IDs) > 0 {
		if err := t.checkSerializable(ctx, conn); err != nil {
			return err
		}
	}
	if len(req.IDs) == 0 {
		return nil
	}
	taker := taker{conn: conn, tag: tag, keepConn: true}
	if !t.Holds() {
		taker.shortcut = t.Shortcut // The release needs it unchanged.
	}
	taken, err := taker.take(ctx, req)
	if err != nil {
		t.OnReplica = t.OnReplica || lock.Is(err, lock.Replica)
		return err
	}
	if t.held == nil {
		t.held = make(map[lock.ID]bool, len(taken))
	}
	for _, id := range taken {
		t.held[id] = true
	}
	t.order = append(t.order, taken...)
	t.short = taker.tookShortcut && len(t.order) == 1
	t.waived = t.waived || t.HasRead && req.AllowStale
	return nil
}

// checkLevel refuses REPEATABLE READ. At SERIALIZABLE InnoDB's reads lock, and
// so see the latest commit.
func (t *Tx) checkLevel(ctx context.Context, conn driver.Querier) error {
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
		t.staleAdvice("lock before the first read, ")}
}

func (t *Tx) staleAdvice(otherwise string) string {
	if t.owned && !t.Holds() {
		return "the application's BeginTx sent a statement that may read, so move that into the locked function, or use READ COMMITTED"
	}
	return lock.StaleAdvice(t.owned, otherwise)
}

// Holds reports whether the transaction took any lock.
func (t *Tx) Holds() bool { return len(t.held) > 0 }

// Release frees the locks. It must follow the commit or rollback.
func (t *Tx) Release(ctx context.Context, conn driver.Querier) error {
	return expectZero(ctx, conn, t.releaseSQL())
}

func (t *Tx) releaseSQL() string {
	if t.short {
		return t.Shortcut.releaseSQL(t.order[0])
	}
	// The server finds its newest locks first.
	slices.Reverse(t.order)
	return releaseSQL(t.order, "")
}

// RolledBack reports whether the server ended the transaction when a
// statement failed with err. In doubt it says yes.
func RolledBack(ctx context.Context, conn driver.Querier, err error) bool {
	switch Number(err) {
	case errDeadlock, errRecordChanged, errLockTableFull:
		return true
	case errLockWaitTimeout:
		return expectZero(ctx, conn, rollbackOnTimeoutSQL) != nil
	}
	return false
}

// Outside a transaction a savepoint is gone as soon as it is set.
var confirmSQL = [...]string{"SAVEPOINT txlock", "RELEASE SAVEPOINT txlock"}

// Confirm fails unless q is in a transaction.
func (Engine) Confirm(ctx context.Context, q driver.Querier) error {
	for _, statement := range confirmSQL {
		if _, err := q.Exec(ctx, statement); Number(err) == errNoSavepoint {
			return &lock.Failure{Outcome: lock.NoTransaction}
		} else if err != nil {
			return err
		}
	}
	return nil
}
