package pgxlock_test

import (
	"context"
	"database/sql"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/pgxlock"
	"github.com/txlock/txlock/tests/faultproxy"
	"github.com/txlock/txlock/tests/testdb"
)

// roundTrips returns the fewest that call needs. Early calls also connect and
// prepare, and a pool pings a connection that has been idle for a second.
func roundTrips(t *testing.T, proxy *faultproxy.Proxy, call func() error) int64 {
	t.Helper()
	fewest := int64(100)
	for range 4 {
		before := proxy.Requests()
		require.NoError(t, call())
		fewest = min(fewest, proxy.Requests()-before)
	}
	return fewest
}

var waits = []txlock.Timeout{txlock.Forever, txlock.NoWait, txlock.Timeout(time.Minute)}

func TestLockCostsNoRoundTripOfItsOwn(t *testing.T) {
	ctx := t.Context()
	d, proxy := newDatabase(t).Proxied(t)
	for _, mode := range execModes[testdb.PostgresPgx] {
		f := attach(t, d.With("default_query_exec_mode", mode))
		var describing int64 // This mode describes every batch first.
		if mode == "describe_exec" {
			describing = 1
		}
		for _, wait := range waits {
			require.Equal(t, 3+describing, roundTrips(t, proxy, func() error { return f.locker.Transact(ctx, key, increment, wait) }), mode)
			require.Equal(t, 1+describing, roundTrips(t, proxy, func() error { return f.pool.SendBatch(ctx, locked(key, addOne, wait)).Close() }), mode)
		}
	}
}

func TestXactLockIsOneRoundTripOnAnyHandle(t *testing.T) {
	d, proxy := newDatabase(t).Proxied(t)
	tx := attach(t, d).begin(t, "")
	for _, q := range []pgxlock.Querier{tx, wrapper{tx}} {
		for _, wait := range waits {
			require.EqualValues(t, 1, roundTrips(t, proxy, func() error { return pgxlock.XactLock(t.Context(), q, key, wait) }), "%T", q)
		}
	}
}

func TestTransactThroughTheMiddlewareIsThreeRoundTripsToo(t *testing.T) {
	d, proxy := newDatabase(t).Proxied(t)
	for _, driver := range []string{"pgx", "postgres"} {
		db, err := txlock.Open(driver, d.DSN)
		require.NoError(t, err)
		t.Cleanup(func() { _ = db.Close() })
		for _, wait := range waits {
			require.EqualValues(t, 3, roundTrips(t, proxy, func() error {
				return txlock.New(db).Transact(t.Context(), key, func(ctx context.Context, tx *sql.Tx) error {
					_, err := tx.ExecContext(ctx, addOne)
					return err
				}, wait)
			}), driver)
		}
	}
}
