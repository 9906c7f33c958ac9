package main

import (
	"context"
	"fmt"
	"math"
	"slices"
	"time"
)

// A trial works for a while and returns its rates a second, one for each row of
// its comparison.
type trial func(context.Context) ([]float64, error)

// A row is one line of results.
type row struct {
	label  string
	target float64 // the least ratio that is wanted; 0 for none
	asTime bool    // show the time for one instead of the rate
}

const fewestPairs = 7

// compare runs the two trials in pairs, by turns either first, until the time
// is up. It prints the median of the pairs' ratios, so that whatever else slows
// the machine meets both sides or is an outlier.
func (l *lab) compare(ctx context.Context, ours, baseline trial, rows ...row) error {
	trials := [2]trial{ours, baseline}
	rates := make([][2][]float64, len(rows))
	end := time.Now().Add(l.budget)
	// The first pair warms connections and caches up.
	for pair := -1; pair < fewestPairs || time.Now().Before(end); pair++ {
		for _, side := range []int{pair & 1, 1 - pair&1} {
			measured, err := trials[side](ctx)
			if err != nil {
				return err
			}
			for i := 0; i < len(rows) && pair >= 0; i++ {
				rates[i][side] = append(rates[i][side], measured[i])
			}
		}
	}
	for i, r := range rows {
		r.print(rates[i][0], rates[i][1])
	}
	return nil
}

func (r row) print(ours, baseline []float64) {
	ratios := make([]float64, len(ours))
	for i := range ratios {
		ratios[i] = ours[i] / baseline[i]
	}
	low, ratio, high := median(ratios)
	verdict := ""
	if r.target > 0 {
		if verdict = fmt.Sprintf("  target %v×", r.target); ratio < r.target {
			verdict += " MISSED"
		}
	}
	fmt.Printf("  %-44s %10s vs %-10s %8.3f× (%.3f to %.3f)%s\n", r.label, r.show(ours), r.show(baseline), ratio, low, high, verdict)
}

func (r row) show(rates []float64) string {
	_, rate, _ := median(rates)
	if r.asTime {
		return time.Duration(float64(time.Second) / rate).Round(time.Microsecond).String()
	}
	return fmt.Sprintf("%.0f/s", rate)
}

// median also returns the ends of its 95% confidence interval.
func median(values []float64) (low, middle, high float64) {
	sorted, n := slices.Sorted(slices.Values(values)), len(values)
	outer := max(0, int(math.Round((float64(n)-1.96*math.Sqrt(float64(n)))/2))-1)
	return sorted[outer], (sorted[(n-1)/2] + sorted[n/2]) / 2, sorted[n-1-outer]
}

// An op is one unit of work, on the account and key with the given number.
type op func(ctx context.Context, id int64) error

// serially returns a trial in which one caller repeats work for 2 ms.
func serially(work op) trial {
	id := int64(0)
	return func(ctx context.Context) ([]float64, error) {
		start, n := time.Now(), 0
		for ; time.Since(start) < 2*time.Millisecond; n++ {
			id = (id + 1) % accounts
			if err := work(ctx, id); err != nil {
				return nil, err
			}
		}
		return perSecond(n, start), nil
	}
}

func perSecond(n int, start time.Time) []float64 {
	return []float64{float64(n) / time.Since(start).Seconds()}
}

// race compares two ops, each with one caller.
func (l *lab) race(ctx context.Context, label string, target float64, ours, baseline op) error {
	return l.compare(ctx, serially(ours), serially(baseline), row{label: label, target: target})
}
