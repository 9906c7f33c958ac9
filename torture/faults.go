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

	faultPromotion  fault = "promotion"
	faultSwitchover fault = "switchover"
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
	faults := []fault{faultKill, faultFreeze, faultCut, faultDelay, faultSilence, faultCommit}
	if r.engine.embedded() {
		// A frozen holder of the only lock stops everybody.
		faults = []fault{faultKill, faultKill, faultFreeze}
	}
	for pause(ctx, s.random, 3*time.Second) {
		f := pick(s.random, faults...)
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
			s.proxy().Cut()
		case faultDelay:
			proxy := s.proxy()
			proxy.SetDelay(pick(s.random, 2*time.Millisecond, 20*time.Millisecond, lossTimeout/2))
			pause(ctx, s.random, longestFault)
			proxy.SetDelay(0)
		case faultSilence:
			proxy := s.proxy()
			proxy.Silence()
			pause(ctx, s.random, longestFault)
			proxy.Resume()
		case faultCommit:
			select {
			case <-s.proxy().CutAtCommit():
			case <-ctx.Done():
				return nil
			}
		}
		r.count(f)
	}
	return nil
}

// harassServers strikes the servers until round ends.
func (r *run) harassServers(ctx, round context.Context) error {
	// When its backend on the primary is terminated, a child of Pgpool-II 4.3 can wait
	// for ever for the standby, and answer its client no more. In a restart one can
	// hang as it exits, and keep the port.
	if r.engine.embedded() || r.pgpool != nil {
		return nil
	}
	pause(round, r.random, r.plan.round/2)
	if err := r.strikePrimary(ctx); err != nil {
		return err
	}
	for pause(round, r.random, 1500*time.Millisecond) {
		if r.pgBouncer != nil && r.random.IntN(8) == 0 {
			if err := r.pgBouncer.Restart(ctx); err != nil {
				return err
			}
			r.count(faultPooler)
			continue
		}
		// The session may be gone by now, and then there was no fault.
		which := r.random.Int()
		if ids, err := r.sessions(ctx); err == nil && len(ids) > 0 {
			if r.primary.exec(ctx, fmt.Sprintf(r.engine.terminateSQL, ids[which%len(ids)])) == nil {
				r.count(faultTerminate)
			}
		}
	}
	return nil
}

// strikePrimary fails over, where the engine can. Elsewhere the first of every three
// rounds restarts the database, by turns with a crash and cleanly.
func (r *run) strikePrimary(ctx context.Context) error {
	switch {
	case r.engine.failover != nil:
		return r.failOver(ctx)
	case !r.engine.restarts || r.result.rounds%3 != 0:
		return nil
	case r.result.rounds%2 == 0:
		r.count(faultCrash)
		return r.primary.CrashRestart(ctx)
	}
	r.count(faultRestart)
	return r.primary.Restart(ctx)
}

func (r *run) failOver(ctx context.Context) error {
	from := now()
	if err := r.engine.failover.strike(ctx, &r.cluster, time.Duration(r.random.Int64N(int64(2*longestFault)))); err != nil {
		return err
	}
	r.failovers = append(r.failovers, period{from, now()})
	for _, s := range r.seats {
		if err := s.move(r.primary.Addr); err != nil {
			return err
		}
	}
	r.count(r.engine.failover.fault)
	return nil
}
