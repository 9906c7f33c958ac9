package pgxdriver

import (
	"context"
	"sync/atomic"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// pgx makes a pgx.Tx only by sending BEGIN on its own, which costs a round trip.
// So each connection keeps the first one as a template, which is never ended, and
// later transactions borrow its methods.
const templateKey = "txlock.template"

// fnTx is the pgx.Tx that the application's function gets, or a savepoint in it.
// Once it has ended its statements fail, as the connection is somebody else's.
type fnTx struct {
	pgx.Tx
	*fnState

	savepoint bool
}

// fnState is what a transaction shares with its savepoints.
type fnState struct {
	ended        atomic.Bool
	templateLent bool // to something whose statements do not go through fnTx
}

func newFnTx(conn *pgx.Conn) *fnTx {
	template, _ := conn.PgConn().CustomData()[templateKey].(pgx.Tx)
	return &fnTx{Tx: template, fnState: new(fnState)}
}

// RowsOpen reports whether rows or a batch occupy the connection.
func (t *fnTx) RowsOpen() bool { return !t.ended.Load() && t.Conn().PgConn().IsBusy() }

func (t *fnTx) Commit(ctx context.Context) error { return t.end(ctx, "COMMIT", t.Tx.Commit) }

func (t *fnTx) Rollback(ctx context.Context) error { return t.end(ctx, "ROLLBACK", t.Tx.Rollback) }

func (t *fnTx) end(ctx context.Context, statement string, endInner func(context.Context) error) error {
	if t.savepoint && !t.ended.Load() {
		return endInner(ctx)
	}
	if t.ended.Swap(true) {
		return pgx.ErrTxClosed
	}
	if t.templateLent {
		// Only ending the template stops its borrower. The next transaction makes another.
		delete(t.Conn().PgConn().CustomData(), templateKey)
		return endInner(ctx)
	}
	tag, err := t.Conn().Exec(ctx, statement)
	if err == nil && tag.String() != statement {
		return pgx.ErrTxCommitRollback
	}
	return err
}

// LargeObjects lends the template, since pgx builds them on no other pgx.Tx than its own.
func (t *fnTx) LargeObjects() pgx.LargeObjects {
	if t.ended.Load() {
		return pgx.LargeObjects{} // Its methods panic, which beats running in somebody else's transaction.
	}
	t.templateLent = true
	return t.Tx.LargeObjects()
}

func (t *fnTx) Begin(ctx context.Context) (pgx.Tx, error) {
	if t.ended.Load() {
		return nil, pgx.ErrTxClosed
	}
	inner, err := t.Tx.Begin(ctx)
	if err != nil {
		return nil, err
	}
	return &fnTx{inner, t.fnState, true}, nil
}

func (t *fnTx) Exec(ctx context.Context, query string, args ...any) (pgconn.CommandTag, error) {
	if t.ended.Load() {
		return pgconn.CommandTag{}, pgx.ErrTxClosed
	}
	return t.Tx.Exec(ctx, query, args...)
}

func (t *fnTx) Query(ctx context.Context, query string, args ...any) (pgx.Rows, error) {
	if t.ended.Load() {
		return closedRows{}, pgx.ErrTxClosed
	}
	return t.Tx.Query(ctx, query, args...)
}

func (t *fnTx) QueryRow(ctx context.Context, query string, args ...any) pgx.Row {
	if t.ended.Load() {
		return closedRows{}
	}
	return t.Tx.QueryRow(ctx, query, args...)
}

func (t *fnTx) SendBatch(ctx context.Context, batch *pgx.Batch) pgx.BatchResults {
	if t.ended.Load() {
		return closedBatch{}
	}
	return t.Tx.SendBatch(ctx, batch)
}

func (t *fnTx) CopyFrom(ctx context.Context, table pgx.Identifier, columns []string, source pgx.CopyFromSource) (int64, error) {
	if t.ended.Load() {
		return 0, pgx.ErrTxClosed
	}
	return t.Tx.CopyFrom(ctx, table, columns, source)
}

func (t *fnTx) Prepare(ctx context.Context, name, query string) (*pgconn.StatementDescription, error) {
	if t.ended.Load() {
		return nil, pgx.ErrTxClosed
	}
	return t.Tx.Prepare(ctx, name, query)
}

// closedRows and closedBatch are the results of a transaction that has ended. The
// embedded nil keeps them compiling if pgx adds a method.
type (
	closedRows  struct{ pgx.Rows }
	closedBatch struct{ pgx.BatchResults }
)

func (closedRows) Close()                                       {}
func (closedRows) Err() error                                   { return pgx.ErrTxClosed }
func (closedRows) CommandTag() pgconn.CommandTag                { return pgconn.CommandTag{} }
func (closedRows) FieldDescriptions() []pgconn.FieldDescription { return nil }
func (closedRows) Next() bool                                   { return false }
func (closedRows) Scan(...any) error                            { return pgx.ErrTxClosed }
func (closedRows) Values() ([]any, error)                       { return nil, pgx.ErrTxClosed }
func (closedRows) RawValues() [][]byte                          { return nil }
func (closedRows) Conn() *pgx.Conn                              { return nil }

func (closedBatch) Exec() (pgconn.CommandTag, error) { return pgconn.CommandTag{}, pgx.ErrTxClosed }
func (closedBatch) Query() (pgx.Rows, error)         { return closedRows{}, pgx.ErrTxClosed }
func (closedBatch) QueryRow() pgx.Row                { return closedRows{} }
func (closedBatch) Close() error                     { return pgx.ErrTxClosed }
