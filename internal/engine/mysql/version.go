package mysql

import (
	"context"
	"fmt"

	"github.com/txlock/txlock/internal/driver"
	"github.com/txlock/txlock/internal/lock"
)

// These conditions are true on a server that has the feature. A server skips a
// comment with a later version than its own, and MariaDB also skips those for
// MySQL 5.7 and later.
const (
	hasSeveralLocks = "(0 /*!50705 + 1 */ /*M!100102 + 1 */)"
	hasSkipLocked   = "(0 /*!80001 + 1 */ /*M!100600 + 1 */)"
	hasNoWait       = "(0 /*!80001 + 1 */ /*M!100300 + 1 */)"
)

// tooOld returns the failure of a feature that the server does not have.
func tooOld(feature, mysql, mariaDB string) *lock.Failure {
	return &lock.Failure{Outcome: lock.Unsupported, Reason: fmt.Sprintf("%s needs at least MySQL %s or MariaDB %s", feature, mysql, mariaDB)}
}

// TooOldForRows explains the error of a query that asked for r, if the server is
// too old for r. Otherwise it returns nil.
func TooOldForRows(ctx context.Context, q driver.Querier, r lock.Rows, err error) *lock.Failure {
	if Number(err) != errSyntax {
		return nil
	}
	has, f := hasNoWait, tooOld("this row lock", "8.0", "10.3")
	switch {
	case r.SkipLocked:
		has, f = hasSkipLocked, tooOld("SKIP LOCKED", "8.0", "10.6")
	case !r.NoWait && !RowsNeedFlavour(r):
		return nil
	}
	if answer, askErr := number(ctx, q, Marker+"SELECT NOT "+has); askErr != nil || answer == 0 {
		return nil
	}
	f.Err = err
	return f
}
