package servers

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"
)

const (
	startTimeout = 3 * time.Minute
	stopTimeout  = time.Minute
)

// A Server is one running or stopped server. Its port and data last as long
// as its Set.
type Server struct {
	Name   string // the product's name, for messages
	Addr   string // host:port
	Driver string // "pgx" or "mysql", both registered by this package
	DSN    string // for sql.Open, as a superuser

	set        *Set
	dir, port  string
	program    string
	args       []string
	flags      []string       // the caller's share of args
	stop, kill syscall.Signal // for a clean and an abrupt end

	mu      sync.Mutex
	process *os.Process
	exited  chan struct{}
}

// Start starts a stopped server and waits until it accepts connections.
func (s *Server) Start(ctx context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.process != nil {
		return fmt.Errorf("servers: %s is already running", s.Name)
	}
	err := s.launch()
	if err == nil {
		err = s.awaitReady(ctx)
	}
	if err != nil {
		s.end(s.kill)
		log, _ := os.ReadFile(s.path("log"))
		return fmt.Errorf("servers: start %s: %w\n%s", s.Name, err, log[max(0, len(log)-2000):])
	}
	return nil
}

// Stop shuts the server down cleanly, without waiting for its clients.
func (s *Server) Stop() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.end(s.stop)
}

// Kill ends the server as a crash would: the next Start recovers from its log.
func (s *Server) Kill() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.end(s.kill)
}

// Restart is Stop and then Start.
func (s *Server) Restart(ctx context.Context) error {
	s.Stop()
	return s.Start(ctx)
}

// CrashRestart is Kill and then Start.
func (s *Server) CrashRestart(ctx context.Context) error {
	s.Kill()
	return s.Start(ctx)
}

func (s *Server) launch() error {
	log, err := os.OpenFile(s.path("log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := s.command(s.program, s.args...)
	cmd.Stdout, cmd.Stderr = log, log
	if err := cmd.Start(); err != nil {
		return err
	}
	exited := make(chan struct{})
	s.process, s.exited = cmd.Process, exited
	err = s.tellJanitor(s.kill, cmd.Process.Pid)
	go func() {
		defer close(exited)
		_ = cmd.Wait() // the log says more than the exit status
		os.Remove(s.janitorFile())
	}()
	return err
}

func (s *Server) tellJanitor(signal syscall.Signal, pid int) error {
	return os.WriteFile(s.janitorFile(), fmt.Appendf(nil, "%d %d\n", signal, pid), 0o600)
}

func (s *Server) janitorFile() string { return s.dir + ".running" }

func (s *Server) awaitReady(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	for {
		err := s.probe(ctx)
		if err == nil {
			return nil
		}
		select {
		case <-s.exited:
			return errors.New("it exited")
		case <-ctx.Done():
			return errors.Join(ctx.Err(), err)
		case <-time.After(20 * time.Millisecond):
		}
	}
}

func (s *Server) probe(ctx context.Context) error {
	if s.Name != pgBouncerName {
		return Ping(ctx, s.Driver, s.DSN)
	}
	// PgBouncer is up even while the server behind it is down.
	conn, err := net.Dial("tcp", s.Addr)
	if err != nil {
		return err
	}
	return conn.Close()
}

// Ping reports whether a server accepts a connection.
func Ping(ctx context.Context, driver, dsn string) error {
	db, err := sql.Open(driver, dsn)
	if err != nil {
		return err
	}
	defer db.Close()
	return db.PingContext(ctx)
}

func (s *Server) end(signal syscall.Signal) {
	if s.process == nil {
		return
	}
	_ = s.process.Signal(signal) // fails only if it has already exited
	select {
	case <-s.exited:
	case <-time.After(stopTimeout):
		_ = s.process.Kill()
		<-s.exited
	}
	s.process = nil
}

// command runs a program apart from the terminal's Ctrl-C, and from the user's
// PGHOST, MYSQL_PWD and the like.
func (s *Server) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Dir = s.dir
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + s.dir, "TMPDIR=" + s.dir, "LC_ALL=C"}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Credential: s.set.owner}
	return cmd
}

// prepare runs a program that sets up the server's data. It lets the program
// finish even if ctx ends: killing initdb would leak its shared memory.
func (s *Server) prepare(ctx context.Context, program string, args ...string) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	var output strings.Builder
	cmd := s.command(program, args...)
	cmd.Stdout, cmd.Stderr = &output, &output
	err := cmd.Start()
	if err == nil {
		defer os.Remove(s.janitorFile())
		err = errors.Join(s.tellJanitor(syscall.SIGKILL, -cmd.Process.Pid), cmd.Wait())
	}
	if err != nil {
		return fmt.Errorf("servers: set up %s: %s: %w\n%s", s.Name, filepath.Base(program), err, &output)
	}
	return ctx.Err()
}

func (s *Server) path(name string) string { return filepath.Join(s.dir, name) }

func (s *Server) write(name, content string) error {
	if err := os.WriteFile(s.path(name), []byte(content), 0o600); err != nil {
		return err
	}
	return s.set.handOver(s.path(name))
}
