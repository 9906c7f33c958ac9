package mysql

import (
	"database/sql"
	"strings"

	"github.com/txlock/txlock/internal/lock"
)

// Join returns statements as one message. MariaDB takes it on any connection, and
// MySQL only with multiStatements=true. A proxy that reads SQL may not see the
// transaction in it begin or end.
func Join(d lock.Dialect, statements ...string) string {
	// A statement may end in a comment.
	text := strings.Join(statements, "\n; ")
	if d == lock.MariaDB {
		return "BEGIN NOT ATOMIC " + text + "\n; END"
	}
	return text
}

const errSyntax = 1064

// RefusedJoin reports whether the server ran nothing of a message from [Join].
func RefusedJoin(err error) bool { return Number(err) == errSyntax }

var levelSQL = map[sql.IsolationLevel]string{
	sql.LevelReadUncommitted: "READ UNCOMMITTED",
	sql.LevelReadCommitted:   "READ COMMITTED",
	sql.LevelRepeatableRead:  "REPEATABLE READ",
	sql.LevelSerializable:    "SERIALIZABLE",
}

// BeginSQL returns the statements that open a transaction, or nil if MySQL has no
// such level.
func BeginSQL(level sql.IsolationLevel, readOnly bool) []string {
	start := "START TRANSACTION"
	if readOnly {
		start += " READ ONLY"
	}
	switch {
	case level == sql.LevelDefault:
		return []string{start}
	case levelSQL[level] == "":
		return nil
	}
	return []string{"SET TRANSACTION ISOLATION LEVEL " + levelSQL[level], start}
}

// The statements that end a transaction.
const (
	CommitSQL   = "COMMIT"
	RollbackSQL = "ROLLBACK"
)

// CommitAndRelease returns one message with two results. The first shows that the
// commit succeeded, and the second is 0 if the release after it did too.
func (t *Tx) CommitAndRelease(d lock.Dialect) string {
	return Join(d, CommitSQL, "SELECT 0", t.releaseSQL())
}
