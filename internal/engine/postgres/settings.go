package postgres

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/txlock/txlock/internal/driver"
	"github.com/txlock/txlock/internal/lock"
)

// lastStatementsSQL selects what each idle transaction sent last.
const lastStatementsSQL = `SELECT string_agg(query, ';') FROM pg_stat_activity
WHERE state = 'idle in transaction' AND datname = current_database() AND query ~* 'set\s+local|set_config'`

var customSetting = regexp.MustCompile(`(?i)(?:set\s+local\s+|set_config\s*\(\s*')"?(\w+\.[\w.]+)`)

// CustomSettings returns the names of the settings such as app.tenant that other
// connections' transactions have just set. The server has no list of those.
func CustomSettings(ctx context.Context, other driver.Querier) (names []string, err error) {
	statements, err := driver.Text(ctx, other, lastStatementsSQL)
	for _, match := range customSetting.FindAllStringSubmatch(statements, -1) {
		if name := match[1]; !strings.HasPrefix(name, "txlock.") && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names, err
}

// settingsSQL selects "t" if nothing has been written, then the role, the built-in
// settings that have been changed, and the custom ones.
// The timeouts are apart, because a wait sets them back to their
// values but not to their source.
func settingsSQL(custom []string) string {
	return `SELECT concat_ws(' ', txid_current_if_assigned() IS NULL, current_user, session_user, current_setting('lock_timeout'), current_setting('statement_timeout'),
	ARRAY(SELECT current_setting(custom, true) FROM unnest(CAST('{` + strings.Join(custom, ",") + `}' AS text ARRAY)) AS custom),
	string_agg(name || '=' || setting, ' ' ORDER BY name))
FROM pg_settings WHERE source = 'session' AND name NOT LIKE 'transaction%' AND name NOT IN ('lock_timeout', 'statement_timeout')`
}

// RenewKeepingSettings is [Renew] for a transaction that somebody else's BEGIN
// may have set up. It fails if that wrote, or if the role, a built-in setting or one of those from
// [CustomSettings] was lost.
func RenewKeepingSettings(ctx context.Context, tx driver.Querier, held lock.Request, custom []string) error {
	settings := settingsSQL(custom)
	before, err := driver.Text(ctx, tx, settings)
	if err != nil {
		return failure(err)
	}
	if !strings.HasPrefix(before, "t") {
		return cannotRenew("writes, which would be committed early")
	}
	if err := Renew(ctx, tx, held); err != nil {
		return err
	}
	switch after, err := driver.Text(ctx, tx, settings); {
	case err != nil:
		return failure(err)
	case after != before:
		return cannotRenew("uses SET LOCAL, which would be lost")
	}
	return nil
}

func cannotRenew(cause string) error {
	return &lock.Failure{Outcome: lock.Unsupported, Reason: "the application's BeginTx " + cause + " in taking the lock before the snapshot; " +
		"put txlock's middleware (txlock.Open or txlock.Wrap) directly around the driver, beneath that BeginTx, or use READ COMMITTED"}
}

// renewedSQL selects a row if the transaction has the locks that [Renew] took. Reading
// pg_locks is slow, and needed only after a RESET ALL.
const renewedSQL = "SELECT WHERE (current_setting('" + freshSetting + "', true) <> '' OR EXISTS (SELECT FROM pg_catalog.pg_locks " +
	"WHERE pid = pg_backend_pid() AND locktype = 'advisory' AND CAST(classid AS int8) << 32 | CAST(objid AS int8) = ANY ('%s'))) AND " + onPrimary

// Renewed reports whether tx is still the transaction that [Renew] began for req. A
// second BEGIN makes Pgpool-II forget that tx has written, and this query reminds it.
func Renewed(ctx context.Context, tx driver.Querier, req lock.Request) (bool, error) {
	keys, _, _ := array(candidates(req))
	rows, err := tx.Exec(ctx, fmt.Sprintf(renewedSQL, keys))
	return rows == 1, err
}
