//go:build unix

package main

import (
	"os"
	"syscall"
)

// relayed are the signals that end a wait, or are passed on to the command.
var relayed = []os.Signal{syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM, syscall.SIGUSR1, syscall.SIGUSR2}

// onKeyboard reports whether a terminal sends sig, which it does to a whole
// process group. Many programs take a second Ctrl-C as "skip the clean-up".
func onKeyboard(sig os.Signal) bool { return sig == syscall.SIGINT || sig == syscall.SIGQUIT }
