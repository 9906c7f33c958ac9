package txlock

import (
	"database/sql"
	"fmt"
	"math"
	"time"

	"github.com/txlock/txlock/internal/lock"
)

// Options are grouped by the calls that accept them, so that one that cannot
// apply to a call does not compile there. A later option overrides an earlier
// one, and a call's options override the defaults given to [New].
type (
	// LockerOption is any option. [New] takes them as defaults.
	LockerOption interface{ apply(*settings) }

	// Option is an option of [XactLock] and its relatives: a [Mode], a
	// [Timeout], a [Dialect], [Observe], [Trace] or [AllowStaleSnapshot].
	Option interface {
		LockerOption
		xactOption()
	}

	// TryOption is an option of [TryXactLock]: any [Option] but a [Timeout].
	TryOption interface {
		Option
		tryOption()
	}

	// TransactOption is an option of [Locker.Transact]: a [Mode], a [Timeout],
	// a [Dialect], [Observe], [Trace], [MaxWaiters], [Limit], [Isolation],
	// [ReadOnly], [Direct] or [Retry].
	TransactOption interface {
		LockerOption
		transactOption()
	}

	// DoOption is an option of [Locker.Do]: a [Mode], a [Timeout], a [Dialect],
	// [Observe], [Trace], [MaxWaiters], [Limit] or [LossTimeout].
	DoOption interface {
		LockerOption
		doOption()
	}

	// SessionOption is an option of [Session.Lock]: a [Mode], a [Timeout],
	// [Observe] or [Trace].
	SessionOption interface {
		LockerOption
		sessionOption()
	}

	// CommonOption is an option of every locking call: a [Mode], [Observe] or
	// [Trace].
	CommonOption interface {
		TryOption
		TransactOption
		DoOption
		SessionOption
	}
)

// Mode says whom a lock excludes. It is also an option.
type Mode uint8

const (
	// Exclusive excludes every other holder. It is the default.
	Exclusive Mode = iota
	// Shared excludes only exclusive holders. On MySQL, MariaDB and SQLite it
	// excludes all, as Exclusive does.
	Shared
)

// String returns "exclusive" or "shared".
func (m Mode) String() string {
	if m == Shared {
		return "shared"
	}
	return "exclusive"
}

// Timeout is an option, as in Timeout(time.Second), that limits the time that a
// call waits for its keys, in total. Running out gives [ErrTimeout]. Zero or
// less is [NoWait], and more than 24 days is [Forever].
type Timeout time.Duration

const (
	// NoWait gives [ErrNotAcquired] at once if a key is held.
	NoWait Timeout = 0
	// Forever waits for as long as the context allows. It is the default.
	Forever Timeout = math.MaxInt64
)

// Dialect is an option that names the database engine. It is needed only
// where neither the middleware, nor the driver, nor the adapter shows it.
type Dialect uint8

// The supported engines.
const (
	Postgres = Dialect(lock.Postgres)
	MySQL    = Dialect(lock.MySQL)
	MariaDB  = Dialect(lock.MariaDB)
	SQLite   = Dialect(lock.SQLite)
)

// String returns the name of the constant.
func (d Dialect) String() string { return lock.Dialect(d).String() }

// AllowStaleSnapshot takes the lock even in a transaction whose snapshot is
// older than it. Reads may then miss the previous holder's writes, so it is
// for locks that guard something other than this transaction's reads.
const AllowStaleSnapshot = allowStale(true)

type allowStale bool

// Isolation is an option, as in Isolation(sql.LevelSerializable), for the level
// of the transaction that [Locker.Transact] begins. The default is the server's.
type Isolation sql.IsolationLevel

// ReadOnly makes the transaction that [Locker.Transact] begins refuse writes.
const ReadOnly = readOnly(true)

type readOnly bool

// Direct says that no proxy reads the pool's SQL. On MariaDB, and on MySQL with
// multiStatements=true, [Locker.Transact] then sends the lock with the start of
// the transaction and the release with its commit, which saves two round trips.
// A proxy that routes by statement could miss both. Elsewhere it changes nothing.
const Direct = direct(true)

type direct bool

// Limit is an option, as in Limit(3), that lets a key have that many holders at
// once, across all processes. It lies between 1, the default, and [MaxLimit], and
// does not combine with [Shared] or with several keys. SQLite admits one holder.
//
// The key has that many slots, each an ordinary lock, and the first is the key
// itself. A waiter takes a slot within 100 ms of its release.
type Limit int

