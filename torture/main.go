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
	"strings"
	"syscall"
	"time"
)

// plan says how much torture one engine gets.
type plan struct {
	seed     uint64
	ops      int           // acknowledged operations to reach
	faults   int           // faults to reach
	round    time.Duration // how long faults strike between two checks for leftovers
	settle   time.Duration // how long those checks wait
	limit    time.Duration // when to give up on reaching them
	sabotage sabotage
}

// A sabotage breaks the workers' transaction locks on purpose, to show that
// the checks can fail.
type sabotage string

const (
	noLock       sabotage = "no-lock"
	earlyRelease sabotage = "early-release"
)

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
	p := plan{round: 8 * time.Second, settle: settle}
	flags := flag.NewFlagSet("torture", flag.ExitOnError)
	names := flags.String("engines", "postgres,mariadb,mysql", "the engines to run, one after the other")
	short := flags.Bool("short", false, "stop at 3,000 operations and 30 faults")
	flags.Uint64Var(&p.seed, "seed", uint64(rand.Uint32()), "the seed of the operations and the faults; random unless given")
	flags.IntVar(&p.ops, "ops", 100_000, "acknowledged operations to reach on each engine")
	flags.IntVar(&p.faults, "faults", 500, "faults to reach on each engine")
	flags.DurationVar(&p.limit, "limit", 20*time.Minute, "fail if an engine takes longer")
	flags.StringVar((*string)(&p.sabotage), "sabotage", "", "break the locks on purpose: no-lock, or on MySQL and MariaDB early-release")
	_ = flags.Parse(args) // It exits on an error.
	if flags.NArg() > 0 {
		return fmt.Errorf("unexpected argument %q", flags.Arg(0))
	}
	if *short {
		p.ops, p.faults = 3000, 30
	}
	chosen, err := choose(*names, p.sabotage)
	if err != nil {
		return err
	}

	fmt.Fprintf(out, "seed %d\n", p.seed)
	violations := 0
	for _, e := range chosen {
		result, err := torture(ctx, e, p)
		if err != nil {
			return fmt.Errorf("%s, seed %d: %w", e.name, p.seed, err)
		}
		result.print(out)
		violations += len(result.violations)
	}
	if violations > 0 {
		return fmt.Errorf("%d violations with seed %d", violations, p.seed)
	}
	return nil
}

func choose(names string, s sabotage) ([]*engine, error) {
	if s != "" && s != noLock && s != earlyRelease {
		return nil, fmt.Errorf("sabotage %q is neither %s nor %s", s, noLock, earlyRelease)
	}
	var chosen []*engine
	for name := range strings.SplitSeq(strings.ToLower(names), ",") {
		name = strings.TrimSpace(name)
		e := engines[name]
		switch {
		case e == nil:
			return nil, fmt.Errorf("engine %q is not postgres, mariadb or mysql", name)
		case s == earlyRelease && e.pooled:
			return nil, errors.New("PostgreSQL cannot release a transaction lock early; pass -engines mariadb,mysql")
		}
		chosen = append(chosen, e)
	}
	return chosen, nil
}
