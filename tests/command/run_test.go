//go:build linux

package command_test

import (
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txlock/txlock/tests/testdb"
)

// race starts ten jobs at once, and counts those that ran side by side.
func race(t *testing.T, url string, key func(i int) string, flags ...string) (ran int) {
	t.Helper()
	var jobs []*process
	for i := range 10 {
		jobs = append(jobs, spawn(t, url, script("echo running; cat", append([]string{"--no-wait", key(i)}, flags...)...)...))
	}
	require.Eventually(t, func() bool {
		return !slices.ContainsFunc(jobs, func(p *process) bool { return !p.ended() && p.stdout.String() == "" })
	}, testPatience, tick)
	for _, p := range jobs {
		if p.stdout.String() == "" {
			p.exits(t, exitBusy)
		} else {
			p.release(t)
			ran++
		}
	}
	return ran
}

func TestOneOfTenProcessesRuns(t *testing.T) {
	testdb.Each(t, servers, func(t *testing.T, d *testdb.Database) {
		assert.Equal(t, 1, race(t, d.URL, func(int) string { return "job" }))
		assert.Equal(t, 10, race(t, d.URL, func(i int) string { return "job" + strings.Repeat("+", i) }), "control: ten keys")
	})
}

func TestLimitAdmitsThatManyProcesses(t *testing.T) {
	testdb.Each(t, servers, func(t *testing.T, d *testdb.Database) {
		assert.Equal(t, 3, race(t, d.URL, func(int) string { return "job" }, "--limit=3"))

		hold(t, d.URL, "job")
		second := hold(t, d.URL, "job", "--limit=2")
		spawn(t, d.URL, script("true", "job", "--limit=2", "--wait=50ms")...).exits(t, exitBusy)
		third := spawn(t, d.URL, script("echo ran", "job", "--limit=2")...)
		second.release(t)
		third.exits(t, 0).says(t, "ran")
	})
}

func TestSilentServerIsNotABusyLock(t *testing.T) {
	testdb.EachInParallel(t, engines, func(t *testing.T, d *testdb.Database) {
		hold(t, d.URL, "job")
		proxied, proxy := d.Proxied(t)
		waiter := spawn(t, proxied.URL, script("echo ran", "job", "--wait=3s", "-E0")...)
		d.Watch(t).AwaitWaiters(1)
		proxy.Silence()
		assert.Empty(t, waiter.exits(t, exitUnavailable).stdout.String())
		assert.Contains(t, waiter.stderr.String(), `"job"`)
	})
}

func TestBusyLock(t *testing.T) {
	testdb.Each(t, servers, func(t *testing.T, d *testdb.Database) {
		holder := hold(t, d.URL, "job")
		assert.Contains(t, spawn(t, d.URL, script("true", "job", "--wait=00:00:00.2")...).exits(t, exitBusy).stderr.String(), `"job"`)
		spawn(t, d.URL, script("true", "job", "--wait=0", "--busy-exit-code=9")...).exits(t, 9)
		quiet := spawn(t, d.URL, script("echo ran", "job", "-n", "-E", "0")...).exits(t, 0)
		assert.Empty(t, quiet.stdout.String()+quiet.stderr.String())

		interrupted := spawn(t, d.URL, script("echo ran", "job")...)
		sessionsOn(t, d.Witness(t), 2)
		assert.Empty(t, interrupted.send(t, syscall.SIGTERM).exits(t, 128+15).stdout.String())

		patient := spawn(t, d.URL, script("echo ran", "job", "--wait=5m")...)
		holder.release(t)
		patient.exits(t, 0).says(t, "ran")
	})
}

func TestSharedHoldersExcludeOnlyAnExclusiveOne(t *testing.T) {
	d := testdb.New(t, testdb.PostgresPgx)
	hold(t, d.URL, "job", "--shared")
	spawn(t, d.URL, script("true", "job", "-n", "--shared")...).exits(t, 0)
	spawn(t, d.URL, script("true", "job", "-n")...).exits(t, exitBusy)
}

func TestArgumentsStreamsAndExitCodePassThrough(t *testing.T) {
	d := testdb.New(t, testdb.PostgresPgx)
	third, err := os.Create(filepath.Join(t.TempDir(), "third"))
	require.NoError(t, err)
	defer third.Close()
	p := prepare(t, d.URL, append(script(`cat; printf '[%s]' "$@" >&2; echo 3 >&3; exit 7`, "job"), "sh", "--help", "", "$HOME *", "--")...)
	p.ExtraFiles = []*os.File{third}
	_, err = io.WriteString(p.start(t).stdin, "in\x00put")
	require.NoError(t, err)
	require.NoError(t, p.stdin.Close())

	p.exits(t, 7)
	assert.Equal(t, "in\x00put", p.stdout.String())
	assert.Equal(t, "[--help][][$HOME *][--]", p.stderr.String())
	written, err := os.ReadFile(third.Name())
	require.NoError(t, err)
	assert.Equal(t, "3\n", string(written))
}

func TestCommandThatCannotRun(t *testing.T) {
	d, dir := testdb.New(t, testdb.PostgresPgx), t.TempDir()
	require.NoError(t, os.WriteFile(dir+"/plain", []byte("#!/bin/sh\n"), 0o600))
	require.NoError(t, os.WriteFile(dir+"/crlf", []byte("#!/bin/sh\r\n"), 0o700))
	require.NoError(t, os.WriteFile(dir+"/bare", []byte("true\n"), 0o700))
	for _, c := range []struct {
		command, message string
		code             int
	}{
		{"txlock-no-such-command", "not found", 127},
		{dir + "/absent", "not found", 127},
		{dir + "/crlf", "CRLF", 127},
		{dir + "/plain", "permission denied", 126},
		{dir + "/bare", "#!", 126},
		{dir, "is a directory", 126},
	} {
		assert.Contains(t, spawn(t, d.URL, "run", "job", "--", c.command).exits(t, c.code).stderr.String(), c.message)
	}
}
