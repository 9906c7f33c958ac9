package main

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"sync/atomic"
	"syscall"
	"time"
)

// A process is a worker, seen from outside.
type process struct {
	cmd     *exec.Cmd
	in      io.WriteCloser
	drained chan struct{}
	exited  chan struct{}
	reports atomic.Int64
	err     error // of the exit, once exited is closed
}

// spawn starts a worker, and passes each of its reports to record.
func spawn(o orders, record func(report)) (*process, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	text, err := json.Marshal(o)
	if err != nil {
		return nil, err
	}
	p := &process{cmd: exec.Command(self), drained: make(chan struct{}), exited: make(chan struct{})}
	p.cmd.Env = append(os.Environ(), ordersVariable+"="+string(text))
	p.cmd.Stderr = os.Stderr
	// A frozen worker would not notice its input closing.
	p.cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setpgid: true}
	if p.in, err = p.cmd.StdinPipe(); err != nil {
		return nil, err
	}
	out, err := p.cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := p.cmd.Start(); err != nil {
		return nil, err
	}
	go func() {
		defer close(p.exited)
		for reports := json.NewDecoder(out); ; {
			var r report
			if reports.Decode(&r) != nil {
				break
			}
			if r.Drained {
				close(p.drained)
			}
			p.reports.Add(1)
			record(r)
		}
		p.err = p.cmd.Wait()
	}()
	return p, nil
}

// kill is kill -9. It fails if the worker had ended by itself.
func (p *process) kill() error {
	_ = p.cmd.Process.Kill()
	<-p.exited
	if status, _ := p.cmd.ProcessState.Sys().(syscall.WaitStatus); status.Signal() != syscall.SIGKILL {
		return fmt.Errorf("a worker crashed: %v", p.cmd.ProcessState)
	}
	return nil
}

// drain asks the worker to start no more operations.
func (p *process) drain() { _, _ = io.WriteString(p.in, "\n") }

// await waits for drained or exited, and fails if the worker crashes or hangs.
func (p *process) await(event <-chan struct{}) error {
	before := p.reports.Load()
	select {
	case <-event:
	case <-p.exited:
	case <-time.After(patience):
		if p.reports.Load() > before {
			return p.await(event) // It is only slow.
		}
		// The stacks go to standard error.
		_ = p.cmd.Process.Signal(syscall.SIGQUIT)
		<-p.exited
		return fmt.Errorf("a worker hung for %v after the last fault", patience)
	}
	select {
	case <-p.exited:
		if p.err != nil {
			return fmt.Errorf("a worker crashed: %w", p.err)
		}
	default:
	}
	return nil
}
