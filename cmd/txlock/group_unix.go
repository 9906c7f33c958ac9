//go:build unix && !linux

package main

import (
	"os"
	"syscall"
)

// group is a command in a process group of its own. On a terminal it stays in
// txlock's group, so that it can read, and then the family is the command alone.
type group struct {
	command *os.Process
	own     bool
}

func startFamily(argv []string) (group, *os.Process, error) {
	terminal, err := os.Open("/dev/tty")
	g := group{own: err != nil}
	if !g.own {
		terminal.Close()
	}
	g.command, err = start(argv, &syscall.SysProcAttr{Setpgid: g.own})
	return g, g.command, err
}

// relay passes a signal to the command, unless the terminal has done so.
func (g group) relay(sig os.Signal) {
	if g.own || !onKeyboard(sig) {
		_ = g.command.Signal(sig) // It may have just ended.
	}
}

func (g group) signal(sig syscall.Signal) bool {
	if g.own {
		return syscall.Kill(-g.command.Pid, sig) == nil
	}
	return g.command.Signal(sig) == nil
}

// onKeyboard reports whether a terminal sends sig, which it does to a whole
// process group. Many programs take a second Ctrl-C as "skip the clean-up".
func onKeyboard(sig os.Signal) bool { return sig == syscall.SIGINT || sig == syscall.SIGQUIT }
