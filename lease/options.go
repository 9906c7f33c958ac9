package lease

import (
	"fmt"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/internal/lock"
)

// Options are grouped by the calls that accept them, so that one that cannot
// apply to a call does not compile there. A later option overrides an earlier
// one, and a call's options override the defaults given to [New].
type (
	// StoreOption is a [Table], a [Dialect], or any [Option] as a default.
	StoreOption interface{ apply(*settings) }

	// Option is an option of [Store.Lock] and [Store.Do]: a [Timeout],
	// [RetryEvery], or any [TryOption].
	Option interface {
		StoreOption
		lockOption()
	}

	// TryOption is an option of [Store.TryLock] and [Store.Once], which do not
	// wait: a [TTL], [Observe] or [Trace].
	TryOption interface {
		Option
		tryOption()
	}
)

// Table names the store's table, after a schema and a dot if need be, as in
// Table("jobs.leases"). Each part is quoted, so letter case counts, and has
// from 1 to 63 bytes and no control characters. The default is txlock_leases.
type Table string

// Dialect names the database engine, as in Dialect(txlock.MySQL). It is
// needed only where neither the driver nor the middleware shows it.
type Dialect txlock.Dialect

// TTL is how long a lease lasts unless it is extended or released, as in
// TTL(time.Minute). It must be positive, and the default is 30 seconds.
type TTL time.Duration

// Timeout limits the wait for a held key, as in Timeout(time.Second). Running
// out gives [txlock.ErrTimeout]. Zero or less is [NoWait], and the default is
// 60 seconds.
type Timeout time.Duration

const (
	// NoWait gives [txlock.ErrNotAcquired] at once if the key is held.
	NoWait = Timeout(txlock.NoWait)
	// Forever waits for as long as the context allows.
	Forever = Timeout(txlock.Forever)
)

// RetryEvery is the longest pause between two tries for a held key, as in
// RetryEvery(time.Second). It must be positive, and the default is 100 ms. A
// release in the same process ends the pause.
type RetryEvery time.Duration

// Observe reports each call's attempt to take a lease to o, once it has
// succeeded or failed. A nil o turns a default observer off.
func Observe(o txlock.Observer) TryOption { return observe(o) }

type observe txlock.Observer

// Trace reports each wait for a lease to t, and each hold of [Store.Do] and
// [Store.Once]. A nil t turns a default tracer off.
func Trace(t txlock.Tracer) TryOption { return trace{t} }

type trace struct{ txlock.Tracer }

type settings struct {
	table    string
	dialect  lock.Dialect
	ttl      time.Duration
	timeout  time.Duration
	retry    time.Duration
	observer txlock.Observer
	tracer   txlock.Tracer
}

var defaultSettings = settings{table: lock.DefaultLeaseTable, ttl: 30 * time.Second, timeout: time.Minute, retry: 100 * time.Millisecond}

func with[O StoreOption](s settings, opts []O) settings {
	for _, opt := range opts {
		if StoreOption(opt) != nil {
			opt.apply(&s)
		}
	}
	return s
}

// PostgreSQL silently cuts a longer name.
const longestIdentifier = 63

// tableProblem says what is wrong with the table or its dialect, or "".
func (s *settings) tableProblem() string {
	if s.dialect > lock.SQLite {
		return fmt.Sprintf("Dialect(%d) is not Postgres, MySQL, MariaDB or SQLite", s.dialect)
	}
	parts := strings.SplitN(s.table, ".", 3)
	for _, part := range parts {
		if len(parts) > 2 || part == "" || len(part) > longestIdentifier || !utf8.ValidString(part) || strings.ContainsFunc(part, unicode.IsControl) {
			return fmt.Sprintf("Table(%.130q) is not a name or schema.name, each of 1 to %d bytes of UTF-8 without control characters", s.table, longestIdentifier)
		}
	}
	return ""
}

// termsProblem says what is wrong with the terms of a lease, or "".
func (s *settings) termsProblem() string {
	switch {
	case s.ttl <= 0:
		return fmt.Sprintf("the TTL must be positive, not %v", s.ttl)
	case s.retry <= 0:
		return fmt.Sprintf("RetryEvery must be positive, not %v", s.retry)
	}
	return ""
}

func (t Table) apply(s *settings)   { s.table = string(t) }
func (d Dialect) apply(s *settings) { s.dialect = lock.Dialect(d) }

func (t TTL) apply(s *settings) { s.ttl = time.Duration(t) }
func (TTL) lockOption()         {}
func (TTL) tryOption()          {}

func (t Timeout) apply(s *settings) { s.timeout = time.Duration(t) }
func (Timeout) lockOption()         {}

func (r RetryEvery) apply(s *settings) { s.retry = time.Duration(r) }
func (RetryEvery) lockOption()         {}

func (o observe) apply(s *settings) { s.observer = txlock.Observer(o) }
func (observe) lockOption()         {}
func (observe) tryOption()          {}

func (t trace) apply(s *settings) { s.tracer = t.Tracer }
func (trace) lockOption()         {}
func (trace) tryOption()          {}
