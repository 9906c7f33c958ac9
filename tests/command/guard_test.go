//go:build linux

package command_test

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/tests/testdb"
)

// stubborn is a command that outlasts SIGTERM, as does its orphan in a session
// of its own. It prints both process ids. Each ends by itself within minutes.
const stubborn = `(trap '' TERM; setsid sleep 200 & echo $!)
trap 'echo terminated' TERM; echo $$ ready
for i in $(seq 200); do sleep 1 & wait $!; done`

func (p *process) pids(t *testing.T) (pids []int) {
	t.Helper()
	for _, field := range strings.Fields(p.says(t, "ready").stdout.String()) {
		if pid, err := strconv.Atoi(field); err == nil {
			require.True(t, alive(pid))
			pids = append(pids, pid)
		}
	}
	require.NotEmpty(t, pids)
	return pids
}

func alive(pid int) bool { return syscall.Kill(pid, 0) == nil }

func assertGone(t *testing.T, pids []int) {
	t.Helper()
	for _, pid := range pids {
		assert.False(t, alive(pid), "process %d is still running", pid)
	}
}

func TestKilledHolderFreesTheLockAndLeavesNoProcess(t *testing.T) {
	testdb.Each(t, servers, func(t *testing.T, d *testdb.Database) {
		holder := spawn(t, d.URL, script(stubborn, "job")...)
		pids := holder.pids(t)
		next := spawn(t, d.URL, script("echo ran", "job")...)
		sessionsOn(t, d.Witness(t), 2)
		holder.send(t, syscall.SIGKILL).exits(t, -1)
		assertGone(t, pids)
		next.exits(t, 0).says(t, "ran")
	})
}

func TestBrokenConnectionStopsTheCommand(t *testing.T) {
	testdb.Each(t, servers, func(t *testing.T, d *testdb.Database) {
		t.Parallel()
		proxied, proxy := d.Proxied(t)
		holder := spawn(t, proxied.URL, script(stubborn, "job", "--loss-timeout=4s")...)
		pids := holder.pids(t)
		proxy.Cut()
		holder.exits(t, exitLost).says(t, "terminated")
		// The shell shares stderr, and may report the end of its sleep there.
		assert.Regexp(t, `^(Terminated\n)?txlock: lock "job": the lock was lost.*stopped\n$`, holder.stderr.String())
		assertGone(t, pids)
	})
}

// assertGoneOnHandover takes the lock as soon as the server frees it.
func assertGoneOnHandover(t *testing.T, d *testdb.Database, pids []int) {
	t.Helper()
	require.NoError(t, txlock.New(d.Witness(t)).Do(t.Context(), txlock.Name("job"), func(context.Context) error {
		assertGone(t, pids)
		return nil
	}, txlock.Timeout(testPatience)))
}

func TestCutOffCommandIsDeadBeforeTheLockMovesOn(t *testing.T) {
	t.Parallel()
	testdb.Each(t, servers, func(t *testing.T, d *testdb.Database) {
		t.Parallel()
		proxied, proxy := d.Proxied(t)
		holder := spawn(t, proxied.URL, script(stubborn, "job", "--loss-timeout=3s")...)
		pids := holder.pids(t)
		proxy.Silence()
		assertGoneOnHandover(t, d, pids)
		holder.exits(t, exitLost).says(t, "terminated")
	})
}

func TestFrozenHoldersCommandIsDeadBeforeTheLockMovesOn(t *testing.T) {
	t.Parallel()
	d := testdb.New(t, testdb.PostgresPgx)
	holder := spawn(t, d.URL, script(stubborn, "job", "--loss-timeout=4s")...)
	pids := holder.pids(t)
	holder.send(t, syscall.SIGSTOP)
	assertGoneOnHandover(t, d, pids)
	holder.send(t, syscall.SIGCONT).exits(t, exitLost)
}

