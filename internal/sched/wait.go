package sched

import (
	"context"
	"time"

	"github.com/txlock/txlock/internal/lock"
)

// answerWait is how long past its own limit a caller waits to hear what the
// server tells the one ahead of it.
const answerWait = time.Second

// Wait returns once t may take a connection and ask the server. ctx is the
// context of [Scheduler.Join], with the deadline of the caller's Timeout.
//
// If that passes while the server has yet to answer the caller ahead, nobody
// knows whether the key is busy or the server is down. Wait then stays for the answer.
func (t *Ticket) Wait(ctx context.Context) error {
	err := t.waitForTurn(ctx, nil)
	if err == nil || ctx.Err() == nil {
		return err
	}
	ctx, cancel := context.WithTimeout(t.caller, answerWait)
	defer cancel()
	for err != nil && ctx.Err() == nil {
		answered, unknown := t.nextAnswer()
		if !unknown {
			break
		}
		err = t.waitForTurn(ctx, answered)
	}
	return err
}

// nextAnswer reports whether it is unknown why t waits, because the server has
// yet to answer the caller with the turn.
func (t *Ticket) nextAnswer() (answered <-chan struct{}, unknown bool) {
	t.s.mu.Lock()
	defer t.s.mu.Unlock()
	l := t.line
	if l == nil || t.refusal != nil || l.turns == 0 || t.contended() {
		return nil, false
	}
	if l.answered == nil {
		l.answered = make(chan struct{})
	}
	return l.answered, true
}

// waitForTurn gives up when ctx ends or stop is closed.
func (t *Ticket) waitForTurn(ctx context.Context, stop <-chan struct{}) error {
	for {
		t.s.mu.Lock()
		refusal, ready := t.refusal, t.hasTurn || t.line == nil && t.hasPermit
		select {
		case <-t.wake: // It has just been answered, and would cut the next pause short.
		default:
		}
		t.s.mu.Unlock()
		switch {
		case refusal != nil:
			return refusal
		case ready:
			return nil
		}
		select {
		case <-t.wake:
		case <-stop:
			return t.Interrupted(ctx)
		case <-ctx.Done():
			return t.Interrupted(ctx)
		}
	}
}

// Interrupted returns the failure of a wait in the process, for the turn or for
// a connection, that ctx ended. It says whether a holder was to blame.
func (t *Ticket) Interrupted(ctx context.Context) error {
	if lock.Canceled(ctx) {
		return &lock.Failure{Err: ctx.Err()}
	}
	t.s.mu.Lock()
	defer t.s.mu.Unlock()
	f := &lock.Failure{Outcome: lock.TimedOut, Unavailable: true}
	switch {
	case t.Try && t.contended():
		return &lock.Failure{Outcome: lock.Busy}
	case t.contended():
		f.Unavailable, f.Reason = false, "timed out waiting for the lock in this process's queue"
	case t.line != nil && !t.hasTurn && t.line.turns > 0:
		f.Reason = "timed out in this process's queue, behind a call that the pool or the server has not answered"
	default:
		f.Reason = "timed out waiting for the pool to free or open a connection"
	}
	return f
}

// contended reports whether a holder is known to keep t from any of its keys.
func (t *Ticket) contended() bool {
	for i := range t.IDs {
		if l := t.s.lines[t.key(i)]; l != nil && l.holders.exclude(t) {
			return true
		}
	}
	// A holder that had gone before t came counts only while others still wait.
	l := t.line
	return l != nil && l.contended(t) && (l.members > 1 || !l.busyUntil.Before(t.joinedAt))
}
