//go:build linux

package command_test

import (
	"net/url"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txlock/txlock/tests/testdb"
)

func TestHelpGoesToStandardOutput(t *testing.T) {
	for line, want := range map[string]string{
		"--help": "txlock ls", "help help": "txlock ls", "help run": "--no-wait", "run --help": "--busy-exit-code",
		"ls -h": "--json", "key --help": "--hashtext", "--version": "txlock ",
	} {
		p := spawn(t, "sqlite://me:s3cret@x", strings.Fields(line)...).exits(t, 0)
		assert.Contains(t, p.stdout.String(), want, line)
		assert.NotContains(t, p.stdout.String(), "s3cret", line)
		assert.Empty(t, p.stderr.String(), line)
	}
}

func TestBadArgumentsNameTheCause(t *testing.T) {
	for line, want := range map[string]string{
		"":                                  "Usage:",
		"lock":                              "start with run, ls or key",
		"run job true":                      "expected -- and a command",
		"run job --":                        "expected -- and a command",
		"run -- true":                       "expected one key and got 0",
		"run job --id 1 -- true":            "expected one key and got 2",
		"run job -- true":                   "set DATABASE_URL or --dsn",
		"ls":                                "set DATABASE_URL or --dsn",
		"ls --dsn=":                         "--dsn: the database address is empty",
		"ls --dsn":                          "--dsn needs a value",
		"ls -json":                          "write --json",
		"ls --dsn sqlite:app.db":            "lease",
		"run --dsn file:app.db job -- true": "lease",
		"run -n --wait 1s job -- true":      "contradict",
		"run --wait 30 job -- true":         "with its units",
		"run --wait 5:00 job -- true":       "hh:mm:ss",
		"run --wait 0:61:00 job -- true":    "hh:mm:ss",
		"run --wait -1s job -- true":        "between 0s and 576h",
		"run --loss-timeout 0 job -- true":  "between 100ms and 1h",
		"run -E 256 job -- true":            "between 0 and 255",
		"run -n -w 1 job -- true":           "contradict",
		"run -s -x job -- true":             "contradict",
		"run --wait 1d job -- true":         "write 24h",
		"run -w 2D12h job -- true":          "write 60h",
		"run --timeout soon job -- true":    "with its units",
		"run --timeout 2073601 job -- true": "between 0s and 576h",
		"run 42 -- true":                    `--id "42"`,
		"key -42":                           `--id "-42"`,
		"key -1,2":                          `--pair "-1,2"`,
		"ls (1,2)":                          "--pair",
		"key hashtext('a')":                 "--hashtext",
		"key job\r":                         "white space",
		"key GET_LOCK('a',1)":               "--mysql-name",
		"key --rails=":                      "empty",
		"key --seed 1 --hashtextextended a": "after --hashtextextended",
		"key --hashtext a --seed 1":         "after --hashtextextended",
		"key --hashtextextended a --seed x": "64-bit",
		"run --limit 0 job -- true":         "between 1 and 256",
		"run --limit 257 job -- true":       "between 1 and 256",
		"run --limit 2 -s job -- true":      "contradicts",
		"key --name=":                       "empty",
		"key --id 9223372036854775808":      "64-bit",
		"key --pair 2147483648,1":           "32-bit",
		"key --pair 1":                      "two whole",
	} {
		p := spawn(t, "", strings.FieldsFunc(line, func(r rune) bool { return r == ' ' })...).exits(t, exitUsage)
		assert.Contains(t, p.stderr.String(), want, line)
		assert.Empty(t, p.stdout.String(), line)
	}
}

func TestMisplacedAddressIsNotPrinted(t *testing.T) {
	for _, address := range []string{"postgres://me:s3cret@db.invalid/app", "me:s3cret@tcp(db.invalid)/app", "host=db.invalid password=s3cret"} {
		for _, args := range [][]string{
			{address},
			{"--dsn=" + address, "ls"},
			{"ls", address},
			{"key", address},
			{"ls", "-dsn=" + address},
			{"ls", "--dns=" + address},
			{"ls", "---dsn=" + address},
			{"run", "-d" + address},
			{"run", "--wait", "--dsn=" + address},
			{"run", "-E", address},
		} {
			p := spawn(t, "", args...).exits(t, exitUsage)
			assert.NotContains(t, p.stdout.String()+p.stderr.String(), "s3cret", args)
		}
	}
}

func TestWrongPasswordIsNeitherPrintedNorBusy(t *testing.T) {
	testdb.Each(t, engines, func(t *testing.T, d *testdb.Database) {
		u, err := url.Parse(d.URL)
		require.NoError(t, err)
		u.User = url.UserPassword("nobody", "s3cret")
		// The flag overrides the variable, which would have worked.
		p := spawn(t, d.URL, script("echo ran", "job", "-n", "-E0", "--dsn", u.String())...).exits(t, exitUnavailable)
		assert.Contains(t, p.stderr.String(), "cannot connect")
		assert.NotContains(t, p.stderr.String(), "s3cret")
		assert.Empty(t, p.stdout.String())
	})
}

func TestNoSQLiteDriverIsLinked(t *testing.T) {
	modules, err := exec.Command("go", "version", "-m", binary).Output()
	require.NoError(t, err)
	assert.Contains(t, string(modules), "pgx")
	assert.NotContains(t, string(modules), "sqlite")
}
