package main

import (
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txlock/txlock"
)

func TestMain(m *testing.M) {
	workIfAsked()
	os.Exit(m.Run())
}

// opened starts an engine's servers for a test that runs beside the others.
func opened(t *testing.T, name string, p plan) *run {
	t.Helper()
	t.Parallel()
	e, err := engineNamed(name)
	require.NoError(t, err)
	r, err := open(t.Context(), e, p)
	require.NoError(t, err)
	t.Cleanup(r.close)
	return r
}

func TestSabotagedLocksAreCaught(t *testing.T) {
	for _, c := range []struct {
		engine   string
		sabotage sabotage
		want     []rule
	}{
		{"postgres", noLock, []rule{overlap, lostWrite, notLinearizable}},
		{"postgres", extraSlot, []rule{overLimit}},
		{"pgpool", beginWithLock, []rule{lostWrite, notLinearizable}},
		{"mariadb", earlyRelease, []rule{lostWrite, notLinearizable}},
		{"mysql", earlyRelease, []rule{lostWrite, notLinearizable}},
	} {
		t.Run(c.engine+" "+string(c.sabotage), func(t *testing.T) {
			r := opened(t, c.engine, plan{seed: 1, round: 3 * time.Second, settle: settle, sabotage: c.sabotage})
			// One round is enough, unless the machine is busy.
			for missed := slices.Clone(c.want); len(missed) > 0; {
				require.Less(t, sum(r.result.acknowledged), 10_000, "the run did not report %v", missed)
				require.NoError(t, r.round(t.Context()))
				result, err := r.verdict(t.Context())
				require.NoError(t, err)
				missed = slices.DeleteFunc(missed, func(want rule) bool { return result.broken()[want] > 0 })
			}
		})
	}
}

func TestLeftoversAreCaught(t *testing.T) {
	onServers := []string{"advisory locks", "open transactions", "connections"}
	for name, left := range map[string][]string{"postgres": onServers, "mariadb": onServers, "mysql": onServers, "sqlite": {"write locks"}} {
		t.Run(name, func(t *testing.T) {
			ctx, r := t.Context(), opened(t, name, plan{settle: 300 * time.Millisecond})
			defer func(seats []*seat) { r.seats = seats }(r.seats)
			r.seats = nil // No worker is hired.

			db, err := txlock.Open(r.primary.Driver, r.primary.DSN)
			require.NoError(t, err)
			defer db.Close()
			tx, err := db.BeginTx(ctx, nil)
			require.NoError(t, err)
			defer tx.Rollback()
			require.NoError(t, txlock.XactLock(ctx, tx, txlock.ID(1)))
			_, err = tx.ExecContext(ctx, "UPDATE counters SET n = 1")
			require.NoError(t, err)

			require.NoError(t, r.dismiss(ctx))
			var want []violation
			for _, what := range left {
				want = append(want, violation{leftover, "1 " + what + " are left in the database"})
			}
			assert.ElementsMatch(t, want, r.result.violations)
		})
	}
}

func TestWorkerThatDoesNotRecoverIsCaught(t *testing.T) {
	r := opened(t, "sqlite", plan{round: time.Millisecond, settle: time.Second})
	require.NoError(t, r.primary.exec(t.Context(), "DROP TABLE jobs")) // Every Claim fails.
	require.NoError(t, r.round(t.Context()))
	assert.Contains(t, r.result.broken(), noRecovery)
	assert.Contains(t, fmt.Sprint(r.result.violations), "Claim failed")
}

func TestBadFlagsNameTheCause(t *testing.T) {
	for want, args := range map[string][]string{
		`"oracle" is not`:            {"-engines", "MySQL, oracle"},
		`"typo" is not`:              {"-sabotage", "typo"},
		"breaks nothing on postgres": {"-sabotage", "early-release"},
		`argument "postgres"`:        {"postgres"},
	} {
		assert.ErrorContains(t, command(t.Context(), args, t.Output()), want)
	}
}
