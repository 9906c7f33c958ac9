package main

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/txlock/txlock/tests/servers"
)

// A run is the torture of one engine.
type run struct {
	cluster

	engine    *engine
	plan      plan
	random    *rand.Rand
	seats     []*seat
	failovers []period

	mu      sync.Mutex
	hired   int64
	history map[int64]*op
	result  result
}

// open starts the engine's servers. The run needs closing.
func open(ctx context.Context, e *engine, p plan) (*run, error) {
	if err := servers.Install(ctx, os.Stderr, e.products...); err != nil {
		return nil, err
	}
	set, err := servers.NewSet()
	if err != nil {
		return nil, err
	}
	r := &run{
		cluster: cluster{set: set}, engine: e, plan: p, random: rand.New(rand.NewPCG(p.seed, 0)), history: make(map[int64]*op),
		result: result{acknowledged: make(map[kind]int), libraries: make(map[library]int), faults: make(map[fault]int)},
	}
	if err := r.start(ctx); err != nil {
		r.close()
		return nil, err
	}
	return r, nil
}

func (r *run) start(ctx context.Context) error {
	if err := r.engine.start(ctx, &r.cluster); err != nil {
		return err
	}
	var version string
	if err := r.primary.admin.GetContext(ctx, &version, r.engine.versionSQL); err != nil {
		return err
	}
	r.result.server = fmt.Sprintf(r.engine.title, version)
	for i, route := range r.engine.routes {
		s := &seat{route: route, random: rand.New(rand.NewPCG(^r.plan.seed, uint64(i)))}
		if err := s.connect(&r.cluster); err != nil {
			return err
		}
		r.seats = append(r.seats, s)
	}
	return nil
}

func (r *run) close() {
	for _, s := range r.seats {
		s.close()
	}
	r.cluster.close()
}

// torture runs rounds until the plan is met or its time is up, and checks the
// history. An error means that it could not get that far.
func (r *run) torture(ctx context.Context) (*result, error) {
	start := time.Now()
	for r.result.rounds == 0 || !r.planMet() && time.Since(start) < r.plan.limit {
		if err := r.round(ctx); err != nil {
			return nil, err
		}
	}
	r.result.took, r.result.fellShort = time.Since(start), !r.planMet()
	return r.verdict(ctx)
}

// verdict checks the history so far, between two rounds.
func (r *run) verdict(ctx context.Context) (*result, error) {
	stored, err := readTables(ctx, r.primary.admin)
	if err != nil {
		return nil, err
	}
	history := r.engine.failover.protected(slices.Collect(maps.Values(r.history)), r.failovers)
	verdict := r.result
	verdict.violations, verdict.unprotected = slices.Clone(verdict.violations), sum(verdict.acknowledged)
	for _, o := range history {
		if o.Outcome == acknowledged {
			verdict.unprotected--
		}
	}
	verdict.judge(history, stored)
	return &verdict, nil
}

func (r *run) planMet() bool {
	return sum(r.result.acknowledged) >= r.plan.ops && sum(r.result.faults) >= r.plan.faults &&
		(r.engine.failover == nil || len(r.failovers) >= r.plan.failovers)
}

// round hires workers, strikes them for a while, and sees what they leave.
// Without rounds, the next fault would sweep a leaked lock away unseen.
func (r *run) round(ctx context.Context) error {
	if f := r.engine.failover; f != nil && f.prepare != nil {
		if err := f.prepare(ctx, &r.cluster); err != nil {
			return err
		}
	}
	for _, s := range r.seats {
		if err := r.hire(s); err != nil {
			return err
		}
	}
	striking, cancel := context.WithTimeout(ctx, r.plan.round)
	defer cancel()
	var lanes errgroup.Group
	lanes.Go(func() error { return r.harassServers(ctx, striking) })
	for _, s := range r.seats {
		lanes.Go(func() error { return r.harass(striking, s) })
	}
	if err := lanes.Wait(); err != nil {
		return err
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	r.result.rounds++
	return r.dismiss(ctx)
}

// hire puts a new worker in s.
func (r *run) hire(s *seat) (err error) {
	r.mu.Lock()
	r.hired++
	o := orders{
		route: s.route, DSN: s.dsn, Kinds: r.engine.kinds(s.route), PrimaryReadSQL: r.engine.primaryReadSQL, OneLock: r.engine.embedded(),
		Number: r.hired, Settle: r.plan.settle, Seed: r.plan.seed, Sabotage: r.plan.sabotage,
	}
	r.mu.Unlock()
	s.worker, err = spawn(o, func(rep report) { r.record(s.route, rep) })
	return err
}

func (r *run) record(from route, rep report) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if rep.Broken != "" {
		r.result.violate(rep.Broken, "a worker with %+v: %s", from, rep.Detail)
	}
	if o := rep.Op; o != nil {
		r.history[o.ID] = o
		if o.Outcome == acknowledged {
			r.result.acknowledged[o.Kind]++
			r.result.libraries[from.Library]++
		}
	}
}

func (r *run) count(f fault) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.result.faults[f]++
}
