package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// The guard is a second txlock process, between the lock's holder and the
// command. It stops the command's family when the holder cannot: the kernel's
// parent-death signal would reach the command but none of its children.
//
// Its arguments are a pipe's descriptor, the loss timeout and the command. Each
// byte on the pipe is a signal to relay, or one of the orders below.
const (
	// Were "txlock" in the name, pkill -f txlock would signal both processes, which
	// relay takes for a signal to the group.
	guardName = "lock-guard"

	orderCarryOn = 0
	orderStop    = 255
)

// launch runs argv under a guard, until it ends or held does.
func launch(held context.Context, argv []string, signals <-chan os.Signal, lossTimeout time.Duration) error {
	tree, err := newTree()
	if err != nil {
		return err
	}
	process, orders, err := startGuard(argv, lossTimeout)
	if err != nil {
		return failf(exitCannotRun, "cannot start the process that guards the command: %v", err)
	}
	defer orders.Close()
	pulse := time.NewTicker(lossTimeout / 8)
	defer pulse.Stop()
	ended, lost := reap(process), held.Done()
	for {
		var order byte = orderCarryOn
		select {
		case status := <-ended:
			if status.Signaled() { // The guard died, and left the family to this process.
				kill(tree)
			}
			return outcomeOf(status)
		case <-lost:
			order, lost = orderStop, nil
		case sig := <-signals:
			order = byte(sig.(syscall.Signal))
		case <-pulse.C:
		}
		_, _ = orders.Write([]byte{order}) // It fails only once the guard has ended.
	}
}

func startGuard(argv []string, lossTimeout time.Duration) (*os.Process, *os.File, error) {
	r, w, err := os.Pipe()
	if err != nil {
		return nil, nil, err
	}
	defer r.Close()
	// Inheriting the pipe where it is leaves the user's descriptor 3 alone.
	if _, err := unix.FcntlInt(r.Fd(), unix.F_SETFD, 0); err != nil {
		return nil, nil, errors.Join(err, w.Close())
	}
	process, err := os.StartProcess("/proc/self/exe", append([]string{guardName, fmt.Sprint(r.Fd()), lossTimeout.String()}, argv...),
		&os.ProcAttr{Files: []*os.File{os.Stdin, os.Stdout, os.Stderr}})
	if err != nil {
		return nil, nil, errors.Join(err, w.Close())
	}
	return process, w, nil
}

func isGuard() bool { return len(os.Args) > 3 && os.Args[0] == guardName }

var errHolderSilent = failure{exitLost, "txlock was suspended or starved, so its lock may have lapsed; the command was stopped"}

func guard(args []string) error {
	fd, fdErr := strconv.Atoi(args[0])
	lossTimeout, timeoutErr := time.ParseDuration(args[1])
	if err := errors.Join(fdErr, timeoutErr); err != nil {
		return err
	}
	syscall.CloseOnExec(fd)
	// A crash must end in a signal, as exit code 2 would pass for the command's.
	debug.SetTraceback("crash")
	tree, err := newTree()
	if err != nil {
		return err
	}
	withstandSignals()
	// The parent-death signal comes when the thread that forked ends.
	runtime.LockOSThread()
	command, err := start(args[2:], &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL})
	if err != nil {
		return err
	}
	// While it is caught, a write from the background under "stty tostop" would spin.
	signal.Ignore(syscall.SIGTTOU)
	held, lose := context.WithCancelCause(context.Background())
	defer lose(nil)
	silence := time.AfterFunc(lossTimeout, func() { lose(errHolderSilent) })
	signals := make(chan os.Signal, 16)
	go relay(signals, command)
	go func() {
		orders, order := os.NewFile(uintptr(fd), "orders"), []byte{0}
		for {
			if _, err := orders.Read(order); err != nil {
				// The holder is dead and its lock free, so there is no time for grace.
				kill(tree)
				return
			}
			silence.Reset(lossTimeout)
			switch order[0] {
			case orderCarryOn:
			case orderStop:
				lose(nil)
			default:
				select {
				case signals <- syscall.Signal(order[0]):
				default: // A flood of signals must not hold up an order.
				}
			}
		}
	}()
	outcome := supervise(held, tree, reap(command), lossTimeout)
	if errors.Is(context.Cause(held), errHolderSilent) {
		return errHolderSilent
	}
	return outcome
}
