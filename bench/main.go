// Command bench measures txlock beside hand-written SQL and other libraries,
// interleaved in one run, and prints the ratios. Run it with make bench, which
// starts the servers. docs/performance.md has the method and the results.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"regexp"
	"runtime"
	"runtime/pprof"
	"time"
)

// A benchmark prints its rows.
type benchmark struct {
	name  string
	mySQL bool // it also runs on MariaDB and MySQL
	run   func(context.Context, *lab) error
}

var benchmarks = []benchmark{
	{"xact", true, xactLock},
	{"pgx", false, nativePgx},
	{"cost", true, costs},
	{"timeout", false, xactTimeout},
	{"all", false, xactLockAll},
	{"transact", true, transact},
	{"hot", true, hotKey},
	{"claim", false, claims},
	{"middleware", false, middleware},
	{"do", false, do},
	{"lease", false, leases},
	{"handover", false, handovers},
	{"waiters", false, manyWaiters},
	{"fsync", false, withFsync},
	{"memory", false, memory},
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := command(ctx)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func command(ctx context.Context) error {
	pattern := flag.String("run", "", "run only the benchmarks that match, by names such as postgres/xact and mariadb/hot")
	budget := flag.Duration("time", 10*time.Second, "the time for each comparison")
	profile := flag.String("cpuprofile", "", "write a CPU profile to this file")
	flag.Parse()
	chosen, err := regexp.Compile("(?i)" + *pattern)
	if err != nil {
		return err
	}
	if *profile != "" {
		file, err := os.Create(*profile)
		if err != nil {
			return err
		}
		defer file.Close()
		if err := pprof.StartCPUProfile(file); err != nil {
			return err
		}
		defer pprof.StopCPUProfile()
	}

	fmt.Printf("%s, %d CPUs\n", runtime.Version(), runtime.NumCPU())
	ran := false
	for _, e := range []*engine{postgres, mariaDB, mySQL} {
		for _, b := range benchmarks {
			name := e.name + "/" + b.name
			if e != postgres && !b.mySQL || !chosen.MatchString(name) {
				continue
			}
			ran = true
			if err := inLab(ctx, e, *budget, name, b.run); err != nil {
				return fmt.Errorf("%s: %w", name, err)
			}
		}
	}
	if !ran {
		return errors.New("no benchmark matches " + *pattern)
	}
	return nil
}
