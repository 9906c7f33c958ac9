// Package sqlite takes SQLite's only lock, the database's write lock.
package sqlite

import (
	"cmp"
	"context"
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/txlock/txlock/internal/lock"
)

// Engine is the SQLite engine.
type Engine struct{}

// Shares is false.
func (Engine) Shares() bool { return false }

// HasKeys is false: every key is the write lock.
func (Engine) HasKeys() bool { return false }

const (
	// CodeError is the general one, which COMMIT gets outside a transaction.
	CodeError = 1

	codeBusy         = 5
	codeLocked       = 6
	codeBusySnapshot = 517
)

// Code returns the extended result code of the SQLite error in err, or 0.
func Code(err error) int64 {
	for _, name := range [...]string{"ExtendedCode", "code"} { // mattn, modernc
		if field, ok := lock.ErrorField(err, "sqlite", name); ok && field.CanInt() {
			return field.Int()
		}
	}
	return 0
}

const staleReason = "this transaction read the database before it asked for the write lock, which another has taken since; " +
	"lock before the first read, or use Locker.Transact"

// Classify explains an error of mattn/go-sqlite3 or modernc.org/sqlite.
func (Engine) Classify(err error) *lock.Failure {
	switch code := Code(err); {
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
func (Engine) Lock(ctx context.Context, tx lock.Conn, req lock.Request) error {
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
		// stale by it.
		if metHolder(f) && !unread && !req.Spent() {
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
// whatever req says.
func Begin(ctx context.Context, conn lock.Conn, req lock.Request, begin func() error) error {
	steady := context.WithoutCancel(ctx)
	timeout, err := busyTimeout(steady, conn)
	if err == nil {
		_, err = conn.Exec(steady, setTimeoutSQL+"0")
	}
	if err != nil {
		return err
	}
	err = poll(ctx, req, func() *lock.Failure {
		if err := begin(); err != nil {
			return failure(err)
		}
		return nil
	})
	if _, restoreErr := conn.Exec(steady, setTimeoutSQL+strconv.Itoa(timeout)); restoreErr != nil {
		return &lock.Failure{Dirty: true, Err: cmp.Or(err, restoreErr)}
	}
	return err
}

func busyTimeout(ctx context.Context, conn lock.Conn) (int, error) {
	text, err := conn.Text(ctx, BusyTimeoutSQL)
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
		switch f := try(); {
		case f == nil:
			return nil
		case !metHolder(f):
			return f
		case req.Spent():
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
func try(ctx context.Context, tx lock.Conn, req lock.Request, timeout int) *lock.Failure {
	query, restore := Attempt(req), setTimeoutSQL+strconv.Itoa(timeout)
	if timeout != 0 {
		query = setTimeoutSQL + "0; " + writeLockSQL + "; " + restore
	}
	_, err := tx.Exec(ctx, query)
	if err == nil {
		return nil
	}
	if timeout != 0 {
		if _, err := tx.Exec(ctx, restore); err != nil {
			return &lock.Failure{Dirty: true, Err: err}
		}
	}
	return failure(err)
}

// RolledBack reports whether a failed statement ended conn's transaction, as
// an interrupt, a full disk or ON CONFLICT ROLLBACK does. If so, it leaves an
// empty transaction open for the driver to roll back.
func RolledBack(ctx context.Context, conn lock.Conn) bool {
	_, err := conn.Exec(ctx, beginSQL)
	return err == nil
}
