package production_test

import (
	"context"
	"database/sql"
	"fmt"
	"testing"
	"time"

	"github.com/go-sql-driver/mysql"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/lease"
	"github.com/txlock/txlock/pgxlock"
	"github.com/txlock/txlock/tests/testdb"
)

// The server answers a cancelled wait for the standby with success, although a
// promotion would lose the commit.
func TestCommitThatNoStandbyConfirmedIsNotSuccess(t *testing.T) {
	pq := withTables(t, private(t, testdb.PostgresPq)).With("synchronous_commit", "on")
	viaPgx := *pq
	viaPgx.Driver = testdb.PostgresPgx.Driver
	pool, err := pgxpool.New(t.Context(), pq.DSN)
	require.NoError(t, err)
	defer pool.Close()

	// Each call has a key and a row of its own, so that all wait side by side.
	insert := func(id int64) string { return fmt.Sprintf("INSERT INTO counter VALUES (%d, 0)", id) }
	transact := func(db *sql.DB, opts ...txlock.TransactOption) func(context.Context, int64) error {
		return func(ctx context.Context, id int64) error {
			return txlock.New(db).Transact(ctx, txlock.ID(id), func(_ context.Context, tx *sql.Tx) error {
				_, err := tx.Exec(insert(id))
				return err
			}, opts...)
		}
	}
	store := lease.New(pq.Open(t))
	_, err = lease.New(pq.Witness(t)).Lock(t.Context(), key) // The table's first lease takes two commits.
	require.NoError(t, err)
	calls := map[string]func(context.Context, int64) error{
		"lib/pq":                    transact(pq.Open(t)),
		"lib/pq, middleware":        transact(wrapped(t, pq)),
		"lib/pq, middleware, level": transact(wrapped(t, pq), txlock.Isolation(sql.LevelReadCommitted)),
		"pgx":                       transact(viaPgx.Open(t)),
		"pgx, middleware":           transact(wrapped(t, &viaPgx)),
		"native pgx": func(ctx context.Context, id int64) error {
			return pgxlock.New(pool).Transact(ctx, txlock.ID(id), func(ctx context.Context, tx pgx.Tx) error {
				_, err := tx.Exec(ctx, insert(id))
				return err
			})
		},
		"lease": func(ctx context.Context, id int64) error {
			_, err := store.Lock(ctx, txlock.ID(id))
			return err
		},
	}
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	results := make(map[string]chan error)
	for name, call := range calls {
		result, id := make(chan error, 1), int64(10+len(results))
		results[name] = result
		go func() { result <- call(ctx, id) }()
	}
	w := pq.Watch(t)
	testdb.Await(t, "every commit waits for the standby", func() bool {
		return w.Int("SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'SyncRep'") == len(calls)
	})
	cancel()
	for name, result := range results {
		select {
		case err := <-result:
			require.Error(t, err, name)
			require.NotErrorIs(t, err, txlock.ErrTxAborted, name)
			if name != "lease" {
				require.ErrorContains(t, err, "may or may not have happened", name)
			}
		case <-time.After(long):
			t.Fatal(name, "still waits")
		}
	}
}

func TestStatementsAfterAFullLockTableDoNotAutocommit(t *testing.T) {
	d := withTables(t, private(t, testdb.MariaDB))
	witness := d.Witness(t)
	run(t, witness, "CREATE TABLE pages (id int PRIMARY KEY, filler varbinary(7000))",
		"INSERT INTO pages SELECT seq, REPEAT('x', 7000) FROM seq_2_to_600_step_2",
		"CREATE TABLE log (id int AUTO_INCREMENT PRIMARY KEY, filler varbinary(7000))")

	err := txlock.New(wrapped(t, d)).Transact(t.Context(), key, func(ctx context.Context, tx *sql.Tx) error {
		run(t, tx, addOne)
		// Row locks are kept in the buffer pool, which is tiny on this server. Once
		// they fill it, an insert that needs a new page fails.
		var err error
		for readers := 0; err == nil; readers++ {
			require.Less(t, readers, 400)
			reader := begin(t, witness, sql.LevelDefault)
			defer reader.Rollback()
			// Each page gets two locks: one for its rows, and one for the gaps between them.
			run(t, reader, "SELECT count(id) FROM seq_1_to_600 LEFT JOIN pages ON id = seq LOCK IN SHARE MODE")
			_, err = tx.Exec("INSERT INTO log (filler) SELECT REPEAT('x', 7000) FROM seq_1_to_3")
		}
		require.ErrorIs(t, err, &mysql.MySQLError{Number: 1206})
		require.ErrorIs(t, increment(ctx, tx), txlock.ErrTxAborted)
		return nil
	})
	require.ErrorIs(t, err, txlock.ErrTxAborted)
	require.Zero(t, d.Watch(t).Int(readCounter))
}
