package main

import (
	"context"
	"errors"

	"github.com/txlock/txlock"
)

// dismiss ends the workers, and checks that they leave no lock or transaction
// in their open pools, and then no connection.
func (r *run) dismiss(ctx context.Context) error {
	for _, s := range r.seats {
		s.worker.drain()
	}
	for _, s := range r.seats {
		if err := s.worker.await(s.worker.drained); err != nil {
			return err
		}
	}
	if err := r.expectNoLocks(ctx); err != nil {
		return err
	}
	for _, s := range r.seats {
		_ = s.worker.in.Close()
		if err := s.worker.await(s.worker.exited); err != nil {
			return err
		}
	}
	if r.engine.embedded() {
		return nil
	}
	// The pooler's own connections are no leak.
	if r.pgBouncer != nil {
		if err := r.pgBouncer.Restart(ctx); err != nil {
			return err
		}
	}
	return r.expectNone("connections", func() (int, error) {
		ids, err := r.sessions(ctx)
		return len(ids), err
	})
}

func (r *run) expectNoLocks(ctx context.Context) error {
	if r.engine.embedded() {
		return r.expectNone("write locks", func() (int, error) {
			err := r.primary.exec(ctx, "BEGIN IMMEDIATE; ROLLBACK")
			if errors.Is(txlock.Classify(err), txlock.ErrNotAcquired) {
				return 1, nil
			}
			return 0, err
		})
	}
	for what, query := range map[string]string{"advisory locks": r.engine.locksSQL, "open transactions": r.engine.openTxSQL} {
		err := r.expectNone(what, func() (n int, err error) {
			err = r.primary.admin.GetContext(ctx, &n, query)
			return n, err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// expectNone gives the server time to notice its dead clients.
func (r *run) expectNone(what string, count func() (int, error)) (err error) {
	var n int
	if !eventually(r.plan.settle, func() bool { n, err = count(); return n == 0 || err != nil }) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.result.violate(leftover, "%d %s are left in the database", n, what)
	}
	return err
}

func (r *run) sessions(ctx context.Context) ([]int64, error) {
	var ids []int64
	err := r.primary.admin.SelectContext(ctx, &ids, r.engine.sessionsSQL)
	return ids, err
}
