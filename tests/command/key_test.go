//go:build linux

package command_test

import (
	"math"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/internal/lock"
	"github.com/txlock/txlock/tests/testdb"
)

func describe(t *testing.T, args ...string) map[string]string {
	t.Helper()
	fields := make(map[string]string)
	for line := range strings.Lines(spawn(t, "", append([]string{"key"}, args...)...).exits(t, 0).stdout.String()) {
		label, value, _ := strings.Cut(line, " ")
		fields[label] = strings.TrimSpace(value)
	}
	return fields
}

func number(key txlock.Key) string {
	n, _ := key.ID()
	return strconv.FormatInt(n, 10)
}

func TestKeyShowsWhatItMeans(t *testing.T) {
	for _, c := range []struct{ arg, call, number string }{
		{"nightly-report", `txlock.Name("nightly-report")`, "7440995589958059143"},
		{"account:42", `txlock.Name("account:42")`, "4097093253131737194"},
		{"--hashtext=nightly-report", `txlock.HashText("nightly-report")`, "759228614"},
		{"--id=042", "txlock.ID(42)", "42"},
		{"--pair=(-1, 2)", "txlock.Pair(-1, 2)", "-1,2"},
		{"--name=42", `txlock.Name("42")`, number(txlock.Name("42"))},
		{"user:bob@example.com", `txlock.Name("user:bob@example.com")`, number(txlock.Name("user:bob@example.com"))},
	} {
		fields := describe(t, c.arg)
		assert.Equal(t, c.call, fields["go"])
		assert.Equal(t, c.number, fields["number"])
	}
}

func TestPrintedSQLTakesTheSameLock(t *testing.T) {
	testdb.Each(t, engines, func(t *testing.T, d *testdb.Database) {
		labels := []string{"mysql"}
		if d.Dialect == lock.Postgres {
			labels = []string{"postgres", "postgres-xact"}
		}
		for _, c := range []struct {
			key  txlock.Key
			args []string
		}{
			{txlock.Name("it's; 世界"), []string{"it's; 世界"}},
			{txlock.HashText("héllo"), []string{"--hashtext", "héllo"}},
			{txlock.ID(0), []string{"--id", "0"}},
			{txlock.ID(math.MinInt64), []string{"--id", "-9223372036854775808"}},
			{txlock.ID(math.MaxInt64), []string{"--id", "9223372036854775807"}},
			{txlock.Pair(math.MinInt32, math.MaxInt32), []string{"--pair", "-2147483648,2147483647"}},
			{txlock.Pair(-1, math.MinInt32), []string{"--pair", "-1,-2147483648"}},
		} {
			for _, label := range labels {
				witness, try := d.Witness(t), script("true", append([]string{"-n"}, c.args...)...)
				spawn(t, d.URL, try...).exits(t, 0)
				tx, err := witness.BeginTx(t.Context(), nil)
				require.NoError(t, err)
				_, err = tx.Exec(describe(t, c.args...)[label])
				require.NoError(t, err)
				spawn(t, d.URL, try...).exits(t, exitBusy)

				observer := d.Witness(t)
				assert.True(t, sessionsOn(t, observer, 1)[0].Key.Equal(c.key), c.args)
				require.NoError(t, tx.Rollback())
				require.NoError(t, witness.Close())
				sessionsOn(t, observer, 0)
				require.NoError(t, observer.Close())
			}
		}
	})
}
