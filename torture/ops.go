package main

import (
	"context"
	"database/sql"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/lease"
	"github.com/txlock/txlock/sqlxlock"
)

// A caller is one of a worker's goroutines.
type caller struct {
	*worker

	random *rand.Rand
}

var mix = []kind{
	kindXact, kindXact, kindShared, kindShared, kindAll, kindTransact, kindTransact, kindTransact,
	kindDo, kindDo, kindSession, kindLease, kindLease, kindClaim,
}

func pick[T any](random *rand.Rand, from ...T) T { return from[random.IntN(len(from))] }

func (c caller) step() {
	o := &op{ID: c.Number<<32 | c.count.Add(1), Kind: pick(c.random, mix...)}
	if o.Kind == kindSession && c.Pooled {
		o.Kind = kindDo
	}
	o.Keys = c.random.Perm(advisoryKeys)[:1]
	switch {
	case o.Kind == kindAll, o.Kind == kindTransact && c.random.IntN(3) == 0:
		o.Keys = c.random.Perm(advisoryKeys)[:2+c.random.IntN(2)]
	case o.Kind == kindLease:
		o.Keys[0] = advisoryKeys + c.random.IntN(leaseKeys)
	case o.Kind == kindClaim:
		o.Keys = nil
	}
	ctx, cancel := c.context()
	defer cancel()
	timeout := txlock.Timeout(pick(c.random, 0, time.Millisecond, 20*time.Millisecond, 50*time.Millisecond, 50*time.Millisecond, 100*time.Millisecond))
	if c.random.IntN(50) == 0 {
		timeout = txlock.Forever
	}

	o.Call = now()
	c.send(report{Op: o})
	switch o.Kind {
	case kindXact, kindShared, kindAll:
		o.Outcome = c.xact(ctx, o, timeout)
	case kindTransact:
		o.Outcome = c.transact(ctx, o, timeout)
	case kindDo:
		o.Outcome = certain(c.locker.Do(ctx, o.keys()[0], func(ctx context.Context) error { return c.section(ctx, c.db, o) }, timeout))
	case kindSession:
		o.Outcome = certain(c.session(ctx, o, timeout))
	case kindLease:
		o.Outcome = c.lease(ctx, o, lease.Timeout(timeout))
	case kindClaim:
		o.Outcome = c.claim(ctx, o)
	}
	o.Return = now()
	c.send(report{Op: o})
	if o.Outcome != acknowledged {
		time.Sleep(2 * time.Millisecond) // The server may be down.
	}
}

