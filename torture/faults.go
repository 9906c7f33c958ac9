package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"syscall"
	"time"
)

// A fault is one way in which things go wrong.
type fault string

const (
	faultKill      fault = "kill -9"
	faultFreeze    fault = "SIGSTOP"
	faultCut       fault = "cut"
	faultDelay     fault = "delay"
	faultSilence   fault = "silence"
	faultCommit    fault = "cut at COMMIT"
	faultTerminate fault = "terminated backend"
	faultPooler    fault = "PgBouncer restart"
	faultRestart   fault = "server restart"
	faultCrash     fault = "server crash"
)

const longestFault = 1200 * time.Millisecond

// pause waits for up to longest, and reports whether ctx is still alive.
func pause(ctx context.Context, random *rand.Rand, longest time.Duration) bool {
	select {
	case <-ctx.Done():
	case <-time.After(time.Duration(random.Int64N(int64(longest)))):
	}
	return ctx.Err() == nil
}

// harass strikes one worker and its connections until ctx ends, and leaves
// them healed.
func (r *run) harass(ctx context.Context, s *seat) error {
	for pause(ctx, s.random, 3*time.Second) {
		f := pick(s.random, faultKill, faultFreeze, faultCut, faultDelay, faultSilence, faultCommit)
		switch f {
		case faultKill:
			if err := s.worker.kill(); err != nil {
				return err
			}
			if err := r.hire(s); err != nil {
				return err
			}
		case faultFreeze:
			_ = s.worker.cmd.Process.Signal(syscall.SIGSTOP)
			pause(ctx, s.random, longestFault)
			_ = s.worker.cmd.Process.Signal(syscall.SIGCONT)
		case faultCut:
			s.proxy.Cut()
		case faultDelay:
			s.proxy.SetDelay(pick(s.random, 2*time.Millisecond, 20*time.Millisecond, lossTimeout/2))
			pause(ctx, s.random, longestFault)
			s.proxy.SetDelay(0)
		case faultSilence:
			s.proxy.Silence()
			pause(ctx, s.random, longestFault)
			s.proxy.Resume()
		case faultCommit:
			select {
			case <-s.proxy.CutAtCommit():
			case <-ctx.Done():
				return nil
			}
		}
		r.count(f)
	}
	return nil
}

// harassServers strikes the servers until round ends. The first of every three
// rounds restarts the database, by turns with a crash and cleanly.
func (r *run) harassServers(ctx, round context.Context, number int) error {
	if number%3 == 0 && pause(round, r.random, r.plan.round/2) {
		f, restart := faultCrash, r.server.CrashRestart
		if number%2 == 1 {
			f, restart = faultRestart, r.server.Restart
		}
		if err := restart(ctx); err != nil {
			return err
		}
		r.count(f)
	}
	for pause(round, r.random, 1500*time.Millisecond) {
		if r.pooler != nil && r.random.IntN(4) == 0 {
			if err := r.pooler.Restart(ctx); err != nil {
				return err
			}
			r.count(faultPooler)
			continue
		}
		// The session may be gone by now, and then there was no fault.
		which := r.random.Int()
		if ids, err := r.sessions(ctx); err == nil && len(ids) > 0 {
			if _, err := r.admin.ExecContext(ctx, fmt.Sprintf(r.engine.terminateSQL, ids[which%len(ids)])); err == nil {
				r.count(faultTerminate)
			}
		}
	}
	return nil
}
