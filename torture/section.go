package main

import (
	"context"
	"errors"
	"time"
)

const (
	readSQL    = "SELECT n FROM counters WHERE k = ?"
	writeSQL   = "UPDATE counters SET n = ? WHERE k = ?"
	journalSQL = "INSERT INTO journal VALUES (?, ?, ?, ?)"
)

// section is the critical section. It reads each key's counter, and then writes
// that plus one, or reads it again. Only the lock keeps another writer out.
func (c caller) section(ctx context.Context, q querier, o *op) (err error) {
	o.Enter, o.Changed = now(), false
	defer func() { o.Leave = now() }()
	if o.Kind.limited() {
		return c.occupy(ctx, q, o)
	}
	read := readSQL
	if c.PrimaryReadSQL != "" && (o.Kind == kindDo || o.Kind == kindSession) {
		read = c.PrimaryReadSQL
	}
	o.Seen = make([]int64, len(o.Keys))
	for i, k := range o.Keys {
		if o.Seen[i], err = q.number(ctx, read, k); err != nil {
			return err
		}
	}
	c.linger()
	for i, k := range o.Keys {
		if !o.Kind.writes() {
			again, err := q.number(ctx, read, k)
			if err != nil {
				return err
			}
			o.Changed = o.Changed || again != o.Seen[i]
			continue
		}
		if err := q.exec(ctx, writeSQL, o.Seen[i]+1, k); err != nil {
			return err
		}
		if err := q.exec(ctx, journalSQL, o.ID, k, o.Seen[i], o.Fence); err != nil {
			return err
		}
	}
	return c.whim()
}

// occupy is the section of a semaphore, which has no counter. It stays long enough
// for the slots to fill, which SQLite's single one always is.
func (c caller) occupy(ctx context.Context, q querier, o *op) error {
	if !c.OneLock {
		time.Sleep(time.Duration(c.random.Int64N(int64(20 * time.Millisecond))))
	}
	c.linger()
	if o.Kind.writes() {
		if err := q.exec(ctx, journalSQL, o.ID, o.Keys[0], 0, 0); err != nil {
			return err
		}
	}
	return c.whim()
}

// linger now and then holds the lock long enough for heartbeats and renewals.
func (c caller) linger() {
	odds := 1000
	if c.OneLock {
		odds = 20_000 // It stops everybody there.
	}
	if c.random.IntN(odds) == 0 {
		time.Sleep(leaseTTL)
	}
}

var errWhim = errors.New("the caller changed its mind")

// whim now and then fails a section that has done its writes.
func (c caller) whim() error {
	if c.random.IntN(40) == 0 {
		return errWhim
	}
	return nil
}
