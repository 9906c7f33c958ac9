package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/jmoiron/sqlx"

	"github.com/txlock/txlock/lease"
	"github.com/txlock/txlock/sqlxlock"
)

const (
	advisoryKeys  = 16 // keys 0 to 15
	leaseKeys     = 6  // the keys after those, since leases are a space of their own
	counterKeys   = advisoryKeys + leaseKeys
	semaphoreKeys = 2  // the keys after all that have a counter
	openJobs      = 20 // each finished job queues another
	batch         = 2
)

// slots returns the limit of semaphore k.
func slots(k int) int { return 2 + k - counterKeys }

// No constraint here stands in for a lock: a second writer of one value, or a
// second claim of one job, would be stored.
var schema = []string{
	"CREATE TABLE counters (k int PRIMARY KEY, n bigint NOT NULL)",
	"CREATE TABLE journal (op bigint, k int, seen bigint NOT NULL, fence bigint NOT NULL, PRIMARY KEY (op, k))",
	"CREATE TABLE jobs (id bigint PRIMARY KEY)",
	"CREATE TABLE claims (op bigint, job bigint, successor bigint NOT NULL, PRIMARY KEY (op, job))",
}

// An entry is a committed increment of counter K from Seen.
type entry struct {
	Op, Seen, Fence int64
	K               int
}

// A claim is a committed completion of a job. Successor is the job that it
// queued, or 0.
type claim struct{ Op, Job, Successor int64 }

// tables is what the database holds at the end.
type tables struct {
	counters []int64
	journal  []entry
	claims   []claim
}

func createTables(ctx context.Context, n *node) error {
	statements := schema
	for k := range counterKeys {
		statements = append(statements, fmt.Sprintf("INSERT INTO counters VALUES (%d, 0)", k))
	}
	for id := range openJobs {
		statements = append(statements, fmt.Sprintf("INSERT INTO jobs VALUES (%d)", id+1))
	}
	if err := n.exec(ctx, statements...); err != nil {
		return err
	}
	return lease.New(n.admin.DB).Migrate(ctx)
}

var nextJobs = sqlxlock.Query{SQL: fmt.Sprintf("SELECT id FROM jobs ORDER BY id LIMIT %d", batch)}

// finish completes a claimed job.
func finish(ctx context.Context, tx querier, c claim) error {
	if err := tx.exec(ctx, "DELETE FROM jobs WHERE id = ?", c.Job); err != nil {
		return err
	}
	if err := tx.exec(ctx, "INSERT INTO jobs VALUES (?)", c.Successor); err != nil {
		return err
	}
	return tx.exec(ctx, "INSERT INTO claims VALUES (?, ?, ?)", c.Op, c.Job, c.Successor)
}

// finalOp stands for the operation that would finish a job that is still open.
const finalOp = 0

func readTables(ctx context.Context, db *sqlx.DB) (t tables, err error) {
	var open []int64
	err = errors.Join(
		db.SelectContext(ctx, &open, "SELECT id FROM jobs"),
		db.SelectContext(ctx, &t.counters, "SELECT n FROM counters ORDER BY k"),
		db.SelectContext(ctx, &t.journal, "SELECT op, k, seen, fence FROM journal"),
		db.SelectContext(ctx, &t.claims, "SELECT op, job, successor FROM claims"))
	for _, job := range open {
		t.claims = append(t.claims, claim{Op: finalOp, Job: job})
	}
	return t, err
}
