package testdb

import (
	"context"
	"database/sql"
	"fmt"
	"net"
	"net/url"
	"slices"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/txlock/txlock/internal/lock"
)

const (
	flushedSQL  = `SELECT pg_current_wal_flush_lsn()::text`
	replayedSQL = `SELECT pg_last_wal_replay_lsn() >= $1::text::pg_lsn`
)

// Standby returns the same database on the streaming standby, once that has
// replayed everything committed so far.
func (d *Database) Standby(t testing.TB) *Database {
	t.Helper()
	require.Equal(t, lock.Postgres, d.Dialect, "only PostgreSQL has a standby")
	address := postgresURL(t, "TXLOCK_STANDBY_DSN", d.Name)
	awaitReplay(t, setting(t, "TXLOCK_STANDBY_DSN"))

	standby := *d
	standby.Pooled, standby.Balanced = false, false
	standby.DSN, standby.DirectDSN, standby.URL = address, address, address
	return &standby
}

// AwaitReplay waits until a read through DSN sees everything committed so far.
// That takes servers.PgpoolLag through Pgpool-II, and no time on other targets.
func (d *Database) AwaitReplay(t testing.TB) {
	t.Helper()
	if d.Balanced {
		awaitReplay(t, pgpoolStandby(t))
	}
}

// pgpoolStandby returns the URL of the standby behind Pgpool-II, which would
// itself send replayedSQL to the primary.
func pgpoolStandby(t testing.TB) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	address := postgresURL(t, "TXLOCK_PGPOOL_DSN", "postgres")
	conn, err := pgx.Connect(ctx, address)
	require.NoError(t, err)
	defer conn.Close(ctx)
	rows, _ := conn.Query(ctx, "SHOW pool_nodes", pgx.QueryExecModeSimpleProtocol) // CollectRows reports its error
	nodes, err := pgx.CollectRows(rows, pgx.RowToMap)
	require.NoError(t, err)
	i := slices.IndexFunc(nodes, func(node map[string]any) bool { return node["role"] == "standby" })
	require.NotEqual(t, -1, i, "Pgpool-II has no standby: %v", nodes)

	u, err := url.Parse(address)
	require.NoError(t, err)
	u.Host = net.JoinHostPort(fmt.Sprint(nodes[i]["hostname"]), fmt.Sprint(nodes[i]["port"]))
	return u.String()
}

func awaitReplay(t testing.TB, standby string) {
	t.Helper()
	var position string
	administer(t, "pgx", setting(t, "TXLOCK_POSTGRES_DSN"), func(ctx context.Context, db *sql.DB) error {
		return db.QueryRowContext(ctx, flushedSQL).Scan(&position)
	})
	administer(t, "pgx", standby, func(ctx context.Context, db *sql.DB) error {
		for {
			var replayed bool
			if err := db.QueryRowContext(ctx, replayedSQL, position).Scan(&replayed); err != nil || replayed {
				return err
			}
			time.Sleep(20 * time.Millisecond)
		}
	})
}
