package simulation_test

import (
	"encoding/json"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

var putFaultsBack = flag.Bool("faults", false, "put known faults back into the scheduler, one at a time, and expect failures")

// edit changes a file of internal/sched for one build.
type edit struct{ file, old, new string }

// ownLine gives the callers that match a condition a line that others do not share.
func ownLine(condition, name string) []edit {
	const usual = "return lineKey{t.IDs[i], t.limit(), t.Table}"
	return []edit{{"ticket.go", usual, "if " + condition + " { return lineKey{t.IDs[i], t.limit(), " + name + "} }; " + usual}}
}

var faults = []struct {
	name  string
	test  string // that must fail
	says  string // a pattern for its message
	edits []edit
}{
	{"a call for several keys holds a place in every line", "Random", "no added", []edit{
		{"line.go", "type line struct {", "type line struct { reserved *Ticket"},
		{"line.go", "return !s.waitsForJob(l, t) &&", "return (l.reserved == nil || l.reserved.number >= t.number) && !s.waitsForJob(l, t) &&"},
		{"line.go", "if l.members == 0 &&", "if l.reserved == nil && l.members == 0 &&"},
		{"line.go", "func (t *Ticket) exit() *line {", `func (t *Ticket) exit() *line {
			for i := range t.IDs { if l := t.s.lines[t.key(i)]; l != nil && l.reserved == t { l.reserved = nil; defer t.s.advance(l) } }`},
		{"ticket.go", "first.enter(t)", `first.enter(t)
			for i := range t.IDs { if l := s.line(t.key(i)); l != first && l.reserved == nil { l.reserved = t } }`},
	}},
	{"Do takes the last connection", "Random", "took the last connection", []edit{
		{"permits.go", "s.long.taken < s.limit-1", "s.long.taken < s.limit"},
	}},
	{"each Locker has its own scheduler", "Random", "order|one connection|last connection|passed for", []edit{
		{"sched.go", "s := registry.schedulers[identity].Value()", "var s *Scheduler"},
	}},
	{"Do has its own line", "Random", "order|one connection", ownLine("t.Kind == Job && t.MaxWaiters == 0 && !t.Try", `"jobs"`)},
	{"a call inside Do goes straight to the server", "Random", "order|one connection", ownLine("t.outer != nil && !t.Try", "string(rune(t.number))")},
	{"the newest caller is served first", "Random", "order", []edit{{"line.go", "t.queue.PushBack(t)", "t.queue.PushFront(t)"}}},
	{"readers with no writer count against MaxWaiters", "Random|Readers", "MaxWaiters", []edit{
		{"ticket.go", "(!t.Shared || l.writers > 0)", "true"},
	}},
	{"a waiter stays at the server for good", "Random", "no added deadlock", []edit{
		{"pace.go", "end = now.Add(t.slice)", "end = now.Add(time.Hour)"},
	}},
	{"nobody is told that the pool is too small", "Random", "no added deadlock", []edit{{"stall.go", "s.breakStall(sh)", ""}}},
	{"an outage passes for contention", "Random", "an outage passed", []edit{
		{"wait.go", "Outcome: lock.TimedOut, Unavailable: true", "Outcome: lock.TimedOut"},
	}},
	{"contention passes for an outage", "Random", "contention passed", []edit{
		{"wait.go", "f.Unavailable, f.Reason = false,", "f.Unavailable, f.Reason = true,"},
	}},
	{"a free slot is noticed late", "Random", "no added wait", []edit{{"pace.go", "cmp.Or(l.pollEvery, shortSlice)", "cmp.Or(l.pollEvery, 8*shortSlice)"}}},
	{"a line outlives its callers", "Random", "nothing kept", []edit{{"line.go", "delete(s.lines, l.key)", ""}}},
	{"a Do that was passed loses its place in the wait for the pool", "PassedForLackOfRoom", "got its keys after", []edit{
		{"line.go", "case !s.keepsPermit(l, t):", "default:"},
	}},
	{"a broken connection passes for a timeout", "BetweenTwoTries", "timed out early", []edit{{"pace.go", "&& !f.Unavailable &&", "&& !f.Dirty &&"}}},
	{"every waiter for a lease polls", "OneLeaseWaiter", "polls in 10 s", ownLine("t.Kind == Lease", "string(rune(t.number))")},
	{"a release does not wake the next waiter for a lease", "OneLeaseWaiter", "the line took", []edit{{"sched.go", "l.wakePoller()\n\t\treturn", "return"}}},
	{"the registry keeps every pool", "UnusedPool", "never collected", []edit{{"sched.go", "delete(registry.schedulers, identity)", ""}}},
}

// TestFaultsAreCaught compiles the library once for each fault.
func TestFaultsAreCaught(t *testing.T) {
	if !*putFaultsBack {
		t.Skip("it needs -faults")
	}
	for _, fault := range faults {
		t.Run(fault.name, func(t *testing.T) {
			out, err := exec.CommandContext(t.Context(), "go", "test", "-vet=off", "-overlay", overlay(t, fault.edits),
				"-failfast", "-run", fault.test, ".", "-schedules=20000").CombinedOutput()
			found := regexp.MustCompile(`(?m)^\s+\w+_test\.go:\d+: (seed \d+: )?[^\n]*(` + fault.says + `).*`).Find(out)
			if err == nil || found == nil {
				t.Fatalf("want a failure that says %q, got:\n%.2000s", fault.says, out)
			}
			t.Logf("%s", found)
		})
	}
}

// overlay writes the edited files, and returns the name of a file for go's -overlay flag.
func overlay(t *testing.T, edits []edit) string {
	t.Helper()
	must := func(err error) {
		if err != nil {
			t.Fatal(err)
		}
	}
	dir, replace := t.TempDir(), map[string]string{}
	for _, e := range edits {
		original, err := filepath.Abs("../../internal/sched/" + e.file)
		must(err)
		source := original
		if replace[original] != "" {
			source = replace[original]
		}
		text, err := os.ReadFile(source)
		must(err)
		if n := strings.Count(string(text), e.old); n != 1 {
			t.Fatalf("%s has %q %d times, want once", e.file, e.old, n)
		}
		replace[original] = filepath.Join(dir, e.file)
		must(os.WriteFile(replace[original], []byte(strings.Replace(string(text), e.old, e.new, 1)), 0o600))
	}
	list, err := json.Marshal(map[string]map[string]string{"Replace": replace})
	must(err)
	name := filepath.Join(dir, "overlay.json")
	must(os.WriteFile(name, list, 0o600))
	return name
}
