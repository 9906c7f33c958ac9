package servers

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"syscall"

	"github.com/jackc/pgx/v5/pgconn"
)

const pgBouncerName = "PgBouncer"

const pgBouncerConfig = `[databases]
* = host=%s port=%d

[pgbouncer]
listen_addr = 127.0.0.1
listen_port = %s
listen_backlog = 1024
unix_socket_dir =
auth_type = md5
auth_file = users
pool_mode = transaction
default_pool_size = 80
max_client_conn = 800
ignore_startup_parameters = extra_float_digits
server_tls_sslmode = prefer
server_login_retry = 1
autodb_idle_timeout = 60
log_connections = 0
log_disconnections = 0
%s
`

// PgBouncer starts a pooler in transaction mode for every database of the
// PostgreSQL server at upstream, a DSN. Settings are further lines of its
// configuration: "default_pool_size = 2".
func (s *Set) PgBouncer(ctx context.Context, upstream string, settings ...string) (*Server, error) {
	target, err := pgconn.ParseConfig(upstream)
	if err != nil {
		return nil, fmt.Errorf("servers: PgBouncer's upstream: %w", err)
	}
	server, err := s.addProduct(ctx, PgBouncer)
	if err != nil {
		return nil, err
	}
	// An upstream that wants no password must not leave the pooler open to all.
	password := cmp.Or(target.Password, s.password)
	quote := strings.NewReplacer(`"`, `""`).Replace
	err = errors.Join(
		server.write("users", fmt.Sprintf("\"%s\" \"%s\"\n", quote(target.User), quote(password))),
		server.write("pgbouncer.ini", fmt.Sprintf(pgBouncerConfig, target.Host, target.Port, server.port, strings.Join(settings, "\n"))),
	)
	if err != nil {
		return nil, err
	}
	server.Driver = "pgx"
	server.DSN = postgresURL(target.User, password, server.Addr, cmp.Or(target.Database, target.User))
	server.args = []string{"pgbouncer.ini"}
	// Which signal ends PgBouncer without waiting for clients depends on its
	// version, and it has no state to save.
	server.stop, server.kill = syscall.SIGKILL, syscall.SIGKILL
	return server, server.Start(ctx)
}
