// Package lock describes a lock request and its outcome. It is the vocabulary
// that the core, the engines and the drivers share, and it imports none of them.
package lock

import (
	"context"
	"time"
)

// MaxWait is the longest limit that a request may carry. The servers count
// timeouts in 32-bit milliseconds.
const MaxWait = 24 * 24 * time.Hour

// Grace is how long past a limit the server may take to answer.
const Grace = 2 * time.Second

// DefaultLossTimeout is how long a hold may go unproven unless told otherwise.
const DefaultLossTimeout = 4 * time.Second

// Expiry returns how long the server keeps a silent hold. The margin over the
// loss timeout is the holder's time to stop.
func Expiry(lossTimeout time.Duration) time.Duration { return 2 * lossTimeout }

// Request asks for locks, all or none.
type Request struct {
	IDs        []ID      // sorted, without duplicates, not empty
	Shared     bool      // an engine may exclude more
	Try        bool      // give up at once
	Until      time.Time // when to stop waiting; zero for never
	AllowStale bool      // accept a snapshot that is older than the lock
	Owned      bool      // the library began the transaction, and it is still empty
	Limit      int       // above 1, any one of that many slots of the only key will do
	Keys       any       // the call's []txlock.Key, by which txlocktest.Fake reports it
	Pacer      Pacer     // nil if the request may wait at the server as it likes
}

// Pacer lets the scheduler decide how long a request waits at the server.
type Pacer interface {
	// Busy is told that the request holds the keys before the i-th, and that
	// another session has that one. It returns when the wait for it must end,
	// which may be at once.
	Busy(ctx context.Context, i int) time.Time
}

// On returns r with the keys as d knows them.
func (r Request) On(d Dialect) Request {
	if len(r.IDs) == 0 {
		return r
	}
	// MySQL names come last.
	if last := r.IDs[len(r.IDs)-1]; last.On(d) != last {
		ids := make([]ID, len(r.IDs))
		for i, id := range r.IDs {
			ids[i] = id.On(d)
		}
		r.IDs = Sorted(ids)
	}
	return r
}

// WaitFor returns the request to wait for r's i-th key, which is busy. If the
// result is [Request.Spent] the engine must give up instead.
func (r Request) WaitFor(ctx context.Context, i int) Request {
	wait := r
	wait.IDs, wait.Pacer = r.IDs[i:i+1], nil
	if r.Pacer != nil && !r.Try {
		if end := r.Pacer.Busy(ctx, i); r.Until.IsZero() || end.Before(r.Until) {
			wait.Until = end
		}
	}
	return wait
}

// Blocks reports whether r waits without a limit.
func (r Request) Blocks() bool { return !r.Try && r.Until.IsZero() }

// Spent reports whether r may not wait any longer.
func (r Request) Spent() bool {
	return r.Try || !r.Until.IsZero() && !time.Now().Before(r.Until)
}

// Millis returns how long a request that does not block may still wait. A
// timeout of 0 means forever to the servers, so it rounds up, to at least 1.
func (r Request) Millis() int64 {
	if r.Try {
		return 1
	}
	return max(1, Ceil(time.Until(r.Until), time.Millisecond))
}

// GaveUp returns the failure of a request that met a holder.
func (r Request) GaveUp(cause error) *Failure {
	if r.Try {
		return &Failure{Outcome: Busy, Err: cause}
	}
	return &Failure{Outcome: TimedOut, Err: cause}
}

// Ceil returns d in units, rounded up so that nothing ends early.
func Ceil(d, unit time.Duration) int64 {
	if d <= 0 {
		return 0
	}
	return int64((d-1)/unit) + 1
}

// Holder is a session that holds a lock or waits for it.
type Holder struct {
	ID          ID
	Shared      bool
	Granted     bool
	PID         int64
	User        string
	Application string
	Waited      time.Duration
	BlockedBy   []int64
}
