package pgxlock_test

import (
	"context"
	"database/sql"
	"errors"
	"math"
	"strconv"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/pgxlock"
	"github.com/txlock/txlock/tests/testdb"
)

type batcher interface {
	SendBatch(context.Context, *pgx.Batch) pgx.BatchResults
}

func locked(key txlock.Key, statement string, opts ...txlock.Option) *pgx.Batch {
	batch := new(pgx.Batch)
	pgxlock.Queue(batch, key, opts...)
	batch.Queue(statement)
	return batch
}

func TestQueuedLockExcludesOtherBatches(t *testing.T) {
	// This repeats numbers unless each statement starts after the last has committed.
	const insertNext = "INSERT INTO counter SELECT max(n) + 1 FROM counter, pg_sleep(0.001)"
	inEveryMode(t, func(t *testing.T, f fixture) {
		highest := func(batch func(worker int) *pgx.Batch) int {
			f.witness.Exec("TRUNCATE counter", "INSERT INTO counter VALUES (0)")
			var group errgroup.Group
			for worker := range 20 {
				group.Go(func() error { return f.pool.SendBatch(t.Context(), batch(worker)).Close() })
			}
			require.NoError(t, group.Wait())
			return f.witness.Int("SELECT max(n) FROM counter")
		}
		require.Equal(t, 20, highest(func(worker int) *pgx.Batch {
			return locked(key, insertNext, [...]txlock.Timeout{txlock.Forever, txlock.Timeout(time.Minute)}[worker%2])
		}))
		testdb.Await(t, "batches with keys of their own repeat a number", func() bool {
			return highest(func(worker int) *pgx.Batch { return locked(txlock.ID(int64(worker)), insertNext) }) < 20
		})
		require.Zero(t, f.witness.Advisory())
	})
}

func TestQueuedReadSeesTheLastHoldersWrite(t *testing.T) {
	inEveryMode(t, func(t *testing.T, f fixture) {
		n, batch, result := 0, new(pgx.Batch), make(chan error)
		pgxlock.Queue(batch, key)
		batch.Queue(readCounter).QueryRow(func(row pgx.Row) error { return row.Scan(&n) })
		want := 1 + int(time.Now().UnixMicro()%1e9) // A lagging standby has another.
		f.witness.Exec("UPDATE counter SET n = " + strconv.Itoa(want-1))
		commit := f.hold(t, addOne)
		// Outside a transaction block Pgpool-II sends each read to the standby.
		var to batcher = f.pool
		if f.d.Balanced {
			to = f.begin(t, "")
		}
		go func() { result <- to.SendBatch(t.Context(), batch).Close() }()
		f.witness.AwaitWaiters(1)
		commit()
		require.NoError(t, <-result)
		require.Equal(t, want, n)
	})
}

func TestQueuedFailureStopsTheLaterStatements(t *testing.T) {
	// A rollback does not undo nextval, so the sequence shows whether it ran at all.
	const later = "SELECT nextval('ran')"
	inEveryMode(t, func(t *testing.T, f fixture) {
		ctx := t.Context()
		f.witness.Exec("CREATE SEQUENCE IF NOT EXISTS ran")
		defer f.hold(t)()
		for name, c := range map[string]struct {
			key   txlock.Key
			opt   txlock.Option
			level pgx.TxIsoLevel
			want  error
		}{
			"busy":       {key, txlock.NoWait, "", txlock.ErrNotAcquired},
			"no time":    {key, txlock.Timeout(-1), "", txlock.ErrNotAcquired},
			"timeout":    {key, txlock.Timeout(time.Microsecond), "", txlock.ErrTimeout},
			"zero key":   {txlock.Key{}, txlock.Forever, "", txlock.ErrInvalidKey},
			"empty name": {txlock.Name(""), txlock.Forever, "", txlock.ErrInvalidKey},
			"dialect":    {txlock.ID(1), txlock.MySQL, "", errors.ErrUnsupported},
			"snapshot":   {txlock.ID(1), txlock.Forever, pgx.RepeatableRead, txlock.ErrStaleSnapshot},
		} {
			check := func(err error) {
				t.Helper()
				require.ErrorIs(t, txlock.Classify(err), c.want, name)
				require.ErrorIs(t, txlock.Classify(err), txlock.ErrTxAborted, name)
				require.Equal(t, name == "timeout", errors.Is(txlock.Classify(err), txlock.ErrTimeout), name)
			}
			send := func(to batcher) error { return to.SendBatch(ctx, locked(c.key, later, c.opt)).Close() }
			if c.level == "" {
				check(send(f.pool))
			}
			tx := f.begin(t, c.level)
			check(send(tx))
			require.ErrorIs(t, tx.Commit(ctx), pgx.ErrTxCommitRollback, name)

			// The caller may also read the results one by one.
			tx = f.begin(t, c.level)
			results := tx.SendBatch(ctx, locked(c.key, later, c.opt))
			_, err := results.Exec()
			check(err)
			check(results.Close())
			require.NoError(t, tx.Rollback(ctx))
			require.Zero(t, f.witness.Int("SELECT is_called::int FROM ran"), name)
		}
	})
}

