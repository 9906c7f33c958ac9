// Package pgxlock_test has what is particular to native pgx. The promises that it
// shares with the other adapters are in the conformance suite.
package pgxlock_test

import (
	"context"
	"errors"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/pgxlock"
	"github.com/txlock/txlock/tests/testdb"
)

var (
	key    = txlock.Name("counter")
	errOwn = errors.New("fn's own error")
)

const (
	readCounter = "SELECT n FROM counter"
	addOne      = "UPDATE counter SET n = n + 1"
)

// fixture is a pool on a database with the table counter, whose one row has n = 0.
type fixture struct {
	d       *testdb.Database
	pool    *pgxpool.Pool
	locker  *pgxlock.Locker
	witness *testdb.Watcher
}

func newPool(t *testing.T, d *testdb.Database) *pgxpool.Pool {
	t.Helper()
	pool, err := pgxpool.New(t.Context(), d.DSN)
	require.NoError(t, err)
	t.Cleanup(pool.Close)
	return pool
}

func attach(t *testing.T, d *testdb.Database) fixture {
	t.Helper()
	pool := newPool(t, d)
	f := fixture{d, pool, pgxlock.New(pool), d.Watch(t)}
	f.witness.Exec("UPDATE counter SET n = 0")
	return f
}

func createCounter(t *testing.T, d *testdb.Database) *testdb.Database {
	t.Helper()
	d.Watch(t).Exec("CREATE TABLE counter AS SELECT 0 AS n")
	d.AwaitReplay(t)
	return d
}

func newDatabase(t *testing.T) *testdb.Database {
	t.Helper()
	t.Parallel()
	return createCounter(t, testdb.New(t, testdb.PostgresPgx))
}

// execModes are the modes that work on each target.
var execModes = map[testdb.Target][]string{
	testdb.PostgresPgx: {"cache_statement", "cache_describe", "describe_exec", "exec", "simple_protocol"},
	testdb.BouncerPgx:  {"cache_describe", "exec", "simple_protocol"},
	testdb.PgpoolPgx:   {"cache_statement", "exec", "simple_protocol"},
}

// inEveryMode runs test in each exec mode, directly and through both proxies.
func inEveryMode(t *testing.T, test func(*testing.T, fixture)) {
	targets := []testdb.Target{testdb.PostgresPgx, testdb.BouncerPgx, testdb.PgpoolPgx}
	testdb.EachInParallel(t, targets, func(t *testing.T, d *testdb.Database) {
		createCounter(t, d)
		for _, mode := range execModes[d.Target] {
			t.Run(mode, func(t *testing.T) { test(t, attach(t, d.With("default_query_exec_mode", mode))) })
		}
	})
}

// begin returns a transaction that ends with the test at the latest.
func (f fixture) begin(t *testing.T, level pgx.TxIsoLevel) pgx.Tx {
	t.Helper()
	tx, err := f.pool.BeginTx(t.Context(), pgx.TxOptions{IsoLevel: level})
	require.NoError(t, err)
	t.Cleanup(func() { _ = tx.Rollback(context.Background()) })
	return tx
}

// hold takes key with plain SQL, and returns the function that frees it.
func (f fixture) hold(t *testing.T, statements ...string) (commit func()) {
	t.Helper()
	tx, err := f.witness.DB.BeginTx(t.Context(), nil)
	require.NoError(t, err)
	for _, statement := range append([]string{"SELECT pg_advisory_xact_lock(" + testdb.Args(key) + ")"}, statements...) {
		_, err = tx.Exec(statement)
		require.NoError(t, err)
	}
	return func() { require.NoError(t, tx.Commit()) }
}

func exec(ctx context.Context, q pgxlock.Querier, statement string) error {
	_, err := q.Exec(ctx, statement)
	return err
}

func increment(ctx context.Context, tx pgx.Tx) error { return exec(ctx, tx, addOne) }
