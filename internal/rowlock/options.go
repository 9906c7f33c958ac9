package rowlock

import (
	"slices"
	"time"

	"github.com/txlock/txlock/internal/lock"
)

// Option is the RowOption of sqlxlock, gormlock and txlocktest, which accept each
// other's. It and [Wait] are part of their API, and cannot move or be renamed.
type Option interface{ forRowLock(Lock) Lock }

// Wait is an option that says what to do about a row that is locked.
type Wait uint8

const (
	// NoWait fails the query.
	NoWait Wait = iota + 1
	// SkipLocked leaves the row out.
	SkipLocked
)

func (w Wait) forRowLock(l Lock) Lock {
	l.NoWait, l.SkipLocked = l.NoWait || w == NoWait, l.SkipLocked || w == SkipLocked
	return l
}

type freshness bool

// Fresh makes what is read with and after a lock include the previous holder's writes.
const Fresh freshness = true

func (f freshness) forRowLock(l Lock) Lock {
	l.Fresh = bool(f)
	return l
}

type timeout time.Duration

// Timeout limits the query's waits.
func Timeout(limit time.Duration) Option {
	if limit > lock.MaxWait {
		return timeout(0)
	}
	// The servers count in milliseconds, and take 0 for no limit.
	return timeout((max(limit, 1) + time.Millisecond - 1).Truncate(time.Millisecond))
}

func (t timeout) forRowLock(l Lock) Lock {
	l.Timeout = time.Duration(t)
	return l
}

type of []string

// Of confines the lock to the tables that the query calls by these names.
func Of(tables ...string) Option { return of(slices.Clone(tables)) }

func (o of) forRowLock(l Lock) Lock {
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
