//go:build unix

package main

import (
	"os"
	"syscall"
)

// relayed are the signals that end a wait, or are passed on to the command.
var relayed = []os.Signal{syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM, syscall.SIGUSR1, syscall.SIGUSR2}
