package servers

import (
	"context"
	"fmt"
	"net/url"
	"path/filepath"
	"slices"
	"syscall"

	_ "github.com/jackc/pgx/v5/stdlib" // driver "pgx"
)

var postgresFlags = []string{
	"--listen_addresses=127.0.0.1",
	"--unix_socket_directories=",
	"--max_connections=500",
	"--fsync=off",
	"--full_page_writes=off",
}

// Postgres starts the system's PostgreSQL. Flags go to the postgres program
// after the defaults, which they override: "--fsync=on".
func (s *Set) Postgres(ctx context.Context, flags ...string) (*Server, error) {
	return s.postgres(ctx, Postgres, flags)
}

// NewestPostgres is Postgres with conda-forge's build.
func (s *Set) NewestPostgres(ctx context.Context, flags ...string) (*Server, error) {
	return s.postgres(ctx, NewestPostgres, flags)
}

// OldestPostgres is Postgres with the oldest version that txlock supports.
func (s *Set) OldestPostgres(ctx context.Context, flags ...string) (*Server, error) {
	return s.postgres(ctx, OldestPostgres, flags)
}

func (s *Set) postgres(ctx context.Context, product Product, flags []string) (*Server, error) {
	server, err := s.addProduct(ctx, product)
	if err != nil {
		return nil, err
	}
	if err := server.write("password", s.password); err != nil {
		return nil, err
	}
	// SCRAM would spend milliseconds of CPU on each of the tests' many connections.
	err = server.prepare(ctx, filepath.Join(filepath.Dir(server.program), "initdb"),
		"--pgdata=data", "--username="+account, "--pwfile=password", "--auth=md5", "--encoding=UTF8", "--locale=C", "--no-sync")
	if err != nil {
		return nil, err
	}
	return server, server.startPostgres(ctx, flags)
}

// neverCancel makes a standby's replay wait for the queries in its way. By default
// it ends them once it has been behind for 30 s, as a delayed standby always is, and
// tests that rename databases prune a catalog that every connection reads.
const neverCancel = "--max_standby_streaming_delay=-1"

// Standby starts a streaming standby of a PostgreSQL server in this set, with
// the primary's flags and then its own.
func (s *Set) Standby(ctx context.Context, primary *Server, flags ...string) (*Server, error) {
	server, err := s.add("PostgreSQL standby")
	if err != nil {
		return nil, err
	}
	server.program = primary.program
	err = server.prepare(ctx, filepath.Join(filepath.Dir(server.program), "pg_basebackup"),
		"--pgdata=data", "--dbname="+primary.DSN, "--write-recovery-conf", "--checkpoint=fast", "--no-sync",
		"--create-slot", "--slot=standby_"+server.port)
	if err != nil {
		return nil, err
	}
	return server, server.startPostgres(ctx, slices.Concat(primary.flags, []string{neverCancel}, flags))
}

func (s *Server) startPostgres(ctx context.Context, flags []string) error {
	s.Driver, s.DSN = "pgx", postgresURL(account, s.set.password, s.Addr, "postgres")
	s.flags = flags
	s.args = slices.Concat([]string{"-D", s.path("data"), "-p", s.port}, postgresFlags, flags)
	// SIGQUIT skips the checkpoint as SIGKILL would, but leaves no orphaned
	// backends or shared memory.
	s.stop, s.kill = syscall.SIGINT, syscall.SIGQUIT
	return s.Start(ctx)
}

func postgresURL(user, password, addr, database string) string {
	return fmt.Sprintf("postgres://%s@%s/%s?sslmode=disable", url.UserPassword(user, password), addr, url.PathEscape(database))
}
