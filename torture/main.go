// Command torture checks that txlock's locks exclude each other while clients,
// servers and connections fail. It starts its own servers and needs Linux.
// docs/torture.md describes the workload, the faults and the checks.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"
)

// plan says how much torture one engine gets.
type plan struct {
	seed      uint64
	ops       int           // acknowledged operations to reach
	faults    int           // faults to reach
	failovers int           // failovers to reach, on the engines that have them
	round     time.Duration // how long faults strike between two checks for leftovers
	settle    time.Duration // how long those checks wait
	limit     time.Duration // when to give up on reaching them
	sabotage  sabotage
}

func main() {
	workIfAsked()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := command(ctx, os.Args[1:], os.Stdout)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "torture:", err)
		os.Exit(1)
	}
}

func command(ctx context.Context, args []string, out io.Writer) error {
	p := plan{settle: settle}
	flags := flag.NewFlagSet("torture", flag.ExitOnError)
	names := flags.String("engines", engineNames(), "the engines to run, one after the other")
	short := flags.Bool("short", false, "use rounds of 3 seconds, and stop at 300 operations, 3 faults and 1 failover")
	flags.Uint64Var(&p.seed, "seed", uint64(rand.Uint32()), "the seed of the operations and the faults; random unless given")
	flags.IntVar(&p.ops, "ops", 150_000, "acknowledged operations to reach on each engine")
	flags.IntVar(&p.faults, "faults", 500, "faults to reach on each engine")
	flags.IntVar(&p.failovers, "failovers", 15, "failovers to reach on promotion and on switchover")
	flags.DurationVar(&p.round, "round", 8*time.Second, "how long faults strike between two checks for leftovers")
	flags.DurationVar(&p.limit, "limit", 20*time.Minute, "start no round on an engine after this time; falling short is a failure")
	flags.StringVar((*string)(&p.sabotage), "sabotage", "", "break the locks on purpose: no-lock, extra-slot, early-release or begin-with-lock")
	_ = flags.Parse(args) // It exits on an error.
	if flags.NArg() > 0 {
		return fmt.Errorf("unexpected argument %q", flags.Arg(0))
	}
	if *short {
		p.round, p.ops, p.faults, p.failovers = 3*time.Second, 300, 3, 1
	}
	chosen, err := choose(*names, p.sabotage)
	if err != nil {
		return err
	}

	fmt.Fprintf(out, "seed %d\n", p.seed)
	var failures []error
	for _, e := range chosen {
		if err := tortureAndPrint(ctx, e, p, out); err != nil {
			failures = append(failures, fmt.Errorf("%s, seed %d: %w", e.name, p.seed, err))
		}
		if ctx.Err() != nil {
			break
		}
	}
	return errors.Join(failures...)
}

func tortureAndPrint(ctx context.Context, e *engine, p plan, out io.Writer) error {
	r, err := open(ctx, e, p)
	if err != nil {
		return err
	}
	defer r.close()
	result, err := r.torture(ctx)
	if err != nil {
		return err
	}
	result.print(out)
	switch {
	case len(result.violations) > 0:
		return fmt.Errorf("%d violations", len(result.violations))
	case result.fellShort:
		return fmt.Errorf("too few operations, faults or failovers within the limit of %v", p.limit)
	}
	return nil
}

func engineNames() string {
	var names []string
	for _, e := range engines {
		names = append(names, e.name)
	}
	return strings.Join(names, ",")
}

func engineNamed(name string) (*engine, error) {
	i := slices.IndexFunc(engines, func(e *engine) bool { return e.name == name })
	if i < 0 {
		return nil, fmt.Errorf("engine %q is not one of %s", name, engineNames())
	}
	return engines[i], nil
}

func choose(names string, s sabotage) ([]*engine, error) {
	var chosen []*engine
	for name := range strings.SplitSeq(strings.ToLower(names), ",") {
		e, err := engineNamed(strings.TrimSpace(name))
		if err != nil {
			return nil, err
		}
		if err := s.check(e.name); err != nil {
			return nil, err
		}
		chosen = append(chosen, e)
	}
	return chosen, nil
}
