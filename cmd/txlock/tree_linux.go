package main

import (
	"bytes"
	"errors"
	"os"
	"slices"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
)

// tree is the family of all this process's descendants. It needs no process
// group of its own, so the terminal and job control work as without txlock.
type tree struct {
	strangers []int // children that came with this process, as a shell's >(logger) does
}

// newTree has orphans become this process's children, and so stay in the tree.
func newTree() (tree, error) {
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		return tree{}, failf(exitCannotRun, "cannot keep track of the command's children: %v", err)
	}
	return tree{childrenByParent()[os.Getpid()]}, nil
}

// reap reports how child ends. It awaits all others too, as a zombie would pass
// for a survivor.
func reap(child *os.Process) <-chan syscall.WaitStatus {
	ended := make(chan syscall.WaitStatus, 1)
	go func() {
		for {
			var status syscall.WaitStatus
			pid, err := syscall.Wait4(-1, &status, 0, nil)
			if pid == child.Pid {
				ended <- status
			} else if errors.Is(err, syscall.ECHILD) {
				return
			}
		}
	}()
	return ended
}

func (t tree) signal(sig syscall.Signal) (reached bool) {
	children := childrenByParent()
	queue := slices.DeleteFunc(children[os.Getpid()], func(pid int) bool { return slices.Contains(t.strangers, pid) })
	for ; len(queue) > 0; queue = queue[1:] {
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
