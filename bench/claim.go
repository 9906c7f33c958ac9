package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jmoiron/sqlx"
	"github.com/vgarvardt/gue/v5"
	"github.com/vgarvardt/gue/v5/adapter/pgxv5"
	"golang.org/x/sync/errgroup"
	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/txlock/txlock/gormlock"
	"github.com/txlock/txlock/sqlxlock"
)

const workers = 8

type job struct {
	ID   int64
	Args []byte
}

func ids(jobs []job) []int64 {
	all := make([]int64, len(jobs))
	for i, j := range jobs {
		all[i] = j.ID
	}
	return all
}

// A taker finishes the next jobs, and returns how many.
type taker func(context.Context) (int, error)

// draining returns a trial in which the workers empty a table that fill has
// just filled.
func draining(backlog int, fill func(context.Context) error, take taker) trial {
	return func(ctx context.Context) ([]float64, error) {
		if err := fill(ctx); err != nil {
			return nil, err
		}
		var (
			all  errgroup.Group
			done atomic.Int64
		)
		start := time.Now()
		for range workers {
			all.Go(func() (err error) {
				for n := 1; n > 0 && err == nil; done.Add(int64(n)) {
					n, err = take(ctx)
				}
				return err
			})
		}
		if err := all.Wait(); err != nil {
			return nil, err
		}
		if done.Load() != int64(backlog) {
			return nil, fmt.Errorf("%d of %d jobs were done", done.Load(), backlog)
		}
		return perSecond(backlog, start), nil
	}
}

func (l *lab) drainJobs(backlog int, take taker) trial {
	return draining(backlog, func(ctx context.Context) error {
		return l.exec(ctx, "TRUNCATE jobs", fmt.Sprintf("INSERT INTO jobs SELECT generate_series(1, %d), '{}'", backlog), "ANALYZE jobs")
	}, take)
}

func claims(ctx context.Context, l *lab) error {
	if err := l.exec(ctx, "CREATE TABLE jobs (id bigint PRIMARY KEY, args bytea NOT NULL)"); err != nil {
		return err
	}
	for _, batch := range []int{1, 50} {
		backlog := 200 + 100*batch
		for _, adapter := range []struct {
			name   string
			takers func(batch int) (ours, byHand taker)
		}{{"sqlx", l.sqlxTakers}, {"GORM", l.gormTakers}} {
			ours, byHand := adapter.takers(batch)
			label := fmt.Sprintf("Claim, batches of %d, %s", batch, adapter.name)
			target := 0.95
			if adapter.name == "GORM" && batch == 1 {
				target = 0.96
			}
			if err := l.compare(ctx, l.drainJobs(backlog, ours), l.drainJobs(backlog, byHand), row{label: label, target: target}); err != nil {
				return err
			}
		}
	}
	return l.besideGue(ctx)
}

var readCommitted = &sql.TxOptions{Isolation: sql.LevelReadCommitted}

func (l *lab) sqlxTakers(batch int) (ours, byHand taker) {
	db := sqlx.NewDb(l.near.plain, l.driver)
	query := fmt.Sprintf("SELECT id, args FROM jobs ORDER BY id LIMIT %d", batch)
	finish := func(ctx context.Context, tx *sqlx.Tx, jobs []job) error {
		_, err := tx.ExecContext(ctx, "DELETE FROM jobs WHERE id = ANY($1)", ids(jobs))
		return err
	}
	ours = func(ctx context.Context) (int, error) {
		return sqlxlock.Claim(ctx, db, sqlxlock.Query{SQL: query}, func(tx *sqlx.Tx, jobs []job) error { return finish(ctx, tx, jobs) })
	}
	locking := query + " FOR UPDATE SKIP LOCKED"
	byHand = func(ctx context.Context) (int, error) {
		tx, err := db.BeginTxx(ctx, readCommitted)
		if err != nil {
			return 0, err
		}
		defer tx.Rollback()
		var jobs []job
		if err := tx.SelectContext(ctx, &jobs, locking); err != nil || len(jobs) == 0 {
			return 0, err
		}
		return len(jobs), errors.Join(finish(ctx, tx, jobs), tx.Commit())
	}
	return ours, byHand
}

func (l *lab) gormTakers(batch int) (ours, byHand taker) {
	finish := func(tx *gorm.DB, jobs []job) error { return tx.Delete(&job{}, ids(jobs)).Error }
	ours = func(ctx context.Context) (int, error) {
		return gormlock.Claim(l.gorm.WithContext(ctx).Order("id"), batch, finish)
	}
	byHand = func(ctx context.Context) (int, error) {
		var jobs []job
		err := l.gorm.WithContext(ctx).Transaction(func(tx *gorm.DB) error {
			err := tx.Clauses(clause.Locking{Strength: "UPDATE", Options: "SKIP LOCKED"}).Order("id").Limit(batch).Find(&jobs).Error
			if err != nil || len(jobs) == 0 {
				return err
			}
			return finish(tx, jobs)
		}, readCommitted)
		return len(jobs), err
	}
	return ours, byHand
}

// gueSchema has the columns and the index that gue documents.
var gueSchema = []string{
	"CREATE TABLE gue_jobs (job_id text PRIMARY KEY, queue text NOT NULL, job_type text NOT NULL, args bytea NOT NULL, priority smallint NOT NULL, " +
		"error_count int NOT NULL DEFAULT 0, last_error text, run_at timestamptz NOT NULL, created_at timestamptz NOT NULL, updated_at timestamptz NOT NULL)",
	"CREATE INDEX ON gue_jobs (queue, run_at, priority)",
}

// besideGue drives gue's client directly, without its workers' polling.
func (l *lab) besideGue(ctx context.Context) error {
	if err := l.exec(ctx, gueSchema...); err != nil {
		return err
	}
	config, err := pgxpool.ParseConfig(l.dsn)
	if err != nil {
		return err
	}
	config.MaxConns = poolSize
	pool, err := pgxpool.NewWithConfig(ctx, config)
	if err != nil {
		return err
	}
	defer pool.Close()
	client, err := gue.NewClient(pgxv5.NewConnPool(pool))
	if err != nil {
		return err
	}
	for _, c := range []struct{ batch, backlog int }{{1, 300}, {1, 3000}, {50, 3000}} {
		ours, _ := l.sqlxTakers(c.batch)
		label := fmt.Sprintf("Claim of %d beside gue, backlog of %d", c.batch, c.backlog)
		if err := l.compare(ctx, l.drainJobs(c.backlog, ours), l.drainGue(c.backlog, client), row{label: label, target: 1}); err != nil {
			return err
		}
	}
	return nil
}

func (l *lab) drainGue(backlog int, client *gue.Client) trial {
	return draining(backlog, func(ctx context.Context) error {
		jobs := make([]*gue.Job, backlog)
		for i := range jobs {
			jobs[i] = &gue.Job{Type: "bench", Args: []byte("{}")}
		}
		return errors.Join(l.exec(ctx, "TRUNCATE gue_jobs"), client.EnqueueBatch(ctx, jobs), l.exec(ctx, "ANALYZE gue_jobs"))
	}, func(ctx context.Context) (int, error) {
		j, err := client.LockJob(ctx, "")
		if j == nil {
			return 0, err
		}
		return 1, errors.Join(j.Delete(ctx), j.Done(ctx))
	})
}
