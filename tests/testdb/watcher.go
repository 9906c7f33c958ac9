package testdb

import (
	"context"
	"crypto/sha256"
	"database/sql"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/txlock/txlock/internal/lock"
)

// Patience is how long a test waits for something that should happen at once.
const Patience = 30 * time.Second

// Await waits until condition holds.
func Await(t testing.TB, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(Patience); !condition(); time.Sleep(2 * time.Millisecond) {
		require.True(t, time.Now().Before(deadline), "gave up waiting until %s", what)
	}
}

// A Watcher sees advisory locks from a connection of its own, with plain SQL
// and none of the library's.
type Watcher struct {
	DB *sql.DB

	t testing.TB
	d *Database
}

// Watch returns a watcher of d.
func (d *Database) Watch(t testing.TB) *Watcher {
	t.Helper()
	return &Watcher{d.Witness(t), t, d}
}

// Int returns the number that query selects.
func (w *Watcher) Int(query string, args ...any) int {
	w.t.Helper()
	var n int
	require.NoError(w.t, w.DB.QueryRow(query, args...).Scan(&n))
	return n
}

// Exec runs statements.
func (w *Watcher) Exec(statements ...string) {
	w.t.Helper()
	for _, statement := range statements {
		_, err := w.DB.Exec(statement)
		require.NoError(w.t, err, statement)
	}
}

// Name returns the documented name of key's lock on MySQL and MariaDB.
func (w *Watcher) Name(key lock.Numbers) string {
	sum := sha256.Sum256([]byte(w.d.Name))
	if a, b, ok := key.Pair(); ok {
		return fmt.Sprintf("txlock:%x:%d,%d", sum[:8], a, b)
	}
	n, _ := key.ID()
	return fmt.Sprintf("txlock:%x:%d", sum[:8], n)
}

// Args returns key as the arguments of a PostgreSQL lock function.
func Args(key lock.Numbers) string {
	if a, b, ok := key.Pair(); ok {
		return fmt.Sprintf("'%d'::int4, '%d'::int4", a, b)
	}
	n, _ := key.ID()
	return fmt.Sprintf("'%d'::int8", n)
}

// Held reports whether plain SQL fails to take key exclusively.
func (w *Watcher) Held(key lock.Numbers) bool {
	w.t.Helper()
	switch w.d.Dialect {
	case lock.Postgres:
		return w.Int("SELECT pg_try_advisory_xact_lock("+Args(key)+")::int") == 0
	case lock.SQLite:
		conn, err := w.DB.Conn(context.Background())
		require.NoError(w.t, err)
		defer conn.Close()
		_, err = conn.ExecContext(context.Background(), "PRAGMA busy_timeout = 0; BEGIN IMMEDIATE; ROLLBACK")
		if err != nil {
			require.ErrorContains(w.t, err, "locked")
		}
		return err != nil
	default:
		return w.Int("SELECT IS_FREE_LOCK(?)", w.Name(key)) == 0
	}
}

// StaysHeld requires key to be held throughout d.
func (w *Watcher) StaysHeld(key lock.Numbers, d time.Duration) {
	w.t.Helper()
	end := time.Now().Add(d)
	Await(w.t, "the time is up", func() bool {
		last := time.Now().After(end)
		require.True(w.t, w.Held(key), "the key was freed")
		return last
	})
}

// AwaitFree waits until key is free.
func (w *Watcher) AwaitFree(key lock.Numbers) {
	w.t.Helper()
	Await(w.t, "the key is free", func() bool { return !w.Held(key) })
}

const advisoryLocks = " FROM pg_locks WHERE locktype = 'advisory' AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"

// Advisory counts PostgreSQL's advisory locks, granted or not.
func (w *Watcher) Advisory() int { return w.Int("SELECT count(*)" + advisoryLocks) }

// Waiters counts the sessions that wait for an advisory lock on a server.
func (w *Watcher) Waiters() int {
	if w.d.Dialect == lock.Postgres {
		return w.Int("SELECT count(*)" + advisoryLocks + " AND NOT granted")
	}
	return w.Int("SELECT COUNT(*) FROM information_schema.PROCESSLIST WHERE DB = DATABASE() AND STATE = 'User lock'")
}

// AwaitWaiters waits until n sessions wait for an advisory lock.
func (w *Watcher) AwaitWaiters(n int) {
	w.t.Helper()
	Await(w.t, fmt.Sprint(n, " sessions wait"), func() bool { return w.Waiters() == n })
}

// Terminate ends the session that holds key, which must be the only lock held.
func (w *Watcher) Terminate(key lock.Numbers) {
	w.t.Helper()
	if w.d.Dialect == lock.Postgres {
		w.Exec("SELECT pg_terminate_backend(pid)" + advisoryLocks + " AND granted")
		return
	}
	w.Exec(fmt.Sprint("KILL ", w.Int("SELECT IS_USED_LOCK(?)", w.Name(key))))
}
