package main

import (
	"time"

	"golang.org/x/sys/unix"
)

// A kind is one way of taking a lock.
type kind string

const (
	kindXact     kind = "XactLock"
	kindShared   kind = "Shared"
	kindAll      kind = "XactLockAll"
	kindTransact kind = "Transact"
	kindQueue    kind = "Queue"
	kindDo       kind = "Do"
	kindSession  kind = "Session"
	kindLease    kind = "lease"
	kindClaim    kind = "Claim"

	kindTransactLimit kind = "Transact with Limit"
	kindDoLimit       kind = "Do with Limit"
)

// writes reports whether operations of this kind leave rows behind.
// Do and Session only read: their lock cannot stop a frozen holder's write.
func (k kind) writes() bool {
	return k != kindShared && k != kindDo && k != kindDoLimit && k != kindSession
}

// limited reports whether they take a slot of a semaphore.
func (k kind) limited() bool { return k == kindTransactLimit || k == kindDoLimit }

// An outcome is what the library told the worker.
type outcome string

const (
	unknown      outcome = ""       // the worker died, or the commit's answer was lost
	acknowledged outcome = "ok"     // the lock stood throughout, and any write is committed
	refused      outcome = "failed" // nothing was committed
)

// An op is one operation. A worker reports it when it has ended. If it writes, then
// also before it starts, so that the history has those that kill -9 interrupts.
type op struct {
	ID      int64
	Kind    kind
	Keys    []int
	Outcome outcome

	Call, Return instant
	Enter, Leave instant // the critical section: after the grant, before the commit or release; 0 for Queue

	Seen    []int64 // each key's counter, as read in the section
	Changed bool    `json:",omitempty"` // a second read in the section differed

	Fence   int64   `json:",omitempty"` // of a granted lease
	Granted instant `json:",omitempty"` // when the grant was known
	Jobs    []int64 `json:",omitempty"` // those that a Claim got
}

// A report is one line of a worker's output.
type report struct {
	Op      *op    `json:",omitempty"`
	Drained bool   `json:",omitempty"` // all operations have ended; the pool is still open
	Broken  rule   `json:",omitempty"`
	Detail  string `json:",omitempty"`
}

// An instant is a reading of the monotonic clock that all processes share.
type instant int64

func now() instant {
	var t unix.Timespec
	if err := unix.ClockGettime(unix.CLOCK_MONOTONIC, &t); err != nil {
		panic(err)
	}
	return instant(t.Nano())
}

func (i instant) String() string { return time.Duration(i).String() }
