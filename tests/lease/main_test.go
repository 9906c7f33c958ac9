package lease_test

import (
	"bufio"
	"context"
	"database/sql"
	"fmt"
	"io"
	"os"
	"os/exec"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/internal/lock"
	"github.com/txlock/txlock/lease"
	"github.com/txlock/txlock/tests/testdb"
)

func TestMain(m *testing.M) {
	if role := os.Getenv("LEASE_CHILD"); role != "" {
		fmt.Println(playChild(role))
		return
	}
	goleak.VerifyTestMain(m)
}

var key, otherKey = txlock.Name("nightly-report"), txlock.Name("other")

const (
	// short is a TTL that a test waits out, and never relies on being live.
	short = 20 * time.Millisecond
	// kept is a TTL that a test outlives, and that a loaded machine can renew.
	kept = 1500 * time.Millisecond
	// long is a TTL that no test outlives, and the limit of a test's waits.
	long = time.Minute
)

// site is a migrated database with a store under test and a rival's.
type site struct {
	*testdb.Database
	db, witness  *sql.DB
	store, rival *lease.Store
}

func newSite(t *testing.T, d *testdb.Database) *site {
	t.Helper()
	s := &site{Database: d, db: d.Open(t), witness: d.Witness(t)}
	s.db.SetMaxIdleConns(8)
	s.witness.SetMaxIdleConns(8)
	s.store = lease.New(s.db, lease.TTL(long), lease.RetryEvery(5*time.Millisecond))
	s.rival = lease.New(s.witness, lease.TTL(long), lease.RetryEvery(5*time.Millisecond))
	require.NoError(t, s.rival.Migrate(t.Context()))
	return s
}

// each runs fn on the targets side by side, since most tests mostly wait.
func each(t *testing.T, targets []testdb.Target, fn func(t *testing.T, s *site)) {
	t.Helper()
	t.Parallel()
	var running sync.WaitGroup
	for _, target := range targets {
		running.Go(func() {
			t.Run(target.Name, func(t *testing.T) { fn(t, newSite(t, testdb.New(t, target))) })
		})
	}
	running.Wait()
}

// engines has one target for each engine.
var engines = []testdb.Target{testdb.PostgresPgx, testdb.MariaDB, testdb.MySQL, testdb.SQLiteModernc}

func mustLock(t *testing.T, store *lease.Store, key txlock.Key, opts ...lease.Option) *lease.Lease {
	t.Helper()
	l, err := store.Lock(t.Context(), key, opts...)
	require.NoError(t, err)
	return l
}

func requireHeld(t *testing.T, store *lease.Store, key txlock.Key) {
	t.Helper()
	_, err := store.TryLock(t.Context(), key)
	require.ErrorIs(t, err, txlock.ErrNotAcquired)
}

func requireFree(t *testing.T, store *lease.Store, key txlock.Key) {
	t.Helper()
	l, err := store.TryLock(t.Context(), key)
	require.NoError(t, err)
	require.NoError(t, store.Release(t.Context(), key, l.Token))
}

func (s *site) live(t *testing.T) []lease.Info {
	t.Helper()
	leases, err := s.rival.List(t.Context())
	require.NoError(t, err)
	return leases
}

// awaitExpiry returns once the database counts no lease as live.
func (s *site) awaitExpiry(t *testing.T) {
	t.Helper()
	for start := time.Now(); len(s.live(t)) > 0; time.Sleep(10 * time.Millisecond) {
		require.Less(t, time.Since(start), long)
	}
}

func (s *site) begin(t *testing.T, level sql.IsolationLevel) *sql.Tx {
	t.Helper()
	if s.Dialect == lock.SQLite {
		level = sql.LevelDefault
	}
	tx, err := s.db.BeginTx(context.Background(), &sql.TxOptions{Isolation: level})
	require.NoError(t, err)
	t.Cleanup(func() { tx.Rollback() })
	return tx
}

// guarded returns an open transaction that guards l.
func (s *site) guarded(t *testing.T, l *lease.Lease) *sql.Tx {
	t.Helper()
	tx := s.begin(t, sql.LevelDefault)
	require.NoError(t, s.store.Guard(t.Context(), tx, l.Key, l.Token))
	return tx
}

func mustExec(t *testing.T, h execer, query string) {
	t.Helper()
	_, err := h.ExecContext(t.Context(), query)
	require.NoError(t, err)
}

// child is another process that uses the site's database.
type child struct {
	*os.Process
	in  io.Writer
	out *bufio.Scanner
}

func startChild(t *testing.T, d *testdb.Database, role string) *child {
	t.Helper()
	cmd := exec.Command(os.Args[0])
	cmd.Env = append(os.Environ(), "LEASE_CHILD="+role, "LEASE_DRIVER="+d.Driver, "LEASE_DSN="+d.DSN)
	cmd.Stderr = os.Stderr
	in, err := cmd.StdinPipe()
	require.NoError(t, err)
	out, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	return &child{cmd.Process, in, bufio.NewScanner(out)}
}

func (c *child) say(line string) { fmt.Fprintln(c.in, line) }

func (c *child) hear(t *testing.T) string {
	t.Helper()
	require.True(t, c.out.Scan(), "the child has ended")
	return c.out.Text()
}

// playChild says "ready", waits for a line, and returns what it says last.
func playChild(role string) any {
	ctx := context.Background()
	db, err := sql.Open(os.Getenv("LEASE_DRIVER"), os.Getenv("LEASE_DSN"))
	if err != nil {
		return err
	}
	defer db.Close()
	store := lease.New(db, lease.TTL(kept))
	ready := func() (line string) {
		fmt.Println("ready")
		_, _ = fmt.Scanln(&line)
		return line
	}
	switch role {
	case "migrate":
		_ = db.Ping()
		ready()
		return store.Migrate(ctx)
	case "release":
		return store.Release(ctx, key, ready())
	case "once":
		_, err := store.Once(ctx, key, time.Hour, func(context.Context) error { ready(); return nil })
		return err
	}
	return store.Do(ctx, key, func(ctx context.Context, l *lease.Lease) error {
		ready()
		tx, err := db.Begin()
		if err != nil {
			return err
		}
		defer tx.Rollback()
		fmt.Println(store.Guard(context.WithoutCancel(ctx), tx, key, l.Token))
		return nil
	})
}

type execer interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
}
