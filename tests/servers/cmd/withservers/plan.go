package main

import (
	"context"
	"errors"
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
	"pgbouncer":       {"TXLOCK_PGBOUNCER_DSN", "pgx", []servers.Product{servers.PgBouncer}},
	"standby":         {"TXLOCK_STANDBY_DSN", "pgx", nil},
	"mariadb":         {"TXLOCK_MARIADB_DSN", "mysql", []servers.Product{servers.MariaDB}},
	"mysql":           {"TXLOCK_MYSQL_DSN", "mysql", []servers.Product{servers.MySQL}},
}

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
		needsPostgres := name == "pgbouncer" || name == "standby"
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

	ownPostgres := slices.Contains(wanted, "postgres") || slices.Contains(wanted, "newest-postgres")
	switch {
	case ownPostgres && (provided("pgbouncer") || provided("standby")):
		return nil, errors.New("TXLOCK_PGBOUNCER_DSN and TXLOCK_STANDBY_DSN need TXLOCK_POSTGRES_DSN to name the server behind them")
	case !ownPostgres && slices.Contains(wanted, "standby"):
		return nil, errors.New(`a standby can be started only for a private PostgreSQL; set TXLOCK_STANDBY_DSN to a standby of your server, or to "off" to skip the tests that need one`)
	case !ownPostgres && slices.Contains(wanted, "pgbouncer") && setting(postgresVariable) == "":
		return nil, errors.New("pgbouncer needs postgres")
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
		"mariadb":         set.MariaDB,
		"mysql":           set.MySQL,
		"pgbouncer": func(ctx context.Context, _ ...string) (*servers.Server, error) {
			return startPgBouncer(ctx, set)
		},
		"standby": func(ctx context.Context, _ ...string) (*servers.Server, error) {
			return set.Standby(ctx, primary)
		},
	}
	group, ctx := errgroup.WithContext(ctx)
	for _, sequence := range [][]string{{"postgres", "newest-postgres", "pgbouncer", "standby"}, {"mariadb"}, {"mysql"}} {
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
