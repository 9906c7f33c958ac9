package postgres

import (
	"context"
	"database/sql"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/txlock/txlock/internal/lock"
)

// A lock of a prepared transaction has no process.
const locksSQL = `SELECT CAST(l.classid AS int8) << 32 | CAST(l.objid AS int8), l.objsubid = 2, l.mode = 'ShareLock', l.granted,
	coalesce(l.pid, 0), coalesce(CAST(a.usename AS text), ''), coalesce(a.application_name, ''),
	coalesce(date_part('epoch', clock_timestamp() - l.waitstart), 0),
	CASE WHEN l.granted THEN '' ELSE array_to_string(pg_blocking_pids(l.pid), ' ') END
FROM pg_locks AS l LEFT JOIN pg_stat_activity AS a ON a.pid = l.pid
WHERE l.locktype = 'advisory' AND l.database = (SELECT oid FROM pg_database WHERE datname = current_database())`

// Locks lists the advisory locks of the current database, whoever took them.
func (Engine) Locks(ctx context.Context, db *sql.DB) ([]lock.Holder, error) {
	rows, err := db.QueryContext(ctx, locksSQL)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	var holders []lock.Holder
	for rows.Next() {
		var (
			h        lock.Holder
			seconds  float64
			blockers string
		)
		if err := rows.Scan(&h.ID.N, &h.ID.Pair, &h.Shared, &h.Granted, &h.PID, &h.User, &h.Application, &seconds, &blockers); err != nil {
			return nil, err
		}
		h.Waited = time.Duration(seconds * float64(time.Second))
		for field := range strings.FieldsSeq(blockers) {
			pid, err := strconv.ParseInt(field, 10, 64)
			if err != nil {
				return nil, err
			}
			h.BlockedBy = append(h.BlockedBy, pid)
		}
		holders = append(holders, h)
	}
	return holders, rows.Err()
}

// Holders lists the sessions that hold id.
func (e Engine) Holders(ctx context.Context, db *sql.DB, id lock.ID) ([]lock.Holder, error) {
	all, err := e.Locks(ctx, db)
	return slices.DeleteFunc(all, func(h lock.Holder) bool { return h.ID != id || !h.Granted }), err
}
