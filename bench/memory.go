package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"runtime"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/txlock/txlock"
)

func nothing(context.Context, *sql.Tx) error { return nil }

func memory(ctx context.Context, l *lab) error {
	var key txlock.Key
	fmt.Printf("  allocations for a key: Name %v, Namespace.ID %v\n",
		testing.AllocsPerRun(1000, func() { key = txlock.Name("nightly-report") }),
		testing.AllocsPerRun(1000, func() { key = txlock.Namespace("account").ID(123456) }))
	locker := txlock.New(l.near.wrapped)
	return errors.Join(distinctKeys(ctx, locker), waiters(ctx, locker, key, 1000), waiters(ctx, locker, key, 10_000))
}

func live() (heap, stacks int64) {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // The first only retires what sync.Pool holds.
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc), int64(stats.StackInuse)
}

func distinctKeys(ctx context.Context, locker *txlock.Locker) error {
	const callers = 4
	done := int64(0)
	for _, mark := range []int64{10_000, 100_000, 1_000_000} {
		var all errgroup.Group
		for i := range int64(callers) {
			all.Go(func() (err error) {
				for n := done + i; n < mark && err == nil; n += callers {
					err = locker.Transact(ctx, txlock.Namespace("account").ID(n), nothing)
				}
				return err
			})
		}
		if err := all.Wait(); err != nil {
			return err
		}
		done = mark
		heap, _ := live()
		fmt.Printf("  heap after Transact on %d distinct keys: %d KiB\n", done, heap>>10)
	}
	return nil
}

// waiters lines n callers up behind one holder, and then lets them through.
func waiters(ctx context.Context, locker *txlock.Locker, key txlock.Key, n int) error {
	var (
		all      errgroup.Group
		cost     int64
		released time.Time
	)
	err := locker.Transact(ctx, key, func(context.Context, *sql.Tx) error {
		heap, stacks := live()
		for range n {
			all.Go(func() error { return locker.Transact(ctx, key, nothing) })
		}
		// The cap refuses a caller only once all the others are in line.
		for {
			err := locker.Transact(ctx, key, nothing, txlock.MaxWaiters(n), txlock.Timeout(time.Millisecond))
			if !errors.Is(err, txlock.ErrNotAcquired) {
				return err
			} else if !errors.Is(err, txlock.ErrTimeout) {
				break
			}
		}
		heapNow, stacksNow := live()
		cost, released = heapNow-heap+stacksNow-stacks, time.Now()
		return nil
	})
	if err = errors.Join(err, all.Wait()); err != nil {
		return err
	}
	fmt.Printf("  each of %d waiters: %d bytes with its goroutine, %v to pass\n", n, cost/int64(n), (time.Since(released) / time.Duration(n)).Round(time.Microsecond))
	return nil
}
