package pgxlock

import (
	"errors"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/internal/adapter"
	"github.com/txlock/txlock/internal/engine"
	"github.com/txlock/txlock/internal/engine/postgres"
	"github.com/txlock/txlock/internal/lock"
	"github.com/txlock/txlock/internal/pgxdriver"
)

// Queue adds one statement to batch that waits for key. The lock lasts until the
// batch's transaction ends, which outside a pgx.Tx is the end of the batch.
//
// Any failure, a bad key or a busy one included, fails the batch before its later
// statements run, and ends the transaction. [txlock.Classify] explains the error.
// A [txlock.Timeout] counts from when the statement starts. An observer or a
// tracer is told only if the batch is closed before this result is read.
//
// Behind Pgpool-II, a plain SELECT later in the batch may be answered by a standby
// unless the batch is in a pgx.Tx.
func Queue(batch *pgx.Batch, key txlock.Key, opts ...txlock.Option) {
	req, dialect, report, refusal := adapter.Core.Plan(key, opts)
	if err := pgxdriver.CheckDialect(dialect); refusal == nil && err != nil {
		refusal = txlock.Classify(err)
	}
	var s lock.Statement
	switch {
	case errors.Is(refusal, txlock.ErrInvalidKey):
		s.SQL = postgres.Raise(lock.InvalidKey)
	case refusal != nil:
		s.SQL = postgres.Raise(lock.Unsupported)
	case req.Blocks():
		s = postgres.Batched(req.On(lock.Postgres), 0)
	default:
		s = postgres.Batched(req.On(lock.Postgres), max(1, lock.Ceil(time.Until(req.Until), time.Millisecond)))
	}
	batch.Queue(s.SQL, s.Args...).Fn = func(results pgx.BatchResults) error {
		_, err := results.Exec()
		if refusal != nil {
			return errors.Join(refusal, txlock.Classify(err))
		}
		if f, _ := engine.Classify(err); f != nil {
			err = f
		}
		return report(err)
	}
}
