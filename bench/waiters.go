package main

import (
	"context"
	"database/sql"
	"errors"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/lease"
)

// manyWaiters compares the cost of a call among 10,000 with that among 1,000. A
// ratio of 1/1.5 is a cost that is half as high again.
func manyWaiters(ctx context.Context, l *lab) error {
	locker, store := txlock.New(l.near.wrapped), lease.New(l.near.plain, lease.Forever)
	if err := store.Migrate(ctx); err != nil {
		return err
	}
	transact := func(ctx context.Context, id int64) error {
		return locker.Transact(ctx, txlock.ID(id), func(context.Context, *sql.Tx) error { return nil })
	}
	do := func(ctx context.Context, id int64) error {
		return locker.Do(ctx, txlock.ID(id), func(context.Context) error { return nil })
	}
	leased := func(ctx context.Context, id int64) error {
		held, err := store.Lock(ctx, txlock.ID(id))
		if err != nil {
			return err
		}
		return store.Release(ctx, held.Key, held.Token)
	}
	scaling := func(label string, work op, keys int64) error {
		return l.compare(ctx, allAtOnce(work, 10_000, keys), allAtOnce(work, 1000, keys), row{label: "10,000 waiters beside 1,000: " + label, target: 0.667, asTime: true})
	}
	return errors.Join(scaling("Transact", transact, 1), scaling("Do", do, 1), scaling("Do, own keys", do, 10_000), scaling("lease", leased, 1))
}

// allAtOnce returns a trial in which n callers start together, on that many keys.
func allAtOnce(work op, n int, keys int64) trial {
	return func(ctx context.Context) ([]float64, error) {
		var (
			callers errgroup.Group
			gate    sync.WaitGroup
		)
		gate.Add(1)
		for i := range int64(n) {
			callers.Go(func() error {
				gate.Wait()
				return work(ctx, i%keys)
			})
		}
		start := time.Now()
		gate.Done()
		err := callers.Wait()
		return perSecond(n, start), err
	}
}
