package sqlxlock

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"

	"github.com/jmoiron/sqlx"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/internal/driver"
	"github.com/txlock/txlock/internal/engine"
	"github.com/txlock/txlock/internal/lock"
	"github.com/txlock/txlock/internal/rowlock"
	"github.com/txlock/txlock/internal/sqldriver"
	"github.com/txlock/txlock/internal/sqltext"
)

// lockingQuery is a call of Select or Get.
type lockingQuery struct {
	lock rowlock.Lock
	text string
	args []any
	dest any
	scan func(tx *sqlx.Tx, ctx context.Context, dest any, query string, args ...any) error
}

// run takes the dialect from the driver's name, else from the middleware. Else
// it is PostgreSQL if the query reads the same on MySQL, or the server is asked.
func (q lockingQuery) run(ctx context.Context, tx *sqlx.Tx) error {
	switch {
	case ctx == nil:
		return rowlock.Subject.Refuse("the context is nil")
	case tx == nil || tx.Tx == nil:
		return rowlock.Subject.Refuse("the *sqlx.Tx is nil; begin one with db.BeginTxx", txlock.ErrNoTransaction)
	}
	d := engine.OfName(tx.DriverName())
	if strings.EqualFold(tx.DriverName(), lock.MariaDB.String()) {
		d = lock.MariaDB
	}
	inner := sqldriver.TxOf(tx.Tx, d)
	if d == 0 && !q.readsAlike() {
		inner.Dialect(ctx)
	}
	var result error
	err := inner.Run(ctx, func(ctx context.Context, d lock.Dialect) error {
		if d == lock.MySQL && q.lock.NeedsFlavour() {
			d = inner.Dialect(ctx)
		}
		result = q.runIn(ctx, tx, inner, d)
		if _, actual := engine.Classify(result); actual != 0 && actual != d.Family() {
			result = rowlock.Subject.Refuse(fmt.Sprintf("the database is %v, not %v; pass sqlx.NewDb the driver name %q: %v",
				actual, d, strings.ToLower(actual.String()), result), errors.ErrUnsupported, result)
		}
		return nil
	})
	return cmp.Or(txlock.Classify(err), result)
}

// readsAlike reports whether PostgreSQL's locking form of the query would lock
// the same rows on MySQL, or else fail there.
func (q lockingQuery) readsAlike() bool {
	postgres, mysql := sqltext.Read(q.text, lock.Postgres), sqltext.Read(q.text, lock.MySQL)
	return postgres.Text == mysql.Text && postgres.Check(lock.Rows(q.lock)) == nil && mysql.Check(lock.Rows(q.lock)) == nil
}

func (q lockingQuery) runIn(ctx context.Context, tx *sqlx.Tx, inner driver.Tx, d lock.Dialect) error {
	s, err := q.lock.Statement(sqltext.Read(q.text, d), d)
	if err != nil {
		return err
	}
	if s.IsPlain() {
		if err := s.Prepare(ctx, inner); err != nil {
			return err
		}
		return s.Explain(ctx, inner, q.scan(tx, ctx, q.dest, s.SQL, q.args...))
	}
	result, err := s.Query(ctx, inner, func(ctx context.Context, text string) (*sql.Rows, error) {
		return tx.QueryContext(ctx, text, q.args...)
	})
	if err != nil {
		return err
	}
	db := result.DB()
	defer db.Close()
	// A copy of tx has its mapper and its unexported settings.
	scanner := *tx
	if scanner.Tx, err = db.Begin(); err != nil {
		return err
	}
	defer scanner.Rollback()
	return q.scan(&scanner, context.WithoutCancel(ctx), q.dest, "")
}
