package main

import (
	"os"
	"os/exec"
	"strconv"
	"syscall"
)

// relayed are the console's events, which end a wait.
var relayed = []os.Signal{os.Interrupt, syscall.SIGTERM}

// tree is a command and the descendants that taskkill finds.
type tree struct{ command *os.Process }

func startFamily(argv []string) (tree, *os.Process, error) {
	command, err := start(argv, nil)
	return tree{command}, command, err
}

// relay has nothing to do: the console sends its events to the command too.
func (tree) relay(os.Signal) {}

// signal ends the tree at once, as Windows has no gentler way.
func (t tree) signal(sig syscall.Signal) bool {
	if sig == syscall.SIGKILL {
		_ = exec.Command("taskkill", "/T", "/F", "/PID", strconv.Itoa(t.command.Pid)).Run() // It may have just ended.
		_ = t.command.Kill()
	}
	return false
}
