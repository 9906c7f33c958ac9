package pgxdriver

import (
	"context"
	"reflect"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/txlock/txlock/internal/driver"
	"github.com/txlock/txlock/internal/engine/postgres"
	"github.com/txlock/txlock/internal/lock"
)

// TxOf returns the transaction that handle stands for, or nil if handle is nil.
func TxOf(handle Handle) driver.Tx {
	if v := reflect.ValueOf(handle); !v.IsValid() || v.Kind() == reflect.Pointer && v.IsNil() {
		return nil
	}
	return handleTx{querier{handle}}
}

// handleTx is a Handle as a [driver.Tx].
type handleTx struct{ querier }

// proven reports whether the handle's type and the server's last word show a
// transaction. It fails if they show that there is none.
func (t handleTx) proven() (bool, error) {
	var conn *pgx.Conn
	switch h := t.handle.(type) {
	case *fnTx, *pgxpool.Tx:
		return true, nil // Its statements fail once it has ended.
	case *pgxpool.Pool:
	case *pgx.Conn:
		conn = h
	case *pgxpool.Conn:
		conn = h.Conn()
	default:
		path, _ := lock.TypeOf(h)
		return path == "github.com/jackc/pgx/v5", nil // pgx's own transactions
	}
	if conn == nil || conn.PgConn().TxStatus() == 'I' {
		return false, &lock.Failure{Outcome: lock.NoTransaction}
	}
	return true, nil
}

func (t handleTx) Lock(ctx context.Context, req lock.Request) error {
	proven, err := t.proven()
	if err != nil {
		return err
	}
	req = req.On(lock.Postgres)
	var attempt lock.Statement
	if proven {
		attempt = postgres.Attempt(req)
	} else {
		attempt.SQL = postgres.ConfirmingAttempt(req)
	}
	rows, err := driver.Run(ctx, t, attempt)
	return postgres.Lock(ctx, t, req, rows, err)
}

func (t handleTx) Run(ctx context.Context, send func(context.Context, lock.Dialect) error) error {
	proven, err := t.proven()
	if err == nil && !proven {
		err = postgres.Engine{}.Confirm(ctx, t)
	}
	if err != nil {
		return err
	}
	return send(ctx, lock.Postgres)
}

func (handleTx) Dialect(context.Context) lock.Dialect { return lock.Postgres }
