// Package rowlock is what the sqlx and GORM adapters share of row locks: the
// clause, its errors, SQLite's stand-in for it, and Claim.
package rowlock

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/internal/engine"
	"github.com/txlock/txlock/internal/lock"
	"github.com/txlock/txlock/internal/sqldriver"
)

// Strength says whom a row lock excludes.
type Strength = lock.Strength

// The strengths, strongest first.
const (
	Update      = lock.Update
	NoKeyUpdate = lock.NoKeyUpdate
	Share       = lock.Share
	KeyShare    = lock.KeyShare
)

// Lock is a row lock, with the fields Strength, NoWait, SkipLocked and Of.
type Lock lock.Rows

// Option is NoWait, SkipLocked or Of.
type Option interface{ apply(Lock) Lock }

// Wait is an option that says what to do about a row that is locked.
type Wait uint8

const (
	// NoWait fails the query.
	NoWait Wait = iota + 1
	// SkipLocked leaves the row out.
	SkipLocked
)

func (w Wait) apply(l Lock) Lock {
	l.NoWait, l.SkipLocked = l.NoWait || w == NoWait, l.SkipLocked || w == SkipLocked
	return l
}

type of []string

// Of confines the lock to the tables that the query calls by these names.
func Of(tables ...string) Option { return of(slices.Clone(tables)) }

func (o of) apply(l Lock) Lock {
	if l.Of == nil {
		l.Of = []string{} // so that Clause can refuse an Of with no table
	}
	for _, table := range o {
		if !slices.Contains(l.Of, table) {
			l.Of = append(l.Of, table)
		}
	}
	return l
}

// New returns a lock. [Lock.Clause] reports what is wrong with it.
func New(strength Strength, opts ...Option) Lock {
	l := Lock{Strength: strength}
	for _, opt := range opts {
		if opt != nil {
			l = opt.apply(l)
		}
	}
	return l
}

// NeedsFlavour reports whether [Lock.Clause] must be told MariaDB from MySQL.
func (l Lock) NeedsFlavour() bool { return engine.RowsNeedFlavour(lock.Rows(l)) }

// Clause returns the text that follows a SELECT, after one space, to lock its
// rows on d. It starts with a block comment, which on SQLite is all of it.
//
// The comment makes the text a regular expression that matches itself, whatever
// of the query precedes it, and no other lock's text. One sqlmock expectation
// then serves both the regexp and the equality matcher.
func (l Lock) Clause(d lock.Dialect) (string, error) {
	if problem := l.problem(d); problem != "" {
		return "", errors.New("txlock: row lock: " + problem)
	}
	var wait, tables string
	switch {
	case l.NoWait:
		wait = ":nowait"
	case l.SkipLocked:
		wait = ":skip"
	}
	if l.Of != nil {
		tables = ":of" + strconv.Itoa(len(l.Of))
	}
	text := "/*.* txlock:" + tags[l.Strength] + wait + tables + " .*/ " + engine.RowClause(d, lock.Rows(l))
	return strings.TrimSuffix(text, " "), nil
}

var tags = [...]string{Update: "update", NoKeyUpdate: "nokeyupdate", Share: "share", KeyShare: "keyshare"}

func (l Lock) problem(d lock.Dialect) string {
	switch {
	case l.Strength < Update || l.Strength > KeyShare:
		return "the lock is zero; make one with ForUpdate, ForNoKeyUpdate, ForShare or ForKeyShare"
	case d < lock.Postgres || d > lock.SQLite:
		return "the database is not PostgreSQL, MySQL, MariaDB or SQLite"
	case l.NoWait && l.SkipLocked:
		return "NoWait and SkipLocked contradict each other; keep one"
	case l.Of != nil && len(l.Of) == 0:
		return "Of names no table; leave it out to lock the rows of every table"
	}
	for _, table := range l.Of {
		if table == "" || strings.Contains(table, "\x00") {
			return fmt.Sprintf("Of(%q) is not a table's name", table)
		}
	}
	return ""
}

// WriteKey stands for SQLite's write lock in errors and to observers.
var WriteKey = txlock.Name("the database's rows")

// Prepare must precede the query in tx. It fails if ctx has ended, and on
// SQLite it takes the write lock.
//
// There NoWait gives ErrNotAcquired if another transaction writes. SkipLocked
// waits its turn, after which no row is locked: skipping every row would make
// a busy table look empty.
func (l Lock) Prepare(ctx context.Context, tx txlock.Tx, d lock.Dialect) error {
	if engine.HasRowLocks(d) {
		return unstarted(ctx)
	}
	timeout := txlock.Forever
	if l.NoWait {
		timeout = txlock.NoWait
	}
	return txlock.XactLock(ctx, tx, WriteKey, txlock.Dialect(d), timeout)
}

// unstarted returns the error of a call whose context has ended already.
func unstarted(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return txlock.Classify(lock.Interrupted(err))
	}
	return nil
}

// Explain adds txlock's sentinels to an error of the query that carried l in tx.
// Nil, an error that it has seen before, and one that says nothing about the
// lock or the transaction, such as sql.ErrNoRows, come back as they are.
func (l Lock) Explain(ctx context.Context, tx txlock.Tx, err error) error {
	if err == nil || errors.Is(err, sql.ErrNoRows) || errors.Is(err, txlock.ErrNoTransaction) {
		return err
	}
	if cause := ctx.Err(); cause != nil {
		if !errors.Is(err, cause) { // lib/pq has an error of its own for this.
			err = fmt.Errorf("%w: %w", cause, err)
		}
		f := lock.Interrupted(err)
		f.Aborted = !engine.Survived(ctx, sqldriver.TxOf(tx, 0))
		err = f
	}
	f := engine.ClassifyRows(err, lock.Rows(l))
	switch {
	case f != nil:
	case errors.Is(err, sql.ErrTxDone):
		return fmt.Errorf("%w: %w", txlock.ErrNoTransaction, err)
	case errors.Is(err, context.Canceled), errors.Is(err, context.DeadlineExceeded), errors.Is(err, driver.ErrBadConn):
		// The drivers interrupt a query by closing its connection.
		f = lock.Interrupted(err)
		f.Aborted = true
	default:
		return err
	}
	if f.Outcome == lock.Failed && !f.Aborted {
		return err
	}
	explained := txlock.Classify(f)
	if explained == error(f) { //nolint:errorlint // Identity shows that err was classified before.
		return err
	}
	return explained
}
