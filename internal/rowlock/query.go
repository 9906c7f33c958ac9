package rowlock

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/internal/engine"
	"github.com/txlock/txlock/internal/lock"
	"github.com/txlock/txlock/internal/sqldriver"
	"github.com/txlock/txlock/internal/sqltext"
)

// Query has send run a user's own query in tx, with l added. The dialect comes
// from driverName, else from the middleware, else it is PostgreSQL if the query
// reads the same on every engine. Otherwise the server is asked.
func (l Lock) Query(ctx context.Context, tx txlock.Tx, driverName, query string, send func(context.Context, string) error) error {
	d := engine.OfName(driverName)
	if strings.EqualFold(driverName, lock.MariaDB.String()) {
		d = lock.MariaDB
	}
	inner := sqldriver.TxOf(tx, d)
	if d == 0 && !l.readsAlike(query) {
		inner.Dialect(ctx)
	}
	var result error
	err := inner.Run(ctx, func(ctx context.Context, d lock.Dialect) error {
		if d == lock.MySQL && l.NeedsFlavour() {
			d = inner.Dialect(ctx)
		}
		var locking string
		if locking, result = l.Statement(query, d); result == nil {
			result = l.send(ctx, tx, d, locking, send)
		}
		return nil
	})
	return cmp.Or(txlock.Classify(err), result)
}

// readsAlike reports whether PostgreSQL's locking form of query would lock the
// same rows on MySQL, or else fail there.
func (l Lock) readsAlike(query string) bool {
	postgres, err := l.body(query, lock.Postgres)
	mysql, mysqlErr := l.body(query, lock.MySQL)
	return err == nil && mysqlErr == nil && postgres == mysql
}

// Ask returns the exact dialect, from the middleware if there is one, else from
// the server. If that fails it returns guess, and the query will say why.
func Ask(ctx context.Context, tx txlock.Tx, guess lock.Dialect) lock.Dialect {
	return sqldriver.TxOf(tx, guess).Dialect(ctx)
}

func (l Lock) body(query string, d lock.Dialect) (string, error) {
	body, err := sqltext.Lockable(query, d, l.Of)
	if err == nil && l.NoWait {
		err = sqltext.NoWaitProblem(body, d)
	}
	return body, err
}

// Statement returns query with l added, or why that would not lock its rows.
func (l Lock) Statement(query string, d lock.Dialect) (string, error) {
	clause, err := l.Clause(d)
	if err != nil {
		return "", err
	}
	body, err := l.body(query, d)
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
