package main

import (
	"context"
	"database/sql"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/lease"
)

// A caller is one of a worker's goroutines.
type caller struct {
	*worker

	random *rand.Rand
}

var mix = []kind{
	kindXact, kindXact, kindShared, kindShared, kindAll, kindTransact, kindTransact, kindTransact, kindTransact,
	kindQueue, kindQueue, kindQueue, kindDo, kindDo, kindSession, kindTransactLimit, kindDoLimit, kindLease, kindLease, kindClaim,
}

func pick[T any](random *rand.Rand, from ...T) T { return from[random.IntN(len(from))] }

// chooseTimeout returns one that is mostly short, so that a stuck key stops few.
func (c caller) chooseTimeout() txlock.Timeout {
	if c.random.IntN(50) == 0 {
		return txlock.Forever
	}
	return txlock.Timeout(pick(c.random, 0, time.Millisecond, 5*time.Millisecond, 20*time.Millisecond, 50*time.Millisecond, 100*time.Millisecond))
}

// step runs one operation and reports it.
func (c caller) step(k kind, timeout txlock.Timeout) error {
	o := &op{ID: c.Number<<32 | c.count.Add(1), Kind: k, Keys: c.chooseKeys(k)}
	ctx, cancel := c.context()
	defer cancel()

	o.Call = now()
	if k.writes() {
		c.send(report{Op: o})
	}
	err := c.perform(ctx, o, timeout)
	o.Return, o.Outcome = now(), outcomeOf(err)
	c.send(report{Op: o})
	if err != nil {
		time.Sleep(backOff(err))
	}
	return err
}

// backOff is longer after an error that may mean that the server is down.
func backOff(err error) time.Duration {
	if errors.Is(err, txlock.ErrNotAcquired) || errors.Is(err, errWhim) {
		return time.Millisecond
	}
	return 20 * time.Millisecond
}

func (c caller) chooseKeys(k kind) []int {
	switch {
	case k == kindAll, k == kindTransact && c.random.IntN(4) == 0:
		return c.random.Perm(advisoryKeys)[:2+c.random.IntN(2)]
	case k == kindLease:
		return []int{advisoryKeys + c.random.IntN(leaseKeys)}
	case k.limited():
		return []int{counterKeys + c.random.IntN(semaphoreKeys)}
	case k == kindClaim:
		return nil
	}
	return []int{c.random.IntN(advisoryKeys)}
}

func (c caller) perform(ctx context.Context, o *op, timeout txlock.Timeout) error {
	switch o.Kind {
	case kindXact, kindShared, kindAll:
		return c.xact(ctx, o, timeout)
	case kindTransact, kindTransactLimit:
		return c.transact(ctx, o, timeout)
	case kindQueue:
		return c.queue(ctx, o, timeout)
	case kindDo, kindDoLimit:
		return c.client.Do(ctx, o.keys()[0], func(ctx context.Context) error { return c.section(ctx, c.client, o) }, timeout, c.limit(o))
	case kindSession:
		return c.session(ctx, o, timeout)
	case kindLease:
		return c.lease(ctx, o, lease.Timeout(timeout))
	case kindClaim:
		return c.claim(ctx, o)
	}
	panic("no such operation: " + o.Kind)
}

// context returns one that now and then ends in the middle of the operation.
func (c caller) context() (context.Context, context.CancelFunc) {
	soon := time.Duration(c.random.Int64N(int64(10 * time.Millisecond)))
	switch c.random.IntN(100) {
	case 0:
		return context.WithTimeout(context.Background(), soon)
	case 1:
		ctx, cancel := context.WithCancel(context.Background())
		time.AfterFunc(soon, cancel)
		return ctx, cancel
	}
	return context.WithCancel(context.Background())
}

func (o *op) keys() []txlock.Key {
	keys := make([]txlock.Key, len(o.Keys))
	for i, k := range o.Keys {
		keys[i] = txlock.ID(int64(k))
	}
	return keys
}

func (c caller) limit(o *op) txlock.Limit {
	switch {
	case !o.Kind.limited():
		return 1
	case c.Sabotage == extraSlot:
		return txlock.Limit(slots(o.Keys[0]) + 1)
	}
	return txlock.Limit(slots(o.Keys[0]))
}

var errMayHaveCommitted = errors.New("it may have committed")

func outcomeOf(err error) outcome {
	switch {
	case err == nil:
		return acknowledged
	case errors.Is(err, errMayHaveCommitted):
		return unknown
	}
	return refused
}

// ended marks the error of a transaction that may have committed. It takes the
// library at its word where that says that a commit has certainly failed.
func ended(reachedCommit bool, err error) error {
	if err != nil && reachedCommit && !errors.Is(err, txlock.ErrTxAborted) {
		return errors.Join(err, errMayHaveCommitted)
	}
	return err
}

