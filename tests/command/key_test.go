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
		{"--hashtextextended=nightly-report", `txlock.HashTextExtended("nightly-report", 0)`, "-1761082894366742330"},
		{"--hashtextextended=%d --seed=-7", `txlock.HashTextExtended("%d", -7)`, number(txlock.HashTextExtended("%d", -7))},
		{"--mysql-name=nightly-report", `txlock.MySQLName("nightly-report")`, "7440995589958059143"},
		{"--rails=nightly-report", `interop.Rails("nightly-report")`, "69980848,0"},
		{"--django-pglock=nightly-report", `interop.DjangoPglock("nightly-report")`, "-8663603374018903193"},
		{"--distributed-lock=user:42", `interop.DistributedLock("user:42")`, "-338743513,1293500415"},
		{"--id=042", "txlock.ID(42)", "42"},
		{"--pair=(-1, 2)", "txlock.Pair(-1, 2)", "-1,2"},
		{"--name=42", `txlock.Name("42")`, number(txlock.Name("42"))},
		{"user:bob@example.com", `txlock.Name("user:bob@example.com")`, number(txlock.Name("user:bob@example.com"))},
	} {
		fields := describe(t, strings.Split(strings.ReplaceAll(c.arg, " --", "\n--"), "\n")...)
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

func TestRunAndListShareOtherCodesKeys(t *testing.T) {
	d := testdb.New(t, testdb.PostgresPgx)
	for lockArgs, flags := range map[string][]string{
		"hashtextextended('a', 0)": {"--hashtextextended", "a"},
		"hashtextextended('a', 7)": {"--hashtextextended", "a", "--seed", "7"},
		"7440995589958059143":      {"--mysql-name", "nightly-report"},
		"69980848, 0":              {"--rails", "nightly-report"},
		"-8503059731156496507":     {"--django-pglock", "café"},
		"10, -1":                   {"--distributed-lock", "0000000a,ffffffff"},
	} {
		tx, err := d.Witness(t).Begin()
		require.NoError(t, err)
		_, err = tx.Exec("SELECT pg_advisory_xact_lock(" + lockArgs + ")")
		require.NoError(t, err)
		spawn(t, d.URL, script("true", append(flags, "-n")...)...).exits(t, exitBusy)
		listed := spawn(t, d.URL, append([]string{"ls", "--json"}, flags...)...).listings(t)
		require.Len(t, listed, 1, flags)
		assert.Equal(t, flags[1], listed[0].Name)
		require.NoError(t, tx.Rollback())
	}
}

func TestMySQLNameIsTheServersOwnName(t *testing.T) {
	testdb.Each(t, testdb.MySQLs, func(t *testing.T, d *testdb.Database) {
		name := `it's \ ` + d.Name
		conn, err := d.Witness(t).Conn(t.Context())
		require.NoError(t, err)
		defer conn.Close()
		var pid int64
		_, err = conn.ExecContext(t.Context(), describe(t, "--mysql-name", name)["mysql"])
		require.NoError(t, err)
		require.NoError(t, conn.QueryRowContext(t.Context(), "SELECT IS_USED_LOCK(?)", name).Scan(&pid))
		spawn(t, d.URL, script("true", "-n", "--mysql-name", name)...).exits(t, exitBusy)

		// The plain name has the same number, and is another lock.
		hold(t, d.URL, "--name", name)
		only := spawn(t, d.URL, "ls", "--json", "--mysql-name", name, "--mysql-name", name, "--mysql-name", "free "+name).listings(t)
		assert.Equal(t, []listing{{Key: "mysql:" + name, Name: name, Holders: []session{{PID: pid, Mode: "exclusive"}}}}, only)
		both := spawn(t, d.URL, "ls", "--json", "--mysql-name", name, "--name", name).listings(t)
		require.Len(t, both, 2)
		assert.Equal(t, number(txlock.Name(name)), both[0].Key)
		assert.Equal(t, only[0], both[1])

		assert.Contains(t, spawn(t, d.URL, script("true", "--mysql-name", strings.Repeat("x", 193))...).exits(t, exitUsage).stderr.String(), "at most")
		assert.Contains(t, spawn(t, d.URL, script("true", "--rails", "job")...).exits(t, exitUsage).stderr.String(), "--mysql-name")
		spawn(t, d.URL, "ls", "--distributed-lock", "job").exits(t, exitUsage)
	})
}
