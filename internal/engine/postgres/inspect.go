package postgres

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/txlock/txlock/internal/driver"
	"github.com/txlock/txlock/internal/lock"
)

// A lock of a prepared transaction has no process. The column waitstart exists from
// PostgreSQL 14, and before that the start of the waiting statement stands in.
const locksSQL = `SELECT CAST(l.classid AS int8) << 32 | CAST(l.objid AS int8), l.objsubid = 2, l.mode = 'ShareLock', l.granted,
	coalesce(l.pid, 0), coalesce(CAST(a.usename AS text), ''), coalesce(a.application_name, ''),
	coalesce(date_part('epoch', clock_timestamp() - CASE WHEN NOT l.granted THEN
		coalesce(CAST(to_jsonb(l) ->> 'waitstart' AS timestamptz), a.query_start) END), 0),
	CASE WHEN l.granted THEN '' ELSE array_to_string(pg_blocking_pids(l.pid), ' ') END
FROM pg_locks AS l LEFT JOIN pg_stat_activity AS a ON a.pid = l.pid
WHERE l.locktype = 'advisory' AND l.database = (SELECT oid FROM pg_database WHERE datname = current_database())`

// Locks lists the advisory locks of the current database, whoever took them.
func (Engine) Locks(ctx context.Context, db driver.Pool) ([]lock.Holder, error) {
	var holders []lock.Holder
	err := db.Query(ctx, lock.Statement{SQL: locksSQL}, func(row driver.Row) error {
		var (
			h        lock.Holder
			seconds  float64
			blockers string
		)
		if err := row.Scan(&h.ID.N, &h.ID.Pair, &h.Shared, &h.Granted, &h.PID, &h.User, &h.Application, &seconds, &blockers); err != nil {
			return err
		}
		h.Waited = time.Duration(seconds * float64(time.Second))
		for field := range strings.FieldsSeq(blockers) {
			pid, err := strconv.ParseInt(field, 10, 64)
			if err != nil {
				return err
			}
			h.BlockedBy = append(h.BlockedBy, pid)
		}
		holders = append(holders, h)
		return nil
	})
	return holders, err
}

// Holders lists the sessions that hold id.
func (e Engine) Holders(ctx context.Context, db driver.Pool, id lock.ID) ([]lock.Holder, error) {
	all, err := e.Locks(ctx, db)
	return slices.DeleteFunc(all, func(h lock.Holder) bool { return h.ID != id || !h.Granted }), err
}

// A standby has its primary's identifiers, so the time of the start tells servers apart.
const whereSQL = `SELECT concat_ws(' ', extract(epoch FROM pg_postmaster_start_time()), current_database()) WHERE ` + onPrimary

// Identify names the server and the database. That is enough: a key's holder
// there is the same for every session that asks.
func (Engine) Identify(ctx context.Context, q driver.Querier, _ lock.ID) (string, error) {
	return driver.Text(ctx, q, whereSQL)
}
