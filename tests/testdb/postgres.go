package testdb

import (
	"context"
	"database/sql"
	"net"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/txlock/txlock/internal/lock"
)

const (
	flushedSQL  = `SELECT pg_current_wal_flush_lsn()::text`
	replayedSQL = `SELECT pg_last_wal_replay_lsn() >= $1::text::pg_lsn`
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

	admin := setting(t, "TXLOCK_POSTGRES_DSN")
	administer(t, "pgx", admin, execute("CREATE DATABASE "+name))
	t.Cleanup(func() { administer(t, "pgx", admin, execute("DROP DATABASE "+name+" WITH (FORCE)")) })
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

// Standby returns the same database on the streaming standby, once that has
// replayed everything committed so far.
func (d *Database) Standby(t testing.TB) *Database {
	t.Helper()
	require.Equal(t, lock.Postgres, d.Dialect, "only PostgreSQL has a standby")
	address := postgresURL(t, "TXLOCK_STANDBY_DSN", d.Name)

	var position string
	administer(t, "pgx", d.DirectDSN, func(ctx context.Context, db *sql.DB) error {
		return db.QueryRowContext(ctx, flushedSQL).Scan(&position)
	})
	administer(t, "pgx", setting(t, "TXLOCK_STANDBY_DSN"), func(ctx context.Context, db *sql.DB) error {
		for {
			var replayed bool
			if err := db.QueryRowContext(ctx, replayedSQL, position).Scan(&replayed); err != nil || replayed {
				return err
			}
			time.Sleep(5 * time.Millisecond)
		}
	})

	standby := *d
	standby.Pooled = false
	standby.DSN, standby.DirectDSN, standby.URL = address, address, address
	return &standby
}
