package main

import (
	"context"

	"github.com/txlock/txlock/tests/servers"
)

// An engine is a server and the ways in which workers reach it.
type engine struct {
	name    string
	product servers.Product
	start   func(*servers.Set, context.Context, ...string) (*servers.Server, error)
	flags   []string
	pooled  bool // it runs with PgBouncer
	routes  []route

	sessionsSQL  string // selects the ids of the clients' sessions
	terminateSQL string // ends the session whose id replaces %d
	locksSQL     string // counts the advisory locks that are held or wanted
	openTxSQL    string // counts the clients' open transactions
}

// A route is how one worker process connects.
type route struct {
	Driver     string
	Parameters string // appended to the server's DSN
	Middleware bool
	Pooled     bool
}

const postgresClients = " FROM pg_stat_activity WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()"

var engines = map[string]*engine{
	"postgres": {
		name: "PostgreSQL", product: servers.Postgres, start: (*servers.Set).Postgres, pooled: true,
		routes: []route{
			{Driver: "pgx", Middleware: true},
			{Driver: "postgres"},
			{Driver: "pgx", Parameters: "&default_query_exec_mode=exec", Middleware: true, Pooled: true},
			{Driver: "postgres", Parameters: "&binary_parameters=yes", Pooled: true},
		},
		sessionsSQL:  "SELECT pid" + postgresClients,
		terminateSQL: "SELECT pg_terminate_backend(%d)",
		locksSQL:     "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory'",
		openTxSQL:    "SELECT count(*)" + postgresClients + " AND state <> 'idle'",
	},
	"mariadb": innoDB("MariaDB", servers.MariaDB, (*servers.Set).MariaDB,
		"SELECT count(*) FROM information_schema.metadata_lock_info WHERE lock_type = 'User lock'"),
	"mysql": innoDB("MySQL", servers.MySQL, (*servers.Set).MySQL,
		"SELECT count(*) FROM performance_schema.metadata_locks WHERE object_type = 'USER LEVEL LOCK'"),
}

func innoDB(name string, product servers.Product, start func(*servers.Set, context.Context, ...string) (*servers.Server, error), locksSQL string) *engine {
	prepared := route{Driver: "mysql", Middleware: true}
	interpolated := route{Driver: "mysql", Parameters: "&interpolateParams=true", Middleware: true}
	return &engine{
		name: name, product: product, start: start,
		// A dead client's row-lock wait stays on the server for this long.
		flags:        []string{"--innodb-lock-wait-timeout=5"},
		routes:       []route{prepared, interpolated, prepared, interpolated},
		sessionsSQL:  "SELECT id FROM information_schema.processlist WHERE db = DATABASE() AND id <> CONNECTION_ID()",
		terminateSQL: "KILL %d",
		locksSQL:     locksSQL,
		openTxSQL:    "SELECT count(*) FROM information_schema.innodb_trx WHERE trx_mysql_thread_id NOT IN (0, CONNECTION_ID())",
	}
}
