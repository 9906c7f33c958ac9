package txlock_test

import (
	"bufio"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"golang.org/x/sync/errgroup"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/internal/adapter"
	"github.com/txlock/txlock/tests/testdb"
)

var (
	key     = txlock.Name("counter")
	other   = txlock.Name("other")
	errOwn  = errors.New("fn's own error")
	plainPG = []testdb.Target{testdb.PostgresPgx, testdb.PostgresPq}
)

const holderVariable = "TXLOCK_TEST_HOLDER"

func TestMain(m *testing.M) {
	if kind := os.Getenv(holderVariable); kind != "" {
		fmt.Println(holdUntilStdinCloses(kind, os.Args[1], os.Args[2]))
		return
	}
	goleak.VerifyTestMain(m)
}

// holdUntilStdinCloses is the whole life of a holder process.
func holdUntilStdinCloses(kind, driver, dsn string) error {
	db, err := txlock.Open(driver, dsn)
	if err != nil {
		return err
	}
	hold := func(context.Context) error {
		fmt.Println("held")
		_, err := io.Copy(io.Discard, os.Stdin)
		return err
	}
	if kind == "do" {
		return txlock.New(db).Do(context.Background(), key, hold, txlock.NoWait, txlock.LossTimeout(time.Second))
	}
	tx, err := db.Begin()
	if err != nil {
		return err
	}
	return txlock.WithXactLock(tx, key, func(*sql.Tx) error { return hold(context.Background()) })
}

// holder is another process that takes key.
type holder struct {
	*os.Process

	stdin io.Closer
	out   *bufio.Scanner
}

func startHolder(t *testing.T, d *testdb.Database, kind string) *holder {
	t.Helper()
	cmd := exec.Command(os.Args[0], d.Driver, d.DSN)
	cmd.Env = append(os.Environ(), holderVariable+"="+kind)
	stdin, err := cmd.StdinPipe()
	require.NoError(t, err)
	stdout, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	return &holder{cmd.Process, stdin, bufio.NewScanner(stdout)}
}

func (h *holder) line() string {
	h.out.Scan()
	return h.out.Text()
}

// wrapped opens d with the middleware.
func wrapped(t *testing.T, d *testdb.Database) *sql.DB {
	t.Helper()
	db, err := txlock.Open(d.Driver, d.DSN)
	require.NoError(t, err)
	db.SetMaxIdleConns(16)
	t.Cleanup(func() { _ = db.Close() })
	return db
}

type beginner interface {
	BeginTx(context.Context, *sql.TxOptions) (*sql.Tx, error)
}

func begin(t *testing.T, db beginner) *sql.Tx {
	t.Helper()
	return beginAt(t, db, sql.LevelDefault)
}

func beginAt(t *testing.T, db beginner, level sql.IsolationLevel) *sql.Tx {
	t.Helper()
	tx, err := db.BeginTx(context.Background(), &sql.TxOptions{Isolation: level})
	require.NoError(t, err)
	t.Cleanup(func() { _ = tx.Rollback() })
	return tx
}

// holding returns a transaction that holds keys.
func holding(t *testing.T, db beginner, keys ...txlock.Key) *sql.Tx {
	t.Helper()
	tx := begin(t, db)
	require.NoError(t, txlock.XactLockAll(t.Context(), tx, keys))
	return tx
}

type execer interface {
	ExecContext(context.Context, string, ...any) (sql.Result, error)
}

func run(t *testing.T, db execer, statements ...string) {
	t.Helper()
	for _, statement := range statements {
		_, err := db.ExecContext(context.Background(), statement)
		require.NoError(t, err, statement)
	}
}

const readCounter = "SELECT n FROM counter WHERE id = 1"

// withCounter makes the table counter, with n = 0 in rows 1 and 2.
func withCounter(t *testing.T, d *testdb.Database) *testdb.Watcher {
	t.Helper()
	w := d.Watch(t)
	w.Exec("CREATE TABLE counter (id int PRIMARY KEY, n int)", "INSERT INTO counter VALUES (1, 0), (2, 0)")
	return w
}

// increment loses updates unless something excludes its callers.
func increment(ctx context.Context, tx *sql.Tx) error {
	var n int
	if err := tx.QueryRowContext(ctx, readCounter).Scan(&n); err != nil {
		return err
	}
	_, err := tx.ExecContext(ctx, fmt.Sprintf("UPDATE counter SET n = %d WHERE id = 1", n+1))
	return err
}

func nothing(context.Context, *sql.Tx) error { return nil }
func idle(context.Context) error             { return nil }

func inParallel(workers, rounds int, step func(worker, round int) error) error {
	var group errgroup.Group
	for worker := range workers {
		group.Go(func() error {
			for round := range rounds {
				if err := step(worker, round); err != nil {
					return err
				}
			}
			return nil
		})
	}
	return group.Wait()
}

// async runs fn in the background, and returns the wait for its error.
func async(t *testing.T, fn func() error) func() error {
	result := make(chan error, 1)
	go func() { result <- fn() }()
	return func() error {
		t.Helper()
		select {
		case err := <-result:
			return err
		case <-time.After(testdb.Patience):
			t.Fatal("the call did not return")
			return nil
		}
	}
}

// waiting counts the callers of locker's pool that wait for key.
func waiting(locker *txlock.Locker, key txlock.Key) int {
	return adapter.Core.Scheduler(locker).Waiting(adapter.Core.ID(key))
}
