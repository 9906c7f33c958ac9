package main

import (
	"context"
	"database/sql"
	"errors"
	"math/rand/v2"
	"time"

	goose "github.com/pressly/goose/v3/lock"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/lease"
)

// A holder runs fn under a lock on one fixed key.
type holder func(ctx context.Context, fn func()) error

func (h holder) idle(ctx context.Context, _ int64) error { return h(ctx, func() {}) }

const (
	longKey = 42
	// sessionPoll is the shortest that goose allows, and leasePoll is txlock's default.
	sessionPoll = time.Second
	leasePoll   = 100 * time.Millisecond
)

func viaDo(db *sql.DB) holder {
	locker := txlock.New(db)
	return func(ctx context.Context, fn func()) error {
		return locker.Do(ctx, txlock.ID(longKey), func(context.Context) error { fn(); return nil })
	}
}

func viaGooseSession(db *sql.DB) holder {
	locker, err := goose.NewPostgresSessionLocker(goose.WithLockID(longKey), goose.WithLockTimeout(uint64(sessionPoll.Seconds()), 60))
	return func(ctx context.Context, fn func()) error {
		if err != nil {
			return err
		}
		conn, err := db.Conn(ctx)
		if err != nil {
			return err
		}
		defer conn.Close()
		if err := locker.SessionLock(ctx, conn); err != nil {
			return err
		}
		fn()
		return locker.SessionUnlock(ctx, conn)
	}
}

func viaLease(db *sql.DB) holder {
	store, key := lease.New(db, lease.RetryEvery(leasePoll)), txlock.ID(longKey)
	return func(ctx context.Context, fn func()) error {
		l, err := store.Lock(ctx, key)
		if err != nil {
			return err
		}
		fn()
		return store.Release(ctx, key, l.Token)
	}
}

func viaGooseTable(db *sql.DB) holder {
	locker, err := goose.NewPostgresTableLocker(goose.WithTableLockID(longKey), goose.WithTableLockTimeout(leasePoll, 600))
	return func(ctx context.Context, fn func()) error {
		if err != nil {
			return err
		}
		if err := locker.Lock(ctx, db); err != nil {
			return err
		}
		fn()
		return locker.Unlock(ctx, db)
	}
}

func do(ctx context.Context, l *lab) error {
	return errors.Join(
		l.race(ctx, "Do beside goose's session lock, loopback", 0.85, viaDo(l.near.plain).idle, viaGooseSession(l.near.plain).idle),
		l.race(ctx, "Do beside goose's session lock, 1 ms link", 0.95, viaDo(l.far.plain).idle, viaGooseSession(l.far.plain).idle))
}

func leases(ctx context.Context, l *lab) error {
	if err := lease.New(l.near.plain).Migrate(ctx); err != nil {
		return err
	}
	return errors.Join(
		l.race(ctx, "lease beside goose's table lock, loopback", 0.95, viaLease(l.near.plain).idle, viaGooseTable(l.near.plain).idle),
		l.race(ctx, "lease beside goose's table lock, 1 ms link", 0.95, viaLease(l.far.plain).idle, viaGooseTable(l.far.plain).idle))
}

func handovers(ctx context.Context, l *lab) error {
	if err := lease.New(l.near.plain).Migrate(ctx); err != nil {
		return err
	}
	db := l.near.plain
	return errors.Join(
		l.compare(ctx, handover(db, viaDo, sessionPoll), handover(db, viaGooseSession, sessionPoll), row{label: "handover, Do beside goose", asTime: true}),
		l.compare(ctx, handover(db, viaLease, leasePoll), handover(db, viaGooseTable, leasePoll), row{label: "handover, lease beside goose", target: 20, asTime: true}))
}

// handover returns a trial of the time from the end of one holder's work to the
// start of a waiting one's. The first ends at a random point of a poll.
func handover(db *sql.DB, via func(*sql.DB) holder, poll time.Duration) trial {
	first, second := via(db), via(db)
	return func(ctx context.Context) ([]float64, error) {
		var released, started time.Time
		waited := make(chan error, 1)
		err := first(ctx, func() {
			go func() { waited <- second(ctx, func() { started = time.Now() }) }()
			time.Sleep(20*time.Millisecond + rand.N(poll))
			released = time.Now()
		})
		if err != nil {
			return nil, err
		}
		err = <-waited
		return []float64{1 / started.Sub(released).Seconds()}, err
	}
}
