package servers

import (
	"bufio"
	"context"
	"database/sql"
	"fmt"
	"net"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// newSet runs a test only where the server's other tests run too, and only if
// its programs are here.
func newSet(t *testing.T, variable string, products ...Product) *Set {
	t.Helper()
	if value := os.Getenv(variable); value == "" || value == "off" {
		t.Skip(variable + " is not set")
	}
	for _, p := range products {
		if _, err := p.find(); err != nil {
			t.Skip(err)
		}
	}
	set, err := NewSet()
	require.NoError(t, err)
	t.Cleanup(func() {
		require.NoError(t, set.Close())
		require.NoDirExists(t, set.dir)
		for _, server := range set.servers {
			require.False(t, listening(server.Addr), server.Name)
		}
	})
	return set
}

func listening(addr string) bool {
	conn, err := net.Dial("tcp", addr)
	if err == nil {
		conn.Close()
	}
	return err == nil
}

// connect returns a pool that keeps no connection for a restart to break.
func connect(t *testing.T, server *Server) *sql.DB {
	t.Helper()
	db, err := sql.Open(server.Driver, server.DSN)
	require.NoError(t, err)
	db.SetMaxIdleConns(0)
	t.Cleanup(func() { db.Close() })
	return db
}

func TestCommitsAndFlagsSurviveRestartsAndCrashes(t *testing.T) {
	for _, c := range []struct {
		name, variable string
		product        Product
		start          func(*Set, context.Context, ...string) (*Server, error)
		flag, query    string
	}{
		{"postgres", "TXLOCK_POSTGRES_DSN", Postgres, (*Set).Postgres, "--max_connections=33", "SHOW max_connections"},
		{"mariadb", "TXLOCK_MARIADB_DSN", MariaDB, (*Set).MariaDB, "--max-connections=33", "SELECT @@max_connections"},
		{"mysql", "TXLOCK_MYSQL_DSN", MySQL, (*Set).MySQL, "--max-connections=33", "SELECT @@max_connections"},
	} {
		t.Run(c.name, func(t *testing.T) {
			server, err := c.start(newSet(t, c.variable, c.product), t.Context(), c.flag)
			require.NoError(t, err)
			db := connect(t, server)
			_, err = db.Exec("CREATE TABLE commits (id int)")
			require.NoError(t, err)

			for i, restart := range []func(context.Context) error{server.CrashRestart, server.Restart} {
				_, err = db.Exec("INSERT INTO commits VALUES (1)")
				require.NoError(t, err)
				require.NoError(t, restart(t.Context()))

				var commits, connections int
				require.NoError(t, db.QueryRow("SELECT count(*) FROM commits").Scan(&commits))
				require.Equal(t, i+1, commits)
				require.NoError(t, db.QueryRow(c.query).Scan(&connections))
				require.Equal(t, 33, connections)
			}
		})
	}
}

func TestPgBouncerSharesAConnectionAndRestarts(t *testing.T) {
	set := newSet(t, "TXLOCK_PGBOUNCER_DSN", Postgres, PgBouncer)
	primary, err := set.Postgres(t.Context())
	require.NoError(t, err)
	pooler, err := set.PgBouncer(t.Context(), primary.DSN, "default_pool_size = 1")
	require.NoError(t, err)
	pooler.DSN += "&default_query_exec_mode=exec"
	backend := func() (pid int) {
		require.NoError(t, connect(t, pooler).QueryRow("SELECT pg_backend_pid()").Scan(&pid))
		return pid
	}

	first := backend()
	require.Equal(t, first, backend())
	require.NoError(t, pooler.Restart(t.Context()))
	require.NotEqual(t, first, backend())
}

func TestFailedStartQuotesTheServersLog(t *testing.T) {
	_, err := newSet(t, "TXLOCK_POSTGRES_DSN", Postgres).Postgres(t.Context(), "--no_such_setting=1")
	require.ErrorContains(t, err, `unrecognized configuration parameter "no_such_setting"`)
}

func TestMissingProgramsAreNamedWithTheWayToGetThem(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	t.Setenv("HOME", t.TempDir())
	absent := Product{name: "Absent", program: "txlock-absent", debian: "absent-server"}

	_, err := absent.find()
	require.ErrorIs(t, err, ErrNotInstalled)
	require.ErrorContains(t, Install(t.Context(), t.Output(), absent), "missing absent-server, and this system has no apt-get")
	require.ErrorContains(t, Install(t.Context(), t.Output(), MySQL), "need micromamba on the PATH")
}

func TestKilledOwnerLeavesNothingBehind(t *testing.T) {
	set := newSet(t, "TXLOCK_POSTGRES_DSN", Postgres)
	if os.Getenv("TXLOCK_TEST_OWNER") != "" {
		server, err := set.Postgres(t.Context())
		require.NoError(t, err)
		fmt.Println(server.Addr)
		fmt.Println(set.dir)
		_, _ = os.Stdin.Read(make([]byte, 1))
		return
	}

	owner := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	owner.Env = append(os.Environ(), "TXLOCK_TEST_OWNER=1")
	input, err := owner.StdinPipe()
	require.NoError(t, err)
	defer input.Close()
	output, err := owner.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, owner.Start())
	lines := bufio.NewScanner(output)
	require.True(t, lines.Scan())
	addr := lines.Text()
	require.True(t, lines.Scan())
	dir := lines.Text()
	require.True(t, listening(addr))
	require.DirExists(t, dir)

	require.NoError(t, owner.Process.Kill())
	require.Error(t, owner.Wait())
	require.Eventually(t, func() bool {
		_, err := os.Stat(dir)
		return os.IsNotExist(err) && !listening(addr)
	}, time.Minute, 20*time.Millisecond)
}
