package txlocktest_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/pgxlock"
)

// lockStub is the manual's recipe. Its pgx.Tx is nil here, so any statement that
// it does not answer fails the test.
type lockStub struct {
	pgx.Tx
	err error
}

func (s lockStub) Exec(ctx context.Context, sql string, args ...any) (pgconn.CommandTag, error) {
	if strings.Contains(sql, "advisory_xact_lock") {
		return pgconn.NewCommandTag("SELECT 1"), s.err
	}
	return s.Tx.Exec(ctx, sql, args...)
}

func TestManualsStubServesPgxlock(t *testing.T) {
	ctx := t.Context()
	for _, opts := range [][]txlock.Option{nil, {txlock.NoWait}, {txlock.Shared, txlock.Timeout(time.Second)}} {
		for _, want := range []error{nil, txlock.ErrNotAcquired, txlock.ErrTimeout} {
			stub, ran := lockStub{err: want}, false
			assert.ErrorIs(t, pgxlock.XactLockAll(ctx, stub, []txlock.Key{account, txlock.ID(1)}, opts...), want)
			assert.ErrorIs(t, pgxlock.WithXactLock(ctx, stub, account, func(lockStub) error { ran = true; return nil }, opts...), want)
			assert.Equal(t, want == nil, ran)
		}
	}
	free, err := pgxlock.TryXactLock(ctx, lockStub{err: txlock.ErrNotAcquired}, account)
	require.NoError(t, err)
	assert.False(t, free)
}
