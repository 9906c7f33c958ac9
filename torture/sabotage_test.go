package main

import (
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/tests/servers"
)

func TestMain(m *testing.M) {
	workIfAsked()
	os.Exit(m.Run())
}

func TestSabotagedLocksAreCaught(t *testing.T) {
	for _, c := range []struct {
		engine   string
		sabotage sabotage
		want     []rule
	}{
		{"postgres", noLock, []rule{overlap, lostWrite, notLinearizable}},
		{"mariadb", earlyRelease, []rule{lostWrite, notLinearizable}},
		{"mysql", earlyRelease, []rule{lostWrite, notLinearizable}},
	} {
		t.Run(c.engine+" "+string(c.sabotage), func(t *testing.T) {
			p := plan{seed: 1, ops: 1500, round: 3 * time.Second, settle: settle, limit: 5 * time.Minute, sabotage: c.sabotage}
			result, err := torture(t.Context(), engines[c.engine], p)
			require.NoError(t, err)
			for _, want := range c.want {
				assert.Contains(t, result.broken(), want)
			}
		})
	}
}

func TestLeftoversAreCaught(t *testing.T) {
	for name, e := range engines {
		t.Run(name, func(t *testing.T) {
			ctx := t.Context()
			r := newRun(e, plan{settle: 300 * time.Millisecond})
			set, err := servers.NewSet()
			require.NoError(t, err)
			defer set.Close()
			defer r.close()
			require.NoError(t, r.open(ctx, set))
			defer func(seats []*seat) { r.seats = seats }(r.seats)
			r.seats = nil // No worker is hired.

			db, err := txlock.Open(r.server.Driver, r.server.DSN)
			require.NoError(t, err)
			defer db.Close()
			tx, err := db.BeginTx(ctx, nil)
			require.NoError(t, err)
			defer tx.Rollback()
			require.NoError(t, txlock.XactLock(ctx, tx, txlock.ID(1)))
			_, err = tx.ExecContext(ctx, "UPDATE counters SET n = 1")
			require.NoError(t, err)

			require.NoError(t, r.dismiss(ctx))
			assert.ElementsMatch(t, []violation{
				{leftover, "1 advisory locks are left on the server"},
				{leftover, "1 open transactions are left on the server"},
				{leftover, "1 connections are left on the server"},
			}, r.result.violations)
		})
	}
}

func TestBadFlagsNameTheCause(t *testing.T) {
	for want, args := range map[string][]string{
		`"oracle" is not`:     {"-engines", "MySQL, oracle"},
		`"typo" is neither`:   {"-sabotage", "typo"},
		"cannot release":      {"-sabotage", "early-release"},
		`argument "postgres"`: {"postgres"},
	} {
		assert.ErrorContains(t, command(t.Context(), args, t.Output()), want)
	}
}
