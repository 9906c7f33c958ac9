package rowlock

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/internal/engine"
	"github.com/txlock/txlock/internal/lock"
	"github.com/txlock/txlock/internal/sqltext"
)

// Query has send run a user's own query in tx, with l added. The dialect comes
// from driverName, else from the middleware, else it is PostgreSQL.
func (l Lock) Query(ctx context.Context, tx txlock.Tx, driverName, query string, send func(context.Context, string) error) error {
	d := engine.OfName(driverName)
	if strings.EqualFold(driverName, lock.MariaDB.String()) {
		d = lock.MariaDB
	}
	if d == 0 {
		// Asking first would cost PostgreSQL a round trip. The middleware holds
		// back a query that is written for another engine.
		call := &lock.Call{Context: ctx, Guess: lock.Postgres}
		locking, err := l.Statement(query, call.Guess)
		if err == nil {
			if err = l.send(call, tx, call.Guess, locking, send); !call.Misdirected() {
				return err
			}
		}
		if d = call.Actual; d == 0 {
			d = Ask(ctx, tx, call.Guess)
		}
	}
	if d == lock.MySQL && l.NeedsFlavour() {
		d = Ask(ctx, tx, d)
	}
	locking, err := l.Statement(query, d)
	if err != nil {
		return err
	}
	return l.send(ctx, tx, d, locking, send)
}

// Ask returns the exact dialect, from the middleware if there is one, else from
// the server. If that fails it returns guess, and the query will say why.
func Ask(ctx context.Context, tx txlock.Tx, guess lock.Dialect) lock.Dialect {
	call := &lock.Call{Context: ctx, Flavour: true}
	probed, _ := engine.Probe(call, lock.SQL(tx))
	return cmp.Or(call.Actual, probed, guess)
}

// Statement returns query with l added, or why that would not lock its rows.
func (l Lock) Statement(query string, d lock.Dialect) (string, error) {
	clause, err := l.Clause(d)
	if err != nil {
		return "", err
	}
	body, err := sqltext.Lockable(query, d, l.Of)
	if err == nil && l.NoWait {
		err = sqltext.NoWaitProblem(body, d)
	}
	if err != nil {
		return "", txlock.Classify(err)
	}
	return body + " " + clause, nil
}

func (l Lock) send(ctx context.Context, tx txlock.Tx, d lock.Dialect, locking string, send func(context.Context, string) error) error {
	if err := l.Prepare(ctx, tx, d); err != nil {
		return err
	}
	err := send(ctx, locking)
	if err == nil {
		return nil
	}
	if _, actual := engine.Classify(err); actual != 0 && actual != d.Family() {
		return txlock.Classify(&lock.Failure{Outcome: lock.Unsupported, Err: err, Reason: fmt.Sprintf(
			"row lock: the database is %v, not %v; pass sqlx.NewDb the driver name %q", actual, d, strings.ToLower(actual.String()))})
	}
	return l.Explain(ctx, tx, err)
}