// inTx runs fn in a transaction, as the library's users do.
func (c caller) inTx(ctx context.Context, level sql.IsolationLevel, fn func(transaction) error) error {
	tx, err := c.client.begin(ctx, level)
	if err != nil {
		return err
	}
	defer tx.rollback(ctx)
	if err := fn(tx); err != nil {
		return err
	}
	if err = tx.commit(ctx); err == nil && c.Driver == "postgres" {
		// When ctx ends, lib/pq cancels the wait for a synchronous standby, and
		// reports success for a commit that a promotion can lose.
		err = ctx.Err()
	}
	return ended(true, err)
}

func (c caller) xact(ctx context.Context, o *op, timeout txlock.Timeout) error {
	mode, level := txlock.Exclusive, sql.LevelDefault
	if o.Kind == kindShared {
		// A snapshot would hide a writer from the second read.
		mode, level = txlock.Shared, sql.LevelReadCommitted
	}
	return c.inTx(ctx, level, func(tx transaction) error {
		if c.Sabotage != noLock {
			err := tx.lock(ctx, o.keys(), mode, timeout)
			if errors.Is(err, txlock.ErrNotAcquired) && !errors.Is(err, txlock.ErrTxAborted) {
				// Losing the race must have left the transaction fit for another try.
				err = tx.lock(ctx, o.keys(), mode, timeout)
			}
			if err != nil {
				return err
			}
		}
		err := c.section(ctx, tx, o)
		if err == nil && c.Sabotage == earlyRelease {
			err = tx.exec(ctx, "DO RELEASE_ALL_LOCKS()")
		}
		return err
	})
}

func (c caller) transact(ctx context.Context, o *op, timeout txlock.Timeout) error {
	reachedCommit := false
	work := func(ctx context.Context, tx querier) error {
		err := c.section(ctx, tx, o)
		reachedCommit = err == nil
		return err
	}
	var err error
	if plain, ok := c.client.(sqlClient); ok && c.Sabotage == beginWithLock && o.Kind == kindTransact && len(o.Keys) == 1 {
		err = transactInOneMessage(ctx, plain, o.Keys[0], work)
	} else {
		level := pick(c.random, sql.LevelDefault, sql.LevelDefault, sql.LevelReadCommitted, sql.LevelRepeatableRead, sql.LevelSerializable)
		err = c.client.transact(ctx, o.keys(), work, timeout, c.limit(o), txlock.Isolation(level), txlock.Retry(2))
	}
	return ended(reachedCommit, err)
}

func (c caller) queue(ctx context.Context, o *op, timeout txlock.Timeout) error {
	err := c.client.(pgxClient).queue(ctx, o, timeout)
	return ended(!errors.Is(err, txlock.ErrNotAcquired), err)
}

func (c caller) session(ctx context.Context, o *op, timeout txlock.Timeout) error {
	s, err := c.client.Session(ctx)
	if err != nil {
		return err
	}
	defer s.Close()
	key := o.keys()[0]
	if err := s.Lock(ctx, key, timeout); err != nil {
		return err
	}
	if err := c.section(ctx, c.client, o); err != nil {
		return err
	}
	return s.Unlock(ctx, key)
}

// lease writes under Guard, which alone decides the outcome.
func (c caller) lease(ctx context.Context, o *op, timeout lease.Timeout) error {
	key := o.keys()[0]
	var err, written error
	write := func(ctx context.Context, l *lease.Lease) error {
		o.Fence, o.Granted = l.Fence, now()
		written = c.inTx(ctx, sql.LevelDefault, func(tx transaction) error {
			guarded, err := tx.forGuard()
			if err != nil {
				return err
			}
			if err := c.leases.Guard(ctx, guarded, key, l.Token); err != nil {
				return err
			}
			return c.section(ctx, tx, o)
		})
		return nil
	}
	if c.random.IntN(2) == 0 {
		err = c.leases.Do(ctx, key, write, timeout)
	} else {
		var l *lease.Lease
		if l, err = c.leases.Lock(ctx, key, timeout); err == nil {
			_ = write(ctx, l)
			_ = c.leases.Release(context.WithoutCancel(ctx), key, l.Token)
		}
	}
	if c.random.IntN(20) == 0 {
		_, _ = c.leases.Prune(ctx)
	}
	if o.Granted == 0 {
		return err
	}
	return written
}

var errNoJobs = errors.New("no job was free")

func (c caller) claim(ctx context.Context, o *op) error {
	reachedCommit := false
	n, err := c.client.(claimer).claim(ctx, func(tx querier, jobs []int64) error {
		o.Jobs = jobs
		for i, job := range jobs {
			if err := finish(ctx, tx, claim{Op: o.ID, Job: job, Successor: o.ID*batch + int64(i)}); err != nil {
				return err
			}
		}
		err := c.whim()
		reachedCommit = err == nil
		return err
	})
	if err == nil && n == 0 {
		return errNoJobs
	}
	return ended(reachedCommit, err)
}
