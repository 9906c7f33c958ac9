package mysql

import (
	"context"
	"database/sql"

	"github.com/txlock/txlock/internal/driver"
	"github.com/txlock/txlock/internal/lock"
)

// snapshotIsolationSQL selects one of the answers below. It does not name the
// variable, which only recent versions of MariaDB have.
const snapshotIsolationSQL = Marker + `SELECT 0 /*M! + (1 + (@@tx_isolation = 'SERIALIZABLE')) * (SELECT COUNT(*) FROM information_schema.SESSION_VARIABLES
WHERE VARIABLE_NAME = 'INNODB_SNAPSHOT_ISOLATION' AND VARIABLE_VALUE = 'ON') */`

const (
	snapshotIsolationOff          = 0
	snapshotIsolationSerializable = 2 // on, and the session's level is SERIALIZABLE
)

// Settings remembers a connection's innodb_snapshot_isolation, so that only its
// first transaction to write before it locks has to ask. The zero value knows nothing.
type Settings struct {
	known             bool
	snapshotIsolation int
}

// checkSerializable refuses SERIALIZABLE under innodb_snapshot_isolation. There any
// use of a table takes the snapshot, and a row that has changed since gives error 1020.
func (t *Tx) checkSerializable(ctx context.Context, conn driver.Querier) error {
	if t.Level != sql.LevelSerializable && t.Level != sql.LevelDefault {
		return nil
	}
	if !t.Settings.known {
		answer, err := number(ctx, conn, snapshotIsolationSQL)
		if err != nil {
			return failure(err)
		}
		*t.Settings = Settings{true, answer}
	}
	if answer := t.Settings.snapshotIsolation; answer == snapshotIsolationOff || t.Level == sql.LevelDefault && answer != snapshotIsolationSerializable {
		return nil
	}
	return &lock.Failure{Outcome: lock.Stale, Reason: "under innodb_snapshot_isolation this SERIALIZABLE transaction already has a snapshot, so it would fail on the previous holder's writes; " +
		t.staleAdvice("lock before it uses a table, ")}
}
