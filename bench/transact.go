package main

import (
	"context"
	"database/sql"
	"errors"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/txlock/txlock"
)

func viaTransact(locker *txlock.Locker, work step) op {
	return func(ctx context.Context, id int64) error {
		return locker.Transact(ctx, txlock.ID(id), func(ctx context.Context, tx *sql.Tx) error { return work(ctx, tx, id) })
	}
}

// onPostgres returns the target, which is set only there.
func (l *lab) onPostgres(target float64) float64 {
	if l.engine != postgres {
		return 0
	}
	return target
}

func transact(ctx context.Context, l *lab) error {
	far, near := txlock.New(l.far.wrapped), txlock.New(l.near.wrapped)
	var err error
	if l.engine != postgres {
		err = errors.Join(
			l.race(ctx, "Transact with Direct, 1 ms link", 1.5, viaTransact(txlock.New(l.far.wrapped, txlock.Direct), l.update), l.byHand(l.far.plain, l.update)),
			l.race(ctx, "Transact with Direct, loopback", 0, viaTransact(txlock.New(l.near.wrapped, txlock.Direct), l.update), l.byHand(l.near.plain, l.update)))
	}
	return errors.Join(err,
		l.race(ctx, "Transact, 1 ms link", l.onPostgres(1.25), viaTransact(far, l.update), l.byHand(l.far.plain, l.update)),
		l.race(ctx, "no lock at all, 1 ms link", 0, inTx(l.far.plain, l.update), l.byHand(l.far.plain, l.update)),
		l.race(ctx, "Transact, loopback", l.onPostgres(0.98), viaTransact(near, l.update), l.byHand(l.near.plain, l.update)))
}

const (
	hotCallers   = 64
	otherCallers = 4
	hotHold      = 2 * time.Millisecond
)

func hotKey(ctx context.Context, l *lab) error {
	hold := func(ctx context.Context, tx *sql.Tx, id int64) error {
		time.Sleep(hotHold)
		return l.update(ctx, tx, id)
	}
	locker := txlock.New(l.near.wrapped)
	hot, other, hotByHand := viaTransact(locker, hold), viaTransact(locker, l.update), l.byHand(l.near.plain, hold)
	err := l.compare(ctx, crowd(hot, other), crowd(hotByHand, l.byHand(l.near.plain, l.update)),
		row{label: "other keys beside a hot key", target: l.onPostgres(200)},
		row{label: "the hot key itself", target: l.onPostgres(0.95)})
	if err != nil || l.engine != postgres {
		return err
	}
	// Each half alone shows what the two cost each other by sharing the processors.
	return errors.Join(
		l.compare(ctx, crowd(hot, other), crowd(nil, other), row{label: "other keys, with a hot key and without"}),
		l.compare(ctx, crowd(hot, nil), crowd(hotByHand, nil), row{label: "the hot key with no other keys"}))
}

// crowd returns a trial in which many callers want key 0, and a few want others.
// Its rates are the others' and the hot key's, without that of an op that is nil.
func crowd(hot, other op) trial {
	return func(ctx context.Context) ([]float64, error) {
		var (
			callers     errgroup.Group
			stop        atomic.Bool
			hots, colds atomic.Int64
		)
		repeat := func(work op, done *atomic.Int64, id func(n int64) int64) {
			callers.Go(func() (err error) {
				for n := int64(0); work != nil && err == nil && !stop.Load(); n++ {
					err = work(ctx, id(n))
					done.Add(1)
				}
				return err
			})
		}
		for range hotCallers {
			repeat(hot, &hots, func(int64) int64 { return 0 })
		}
		for i := range int64(otherCallers) {
			repeat(other, &colds, func(n int64) int64 { return 1 + i + n%200*otherCallers })
		}
		time.Sleep(200 * time.Millisecond) // The queues have to form.
		hots.Store(0)
		colds.Store(0)
		start := time.Now()
		time.Sleep(1500 * time.Millisecond)
		var rates []float64
		if other != nil {
			rates = perSecond(int(colds.Load()), start)
		}
		if hot != nil {
			rates = append(rates, perSecond(int(hots.Load()), start)...)
		}
		stop.Store(true)
		return rates, callers.Wait()
	}
}
