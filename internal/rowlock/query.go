package rowlock

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"time"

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
		locking, err := l.statement(query, call.Guess)
		if err == nil {
			if err = l.send(call, tx, call.Guess, locking, send); !call.Misdirected() {
				return err
			}
		}
		if d = call.Actual; d == 0 {
			d = ask(ctx, tx, call.Guess)
		}
	}
	if d == lock.MySQL && l.NeedsFlavour() {
		d = ask(ctx, tx, d)
	}
	locking, err := l.statement(query, d)
	if err != nil {
		return err
	}
	return l.send(ctx, tx, d, locking, send)
}

// ask returns the exact dialect, from the middleware if there is one, else from
// the server. If that fails it returns guess, and the query will say why.
func ask(ctx context.Context, tx txlock.Tx, guess lock.Dialect) lock.Dialect {
	call := &lock.Call{Context: ctx, Flavour: true}
	probed, _ := engine.Probe(call, lock.SQL(tx))
	return cmp.Or(call.Actual, probed, guess)
}

func (l Lock) statement(query string, d lock.Dialect) (string, error) {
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
	if cause := ctx.Err(); cause != nil && !errors.Is(err, sql.ErrNoRows) {
		if !errors.Is(err, cause) { // lib/pq has an error of its own for this.
			err = fmt.Errorf("%w: %w", cause, err)
		}
		f := interrupted(err)
		f.Aborted = !survived(ctx, tx)
		err = f
	}
	return l.Classify(err)
}

const aliveSQL = "SELECT 1"

// survived reports whether tx outlived an interrupted query, which depends on
// how far the query had got.
func survived(ctx context.Context, tx txlock.Tx) bool {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	_, err := tx.ExecContext(ctx, aliveSQL)
	return err == nil
}
