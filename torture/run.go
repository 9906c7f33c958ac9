package main

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/jmoiron/sqlx"
	"golang.org/x/sync/errgroup"

	"github.com/txlock/txlock/tests/faultproxy"
	"github.com/txlock/txlock/tests/servers"
)

// A run is the torture of one engine.
type run struct {
	engine *engine
	plan   plan
	random *rand.Rand
	server *servers.Server
	pooler *servers.Server // nil without one
	admin  *sqlx.DB
	seats  []*seat

	mu      sync.Mutex
	hired   int64
	history map[int64]*op
	result  result
}

// A seat is a place for one worker at a time, behind a proxy of its own.
type seat struct {
	route  route
	dsn    string
	proxy  *faultproxy.Proxy
	random *rand.Rand
	worker *process
}

func newRun(e *engine, p plan) *run {
	return &run{
		engine: e, plan: p, random: rand.New(rand.NewPCG(p.seed, 0)), history: make(map[int64]*op),
		result: result{acknowledged: make(map[kind]int), faults: make(map[fault]int)},
	}
}

// torture runs rounds until the plan is met, and checks the history. An error
// means that it could not get that far.
func torture(ctx context.Context, e *engine, p plan) (*result, error) {
	r := newRun(e, p)
	set, err := servers.NewSet()
	if err != nil {
		return nil, err
	}
	defer set.Close()
	defer r.close()
	if err := r.open(ctx, set); err != nil {
		return nil, err
	}

	start := time.Now()
	for number := 0; number == 0 || sum(r.result.acknowledged) < p.ops || sum(r.result.faults) < p.faults; number++ {
		if time.Since(start) > p.limit {
			return nil, fmt.Errorf("only %d operations and %d faults within the limit of %v", sum(r.result.acknowledged), sum(r.result.faults), p.limit)
		}
		if err := r.round(ctx, number); err != nil {
			return nil, err
		}
	}
	r.result.took = time.Since(start)

	stored, err := readTables(ctx, r.admin)
	if err != nil {
		return nil, err
	}
	r.result.judge(slices.Collect(maps.Values(r.history)), stored)
	return &r.result, nil
}

func (r *run) open(ctx context.Context, set *servers.Set) (err error) {
	products := []servers.Product{r.engine.product}
	if r.engine.pooled {
		products = append(products, servers.PgBouncer)
	}
	if err := servers.Install(ctx, os.Stderr, products...); err != nil {
		return err
	}
	if r.server, err = r.engine.start(set, ctx, r.engine.flags...); err != nil {
		return err
	}
	if r.engine.pooled {
		if r.pooler, err = set.PgBouncer(ctx, r.server.DSN); err != nil {
			return err
		}
	}
	if r.admin, err = sqlx.Open(r.server.Driver, r.server.DSN); err != nil {
		return err
	}
	// No connection of its own lingers among the workers', or outlives a restart.
	r.admin.SetMaxIdleConns(0)
	var version string
	if err := r.admin.GetContext(ctx, &version, "SELECT version()"); err != nil {
		return err
	}
	version, _, _ = strings.Cut(strings.TrimPrefix(version, "PostgreSQL "), " ")
	version, _, _ = strings.Cut(version, "-")
	r.result.server = r.engine.name + " " + version

	for i, route := range r.engine.routes {
		upstream := r.server
		if route.Pooled {
			upstream = r.pooler
		}
		s := &seat{route: route, random: rand.New(rand.NewPCG(^r.plan.seed, uint64(i)))}
		if s.proxy, err = faultproxy.Start(upstream.Addr); err != nil {
			return err
		}
		if route.Pooled {
			s.proxy.CutOnCancel() // PgBouncer 1.18 can exit on one.
		}
		s.dsn = strings.Replace(upstream.DSN, upstream.Addr, s.proxy.Addr(), 1) + route.Parameters
		r.seats = append(r.seats, s)
	}
	return createTables(ctx, r.admin)
}

func (r *run) close() {
	for _, s := range r.seats {
		if s.worker != nil {
			_ = s.worker.kill()
		}
		_ = s.proxy.Close()
	}
	if r.admin != nil {
		_ = r.admin.Close()
	}
}

// round hires workers, strikes them for a while, and sees what they leave.
// Without rounds, the next fault would sweep a leaked lock away unseen.
func (r *run) round(ctx context.Context, number int) error {
	for _, s := range r.seats {
		if err := r.hire(s); err != nil {
			return err
		}
	}
	striking, cancel := context.WithTimeout(ctx, r.plan.round)
	defer cancel()
	var lanes errgroup.Group
	lanes.Go(func() error { return r.harassServers(ctx, striking, number) })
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
	o := orders{route: s.route, DSN: s.dsn, Number: r.hired, Seed: r.plan.seed, Sabotage: r.plan.sabotage}
	r.mu.Unlock()
	s.worker, err = spawn(o, r.record)
	return err
}

func (r *run) record(rep report) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if rep.Leak != "" {
		r.result.violate(leftover, "%s", rep.Leak)
	}
	if o := rep.Op; o != nil {
		r.history[o.ID] = o
		if o.Outcome == acknowledged {
			r.result.acknowledged[o.Kind]++
		}
	}
}

func (r *run) count(f fault) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.result.faults[f]++
}
