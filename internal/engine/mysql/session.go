package mysql

import (
	"context"
	"strconv"
	"time"

	"github.com/txlock/txlock/internal/driver"
	"github.com/txlock/txlock/internal/lock"
)

const (
	unlockAllSQL     = Marker + "SELECT RELEASE_ALL_LOCKS()" + lock.UnlockAllTag
	setExpirySQL     = Marker + "SET @txlock_wait_timeout = @@session.wait_timeout, SESSION wait_timeout = "
	restoreExpirySQL = Marker + "SET SESSION wait_timeout = @txlock_wait_timeout, @txlock_wait_timeout = NULL"
)

// LockSession takes a named lock.
func (Engine) LockSession(ctx context.Context, conn driver.Querier, req lock.Request) error {
	t := taker{conn: conn, tag: req.SessionTag()}
	err := t.takeAll(ctx, req)
	// A try may be a re-entry, whose count is unknown after an error.
	if f := lock.FailureOf(err); f != nil && f.Err != nil && req.Try {
		f.Dirty = true
	}
	return err
}

// UnlockSession undoes one LockSession.
func (Engine) UnlockSession(ctx context.Context, conn driver.Querier, id lock.ID, shared bool) error {
	return expectZero(ctx, conn, releaseSQL([]lock.ID{id}, lock.UnlockTag(id, shared)))
}

// UnlockAll drops every named lock of conn.
func (Engine) UnlockAll(ctx context.Context, conn driver.Querier) error {
	_, err := driver.Text(ctx, conn, unlockAllSQL)
	if Number(err) == errNoSavepoint { // which is also the error for an unknown function
		return tooOld("releasing all of a session's locks", "5.7", "10.5")
	}
	return err
}

// Hold takes a named lock on a connection that the server closes when it has
// been idle for expiry, rounded up to a second.
func (Engine) Hold(ctx context.Context, conn driver.Querier, req lock.Request, expiry time.Duration) (lock.ID, error) {
	seconds := (expiry + time.Second - 1) / time.Second
	if _, err := conn.Exec(ctx, setExpirySQL+strconv.FormatInt(int64(seconds), 10)); err != nil {
		return lock.ID{}, failure(err)
	}
	t := taker{conn: conn, tag: req.HoldTag(), keepConn: true}
	taken, err := t.take(ctx, req)
	if f := lock.FailureOf(err); f != nil && !f.Dirty {
		ctx, stop := lock.WithGrace(ctx)
		defer stop()
		_, restoreErr := conn.Exec(ctx, restoreExpirySQL)
		f.Dirty = restoreErr != nil
	}
	if err != nil {
		return lock.ID{}, err
	}
	return taken[0], nil
}

// Beat asks the server whether conn still holds the lock, and whether it is still
// the primary: after a switchover the new one grants the same key.
func (Engine) Beat(ctx context.Context, conn driver.Querier, id lock.ID) error {
	return expectZero(ctx, conn, Marker+"SELECT IF("+isReadOnly+", -1, NOT (IS_USED_LOCK("+Name(id)+") <=> CONNECTION_ID()))")
}

// Release frees the lock and restores the connection's idle timeout.
func (Engine) Release(ctx context.Context, conn driver.Querier, id lock.ID) error {
	if _, err := conn.Exec(ctx, restoreExpirySQL); err != nil {
		return err
	}
	return expectZero(ctx, conn, Marker+"SELECT IF("+isReadOnly+", -1, RELEASE_LOCK("+Name(id)+") IS NOT TRUE)"+lock.ReleaseTag(id))
}
