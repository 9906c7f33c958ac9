package main

import (
	"context"
	"slices"

	"github.com/txlock/txlock/tests/servers"
)

// An engine is a setup of servers, and the ways in which workers reach it.
type engine struct {
	name     string // for -engines
	title    string // for the result, with %s for the version
	products []servers.Product
	start    func(context.Context, *cluster) error
	routes   []route
	lacks    []kind

	restarts bool      // the database is restarted and crashed
	failover *failover // nil without one

	// primaryReadSQL is readSQL for the pool, where that could reach a replica.
	primaryReadSQL string

	catalog
}

// A catalog is the SQL that looks at a server. SQLite has only versionSQL.
type catalog struct {
	versionSQL   string
	sessionsSQL  string // selects the ids of the clients' sessions
	terminateSQL string // ends the session whose id replaces %d
	locksSQL     string // counts the advisory locks that are held or wanted
	openTxSQL    string // counts the clients' open transactions
}

// embedded reports whether the database is a file, with no server and one lock.
func (e *engine) embedded() bool { return e.products == nil }

// A route is how one worker process connects.
type route struct {
	Library    library
	Driver     string
	Parameters string // appended to the server's DSN
	Middleware bool
	Direct     bool
	PgBouncer  bool
}

// kinds returns the part of the mix that a worker on r can run.
func (e *engine) kinds(r route) []kind {
	return slices.DeleteFunc(slices.Clone(mix), func(k kind) bool {
		return slices.Contains(e.lacks, k) || k == kindSession && r.PgBouncer ||
			k == kindQueue && r.Library != withPgx || k == kindClaim && r.Library == withPgx
	})
}

var engines = []*engine{
	{
		name: "postgres", title: "PostgreSQL %s with PgBouncer", products: []servers.Product{servers.Postgres, servers.PgBouncer},
		start: startWithPgBouncer, restarts: true, catalog: postgresCatalog,
		routes: []route{
			{Library: withSQL, Driver: "pgx", Middleware: true},
			{Library: withSQL, Driver: "postgres"},
			{Library: withGORM, Driver: "pgx"},
			{Library: withPgx},
			{Library: withSQL, Driver: "pgx", Parameters: "&default_query_exec_mode=exec", Middleware: true, PgBouncer: true},
			{Library: withSQL, Driver: "postgres", Parameters: "&binary_parameters=yes", PgBouncer: true},
			{Library: withPgx, Parameters: "&default_query_exec_mode=simple_protocol", PgBouncer: true},
		},
	},
	{
		name: "promotion", title: "PostgreSQL %s with a synchronous standby", products: []servers.Product{servers.Postgres},
		start: startPostgres, failover: promotion, catalog: postgresCatalog, routes: postgresRoutes,
	},
	{
		name: "pgpool", title: "PostgreSQL %s behind Pgpool-II", products: []servers.Product{servers.Postgres, servers.Pgpool},
		start: startWithPgpool, catalog: postgresCatalog, routes: postgresRoutes,
		primaryReadSQL: "/*NO LOAD BALANCE*/" + readSQL,
	},
	{
		name: "mariadb", title: "MariaDB %s", products: []servers.Product{servers.MariaDB},
		start: startMariaDB, restarts: true, catalog: mariaDBCatalog, routes: innoDBRoutes,
	},
	{
		name: "switchover", title: "MariaDB %s with a replica", products: []servers.Product{servers.MariaDB},
		start: startMariaDBPair, failover: switchover, catalog: mariaDBCatalog, routes: innoDBRoutes,
		primaryReadSQL: readSQL + " AND NOT @@read_only",
	},
	{
		name: "mysql", title: "MySQL %s", products: []servers.Product{servers.MySQL},
		start: startMySQL, restarts: true, catalog: mySQLCatalog, routes: innoDBRoutes,
	},
	{
		name: "sqlite", title: "SQLite %s", start: startSQLite, catalog: catalog{versionSQL: "SELECT sqlite_version()"},
		lacks: []kind{kindDo, kindDoLimit, kindSession},
		routes: []route{
			{Library: withSQL, Driver: "sqlite3", Parameters: mattnParameters, Middleware: true},
			{Library: withSQL, Driver: "sqlite3", Parameters: mattnParameters + "&_txlock=immediate"},
			{Library: withSQL, Driver: "sqlite", Parameters: "&_pragma=busy_timeout(5000)&_pragma=synchronous(0)", Middleware: true},
			{Library: withGORM, Driver: "sqlite3", Parameters: mattnParameters},
		},
	},
}

const mattnParameters = "&_busy_timeout=5000&_synchronous=0"

var postgresRoutes = []route{
	{Library: withSQL, Driver: "pgx", Middleware: true},
	{Library: withSQL, Driver: "postgres", Middleware: true},
	{Library: withSQL, Driver: "postgres"},
	{Library: withGORM, Driver: "pgx"},
	{Library: withPgx},
}

var innoDBRoutes = []route{
	{Library: withSQL, Driver: "mysql", Middleware: true},
	{Library: withSQL, Driver: "mysql", Parameters: "&interpolateParams=true", Middleware: true},
	{Library: withGORM, Driver: "mysql", Parameters: "&interpolateParams=true", Middleware: true},
	{Library: withSQL, Driver: "mysql", Parameters: "&interpolateParams=true", Middleware: true, Direct: true},
	{Library: withSQL, Driver: "mysql", Parameters: "&interpolateParams=true&multiStatements=true", Middleware: true, Direct: true},
}

const postgresClients = " FROM pg_stat_activity WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()"

var (
	postgresCatalog = catalog{
		versionSQL:   "SELECT split_part(version(), ' ', 2)",
		sessionsSQL:  "SELECT pid" + postgresClients,
		terminateSQL: "SELECT pg_terminate_backend(%d)",
		locksSQL:     "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory'",
		openTxSQL:    "SELECT count(*)" + postgresClients + " AND state <> 'idle'",
	}
	mariaDBCatalog = innoDBCatalog("SELECT count(*) FROM information_schema.metadata_lock_info WHERE lock_type = 'User lock'")
	mySQLCatalog   = innoDBCatalog("SELECT count(*) FROM performance_schema.metadata_locks WHERE object_type = 'USER LEVEL LOCK'")
)

func innoDBCatalog(locksSQL string) catalog {
	return catalog{
		versionSQL:   "SELECT substring_index(version(), '-', 1)",
		sessionsSQL:  "SELECT id FROM information_schema.processlist WHERE db = DATABASE() AND id <> CONNECTION_ID()",
		terminateSQL: "KILL %d",
		locksSQL:     locksSQL,
		openTxSQL:    "SELECT count(*) FROM information_schema.innodb_trx WHERE trx_mysql_thread_id NOT IN (0, CONNECTION_ID())",
	}
}
