//go:build linux

package command_test

import (
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txlock/txlock/tests/testdb"
)

// after has a shell run setup and then become p.
func (p *process) after(setup string) *process {
	p.Path, p.Args = "/bin/sh", append([]string{"sh", "-c", setup + "\n" + `exec "$@"`, "sh"}, p.Args...)
	return p
}

func TestSuspendedJobsCommandIsDeadBeforeTheLockMovesOn(t *testing.T) {
	t.Parallel()
	for _, sig := range []syscall.Signal{syscall.SIGTSTP, syscall.SIGTTIN, syscall.SIGTTOU} {
		t.Run(sig.String(), func(t *testing.T) {
			t.Parallel()
			d := testdb.New(t, testdb.PostgresPgx)
			holder := prepare(t, d.URL, script(stubborn, "job", "--loss-timeout=3s")...)
			// These signals do not suspend a group that is alone in its session.
			holder.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
			pids := holder.start(t).pids(t)
			job := -holder.Process.Pid
			t.Cleanup(func() { _ = syscall.Kill(job, syscall.SIGCONT) })
			require.NoError(t, syscall.Kill(job, sig))
			assertGoneOnHandover(t, d, pids)
			require.NoError(t, syscall.Kill(job, syscall.SIGCONT))
			holder.exits(t, exitLost)
		})
	}
}

func TestCommandInheritsWhetherJobControlSignalsAreIgnored(t *testing.T) {
	d := testdb.New(t, testdb.PostgresPgx)
	const show = "grep SigIgn /proc/self/status"
	for _, setup := range []string{"", "trap '' TSTP TTIN TTOU; "} {
		p := prepare(t, d.URL, script(show, "job")...).after(setup+show).start(t).exits(t, 0)
		outside, inside, _ := strings.Cut(p.stdout.String(), "\n")
		assert.Equal(t, outside+"\n", inside)
	}
}

func TestDeadGuardsCommandIsDeadBeforeTheLockMovesOn(t *testing.T) {
	t.Parallel()
	d := testdb.New(t, testdb.PostgresPgx)
	for _, sig := range []syscall.Signal{syscall.SIGKILL, syscall.SIGABRT} {
		holder := prepare(t, d.URL, script("echo $PPID; "+stubborn, "job")...).
			after("ulimit -c 0; sleep 200 >/dev/null 2>&1 & echo $!").start(t)
		pids := holder.pids(t)
		stranger, guard := pids[0], pids[1]
		require.NoError(t, syscall.Kill(guard, sig))
		assertGoneOnHandover(t, d, pids[1:])
		holder.exits(t, exitSignal+int(sig))
		assert.NoError(t, syscall.Kill(stranger, syscall.SIGKILL), "it was no child of the command")
	}
}

func TestSignalToTheGroupReachesTheCommandOnce(t *testing.T) {
	d := testdb.New(t, testdb.PostgresPgx)
	const listen = `trap '' TERM; sleep 200 & trap 'echo term' TERM; trap 'echo hello' USR2; trap 'echo bye' USR1
		trap 'kill -9 $!; exit 0' QUIT; echo ready; until wait $!; do :; done`
	for _, command := range [][]string{{"sh"}, {"setsid", "sh"}} {
		args := append(append([]string{"run", "--loss-timeout=30s", "job", "--"}, command...), "-c", listen)
		p := spawn(t, d.URL, args...).says(t, "ready").send(t, syscall.SIGUSR2).says(t, "hello")
		// The holder waits until the command has its own signal, as two at once would merge.
		p.send(t, syscall.SIGSTOP)
		require.NoError(t, syscall.Kill(-p.Process.Pid, syscall.SIGTERM))
		if command[0] == "sh" {
			p.says(t, "term")
		}
		p.send(t, syscall.SIGCONT)
		// Signals are relayed in order, so a second SIGTERM would come before this.
		p.says(t, "term").send(t, syscall.SIGUSR1).says(t, "bye").send(t, syscall.SIGQUIT).exits(t, 0)
		assert.Equal(t, "ready\nhello\nterm\nbye\n", p.stdout.String(), command)
	}
}
