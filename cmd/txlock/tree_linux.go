package main

import (
	"bytes"
	"errors"
	"os"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// tree is the family of all this process's descendants. It needs no process
// group of its own, so the terminal and job control work as without txlock.
type tree struct {
	command *os.Process
	typed   <-chan os.Signal // the keyboard signals that this process got itself
}

func startTree(argv []string) (tree, <-chan syscall.WaitStatus, error) {
	// Orphans become this process's children, and so stay in the tree.
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		return tree{}, nil, failf(exitCannotRun, "cannot keep track of the command's children: %v", err)
	}
	catch(relayed...) // A signal to the whole process group must not end the guard.
	t := tree{typed: catch(syscall.SIGINT, syscall.SIGQUIT)}
	var err error
	if t.command, err = start(argv, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}); err != nil {
		return tree{}, nil, err
	}
	ended := make(chan syscall.WaitStatus, 1)
	go func() {
		for {
			var status syscall.WaitStatus
			pid, err := syscall.Wait4(-1, &status, 0, nil)
			if pid == t.command.Pid {
				ended <- status
			} else if errors.Is(err, syscall.ECHILD) {
				return
			}
		}
	}()
	return t, ended, nil
}

// echo is how long the guard's own copy of a signal may lag behind the holder's.
const echo = 100 * time.Millisecond

func (t tree) relay(sig os.Signal) {
	if onKeyboard(sig) {
		select {
		case <-t.typed:
			if group, _ := syscall.Getpgid(t.command.Pid); group == syscall.Getpgrp() {
				return
			}
		case <-time.After(echo):
		}
	}
	_ = t.command.Signal(sig) // It may have just ended.
}

func (tree) signal(sig syscall.Signal) (reached bool) {
	children := childrenByParent()
	for queue := children[os.Getpid()]; len(queue) > 0; queue = queue[1:] {
		reached = syscall.Kill(queue[0], sig) == nil || reached
		queue = append(queue, children[queue[0]]...)
		delete(children, queue[0])
	}
	return reached
}

// childrenByParent reads /proc, in which processes come and go meanwhile.
func childrenByParent() map[int][]int {
	children := make(map[int][]int)
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		stat, _ := os.ReadFile("/proc/" + entry.Name() + "/stat")
		// The state and the parent follow the name, which may hold anything.
		if fields := bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:]); len(fields) > 1 {
			parent, _ := strconv.Atoi(string(fields[1]))
			children[parent] = append(children[parent], pid)
		}
	}
	return children
}
