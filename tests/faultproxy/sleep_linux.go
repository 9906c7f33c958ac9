package faultproxy

import (
	"context"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// sleep uses a timerfd because Go's own timers wake through epoll, which
// counts in whole milliseconds and so can double a delay of one.
func sleep(ctx context.Context, d time.Duration) error {
	fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC)
	if err != nil {
		return err
	}
	timer := os.NewFile(uintptr(fd), "timerfd")
	defer timer.Close()
	if err := unix.TimerfdSettime(fd, 0, &unix.ItimerSpec{Value: unix.NsecToTimespec(int64(d))}, nil); err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { timer.Close() })()
	_, err = timer.Read(make([]byte, 8))
	return err
}