func TestQueuedLockLastsAsLongAsTheTransactionAndKeepsItsSettings(t *testing.T) {
	keys := []txlock.Key{key, txlock.ID(math.MinInt64), txlock.Pair(math.MinInt32, -1)}
	inEveryMode(t, func(t *testing.T, f fixture) {
		ctx := t.Context()
		for _, opts := range [][]txlock.Option{nil, {txlock.NoWait}, {txlock.Timeout(time.Minute)}, {txlock.Shared, txlock.Timeout(time.Minute)}} {
			tx := f.begin(t, "")
			require.NoError(t, exec(ctx, tx, "SET LOCAL lock_timeout = '7s'"))
			for _, key := range keys {
				require.NoError(t, tx.SendBatch(ctx, locked(key, addOne, opts...)).Close())
				require.True(t, f.witness.Held(key), key)
			}
			require.Equal(t, len(opts) == 2, f.witness.Int("SELECT pg_try_advisory_xact_lock_shared("+testdb.Args(key)+")::int") == 1)
			var timeout string
			require.NoError(t, tx.QueryRow(ctx, "SHOW lock_timeout").Scan(&timeout))
			require.Equal(t, "7s", timeout)
			require.NoError(t, tx.Commit(ctx))
			require.Zero(t, f.witness.Advisory())
		}
		require.Equal(t, 12, f.witness.Int(readCounter))
	})
}

func TestQueueAtSerializableNeedsAFreshKeyOrPermission(t *testing.T) {
	f := attach(t, newDatabase(t))
	require.NoError(t, f.locker.Transact(t.Context(), key, func(ctx context.Context, tx pgx.Tx) error {
		require.NoError(t, tx.SendBatch(ctx, locked(txlock.ID(1), addOne, txlock.AllowStaleSnapshot)).Close())
		require.True(t, f.witness.Held(txlock.ID(1)))
		return tx.SendBatch(ctx, locked(key, addOne)).Close()
	}, txlock.Isolation(sql.LevelSerializable)))
	require.Equal(t, 2, f.witness.Int(readCounter))
}

func TestQueueIsRefusedOnAStandby(t *testing.T) {
	pool := newPool(t, newDatabase(t).Standby(t))
	require.ErrorIs(t, txlock.Classify(pool.SendBatch(t.Context(), locked(key, "SELECT 1")).Close()), txlock.ErrReplica)
}

func TestQueueTellsTheObserver(t *testing.T) {
	f := attach(t, newDatabase(t))
	var outcomes []txlock.Outcome
	observe := txlock.Observe(func(_ context.Context, e txlock.Event) { outcomes = append(outcomes, e.Outcome) })
	require.NoError(t, f.pool.SendBatch(t.Context(), locked(key, addOne, observe)).Close())
	defer f.hold(t)()
	require.ErrorIs(t, f.pool.SendBatch(t.Context(), locked(key, addOne, observe, txlock.NoWait)).Close(), txlock.ErrNotAcquired)
	require.Equal(t, []txlock.Outcome{txlock.OutcomeAcquired, txlock.OutcomeBusy}, outcomes)
}
