package mysql

import (
	"context"
	"strconv"
	"time"

	"github.com/txlock/txlock/internal/driver"
	"github.com/txlock/txlock/internal/lock"
)

const (
	versionSQL = "SELECT VERSION()"
	inDatabase = " LIKE CONCAT(" + namePrefix + "%')"

	instrumentedSQL = `SELECT COUNT(*) FROM performance_schema.setup_instruments
WHERE @@performance_schema AND NAME = 'wait/lock/metadata/sql/mdl' AND ENABLED = 'YES'`

	mysqlLocksSQL = `SELECT SUBSTRING_INDEX(l.OBJECT_NAME, ':', -1), l.LOCK_STATUS = 'GRANTED', t.PROCESSLIST_ID, IFNULL(t.PROCESSLIST_USER, ''),
	IFNULL((SELECT a.ATTR_VALUE FROM performance_schema.session_connect_attrs AS a
		WHERE a.PROCESSLIST_ID = t.PROCESSLIST_ID AND a.ATTR_NAME = 'program_name' LIMIT 1), ''),
	IF(l.LOCK_STATUS = 'GRANTED', 0, 1000 * IFNULL(t.PROCESSLIST_TIME, 0))
FROM performance_schema.metadata_locks AS l JOIN performance_schema.threads AS t ON t.THREAD_ID = l.OWNER_THREAD_ID
WHERE l.OBJECT_TYPE = 'USER LEVEL LOCK' AND l.LOCK_STATUS IN ('GRANTED', 'PENDING') AND t.PROCESSLIST_ID IS NOT NULL
	AND l.OBJECT_NAME` + inDatabase + everyRow

	// The plugin shows holders only. A waiter's key is in its statement.
	mariaDBLocksSQL = `SELECT SUBSTRING_INDEX(l.TABLE_SCHEMA, ':', -1), 1, l.THREAD_ID, IFNULL(p.USER, X''), X'', 0
FROM information_schema.METADATA_LOCK_INFO AS l LEFT JOIN information_schema.PROCESSLIST AS p ON p.ID = l.THREAD_ID
WHERE l.LOCK_TYPE = 'User lock' AND l.TABLE_SCHEMA` + inDatabase + `
UNION ALL
SELECT SUBSTRING_INDEX(SUBSTRING_INDEX(INFO, '16), '':', -1), '''', 1), 0, ID, USER, X'', TIME_MS
FROM information_schema.PROCESSLIST
WHERE STATE = 'User lock' AND BINARY DB = BINARY DATABASE() AND INFO LIKE '%GET\_LOCK(CONCAT(''txlock:%'` + everyRow
)

// Locks lists txlock's named locks in the current database.
func (Engine) Locks(ctx context.Context, db driver.Pool) ([]lock.Holder, error) {
	version, err := driver.Text(ctx, db, versionSQL)
	if err != nil {
		return nil, err
	}
	query := mariaDBLocksSQL
	if Flavour(version) == lock.MySQL {
		query = mysqlLocksSQL
		on, err := number(ctx, db, instrumentedSQL)
		if err != nil {
			return nil, explainHidden(err)
		}
		if on == 0 {
			return nil, &lock.Failure{Outcome: lock.Unsupported, Reason: "MySQL shows locks only with performance_schema and its instrument wait/lock/metadata/sql/mdl enabled"}
		}
	}
	holders, err := scanHolders(ctx, db, query)
	if err != nil {
		return nil, explainHidden(err)
	}
	owners := make(map[lock.ID][]int64)
	for _, h := range holders {
		if h.Granted {
			owners[h.ID] = []int64{h.PID}
		}
	}
	for i, h := range holders {
		if !h.Granted {
			holders[i].BlockedBy = owners[h.ID]
		}
	}
	return holders, nil
}

func scanHolders(ctx context.Context, db driver.Pool, query string) ([]lock.Holder, error) {
	var holders []lock.Holder
	err := db.Query(ctx, lock.Statement{SQL: query}, func(row driver.Row) error {
		var (
			h      lock.Holder
			key    string
			millis float64
			ours   bool
		)
		if err := row.Scan(&key, &h.Granted, &h.PID, &h.User, &h.Application, &millis); err != nil {
			return err
		}
		h.Waited = time.Duration(millis * float64(time.Millisecond))
		if h.ID, ours = lock.ParseID(key); ours {
			holders = append(holders, h)
		}
		return nil
	})
	return holders, err
}

// explainHidden names what the server needs before it shows its locks.
func explainHidden(err error) error {
	f := &lock.Failure{Outcome: lock.Unsupported, Err: err}
	switch Number(err) {
	case errUnknownTable:
		f.Reason = "MariaDB shows locks only with the metadata_lock_info plugin; run INSTALL SONAME 'metadata_lock_info'"
	case errTableAccess:
		f.Reason = "this user needs the SELECT privilege on performance_schema to see locks"
	case errNeedsPrivilege:
		f.Reason = "this user needs the PROCESS privilege to see locks"
	default:
		return err
	}
	return f
}

// Holders returns the connection that holds id, of which only the id is known.
func (Engine) Holders(ctx context.Context, db driver.Pool, id lock.ID) ([]lock.Holder, error) {
	if unfitForAnyServer(id) {
		return nil, refusal(answerBadName)
	}
	text, err := driver.Text(ctx, db, "SELECT IS_USED_LOCK("+Name(id)+")")
	if err != nil || text == "" {
		return nil, explainName(err)
	}
	pid, err := strconv.ParseInt(text, 10, 64)
	if err != nil {
		return nil, err
	}
	return []lock.Holder{{ID: id, Granted: true, PID: pid}}, nil
}

// Identify names the server, and the session that holds id there.
func (Engine) Identify(ctx context.Context, q driver.Querier, id lock.ID) (string, error) {
	return driver.Text(ctx, q, "SELECT CONCAT(@@hostname, ' ', @@port, ' ', @@server_id, ' ', @@datadir, ' ', IS_USED_LOCK("+Name(id)+"))")
}
