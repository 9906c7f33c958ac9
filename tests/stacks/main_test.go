// Package stacks_test runs the library on what applications already have: code
// from sqlc and ent, bun, wrapping drivers and GORM's plugins.
package stacks_test

import (
	"context"
	"database/sql"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/tests/testdb"
)

var key = txlock.Namespace("account").ID(1)

const (
	readBalance = "SELECT balance FROM accounts WHERE id = 1"
	addOne      = "UPDATE accounts SET balance = balance + 1"
)

// withAccount gives d the table accounts, whose row 1 has a balance of 0.
func withAccount(t *testing.T, d *testdb.Database) *testdb.Watcher {
	t.Helper()
	witness := d.Watch(t)
	witness.Exec("CREATE TABLE accounts (id bigint PRIMARY KEY, balance bigint NOT NULL)", "INSERT INTO accounts VALUES (1, 0)")
	return witness
}

func newPostgres(t *testing.T) (*testdb.Database, *testdb.Watcher) {
	t.Helper()
	t.Parallel()
	d := testdb.New(t, testdb.PostgresPgx)
	return d, withAccount(t, d)
}

// hold takes key with PostgreSQL's own SQL, adds 1 to the balance, and returns
// the function that commits.
func hold(t *testing.T, witness *testdb.Watcher) (commit func()) {
	t.Helper()
	tx, err := witness.DB.BeginTx(t.Context(), nil)
	require.NoError(t, err)
	_, err = tx.Exec("SELECT pg_advisory_xact_lock(" + testdb.Args(key) + "); " + addOne)
	require.NoError(t, err)
	return func() { require.NoError(t, tx.Commit()) }
}

func nothing(context.Context, *sql.Tx) error { return nil }

func increment(ctx context.Context, tx *sql.Tx) error {
	_, err := tx.ExecContext(ctx, addOne)
	return err
}
