package conformance_test

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/internal/engine/postgres"
	"github.com/txlock/txlock/internal/lock"
	"github.com/txlock/txlock/tests/testdb"
)

// This is the control for every test on Pgpool-II: it shows that a lock which is
// sent in the wrong way does lose updates there.
func TestPgpoolLosesUpdatesWhenTheLockSharesAMessageWithBegin(t *testing.T) {
	testdb.EachInParallel(t, testdb.Pgpools, func(t *testing.T, d *testdb.Database) {
		ctx, witness := t.Context(), d.Watch(t)
		witness.Exec("CREATE TABLE counter (id int PRIMARY KEY, n int)", "INSERT INTO counter VALUES (1, 0)")
		d.AwaitReplay(t)
		// Pgpool-II keeps a prepared statement on the server that it first chose.
		if d.Target == testdb.PgpoolPgx {
			d = d.With("default_query_exec_mode", "exec")
		}
		conn, err := d.Open(t).Conn(ctx)
		require.NoError(t, err)
		defer conn.Close()
		tx, lockSQL := sqlTx{txlock.From(conn)}, "SELECT pg_advisory_xact_lock("+testdb.Args(key)+")"
		counted := func(opening ...string) int {
			before := witness.Int(readCounter)
			for range 5 {
				for _, message := range opening {
					require.NoError(t, tx.exec(ctx, message))
				}
				require.NoError(t, increment(ctx, tx))
				require.NoError(t, tx.exec(ctx, "COMMIT"))
			}
			return witness.Int(readCounter) - before
		}
		require.Equal(t, 5, counted("BEGIN", lockSQL))
		testdb.Await(t, "an update is lost", func() bool { return counted("BEGIN; "+lockSQL) < 5 })

		require.NoError(t, tx.exec(ctx, "BEGIN; "+lockSQL))
		require.NotEqual(t, witness.Int(serverPort), portOf(t, tx))
		require.NoError(t, tx.exec(ctx, "ROLLBACK"))

		// Transact sends this where it has not noticed the standby.
		require.NoError(t, tx.exec(ctx, postgres.BeginWithAttempt(false, lock.Request{IDs: []lock.ID{lock.IDOf(key)}})))
		require.True(t, witness.Held(key))
		require.Equal(t, witness.Int(serverPort), portOf(t, tx))
		require.NoError(t, tx.exec(ctx, "ROLLBACK"))
	})
}

// Pgpool-II takes this for a plain read. Unlike a lost update, its answer does
// not depend on how far the standby lags.
const serverPort = "SELECT inet_server_port()"

func portOf(t *testing.T, tx transaction) (port int) {
	t.Helper()
	// A new text each time keeps Pgpool-II from reusing its last choice.
	require.NoError(t, tx.scan(t.Context(), serverPort+" AS port_"+rand.Text(), &port))
	return port
}

func TestPgpoolSendsReadsUnderALockToThePrimary(t *testing.T) {
	conformOn(t, testdb.Pgpools, func(t *testing.T, c *client) {
		ctx, primary := t.Context(), c.witness.Int(serverPort)
		onPrimary := func(_ context.Context, tx transaction) error {
			require.Equal(t, primary, portOf(t, tx))
			return nil
		}
		for _, keys := range [][]txlock.Key{justKey, {key, txlock.Pair(1, 2)}} {
			for _, wait := range []txlock.Timeout{txlock.Forever, txlock.NoWait, txlock.Timeout(time.Minute)} {
				require.NoError(t, c.inTx(ctx, func(tx xact) error { return errors.Join(tx.all(ctx, keys, wait), onPrimary(ctx, tx)) }))
			}
			for _, level := range []sql.IsolationLevel{sql.LevelDefault, sql.LevelReadCommitted, sql.LevelRepeatableRead, sql.LevelSerializable} {
				require.NoError(t, c.transact(ctx, keys, onPrimary, txlock.Isolation(level)))
				require.NoError(t, c.transact(ctx, keys, onPrimary, txlock.Isolation(level), txlock.ReadOnly, txlock.Shared))
			}
		}
	})
}

// Both connections are asked for their server, and only one of them has written.
func TestLockUnderDoIsRefusedThroughPgpool(t *testing.T) {
	conformOn(t, testdb.Pgpools, func(t *testing.T, c *client) {
		require.NoError(t, c.Do(t.Context(), key, func(ctx context.Context) error {
			err := c.inTx(ctx, func(tx xact) error {
				require.NoError(t, write(ctx, tx, 1))
				return tx.lock(ctx, key, txlock.Timeout(time.Second))
			})
			require.ErrorIs(t, err, txlock.ErrNested)
			return nil
		}))
	})
}

const shortLoss = time.Second

func TestDoOutlastsItsHeartbeatsAndItsExpiry(t *testing.T) {
	targets := slices.Concat([]testdb.Target{testdb.PostgresPgx, testdb.BouncerPgx, testdb.BouncerPq}, testdb.Pgpools)
	testdb.EachInParallel(t, targets, func(t *testing.T, d *testdb.Database) {
		// All adapters hold a key each at the same time, so that the test waits once.
		adapters, witness := adaptersOf(d.Target), d.Watch(t)
		held, results, done := make(chan txlock.Key), make(chan error, len(adapters)), make(chan struct{})
		var keys []txlock.Key
		for _, a := range adapters {
			c, key := &client{capabilities: engines[d.Dialect], d: d}, txlock.Name(a.name)
			a.attach(t, c)
			go func() {
				results <- c.Do(t.Context(), key, func(ctx context.Context) error {
					held <- key
					select {
					case <-done:
					case <-ctx.Done():
					}
					return context.Cause(ctx)
				}, txlock.LossTimeout(shortLoss))
			}()
			select {
			case key := <-held:
				keys = append(keys, key)
			case err := <-results:
				require.FailNow(t, "a Do ended early", "%v", err)
			}
		}
		for end := time.Now().Add(lock.Expiry(shortLoss) + shortLoss/2); time.Now().Before(end); time.Sleep(shortLoss / 4) {
			for _, key := range keys {
				require.True(t, witness.Held(key), key)
			}
		}
		close(done)
		for range keys {
			require.NoError(t, <-results)
		}
		require.Zero(t, witness.Advisory())
	})
}
