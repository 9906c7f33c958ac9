package pgxlock_test

import (
	"context"
	"database/sql"
	"errors"
	"io"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/pgxlock"
	"github.com/txlock/txlock/tests/testdb"
)

// onOneConnection returns a fixture whose every transaction reuses one connection.
// Only the first of them is begun by pgx itself.
func onOneConnection(t *testing.T) fixture {
	t.Helper()
	f := attach(t, newDatabase(t).With("pool_max_conns", "1"))
	require.NoError(t, f.locker.Transact(t.Context(), key, func(context.Context, pgx.Tx) error { return nil }))
	return f
}

func TestSavepointsInFnKeepTheLock(t *testing.T) {
	f := onOneConnection(t)
	require.NoError(t, f.locker.Transact(t.Context(), key, func(ctx context.Context, tx pgx.Tx) error {
		require.NoError(t, pgx.BeginFunc(ctx, tx, func(outer pgx.Tx) error {
			require.Same(t, errOwn, pgx.BeginFunc(ctx, outer, func(inner pgx.Tx) error {
				require.NoError(t, increment(ctx, inner))
				require.Error(t, exec(ctx, inner, "SELECT 1/0"))
				return errOwn
			}))
			return increment(ctx, outer)
		}))
		require.True(t, f.witness.Held(key))
		require.Zero(t, f.witness.Int(readCounter), "a savepoint's Commit commits nothing")
		return nil
	}))
	require.Equal(t, 1, f.witness.Int(readCounter))
}

func TestCopyAndLargeObjectsArePartOfTheTransaction(t *testing.T) {
	f := onOneConnection(t)
	for i, result := range []error{errOwn, nil, nil} {
		require.Equal(t, result, f.locker.Transact(t.Context(), key, func(ctx context.Context, tx pgx.Tx) error {
			objects := tx.LargeObjects()
			oid, err := objects.Create(ctx, 0)
			require.NoError(t, err)
			object, err := objects.Open(ctx, oid, pgx.LargeObjectModeWrite)
			require.NoError(t, err)
			_, err = io.WriteString(object, "text")
			require.NoError(t, err)
			_, err = tx.CopyFrom(ctx, pgx.Identifier{"counter"}, []string{"n"}, pgx.CopyFromRows([][]any{{int(oid)}}))
			require.NoError(t, err)
			require.True(t, f.witness.Held(key))
			return result
		}))
		require.Equal(t, i, f.witness.Int("SELECT count(*) FROM counter WHERE n > 0 AND lo_get(n::oid) = 'text'"))
	}
	f.witness.Exec("SELECT lo_unlink(n::oid) FROM counter WHERE n > 0")
}

func TestFnsTransactionIsDeadAfterTheEnd(t *testing.T) {
	f := onOneConnection(t)
	var (
		kept    []pgx.Tx
		objects pgx.LargeObjects
	)
	for _, lend := range []bool{false, true} {
		require.NoError(t, f.locker.Transact(t.Context(), key, func(ctx context.Context, tx pgx.Tx) error {
			savepoint, err := tx.Begin(ctx)
			if kept = append(kept, tx, savepoint); lend {
				objects = savepoint.LargeObjects()
			}
			return err
		}))
	}
	// The connection is in another transaction now, which must not notice.
	require.NoError(t, f.locker.Transact(t.Context(), txlock.ID(1), func(ctx context.Context, live pgx.Tx) error {
		_, err := objects.Create(ctx, 0)
		require.ErrorIs(t, err, pgx.ErrTxClosed)
		for _, tx := range kept {
			rows, queryErr := tx.Query(ctx, addOne)
			_, rowsErr := pgx.CollectRows(rows, pgx.RowTo[int])
			_, beginErr := tx.Begin(ctx)
			_, prepareErr := tx.Prepare(ctx, "name", addOne)
			_, copyErr := tx.CopyFrom(ctx, pgx.Identifier{"counter"}, []string{"n"}, pgx.CopyFromRows(nil))
			for i, err := range []error{
				increment(ctx, tx), queryErr, rowsErr, tx.QueryRow(ctx, addOne).Scan(), tx.SendBatch(ctx, locked(key, addOne)).Close(),
				beginErr, prepareErr, copyErr, tx.Commit(ctx), tx.Rollback(ctx),
			} {
				require.ErrorIs(t, err, pgx.ErrTxClosed, "call %d", i)
			}
			require.ErrorIs(t, pgxlock.XactLock(ctx, tx, key), txlock.ErrNoTransaction)
		}
		require.True(t, f.witness.Held(txlock.ID(1)))
		return increment(ctx, live)
	}))
	require.Equal(t, 1, f.witness.Int(readCounter))
}

