package main

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"time"
)

// withstandSignals keeps a signal to the whole process group from ending or
// suspending the guard. It catches them, as the command would inherit ignoring.
func withstandSignals() {
	catch(relayed...)
	// signal.Ignored does not know which job control signals were ignored at the start.
	var ignored uint64
	status, _ := os.ReadFile("/proc/self/status")
	_, mask, _ := strings.Cut(string(status), "\nSigIgn:")
	_, _ = fmt.Sscanf(mask, "%x", &ignored)
	for _, sig := range []syscall.Signal{syscall.SIGTSTP, syscall.SIGTTIN, syscall.SIGTTOU} {
		if ignored>>(sig-1)&1 == 0 {
			catch(sig)
		}
	}
}

// The guard's own copy of a signal matches the holder's if it comes within these.
const (
	copyLead = time.Second
	copyLag  = 100 * time.Millisecond
)

// relay passes the holder's signals to command. One that the guard got as well
// went to their process group, so a command in that group has it already.
func relay(signals <-chan os.Signal, command *os.Process) {
	copies := make(map[os.Signal]chan struct{})
	for _, sig := range relayed {
		offer, caught := make(chan struct{}), catch(sig)
		copies[sig] = offer
		go func() {
			for range caught {
				select {
				case offer <- struct{}{}:
				case <-time.After(copyLead):
				}
			}
		}()
	}
	for sig := range signals {
		select {
		case <-copies[sig]:
			if group, _ := syscall.Getpgid(command.Pid); group == syscall.Getpgrp() {
				continue
			}
		case <-time.After(copyLag):
		}
		_ = command.Signal(sig) // It may have just ended.
	}
}
