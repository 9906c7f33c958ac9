package servers

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"syscall"
	"time"
)

// PgpoolLag is how long after a commit Pgpool-II's standby shows it.
const PgpoolLag = 200 * time.Millisecond

// Backend 0 is the primary, whose weight of 0 leaves it only the statements
// that Pgpool-II takes for writes. Tests end backends on purpose, which must
// not count as the loss of a server.
const pgpoolConfig = `backend_clustering_mode = 'streaming_replication'
load_balance_mode = on
backend_hostname0 = '127.0.0.1'
backend_port0 = %[1]s
backend_weight0 = 0
backend_flag0 = 'ALWAYS_PRIMARY|DISALLOW_TO_FAILOVER'
backend_hostname1 = '127.0.0.1'
backend_port1 = %[2]s
backend_weight1 = 1
backend_flag1 = 'DISALLOW_TO_FAILOVER'
failover_on_backend_error = off
failover_on_backend_shutdown = off
health_check_period = 0
sr_check_period = 0

listen_addresses = '127.0.0.1'
port = %[3]s
socket_dir = '%[4]s'
pcp_listen_addresses = ''
pcp_socket_dir = '%[4]s'
pid_file_name = '%[4]s/pid'
logdir = '%[4]s'
pool_passwd = 'passwords'

num_init_children = 100
serialize_accept = on
child_life_time = 0
connection_cache = off
max_pool = 1
enable_shared_relcache = off
%[5]s
`

// Pgpool starts Pgpool-II in front of a PostgreSQL server in this set, and a
// standby of its own that is PgpoolLag behind. Every statement that Pgpool-II
// takes for a read goes to that standby. It serves 100 clients at a time, and
// further ones wait. Settings are further lines of its configuration.
//
// The lag is a delay rather than a pause in replay, because a pause is the
// whole standby's: each test that resumed it would end the lag of the others.
func (s *Set) Pgpool(ctx context.Context, primary *Server, settings ...string) (*Server, error) {
	server, err := s.addProduct(ctx, Pgpool)
	if err != nil {
		return nil, err
	}
	standby, err := s.Standby(ctx, primary, fmt.Sprint("--recovery_min_apply_delay=", PgpoolLag.Milliseconds()))
	if err != nil {
		return nil, err
	}
	err = errors.Join(
		server.write("passwords", fmt.Sprintf("%s:TEXT%s\n", account, s.password)),
		server.write("pcp.conf", ""),
		server.write("pgpool.conf", fmt.Sprintf(pgpoolConfig, primary.port, standby.port, server.port, server.dir, strings.Join(settings, "\n"))),
	)
	if err != nil {
		return nil, err
	}
	server.Driver, server.DSN = "pgx", postgresURL(account, s.password, server.Addr, "postgres")
	server.args = []string{"--dont-detach", "--discard-status", "--config-file=" + server.path("pgpool.conf"), "--pcp-file=" + server.path("pcp.conf")}
	// SIGKILL would leave its child processes and shared memory behind.
	server.stop, server.kill = syscall.SIGINT, syscall.SIGQUIT
	return server, server.Start(ctx)
}
