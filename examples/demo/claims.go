package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/jmoiron/sqlx"
	"golang.org/x/sync/errgroup"

	"github.com/txlock/txlock/sqlxlock"
)

const jobs = 400

const (
	jobColumns   = `runs integer NOT NULL DEFAULT 0`
	nextJobsSQL  = `SELECT id FROM %s WHERE runs = 0 ORDER BY id LIMIT 5`
	finishJobSQL = `UPDATE %s SET runs = runs + 1 WHERE id = ?`
	ranOnceSQL   = `SELECT count(*) FROM %s WHERE runs = 1`
)

type job struct{ ID int }

func (d demo) showClaims(ctx context.Context) error {
	fmt.Fprintf(d.out, "\n%d workers drain a table of %d jobs with Claim, which skips the rows that others have locked.\n", workers, jobs)
	return d.withTable(ctx, jobColumns, jobs, func(table string) error {
		var done [workers]int
		group, groupCtx := errgroup.WithContext(ctx)
		for worker := range done {
			group.Go(func() (err error) {
				done[worker], err = d.drain(groupCtx, table)
				return err
			})
		}
		if err := group.Wait(); err != nil {
			return err
		}

		var once int
		if err := d.db.GetContext(ctx, &once, fmt.Sprintf(ranOnceSQL, table)); err != nil {
			return err
		}
		fmt.Fprintf(d.out, "  jobs by worker: %v\n  %d of %d ran exactly once\n", done, once, jobs)
		if once != jobs {
			return errors.New("a job was missed or ran twice")
		}
		return nil
	})
}

// drain runs jobs until none is free, and returns how many it ran.
func (d demo) drain(ctx context.Context, table string) (done int, err error) {
	next := sqlxlock.Query{SQL: fmt.Sprintf(nextJobsSQL, table)}
	finish := d.db.Rebind(fmt.Sprintf(finishJobSQL, table))
	for {
		n, err := sqlxlock.Claim(ctx, d.db, next, func(tx *sqlx.Tx, batch []job) error {
			for _, job := range batch {
				work()
				if _, err := tx.ExecContext(ctx, finish, job.ID); err != nil {
					return err
				}
			}
			return nil
		})
		if n == 0 || err != nil {
			return done, err
		}
		done += n
	}
}
