package main

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/pgxlock"
)

func (l *lab) pgxPool(ctx context.Context, dsn string) (*pgxpool.Pool, error) {
	config, err := pgxpool.ParseConfig(dsn)
	if err != nil {
		return nil, err
	}
	config.MaxConns = poolSize
	return pgxpool.NewWithConfig(ctx, config)
}

// inPgxTx is begin, lock, work and commit.
func (l *lab) inPgxTx(pool *pgxpool.Pool, byHand bool) op {
	return func(ctx context.Context, id int64) error {
		return pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) (err error) {
			if byHand {
				_, err = tx.Exec(ctx, l.lockSQL, id)
			} else {
				err = pgxlock.XactLock(ctx, tx, txlock.ID(id))
			}
			if err == nil {
				_, err = tx.Exec(ctx, l.updateSQL, id)
			}
			return err
		})
	}
}

func (l *lab) viaPgxTransact(pool *pgxpool.Pool) op {
	locker := pgxlock.New(pool)
	return func(ctx context.Context, id int64) error {
		return locker.Transact(ctx, txlock.ID(id), func(ctx context.Context, tx pgx.Tx) error {
			_, err := tx.Exec(ctx, l.updateSQL, id)
			return err
		})
	}
}

func (l *lab) viaQueue(pool *pgxpool.Pool) op {
	return func(ctx context.Context, id int64) error {
		var batch pgx.Batch
		pgxlock.Queue(&batch, txlock.ID(id))
		batch.Queue(l.updateSQL, id)
		return pool.SendBatch(ctx, &batch).Close()
	}
}

func (l *lab) batchByHand(pool *pgxpool.Pool) op {
	return func(ctx context.Context, id int64) error {
		var batch pgx.Batch
		batch.Queue(l.lockSQL, id)
		batch.Queue(l.updateSQL, id)
		return pool.SendBatch(ctx, &batch).Close()
	}
}

// onOneKey returns a trial in which 8 callers repeat work on key 0.
func onOneKey(work op) trial {
	return func(ctx context.Context) ([]float64, error) {
		var (
			callers errgroup.Group
			done    atomic.Int64
		)
		start := time.Now()
		for range 8 {
			callers.Go(func() (err error) {
				for ; err == nil && time.Since(start) < 300*time.Millisecond; done.Add(1) {
					err = work(ctx, 0)
				}
				return err
			})
		}
		err := callers.Wait()
		return perSecond(int(done.Load()), start), err
	}
}

func nativePgx(ctx context.Context, l *lab) error {
	near, err := l.pgxPool(ctx, l.dsn)
	if err != nil {
		return err
	}
	defer near.Close()
	far, err := l.pgxPool(ctx, l.farDSN)
	if err != nil {
		return err
	}
	defer far.Close()
	return errors.Join(
		l.race(ctx, "XactLock, pgx", 0.97, l.inPgxTx(near, false), l.inPgxTx(near, true)),
		l.race(ctx, "Transact, pgx, 1 ms link", 1.27, l.viaPgxTransact(far), l.inPgxTx(far, true)),
		l.race(ctx, "Transact, pgx, loopback", 1.05, l.viaPgxTransact(near), l.inPgxTx(near, true)),
		l.race(ctx, "Queue, 1 ms link", 3.7, l.viaQueue(far), l.inPgxTx(far, true)),
		l.race(ctx, "a batch with a bare lock, 1 ms link", 0, l.batchByHand(far), l.inPgxTx(far, true)),
		l.compare(ctx, onOneKey(l.viaQueue(far)), onOneKey(l.inPgxTx(far, true)), row{label: "Queue, 8 callers on one key, 1 ms link", target: 10}))
}
