package mysql

import (
	"context"
	"strconv"
	"time"

	"github.com/txlock/txlock/internal/lock"
)

const (
	unlockAllSQL     = Marker + "SELECT RELEASE_ALL_LOCKS()" + lock.UnlockAllTag
	setExpirySQL     = Marker + "SET @txlock_wait_timeout = @@session.wait_timeout, SESSION wait_timeout = "
	restoreExpirySQL = Marker + "SET SESSION wait_timeout = @txlock_wait_timeout, @txlock_wait_timeout = NULL"
)

// LockSession takes a named lock.
func (Engine) LockSession(ctx context.Context, conn lock.Conn, req lock.Request) error {
	err := take(ctx, conn, req.IDs, req, req.SessionTag())
	// A try may be a re-entry, whose count is unknown after an error.
	if f := lock.FailureOf(err); f != nil && f.Err != nil && req.Try {
		f.Dirty = true
	}
	return err
}

// UnlockSession undoes one LockSession.
func (Engine) UnlockSession(ctx context.Context, conn lock.Conn, id lock.ID, shared bool) error {
	return expectZero(ctx, conn, releaseSQL([]lock.ID{id}, lock.UnlockTag(id, shared)))
}

// UnlockAll drops every named lock of conn.
func (Engine) UnlockAll(ctx context.Context, conn lock.Conn) error {
	_, err := conn.Text(ctx, unlockAllSQL)
	return err
}

// Hold takes a named lock on a connection that the server closes when it has
// been idle for expiry, rounded up to a second.
func (Engine) Hold(ctx context.Context, conn lock.Conn, req lock.Request, expiry time.Duration) error {
	seconds := (expiry + time.Second - 1) / time.Second
	if _, err := conn.Exec(ctx, setExpirySQL+strconv.FormatInt(int64(seconds), 10)); err != nil {
		return failure(err)
	}
	err := take(ctx, conn, req.IDs, req, req.HoldTag())
	if f := lock.FailureOf(err); f != nil && !f.Dirty {
		_, restoreErr := conn.Exec(ctx, restoreExpirySQL)
		f.Dirty = restoreErr != nil
	}
	return err
}

// Beat asks the server whether conn still holds the lock.
func (Engine) Beat(ctx context.Context, conn lock.Conn, id lock.ID) error {
	return expectZero(ctx, conn, Marker+"SELECT NOT (IS_USED_LOCK("+Name(id)+") <=> CONNECTION_ID())")
}

// Release frees the lock and restores the connection's idle timeout.
func (Engine) Release(ctx context.Context, conn lock.Conn, id lock.ID) error {
	if _, err := conn.Exec(ctx, restoreExpirySQL); err != nil {
		return err
	}
	return expectZero(ctx, conn, releaseSQL([]lock.ID{id}, lock.ReleaseTag(id)))
}
