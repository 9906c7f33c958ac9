package txlock_test

import (
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/internal/lock"
	"github.com/txlock/txlock/tests/testdb"
)

func TestClassifyKnowsEachDriversErrors(t *testing.T) {
	require.NoError(t, txlock.Classify(nil))
	require.Same(t, errOwn, txlock.Classify(errOwn))
	testdb.Each(t, unpooled, func(t *testing.T, d *testdb.Database) {
		w := withCounter(t, d)
		_, duplicate := w.DB.Exec("INSERT INTO counter VALUES (1, 0)")
		require.Error(t, duplicate)
		require.Equal(t, duplicate, txlock.Classify(duplicate))

		run(t, begin(t, w.DB), "UPDATE counter SET n = 1")
		noWait := readCounter + " FOR UPDATE NOWAIT"
		if d.Dialect == lock.SQLite {
			noWait = "PRAGMA busy_timeout = 0; UPDATE counter SET n = 2"
		}
		_, raw := begin(t, w.DB).Exec(noWait)
		err := txlock.Classify(errors.Join(errOwn, fmt.Errorf("wrapped: %w", raw)))
		require.ErrorIs(t, err, raw)
		require.ErrorIs(t, err, txlock.ErrNotAcquired)
		require.Equal(t, d.Dialect == lock.MariaDB || d.Dialect == lock.SQLite, errors.Is(err, txlock.ErrTimeout))
		require.Equal(t, d.Dialect == lock.Postgres, errors.Is(err, txlock.ErrTxAborted))
		require.Same(t, err, txlock.Classify(err))
	})
}
