//go:build linux

package command_test

import (
	"bytes"
	"database/sql"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/tests/testdb"
)

const (
	testPatience = time.Minute
	tick         = 10 * time.Millisecond
)

// The exit codes, as the manual gives them.
const (
	exitUsage       = 64
	exitUnavailable = 69
	exitLost        = 74
	exitBusy        = 75
	exitSignal      = 128
)

var (
	binary  string
	engines = []testdb.Target{testdb.PostgresPgx, testdb.MariaDB, testdb.MySQL}
	servers = append([]testdb.Target{testdb.BouncerPgx}, engines...)
)

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "txlock-command")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(dir)
	binary = filepath.Join(dir, "txlock")
	// The root module has the driver versions that go install gives a user.
	if out, err := exec.Command("go", "-C", "../..", "build", "-o", binary, "./cmd/txlock").CombinedOutput(); err != nil {
		panic(fmt.Sprintf("%v\n%s", err, out))
	}
	m.Run()
}

// transcript is output that can be read while it is written.
type transcript struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (o *transcript) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.Write(p)
}

func (o *transcript) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.String()
}

// process is a run of the built command, in a session of its own.
type process struct {
	*exec.Cmd
	stdin          io.WriteCloser
	stdout, stderr transcript
	done           chan struct{}
}

// prepare gives the command url in DATABASE_URL, unless that is empty.
func prepare(t *testing.T, url string, args ...string) *process {
	t.Helper()
	p := &process{Cmd: exec.Command(binary, args...), done: make(chan struct{})}
	p.Env = []string{"PATH=" + os.Getenv("PATH")}
	if url != "" {
		p.Env = append(p.Env, "DATABASE_URL="+url)
	}
	p.Stdout, p.Stderr, p.SysProcAttr = &p.stdout, &p.stderr, &syscall.SysProcAttr{Setsid: true}
	var err error
	p.stdin, err = p.StdinPipe()
	require.NoError(t, err)
	return p
}

func (p *process) start(t *testing.T) *process {
	t.Helper()
	require.NoError(t, p.Start())
	go func() {
		_ = p.Wait()
		close(p.done)
	}()
	t.Cleanup(func() { _ = p.Process.Kill() })
	return p
}

func spawn(t *testing.T, url string, args ...string) *process {
	t.Helper()
	return prepare(t, url, args...).start(t)
}

func (p *process) ended() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

// exits waits until the process has ended and nothing holds its output open.
func (p *process) exits(t *testing.T, code int) *process {
	t.Helper()
	require.Eventually(t, p.ended, testPatience, tick, "still running: %v", p.Args)
	require.Equal(t, code, p.ProcessState.ExitCode(), "stdout: %s\nstderr: %s", &p.stdout, &p.stderr)
	return p
}

func (p *process) says(t *testing.T, text string) *process {
	t.Helper()
	require.Eventually(t, func() bool { return strings.Contains(p.stdout.String(), text) }, testPatience, tick,
		"no %q in stdout: %s\nstderr: %s", text, &p.stdout, &p.stderr)
	return p
}

func (p *process) send(t *testing.T, sig os.Signal) *process {
	t.Helper()
	require.NoError(t, p.Process.Signal(sig))
	return p
}

// script returns the arguments that run a shell script under a lock. The long
// loss timeout is for starved machines.
func script(text string, flags ...string) []string {
	return append(append([]string{"run", "--loss-timeout=30s"}, flags...), "--", "sh", "-c", text)
}

// hold returns a process that has the lock until its input is closed.
func hold(t *testing.T, url string, flags ...string) *process {
	t.Helper()
	return spawn(t, url, script("echo holding; cat", flags...)...).says(t, "holding")
}

func (p *process) release(t *testing.T) {
	t.Helper()
	require.NoError(t, p.stdin.Close())
	p.exits(t, 0)
}

// sessionsOn waits until the server shows n holders and waiters.
func sessionsOn(t *testing.T, witness *sql.DB, n int) (locks []txlock.LockInfo) {
	t.Helper()
	require.Eventually(t, func() bool {
		var err error
		locks, err = txlock.New(witness).Locks(t.Context())
		return err == nil && len(locks) == n
	}, testPatience, tick, "the server never showed %d sessions", n)
	return locks
}