func TestFnThatMisusesItsTransactionIsReported(t *testing.T) {
	f := onOneConnection(t)
	for name, c := range map[string]struct {
		misuse func(context.Context, pgx.Tx) error
		want   error
	}{
		"rolls back": {func(ctx context.Context, tx pgx.Tx) error { return tx.Rollback(ctx) }, txlock.ErrNoTransaction},
		"rolls back through the connection": {func(ctx context.Context, tx pgx.Tx) error {
			return exec(ctx, tx.Conn(), "ROLLBACK")
		}, txlock.ErrNoTransaction},
		"leaves rows open": {func(ctx context.Context, tx pgx.Tx) error {
			_, err := tx.Query(ctx, "SELECT generate_series(1, 3)")
			return err
		}, txlock.ErrTxAborted},
		"ignores a cancelled statement": {func(ctx context.Context, tx pgx.Tx) error {
			ctx, cancel := context.WithTimeout(ctx, 10*time.Millisecond)
			defer cancel()
			require.Error(t, exec(ctx, tx, "SELECT pg_sleep(0.5)"))
			return nil
		}, txlock.ErrTxAborted},
	} {
		require.ErrorIs(t, f.locker.Transact(t.Context(), key, func(ctx context.Context, tx pgx.Tx) error {
			return errors.Join(increment(ctx, tx), c.misuse(ctx, tx))
		}), c.want, name)
		f.witness.AwaitFree(key)
		require.Zero(t, f.witness.Int(readCounter), name)
	}
	require.NoError(t, f.locker.Transact(t.Context(), key, increment))
}

func TestRetryRunsFnAgainAfterASerializationFailure(t *testing.T) {
	f, runs := onOneConnection(t), 0
	require.NoError(t, f.locker.Transact(t.Context(), key, func(ctx context.Context, tx pgx.Tx) error {
		if runs++; runs == 1 {
			f.witness.Exec(addOne)
		}
		return increment(ctx, tx)
	}, txlock.Isolation(sql.LevelSerializable), txlock.Retry(1)))
	require.Equal(t, 2, runs)
	require.Equal(t, 2, f.witness.Int(readCounter))
}

func TestTransactSeesTheLastHoldersWriteAtAStrictDefaultLevel(t *testing.T) {
	d := newDatabase(t).With("default_transaction_isolation", "repeatable read").With("pool_max_conns", "1")
	for _, mode := range execModes[testdb.PostgresPgx] {
		f := attach(t, d.With("default_query_exec_mode", mode))
		for round := range 2 {
			commit, result := f.hold(t, addOne), make(chan error)
			go func() { result <- f.locker.Transact(t.Context(), key, increment) }()
			f.witness.AwaitWaiters(1)
			commit()
			require.NoError(t, <-result, mode)
			require.Equal(t, 2*(round+1), f.witness.Int(readCounter))
		}
	}
}

func TestLostAnswerToTheCommitIsAnUnknownOutcome(t *testing.T) {
	d, proxy := newDatabase(t).Proxied(t)
	err := attach(t, d).locker.Transact(t.Context(), key, func(ctx context.Context, tx pgx.Tx) error {
		proxy.CutAtCommit()
		return increment(ctx, tx)
	})
	require.ErrorContains(t, err, "may or may not")
	require.NotErrorIs(t, err, txlock.ErrTxAborted)
}

func TestTransactIsRefusedOnAStandby(t *testing.T) {
	locker := pgxlock.New(newPool(t, newDatabase(t).Standby(t)))
	for _, level := range []sql.IsolationLevel{sql.LevelDefault, sql.LevelSerializable} {
		require.ErrorIs(t, locker.Transact(t.Context(), key, increment, txlock.Isolation(level)), txlock.ErrReplica, level)
	}
}
