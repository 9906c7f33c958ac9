package main

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"
)

// A rule is a promise that a run checks.
type rule string

const (
	overlap         rule = "overlapping sections"
	overLimit       rule = "more holders than the limit"
	lostWrite       rule = "lost write"
	phantomWrite    rule = "write of a failed operation"
	notLinearizable rule = "not linearizable"
	fenceOrder      rule = "fence out of order"
	claimCount      rule = "job not claimed once"
	leftover        rule = "leftover"
	noRecovery      rule = "no recovery"
)

type violation struct {
	rule   rule
	detail string
}

// A result is what a run did and found.
type result struct {
	server         string
	rounds         int
	took           time.Duration
	acknowledged   map[kind]int
	libraries      map[library]int // the acknowledged operations again
	fullSemaphores int             // times that a semaphore got its last holder
	unprotected    int             // acknowledged operations that a failover kept out of the checks
	fellShort      bool            // time ran out before the plan was met
	faults         map[fault]int
	refused        int
	unknown        int
	recovered      int // unknown operations that turned out to have committed
	violations     []violation
}

func (r *result) violate(broken rule, format string, args ...any) {
	r.violations = append(r.violations, violation{broken, fmt.Sprintf(format, args...)})
}

func (r *result) broken() map[rule]int {
	counts := make(map[rule]int)
	for _, v := range r.violations {
		counts[v.rule]++
	}
	return counts
}

func (r *result) print(out io.Writer) {
	fmt.Fprintf(out, "\n%s: %d rounds in %v\n", r.server, r.rounds, r.took.Round(time.Second))
	fmt.Fprintf(out, "  acknowledged  %s\n", tally(r.acknowledged))
	fmt.Fprintf(out, "  by library    %s\n", tally(r.libraries))
	fmt.Fprintf(out, "  semaphores    full %d times\n", r.fullSemaphores)
	fmt.Fprintf(out, "  others        %d failed; %d of unknown outcome, of which %d had committed\n", r.refused, r.unknown, r.recovered)
	if r.unprotected > 0 {
		fmt.Fprintf(out, "  not judged    %d of the acknowledged, which only read during a failover\n", r.unprotected)
	}
	fmt.Fprintf(out, "  faults        %s\n", tally(r.faults))
	fmt.Fprintf(out, "  violations    %s\n", tally(r.broken()))
	const examples = 3
	shown := make(map[rule]int)
	for _, v := range r.violations {
		if shown[v.rule]++; shown[v.rule] <= examples {
			fmt.Fprintf(out, "    %s: %s\n", v.rule, v.detail)
		}
	}
}

func tally[K ~string](counts map[K]int) string {
	if len(counts) == 0 {
		return "0"
	}
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(counts)) {
		parts = append(parts, fmt.Sprintf("%s %d", name, counts[name]))
	}
	return fmt.Sprintf("%d (%s)", sum(counts), strings.Join(parts, ", "))
}

func sum[K comparable](counts map[K]int) (total int) {
	for _, n := range counts {
		total += n
	}
	return total
}