// MaxLimit is the largest [Limit].
const MaxLimit = 256

// Retry is an option, as in Retry(3), for how many more times [Locker.Transact]
// may run a transaction that met a deadlock or a serialization failure. The
// default is 0.
type Retry int

// MaxWaiters is an option, as in MaxWaiters(100), that refuses a call with
// [ErrNotAcquired] if that many of the pool's callers are waiting for one of
// its keys already. The default, 0, sets no cap.
type MaxWaiters int

// LossTimeout is an option, as in LossTimeout(10*time.Second), for how long
// [Locker.Do] goes without an answer from the server before it takes the lock
// as lost. The server frees a silent holder's lock after twice that time. It
// must lie between 100 ms and an hour, and the default is 4 seconds.
type LossTimeout time.Duration

type settings struct {
	mode        Mode
	timeout     Timeout
	dialect     lock.Dialect
	allowStale  bool
	observer    Observer
	tracer      Tracer
	isolation   sql.IsolationLevel
	readOnly    bool
	direct      bool
	limit       int
	retries     int
	maxWaiters  int
	lossTimeout time.Duration
}

var defaultSettings = settings{timeout: Forever, limit: 1, lossTimeout: lock.DefaultLossTimeout}

// with returns s changed by opts.
func with[O LockerOption](s settings, opts []O) settings {
	for _, opt := range opts {
		if any(opt) != nil {
			opt.apply(&s)
		}
	}
	return s
}

// problem says what is wrong with s, or "".
func (s *settings) problem() string {
	switch {
	case s.mode > Shared:
		return fmt.Sprintf("Mode(%d) is neither Exclusive nor Shared", s.mode)
	case s.dialect > lock.SQLite:
		return fmt.Sprintf("Dialect(%d) is not Postgres, MySQL, MariaDB or SQLite", s.dialect)
	case s.retries < 0:
		return fmt.Sprintf("Retry(%d) is negative", s.retries)
	case s.limit < 1 || s.limit > MaxLimit:
		return fmt.Sprintf("Limit(%d) is not between 1 and %d", s.limit, MaxLimit)
	case s.maxWaiters < 0:
		return fmt.Sprintf("MaxWaiters(%d) is negative", s.maxWaiters)
	case s.lossTimeout < 100*time.Millisecond || s.lossTimeout > time.Hour:
		return fmt.Sprintf("LossTimeout(%v) is not between 100ms and 1h", s.lossTimeout)
	}
	return ""
}

func (m Mode) apply(s *settings) { s.mode = m }
func (Mode) xactOption()         {}
func (Mode) tryOption()          {}
func (Mode) transactOption()     {}
func (Mode) doOption()           {}
func (Mode) sessionOption()      {}

func (t Timeout) apply(s *settings) { s.timeout = t }
func (Timeout) xactOption()         {}
func (Timeout) transactOption()     {}
func (Timeout) doOption()           {}
func (Timeout) sessionOption()      {}

func (d Dialect) apply(s *settings) { s.dialect = lock.Dialect(d) }
func (Dialect) xactOption()         {}
func (Dialect) tryOption()          {}
func (Dialect) transactOption()     {}
func (Dialect) doOption()           {}

func (a allowStale) apply(s *settings) { s.allowStale = bool(a) }
func (allowStale) xactOption()         {}
func (allowStale) tryOption()          {}

func (i Isolation) apply(s *settings) { s.isolation = sql.IsolationLevel(i) }
func (Isolation) transactOption()     {}

func (r readOnly) apply(s *settings) { s.readOnly = bool(r) }
func (readOnly) transactOption()     {}

func (d direct) apply(s *settings) { s.direct = bool(d) }
func (direct) transactOption()     {}

func (l Limit) apply(s *settings) { s.limit = int(l) }
func (Limit) transactOption()     {}
func (Limit) doOption()           {}

func (r Retry) apply(s *settings) { s.retries = int(r) }
func (Retry) transactOption()     {}

func (m MaxWaiters) apply(s *settings) { s.maxWaiters = int(m) }
func (MaxWaiters) transactOption()     {}
func (MaxWaiters) doOption()           {}

func (t LossTimeout) apply(s *settings) { s.lossTimeout = time.Duration(t) }
func (LossTimeout) doOption()           {}
