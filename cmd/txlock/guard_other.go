//go:build !linux

package main

import (
	"context"
	"errors"
	"os"
	"syscall"
	"time"
)

// launch runs argv until it ends or held does.
func launch(held context.Context, argv []string, signals <-chan os.Signal, lossTimeout time.Duration) error {
	f, process, err := startFamily(argv)
	if err != nil {
		return err
	}
	go func() {
		for sig := range signals {
			f.relay(sig)
		}
	}()
	return supervise(held, f, await(process), lossTimeout)
}

// await reports how process ends. It must be a child that nothing else awaits.
func await(process *os.Process) <-chan syscall.WaitStatus {
	ended := make(chan syscall.WaitStatus, 1)
	go func() {
		state, err := process.Wait()
		if err != nil {
			panic(err)
		}
		ended <- state.Sys().(syscall.WaitStatus)
	}()
	return ended
}

// Only Linux has a guard process.
func isGuard() bool        { return false }
func guard([]string) error { return errors.ErrUnsupported }
