// Package sqlite takes SQLite's only lock, the database's write lock.
package sqlite

import (
	"context"
	"errors"
	"math/rand/v2"
	"reflect"
	"strconv"
	"strings"
	"time"

	"github.com/txlock/txlock/internal/driver"
	"github.com/txlock/txlock/internal/lock"
)

// Engine is the SQLite engine.
type Engine struct{}

// Shares is false.
func (Engine) Shares() bool { return false }

// HasKeys is false: every key is the write lock.
func (Engine) HasKeys() bool { return false }

const (
	codeError             = 1
	codeBusy              = 5
	codeLocked            = 6
	codeLockedSharedCache = 262
	codeBusySnapshot      = 517
)

func isDriversError(path, name string) bool {
	switch path {
	case "modernc.org/sqlite", "github.com/glebarez/go-sqlite", "github.com/ncruces/go-sqlite3":
		return true
	}
	return name == "Error" && strings.HasSuffix(path, "/go-sqlite3") // mattn's, and its forks
}

// Code returns the extended result code of the SQLite error in err, or 0.
func Code(err error) int64 {
	code, _ := lock.DriverError(err, isDriversError)
	if code.Kind() == reflect.Struct {
		if extended := code.FieldByName("ExtendedCode"); extended.IsValid() {
			code = extended
		} else {
			code = code.FieldByName("code")
		}
	}
	switch {
	case code.CanInt():
		return code.Int()
	case code.CanUint():
		return int64(code.Uint())
	}
	return 0
}

const staleReason = "this transaction read the database before it asked for the write lock, which another has taken since; " +
	"lock before the first read, or use Locker.Transact"

// Classify explains an error of a SQLite driver.
func (Engine) Classify(err error) *lock.Failure {
	switch code := Code(err); {
	case errors.Is(err, errSharedCacheBusy):
		return &lock.Failure{Outcome: lock.TimedOut, Err: err}
	case code == 0:
		return nil
	case code == codeBusySnapshot:
		return &lock.Failure{Outcome: lock.Stale, Reason: staleReason, Err: err}
	case code&0xff == codeBusy, code&0xff == codeLocked:
		return &lock.Failure{Outcome: lock.TimedOut, Err: err}
	}
	return &lock.Failure{Err: err}
}

func failure(err error) *lock.Failure {
	if f := lock.FailureOf(err); f != nil {
		return f
	}
	if f := (Engine{}).Classify(err); f != nil {
		return f
	}
	return &lock.Failure{Err: err}
}

const (
	// BusyTimeoutSQL reads the connection's busy timeout.
	BusyTimeoutSQL = "PRAGMA busy_timeout"
	setTimeoutSQL  = BusyTimeoutSQL + " = "
	// writeLockSQL takes the write lock with no table and no change of data.
	writeLockSQL = "PRAGMA incremental_vacuum(1)"
	// hasReadSQL fails with SQLITE_LOCKED once the transaction has read. Before
	// SQLite 3.51 it is a passive checkpoint, which is as harmless.
	hasReadSQL = "PRAGMA main.wal_checkpoint(NOOP)"
	beginSQL   = "BEGIN"
)

// Attempt returns the statement that takes the lock.
func Attempt(req lock.Request) string {
	return writeLockSQL + req.XactTag()
}

const firstPause, longestPause = 200 * time.Microsecond, 10 * time.Millisecond

// Lock polls for the write lock, since SQLite's own wait ignores ctx.
func Lock(ctx context.Context, tx driver.Querier, req lock.Request) error {
	// Interrupting a statement would roll the transaction back.
	steady := context.WithoutCancel(ctx)
	timeout, err := busyTimeout(steady, tx)
	if err != nil {
		return failure(err)
	}
	unread := req.Owned
	return poll(ctx, req, func() *lock.Failure {
		f := try(steady, tx, req, timeout)
		// A reader's wait is futile: it blocks the holder's commit, or is made
		// stale by it. A shared cache has no snapshots, and hasReadSQL fails there
		// during anybody's transaction.
		if metHolder(f) && !unread && !req.Spent() && !inSharedCache(f.Err) {
			if _, err := tx.Exec(steady, hasReadSQL); Code(err)&0xff == codeLocked {
				return &lock.Failure{Outcome: lock.Stale, Reason: staleReason, Err: f.Err}
			}
			unread = true
		}
		return f
	})
}

