package main

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/txlock/txlock/tests/faultproxy"
	"github.com/txlock/txlock/tests/servers"
)

const postgresVariable = "TXLOCK_POSTGRES_DSN"

// A kind is a server that can be named on the command line.
type kind struct {
	variable, driver string
	products         []servers.Product
}

var kinds = map[string]kind{
	"postgres":        {postgresVariable, "pgx", []servers.Product{servers.Postgres}},
	"newest-postgres": {postgresVariable, "pgx", []servers.Product{servers.NewestPostgres}},
	"oldest-postgres": {postgresVariable, "pgx", []servers.Product{servers.OldestPostgres}},
	"pgpool":          {"TXLOCK_PGPOOL_DSN", "pgx", []servers.Product{servers.Pgpool}},
	"pgbouncer":       {"TXLOCK_PGBOUNCER_DSN", "pgx", []servers.Product{servers.PgBouncer}},
	"standby":         {"TXLOCK_STANDBY_DSN", "pgx", nil},
	"mariadb":         {"TXLOCK_MARIADB_DSN", "mysql", []servers.Product{servers.MariaDB}},
	"mysql":           {"TXLOCK_MYSQL_DSN", "mysql", []servers.Product{servers.MySQL}},
	"oldest-mysql":    {"TXLOCK_MYSQL_DSN", "mysql", []servers.Product{servers.OldestMySQL}},
}

// The servers that need a PostgreSQL server to be running. The last two copy
// its data, which they can do only with a private one.
var followers = []string{"pgbouncer", "standby", "pgpool"}

func setting(variable string) string { return strings.TrimSpace(os.Getenv(variable)) }

func provided(name string) bool {
	value := setting(kinds[name].variable)
	return value != "" && value != "off"
}

// plan checks the servers that the user provides, installs the programs for
// the others, and returns the names of those.
func plan(ctx context.Context, names []string) ([]string, error) {
	var wanted []string
	var products []servers.Product
	for _, name := range names {
		k, ok := kinds[name]
		if !ok {
			return nil, fmt.Errorf("unknown server %q\n%s", name, usage)
		}
		needsPostgres := slices.Contains(followers, name)
		switch value := setting(k.variable); {
		case value == "off", needsPostgres && setting(postgresVariable) == "off":
			fmt.Fprintf(os.Stderr, "withservers: leaving out %s, which is switched off\n", name)
		case value != "":
			if err := check(ctx, k); err != nil {
				return nil, fmt.Errorf("cannot use the server in %s: %w", k.variable, err)
			}
		default:
			wanted, products = append(wanted, name), append(products, k.products...)
		}
	}

	ownPostgres := slices.ContainsFunc(wanted, func(name string) bool { return kinds[name].variable == postgresVariable })
	for _, name := range followers {
		switch variable := kinds[name].variable; {
		case ownPostgres && provided(name):
			return nil, fmt.Errorf("%s needs %s to name the server behind it", variable, postgresVariable)
		case ownPostgres || !slices.Contains(wanted, name):
		case setting(postgresVariable) == "":
			return nil, fmt.Errorf("%s needs postgres", name)
		case name != "pgbouncer":
			return nil, fmt.Errorf(`%s can be started only for a private PostgreSQL; set %s to one for your server, or to "off" to skip the tests that need it`, name, variable)
		}
	}
	return wanted, servers.Install(ctx, os.Stderr, products...)
}

func check(ctx context.Context, k kind) error {
	ctx, cancel := context.WithTimeout(ctx, 15*time.Second)
	defer cancel()
	return servers.Ping(ctx, k.driver, setting(k.variable))
}

// startPgBouncer starts a PgBouncer that sees no cancel requests. Debian 12's
// version 1.18 now and then exits while it forwards one (pgbouncer issue 801),
// which would fail every later test. The proxy ends with this process.
func startPgBouncer(ctx context.Context, set *servers.Set) (*servers.Server, error) {
	bouncer, err := set.PgBouncer(ctx, setting(postgresVariable))
	if err != nil {
		return nil, err
	}
	front, err := faultproxy.Start(bouncer.Addr)
	if err != nil {
		return nil, err
	}
	front.CutOnCancel()
	return &servers.Server{Addr: front.Addr(), DSN: strings.Replace(bouncer.DSN, bouncer.Addr, front.Addr(), 1)}, nil
}

// start starts the wanted servers and sets their variables.
func start(ctx context.Context, set *servers.Set, wanted []string) error {
	var primary *servers.Server
	starters := map[string]func(context.Context, ...string) (*servers.Server, error){
		"postgres":        set.Postgres,
		"newest-postgres": set.NewestPostgres,
		"oldest-postgres": set.OldestPostgres,
		"oldest-mysql":    set.OldestMySQL,
		"mariadb":         set.MariaDB,
		"mysql":           set.MySQL,
		"pgbouncer": func(ctx context.Context, _ ...string) (*servers.Server, error) {
			return startPgBouncer(ctx, set)
		},
		"standby": func(ctx context.Context, _ ...string) (*servers.Server, error) {
			return set.Standby(ctx, primary)
		},
		"pgpool": func(ctx context.Context, _ ...string) (*servers.Server, error) {
			return set.Pgpool(ctx, primary)
		},
	}
	group, ctx := errgroup.WithContext(ctx)
	for _, sequence := range [][]string{append([]string{"postgres", "newest-postgres", "oldest-postgres"}, followers...), {"mariadb"}, {"mysql", "oldest-mysql"}} {
		group.Go(func() error {
			for _, name := range sequence {
				if !slices.Contains(wanted, name) {
					continue
				}
				server, err := starters[name](ctx)
				if err != nil {
					return err
				}
				if kinds[name].variable == postgresVariable {
					primary = server
				}
				fmt.Fprintf(os.Stderr, "withservers: %s is on %s\n", name, server.Addr)
				if err := os.Setenv(kinds[name].variable, server.DSN); err != nil {
					return err
				}
			}
			return nil
		})
	}
	return group.Wait()
}
