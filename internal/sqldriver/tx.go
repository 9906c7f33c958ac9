package sqldriver

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/txlock/txlock/internal/driver"
	"github.com/txlock/txlock/internal/engine"
	"github.com/txlock/txlock/internal/engine/postgres"
	"github.com/txlock/txlock/internal/engine/sqlite"
	"github.com/txlock/txlock/internal/lock"
)

// handleTx is a Handle as a [driver.Tx].
type handleTx struct {
	querier

	dialect lock.Dialect // zero if nobody has named it
	proof   proof
}

// Lock takes transaction locks.
func (t *handleTx) Lock(ctx context.Context, req lock.Request) error {
	return t.inDialect(ctx, func(c *call) error {
		req := req.On(c.guess)
		c.named = req
		switch c.guess.Family() {
		case lock.Postgres:
			rows, err := t.attempt(c, req)
			return postgres.Lock(c, t, req, rows, err)
		case lock.MySQL:
			return t.lockNamed(c)
		}
		if err := t.confirm(c); err != nil {
			return err
		}
		return explainUnexpected(sqlite.Lock(c, t, req))
	})
}

// attempt sends the first statement of a PostgreSQL lock.
func (t *handleTx) attempt(ctx *call, req lock.Request) (int64, error) {
	ctx.named = req
	if t.proof != isTx {
		query, err := t.inlineAttempt(ctx, req)
		if err != nil && !TurnedAwayByMock(err) {
			return 0, err
		}
		if rows, err := t.Exec(ctx, query); !TurnedAwayByMock(err) {
			return rows, err
		}
	}
	rows, err := driver.Run(ctx, t.querier, postgres.Attempt(req))
	return rows, explainUnexpected(err)
}

// inlineAttempt returns the attempt for a wrapper, which also confirms the transaction
// unless that is done.
func (t *handleTx) inlineAttempt(c *call, req lock.Request) (string, error) {
	if t.proof == wrapsTx {
		return postgres.InlineAttempt(req), nil
	}
	prepares, err := t.prepares(c)
	if err == nil && !prepares {
		return postgres.ConfirmingAttempt(req), nil
	}
	if err == nil {
		err = postgres.ConfirmApart(c, t)
	}
	return postgres.InlineAttempt(req), err
}

// carrierSQL takes a request to the middleware, which answers in its place.
// It is harmless on every engine, and its comment is for whoever sees it fail.
const carrierSQL = "SELECT 1 -- MySQL locks need the middleware: txlock.Open, txlock.Wrap or txlocktest.New"

// lockNamed leaves c's request to the middleware, since only that can release
// named locks when the transaction ends.
func (t *handleTx) lockNamed(c *call) error {
	_, err := t.Exec(c, carrierSQL)
	switch {
	case c.answered:
		return c.err
	case err != nil:
		if f, _ := engine.Classify(err); f != nil && !lock.Explained(err) {
			return f
		}
		return lock.Broken(err)
	}
	return &lock.Failure{Outcome: lock.Unsupported, Reason: "a MySQL or MariaDB lock outlives its transaction unless the middleware releases it; " +
		`open the database with txlock.Open("mysql", dsn) or txlock.Wrap`}
}

// Run implements [driver.Tx].
func (t *handleTx) Run(ctx context.Context, send func(context.Context, lock.Dialect) error) error {
	return t.inDialect(ctx, func(c *call) error {
		if err := t.confirm(c); err != nil {
			return err
		}
		return send(c, c.guess)
	})
}

// inDialect calls send for the dialect that was named, or else for PostgreSQL.
// Asking first would cost a round trip. The middleware holds back a statement
// that is written for another engine, and says which it is.
func (t *handleTx) inDialect(ctx context.Context, send func(*call) error) error {
	if t.proof == isPool {
		return &lock.Failure{Outcome: lock.NoTransaction}
	}
	c := &call{Context: ctx, guess: cmp.Or(t.dialect, lock.Postgres)}
	err := send(c)
	if c.misdirected() && t.dialect == 0 {
		t.dialect, c = c.actual, &call{Context: ctx, guess: c.actual}
		err = send(c)
	}
	if c.misdirected() {
		return engine.WrongDialect(c.guess, c.actual)
	}
	if c.fake != nil {
		return c.err
	}
	return engine.CheckDialect(c.guess, err)
}

// Dialect implements [driver.Tx].
func (t *handleTx) Dialect(ctx context.Context) lock.Dialect {
	c := &call{Context: ctx, exact: true}
	probed, _ := engine.Probe(c, t)
	t.dialect = cmp.Or(c.actual, probed, t.dialect)
	return cmp.Or(t.dialect, lock.Postgres)
}

// ScanRow writes PostgreSQL's arguments into the text for a wrapper, which may
// not pass them on. bun does not.
func (t *handleTx) ScanRow(ctx context.Context, s lock.Statement, dest ...any) error {
	if c := callOf(ctx); t.proof != isTx && len(s.Args) > 0 && c != nil && c.guess == lock.Postgres {
		if err := t.querier.ScanRow(ctx, lock.Statement{SQL: inline(s)}, dest...); !TurnedAwayByMock(err) {
			return err
		}
	}
	return t.querier.ScanRow(ctx, s, dest...)
}

// parameter also matches a quoted name, so that one in there is left alone.
var parameter = regexp.MustCompile(`"[^"]*"|\$\d+`)

var escape = strings.NewReplacer(`'`, `''`, `\`, `\\`)

func inline(s lock.Statement) string {
	return parameter.ReplaceAllStringFunc(s.SQL, func(match string) string {
		n, err := strconv.Atoi(match[1:])
		if err != nil {
			return match
		}
		return "E'" + escape.Replace(fmt.Sprint(s.Args[n-1])) + "'"
	})
}
