//go:build !linux

package main

import (
	"context"
	"errors"
	"os"
	"time"
)

// launch runs argv until it ends or held does.
func launch(held context.Context, argv []string, signals <-chan os.Signal, lossTimeout time.Duration) error {
	f, process, err := startFamily(argv)
	if err != nil {
		return err
	}
	return supervise(held, f, await(process), signals, lossTimeout)
}

// Only Linux has a guard process.
func isGuard() bool        { return false }
func guard([]string) error { return errors.ErrUnsupported }