// context returns one that now and then ends in the middle of the operation.
func (c caller) context() (context.Context, context.CancelFunc) {
	soon := time.Duration(c.random.Int64N(int64(10 * time.Millisecond)))
	switch c.random.IntN(50) {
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

// certain is the outcome of an operation that has nothing to commit.
func certain(err error) outcome {
	if err != nil {
		return refused
	}
	return acknowledged
}

// committed is the outcome of a transaction. It takes the library at its word
// where that says that a commit has certainly failed.
func committed(reachedCommit bool, err error) outcome {
	if err != nil && reachedCommit && !errors.Is(err, txlock.ErrTxAborted) {
		return unknown
	}
	return certain(err)
}

// inTx runs fn in a transaction, as the library's users do.
func (c caller) inTx(ctx context.Context, level sql.IsolationLevel, fn func(*sql.Tx) error) outcome {
	tx, err := c.db.BeginTx(ctx, &sql.TxOptions{Isolation: level})
	if err != nil {
		return refused
	}
	defer tx.Rollback()
	if fn(tx) != nil {
		return refused
	}
	return committed(true, tx.Commit())
}

func (c caller) xact(ctx context.Context, o *op, timeout txlock.Timeout) outcome {
	mode, level := txlock.Exclusive, sql.LevelDefault
	if o.Kind == kindShared {
		// A snapshot would hide a writer from the second read.
		mode, level = txlock.Shared, sql.LevelReadCommitted
	}
	return c.inTx(ctx, level, func(tx *sql.Tx) error {
		if c.Sabotage != noLock {
			if err := txlock.XactLockAll(ctx, tx, o.keys(), mode, timeout); err != nil {
				return err
			}
		}
		err := c.section(ctx, tx, o)
		if err == nil && c.Sabotage == earlyRelease {
			_, err = tx.ExecContext(ctx, "DO RELEASE_ALL_LOCKS()")
		}
		return err
	})
}

func (c caller) transact(ctx context.Context, o *op, timeout txlock.Timeout) outcome {
	level := pick(c.random, sql.LevelDefault, sql.LevelReadCommitted, sql.LevelRepeatableRead, sql.LevelSerializable)
	reachedCommit := false
	err := c.locker.TransactAll(ctx, o.keys(), func(ctx context.Context, tx *sql.Tx) error {
		err := c.section(ctx, tx, o)
		reachedCommit = err == nil
		return err
	}, timeout, txlock.Isolation(level), txlock.Retry(2))
	return committed(reachedCommit, err)
}

func (c caller) session(ctx context.Context, o *op, timeout txlock.Timeout) error {
	s, err := c.locker.Session(ctx)
	if err != nil {
		return err
	}
	defer s.Close()
	key := o.keys()[0]
	if err := s.Lock(ctx, key, timeout); err != nil {
		return err
	}
	if err := c.section(ctx, c.db, o); err != nil {
		return err
	}
	return s.Unlock(ctx, key)
}

// lease writes under Guard, which alone decides the outcome.
func (c caller) lease(ctx context.Context, o *op, timeout lease.Timeout) outcome {
	key, result := o.keys()[0], refused
	write := func(ctx context.Context, l *lease.Lease) error {
		o.Fence, o.Granted = l.Fence, now()
		result = c.inTx(ctx, sql.LevelDefault, func(tx *sql.Tx) error {
			if err := c.leases.Guard(ctx, tx, key, l.Token); err != nil {
				return err
			}
			return c.section(ctx, tx, o)
		})
		return nil
	}
	if c.random.IntN(2) == 0 {
		_ = c.leases.Do(ctx, key, write, timeout)
	} else if l, err := c.leases.Lock(ctx, key, timeout); err == nil {
		_ = write(ctx, l)
		_ = c.leases.Release(context.WithoutCancel(ctx), key, l.Token)
	}
	if c.random.IntN(20) == 0 {
		_, _ = c.leases.Prune(ctx)
	}
	return result
}

func (c caller) claim(ctx context.Context, o *op) outcome {
	reachedCommit := false
	n, err := sqlxlock.Claim(ctx, c.db, nextJobs, func(tx *sqlx.Tx, jobs []int64) error {
		o.Jobs = jobs
		for i, job := range jobs {
			if err := finish(ctx, tx, claim{Op: o.ID, Job: job, Successor: o.ID*batch + int64(i)}); err != nil {
				return err
			}
		}
		reachedCommit = true
		return c.whim()
	})
	if err == nil && n == 0 {
		return refused
	}
	return committed(reachedCommit && !errors.Is(err, errWhim), err)
}

var errWhim = errors.New("the caller changed its mind")

// whim now and then fails a section that has done its writes.
func (c caller) whim() error {
	if c.random.IntN(40) == 0 {
		return errWhim
	}
	return nil
}

type handle interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
	QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row
}

// section is the critical section. It reads each key's counter, and then writes
// that plus one, or reads it again. Only the lock keeps another writer out.
func (c caller) section(ctx context.Context, h handle, o *op) error {
	o.Enter, o.Seen, o.Changed = now(), make([]int64, len(o.Keys)), false
	defer func() { o.Leave = now() }()
	read := c.db.Rebind("SELECT n FROM counters WHERE k = ?")
	for i, k := range o.Keys {
		if err := h.QueryRowContext(ctx, read, k).Scan(&o.Seen[i]); err != nil {
			return err
		}
	}
	if c.random.IntN(1000) == 0 {
		time.Sleep(leaseTTL) // Long enough for heartbeats and renewals.
	}
	for i, k := range o.Keys {
		if !o.Kind.writes() {
			var again int64
			if err := h.QueryRowContext(ctx, read, k).Scan(&again); err != nil {
				return err
			}
			o.Changed = o.Changed || again != o.Seen[i]
			continue
		}
		if _, err := h.ExecContext(ctx, c.db.Rebind("UPDATE counters SET n = ? WHERE k = ?"), o.Seen[i]+1, k); err != nil {
			return err
		}
		if _, err := h.ExecContext(ctx, c.db.Rebind("INSERT INTO journal VALUES (?, ?, ?, ?)"), o.ID, k, o.Seen[i], o.Fence); err != nil {
			return err
		}
	}
	return c.whim()
}
