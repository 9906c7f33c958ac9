package testdb

import (
	"net"
	"net/url"
	"strings"
	"testing"
)

func newPostgres(t testing.TB, target Target, name string) *Database {
	t.Helper()
	direct := postgresURL(t, "TXLOCK_POSTGRES_DSN", name)
	d := &Database{Target: target, Name: name, DSN: direct, DirectDSN: direct, URL: direct}
	if target.Pooled {
		// Neither driver may rely on a prepared statement outliving one exchange.
		pooled := postgresURL(t, "TXLOCK_PGBOUNCER_DSN", name)
		d.URL = withParameter(pooled, "default_query_exec_mode", "exec")
		d.DSN = d.URL
		if target.Driver == BouncerPq.Driver {
			d.DSN = withParameter(pooled, "binary_parameters", "yes")
		}
	}
	if target.Balanced {
		d.URL = postgresURL(t, "TXLOCK_PGPOOL_DSN", name)
		d.DSN = d.URL
	}

	createPostgres(t, setting(t, "TXLOCK_POSTGRES_DSN"), d)
	d.AwaitReplay(t)
	return d
}

// postgresURL returns the URL in a variable, pointed at another database.
func postgresURL(t testing.TB, variable, database string) string {
	t.Helper()
	u, err := url.Parse(setting(t, variable))
	if err != nil || !strings.HasPrefix(u.Scheme, "postgres") {
		t.Fatalf("%s must be a URL such as postgres://user:password@127.0.0.1:5432/postgres?sslmode=disable", variable)
	}
	if u.Host != "" && u.Port() == "" {
		u.Host = net.JoinHostPort(u.Hostname(), "5432")
	}
	u.Path = "/" + database
	return u.String()
}