// Begin polls begin, which opens a transaction on conn. With _txlock=immediate
// in the DSN that takes the write lock, and would wait for the busy timeout
// whatever req says. A begin that is wrapped may set a busy timeout, which then stays.
func Begin(ctx context.Context, conn driver.Querier, req lock.Request, wrapped bool, begin func() error) error {
	var chosen int
	dirty, err := withBusyTimeout(context.WithoutCancel(ctx), conn, 0, func() error {
		return poll(ctx, req, func() *lock.Failure {
			// begin itself could not be stopped from waiting for a shared cache.
			err := probe(ctx, conn)
			if err == nil {
				err = begin()
			}
			if err == nil && wrapped {
				chosen, err = busyTimeout(ctx, conn)
			}
			if err != nil {
				return failure(err)
			}
			return nil
		})
	})
	if err == nil && chosen != 0 {
		_, err = conn.Exec(ctx, setTimeoutSQL+strconv.Itoa(chosen))
	}
	if dirty {
		return &lock.Failure{Dirty: true, Reason: "the busy timeout could not be restored", Err: err}
	}
	return err
}

// withBusyTimeout runs fn while conn has that busy timeout, in milliseconds.
// dirty says that it could not be set back.
func withBusyTimeout(ctx context.Context, conn driver.Querier, millis int, fn func() error) (dirty bool, err error) {
	usual, err := busyTimeout(ctx, conn)
	switch {
	case err != nil:
		return false, err
	case usual == millis:
		return false, fn()
	}
	if _, err := conn.Exec(ctx, setTimeoutSQL+strconv.Itoa(millis)); err != nil {
		return false, err
	}
	err = fn()
	_, restoreErr := conn.Exec(ctx, setTimeoutSQL+strconv.Itoa(usual))
	return restoreErr != nil, err
}

func busyTimeout(ctx context.Context, conn driver.Querier) (int, error) {
	text, err := driver.Text(ctx, conn, BusyTimeoutSQL)
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(text)
}

func metHolder(f *lock.Failure) bool {
	return f != nil && f.Outcome == lock.TimedOut && !f.Dirty && f.Err != nil
}

// poll repeats try for as long as the database is busy and req may wait.
func poll(ctx context.Context, req lock.Request, try func() *lock.Failure) error {
	for pause := firstPause; ; pause = min(2*pause, longestPause) {
		f := try()
		switch {
		case f == nil:
			return nil
		case !metHolder(f):
			return f
		case req.Pacer != nil:
			req = req.WaitFor(ctx, 0)
		}
		if req.Spent() {
			return req.GaveUp(f.Err)
		}
		select {
		case <-ctx.Done():
			return &lock.Failure{Err: ctx.Err()}
		case <-time.After(pause/2 + rand.N(pause/2)):
		}
	}
}

// try asks for the lock once, with the busy timeout off for that moment only.
func try(ctx context.Context, tx driver.Querier, req lock.Request, timeout int) *lock.Failure {
	query, restore := Attempt(req), setTimeoutSQL+strconv.Itoa(timeout)
	if timeout != 0 {
		query = setTimeoutSQL + "0; " + writeLockSQL + "; " + restore
	}
	err := execWithoutWaiting(ctx, tx, query)
	if err == nil {
		return nil
	}
	if timeout != 0 {
		if _, err := tx.Exec(ctx, restore); err != nil {
			return &lock.Failure{Dirty: true, Err: err}
		}
	}
	// A wrapping driver may have turned the end of the wait into an interrupt.
	if errors.Is(err, errSharedCacheBusy) && RolledBack(ctx, tx) {
		return &lock.Failure{Aborted: true, Reason: "the driver interrupted the lock's statement"}
	}
	return failure(err)
}

// RolledBack reports whether a failed statement ended conn's transaction, as
// an interrupt, a full disk or ON CONFLICT ROLLBACK does. If so, it leaves an
// empty transaction open for the driver to roll back.
func RolledBack(ctx context.Context, conn driver.Querier) bool {
	_, err := conn.Exec(ctx, beginSQL)
	return err == nil
}

// confirmSQL fails inside a transaction, and does nothing outside one.
const confirmSQL = beginSQL + "; ROLLBACK"

// Confirm fails unless q is in a transaction.
func (Engine) Confirm(ctx context.Context, q driver.Querier) error {
	switch _, err := q.Exec(ctx, confirmSQL); {
	case Code(err) == codeError:
		return nil
	case err == nil, isBusy(err):
		return &lock.Failure{Outcome: lock.NoTransaction}
	default:
		return err
	}
}

// NothingToCommit reports whether a commit failed because the transaction had
// ended earlier.
func NothingToCommit(err error) bool { return Code(err) == codeError }

const queryOnlySQL = "PRAGMA query_only"

// ForbidWrites makes the connection refuse to write, and returns the statement
// that undoes that.
func ForbidWrites(ctx context.Context, q driver.Querier) (undo string, err error) {
	_, err = q.Exec(context.WithoutCancel(ctx), queryOnlySQL+" = 1")
	if err != nil {
		return "", err
	}
	return queryOnlySQL + " = 0", nil
}