func TestCommandOutlastsTheLossTimeout(t *testing.T) {
	t.Parallel()
	d := testdb.New(t, testdb.PostgresPgx)
	spawn(t, d.URL, script("sleep 5", "job", "--loss-timeout=2s")...).exits(t, 0)
}

func TestSignalsReachTheCommandWhichKeepsTheLock(t *testing.T) {
	d := testdb.New(t, testdb.PostgresPgx)
	p := spawn(t, d.URL, script(`for s in INT QUIT TERM USR1; do trap "echo SIG$s" $s; done; trap 'exit 5' USR2
		echo ready; for i in $(seq 2000); do sleep 0.1; done`, "job")...).says(t, "ready")
	for _, sig := range []syscall.Signal{syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM, syscall.SIGUSR1} {
		if sig == syscall.SIGINT && signal.Ignored(sig) {
			continue // as when the tests run in a script's background
		}
		p.send(t, sig).says(t, unix.SignalName(sig))
	}
	spawn(t, d.URL, script("true", "job", "-n")...).exits(t, exitBusy)
	p.send(t, syscall.SIGUSR2).exits(t, 5)
}

func TestShellKilledBySignalLeavesNoStepRunning(t *testing.T) {
	d := testdb.New(t, testdb.PostgresPgx)
	p := spawn(t, d.URL, script("sleep 200 & echo $! ready; wait", "job")...)
	pids := p.pids(t)
	p.send(t, syscall.SIGTERM).exits(t, 128+15)
	assertGone(t, pids)
}

func TestDaemonOfAFinishedCommandRunsOnWithoutTheLock(t *testing.T) {
	d := testdb.New(t, testdb.PostgresPgx)
	pid := spawn(t, d.URL, script("sleep 200 >/dev/null 2>&1 & echo $! ready", "job")...).exits(t, 0).pids(t)[0]
	spawn(t, d.URL, script("true", "job", "-n")...).exits(t, 0)
	assert.NoError(t, syscall.Kill(pid, syscall.SIGKILL))
}

func TestHangupStaysIgnoredUnderNohup(t *testing.T) {
	d := testdb.New(t, testdb.PostgresPgx)
	p := prepare(t, d.URL, script("kill -HUP $$; echo survived", "job")...)
	p.after("trap '' HUP").start(t).exits(t, 0).says(t, "survived")
}

func TestCommandHasTheTerminalAndGetsOneQuitSignal(t *testing.T) {
	d := testdb.New(t, testdb.PostgresPgx)
	keyboard, err := os.OpenFile("/dev/ptmx", os.O_RDWR|syscall.O_NOCTTY, 0)
	require.NoError(t, err)
	defer keyboard.Close()
	require.NoError(t, unix.IoctlSetPointerInt(int(keyboard.Fd()), unix.TIOCSPTLCK, 0))
	n, err := unix.IoctlGetInt(int(keyboard.Fd()), unix.TIOCGPTN)
	require.NoError(t, err)
	terminal, err := os.OpenFile(fmt.Sprint("/dev/pts/", n), os.O_RDWR|syscall.O_NOCTTY, 0)
	require.NoError(t, err)
	defer terminal.Close()

	// The shell gives background steps no SIGQUIT, and runs a trap at once in wait.
	p := prepare(t, d.URL, script(`trap 'echo quit' QUIT; trap 'kill $!; exit 0' USR1; sleep 200 &
		read line </dev/tty; test -t 0 && echo "got $line"; until wait $!; do :; done`, "job")...)
	p.Stdin, p.SysProcAttr.Setctty = terminal, true
	p.start(t)
	for _, step := range [][2]string{{"hello\n", "got hello"}, {"\x1c", "quit"}} {
		_, err = io.WriteString(keyboard, step[0])
		require.NoError(t, err)
		p.says(t, step[1])
	}
	// Signals are relayed in order, so a second SIGQUIT would come before this.
	p.send(t, syscall.SIGUSR1).exits(t, 0)
	assert.Equal(t, "got hello\nquit\n", p.stdout.String())
}
