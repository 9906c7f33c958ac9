package main

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"time"
)

// poll is how often a command that is being stopped is checked for survivors.
const poll = 10 * time.Millisecond

// catch subscribes to signals. It leaves SIGHUP and SIGINT alone if they were
// ignored at the start, as under nohup, so that the command inherits that. For
// the other relayed signals Go's runtime has put its own handler in place.
func catch(signals ...os.Signal) <-chan os.Signal {
	caught := make(chan os.Signal, 16)
	for _, sig := range signals {
		if !signal.Ignored(sig) {
			signal.Notify(caught, sig)
		}
	}
	return caught
}

func endedBy(sig os.Signal) error {
	n, _ := sig.(syscall.Signal)
	return failure{code: exitSignal + int(n)}
}

// outcomeOf returns nil for success, or else a failure with the shell's code.
func outcomeOf(status syscall.WaitStatus) error {
	switch {
	case status.Signaled():
		return endedBy(status.Signal())
	case status.ExitStatus() != 0:
		return failure{code: status.ExitStatus()}
	}
	return nil
}

// locate finds a program as a shell would, also through a "." in PATH.
func locate(name string) (string, error) {
	path, err := exec.LookPath(name)
	switch {
	case err == nil || errors.Is(err, exec.ErrDot):
		return path, nil
	case errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist):
		return "", failf(exitNotFound, "%s: command not found", quote(name))
	}
	return "", cannotRun(name, err)
}

func cannotRun(name string, err error) error {
	switch {
	case errors.Is(err, syscall.ENOENT):
		return failf(exitNotFound, "%s: its interpreter was not found; check its #! line, which must not end in CRLF", quote(name))
	case errors.Is(err, syscall.ENOEXEC):
		return failf(exitCannotRun, "%s is not a program for this machine; a script needs a #! line", quote(name))
	}
	return failf(exitCannotRun, "cannot run %s: %v", quote(name), errors.Unwrap(err))
}

// start runs argv on this process's own input and output.
func start(argv []string, attributes *syscall.SysProcAttr) (*os.Process, error) {
	path, err := locate(argv[0])
	if err != nil {
		return nil, err
	}
	process, err := os.StartProcess(path, argv, &os.ProcAttr{Files: []*os.File{os.Stdin, os.Stdout, os.Stderr}, Sys: attributes})
	if err != nil {
		return nil, cannotRun(argv[0], err)
	}
	return process, nil
}

// A family is a running command with those of its descendants that the
// platform can find.
type family interface {
	// signal sends sig to every member, and reports whether it reached any.
	// Signal 0 only checks.
	signal(sig syscall.Signal) bool
}

// supervise returns the command's outcome, and stops its family when held ends.
// The server frees a silent holder's lock a loss timeout after that.
func supervise(held context.Context, f family, ended <-chan syscall.WaitStatus, lossTimeout time.Duration) error {
	select {
	case <-held.Done():
		stop(f, lossTimeout/2)
		return failure{code: exitLost}
	case status := <-ended:
		// A shell that dies of a signal leaves its current step running.
		if status.Signaled() {
			stop(f, lossTimeout/2)
		}
		return outcomeOf(status)
	}
}

func stop(f family, grace time.Duration) {
	deadline := time.Now().Add(grace)
	for alive := f.signal(syscall.SIGTERM); alive && time.Now().Before(deadline); alive = f.signal(0) {
		time.Sleep(poll)
	}
	kill(f)
}

// kill repeats itself, as a member may have forked meanwhile.
func kill(f family) {
	for f.signal(syscall.SIGKILL) {
		time.Sleep(poll)
	}
}
