package txlock_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"fmt"
	"math"
	"reflect"
	"regexp"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/internal/lock"
	"github.com/txlock/txlock/internal/sqldriver"
	"github.com/txlock/txlock/tests/testdb"
)

type querier interface {
	execer
	QueryContext(context.Context, string, ...any) (*sql.Rows, error)
	PrepareContext(context.Context, string) (*sql.Stmt, error)
}

var oldDriverRefusal = regexp.MustCompile(`^(sql: driver does not|txlock: the driver) .*`)

// transcript runs ordinary SQL, and records all that a program could notice.
func transcript(t *testing.T, d *testdb.Database, db *sql.DB) (lines []string) {
	t.Helper()
	ctx := t.Context()
	note := func(values ...any) { lines = append(lines, fmt.Sprintf("%#v", values)) }
	failed := func(err error) bool {
		// For an old driver, the middleware words database/sql's refusals itself.
		note(reflect.TypeOf(err), oldDriverRefusal.ReplaceAllString(fmt.Sprint(err), "refused"))
		return err != nil
	}
	noteResult := func(result sql.Result, err error) {
		if !failed(err) {
			rows, rowsErr := result.RowsAffected()
			id, idErr := result.LastInsertId()
			note(rows, id, rowsErr == nil, idErr == nil)
		}
	}
	noteRows := func(query func(context.Context, ...any) (*sql.Rows, error), args ...any) {
		rows, err := query(ctx, args...)
		if failed(err) {
			return
		}
		defer rows.Close()
		columns, err := rows.ColumnTypes()
		require.NoError(t, err)
		for _, c := range columns {
			note(c.Name(), c.DatabaseTypeName(), fmt.Sprint(c.ScanType()), fmt.Sprint(c.Length()), fmt.Sprint(c.Nullable()), fmt.Sprint(c.DecimalSize()))
		}
		for rows.Next() {
			values, targets := make([]any, len(columns)), make([]any, len(columns))
			for i := range values {
				targets[i] = &values[i]
			}
			failed(rows.Scan(targets...))
			note(values...)
		}
		note(rows.NextResultSet())
		failed(rows.Err())
	}
	use := func(q querier) {
		text := func(query string) func(context.Context, ...any) (*sql.Rows, error) {
			return func(ctx context.Context, args ...any) (*sql.Rows, error) { return q.QueryContext(ctx, query, args...) }
		}
		insert, selectAll := d.Rebind("INSERT INTO things VALUES (?, ?, ?)"), d.Rebind("SELECT * FROM things WHERE id >= ? ORDER BY id")
		noteResult(q.ExecContext(ctx, "DELETE FROM things"))
		noteResult(q.ExecContext(ctx, insert, 1, "one", 1.5))
		noteResult(q.ExecContext(ctx, insert, uint8(2), sql.NullString{}, nil))
		noteRows(text("SELECT * FROM things ORDER BY id"))
		noteRows(text(selectAll), 2)
		if stmt, err := q.PrepareContext(ctx, selectAll); !failed(err) {
			noteRows(stmt.QueryContext, 1)
			noteRows(stmt.QueryContext)
			noteRows(stmt.QueryContext, uint64(math.MaxUint64))
			failed(stmt.Close())
		}
		noteResult(q.ExecContext(ctx, insert, 3, struct{}{}, 0))
		noteResult(q.ExecContext(ctx, insert, sql.Named("id", 4), "four", 0))
		noteResult(q.ExecContext(ctx, insert, 1, "duplicate", 0))
		noteRows(text("SELECT nonsense FROM things"))
	}
	run(t, db, "DROP TABLE IF EXISTS things", "CREATE TABLE things (id int PRIMARY KEY, name varchar(20), price decimal(6, 2))")
	use(db)
	for _, end := range []func(*sql.Tx) error{(*sql.Tx).Commit, (*sql.Tx).Rollback} {
		tx := begin(t, db)
		use(tx)
		failed(end(tx))
	}
	for _, opts := range []sql.TxOptions{{ReadOnly: true}, {Isolation: sql.LevelLinearizable}} {
		if tx, err := db.BeginTx(ctx, &opts); !failed(err) {
			noteResult(tx.Exec("DELETE FROM things"))
			failed(tx.Rollback())
		}
	}
	failed(db.Ping())
	note(reflect.TypeOf(db.Driver()))
	conn, err := db.Conn(ctx)
	require.NoError(t, err)
	defer conn.Close()
	failed(conn.Raw(func(raw any) error {
		note(reflect.TypeOf(txlock.Unwrap(raw)))
		return nil
	}))
	return lines
}

var unpooled = append(testdb.Direct[:len(testdb.Direct):len(testdb.Direct)], testdb.SQLites...)

func TestMiddlewareIsInvisibleToOrdinarySQL(t *testing.T) {
	testdb.Each(t, unpooled, func(t *testing.T, d *testdb.Database) {
		require.Equal(t, transcript(t, d, d.Open(t)), transcript(t, d, wrapped(t, d)))

		if d.Target == testdb.PostgresPgx {
			return // Its statements have only the context methods.
		}
		inner := connector(t, d)
		require.Equal(t, transcript(t, d, openDB(t, &tracer{Connector: inner, bare: true})),
			transcript(t, d, openDB(t, txlock.Wrap(&tracer{Connector: inner, bare: true}))), "over a driver with no optional methods")
	})
}

func TestMiddlewareAddsNoRoundTrip(t *testing.T) {
	testdb.Each(t, testdb.Direct, func(t *testing.T, d *testdb.Database) {
		withCounter(t, d)
		d, proxy := d.Proxied(t)
		requests := func(db *sql.DB) (n int64) {
			// pgx pings a connection that has idled, so the fewest of several count.
			n = math.MaxInt64
			for range 5 {
				before, tx := proxy.Requests(), begin(t, db)
				require.NoError(t, increment(t.Context(), tx))
				require.NoError(t, tx.Commit())
				n = min(n, proxy.Requests()-before)
			}
			return n
		}
		require.Equal(t, requests(d.Open(t)), requests(wrapped(t, d)))
	})
}

func connector(t *testing.T, d *testdb.Database) driver.Connector {
	t.Helper()
	c, err := sqldriver.Connector(d.Open(t).Driver(), d.DSN)
	require.NoError(t, err)
	return c
}

func openDB(t *testing.T, c driver.Connector) *sql.DB {
	db := sql.OpenDB(c)
	t.Cleanup(func() { _ = db.Close() })
	return db
}

// tracer is another wrapping driver. It hides the driver's type, and passes on
// neither IsValid nor ResetSession. If bare, it has no optional method at all.
type tracer struct {
	driver.Connector

	bare   bool
	failed atomic.Int64
}

type (
	fullConn interface {
		driver.Conn
		driver.ConnBeginTx
		driver.ExecerContext
	}
	tracedConn struct {
		fullConn
		tracer *tracer
	}
	bareConn struct{ driver.Conn }
	bareStmt struct{ driver.Stmt }
)

func (tr *tracer) Driver() driver.Driver { return struct{ driver.Driver }{} }

func (tr *tracer) Connect(ctx context.Context) (driver.Conn, error) {
	conn, err := tr.Connector.Connect(ctx)
	switch {
	case err != nil:
		return nil, err
	case tr.bare:
		return bareConn{conn}, nil
	}
	return tracedConn{conn.(fullConn), tr}, nil
}

func (c tracedConn) ExecContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Result, error) {
	result, err := c.fullConn.ExecContext(ctx, query, args)
	if err != nil {
		c.tracer.failed.Add(1)
	}
	return result, err
}

func (c tracedConn) QueryContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Rows, error) {
	if queryer, ok := c.fullConn.(driver.QueryerContext); ok {
		return queryer.QueryContext(ctx, query, args)
	}
	return nil, driver.ErrSkip
}

func (c tracedConn) Ping(ctx context.Context) error {
	if pinger, ok := c.fullConn.(driver.Pinger); ok {
		return pinger.Ping(ctx)
	}
	return nil
}

func (c bareConn) Prepare(query string) (driver.Stmt, error) {
	stmt, err := c.Conn.Prepare(query)
	return bareStmt{stmt}, err
}

func (s bareStmt) Query(args []driver.Value) (driver.Rows, error) {
	rows, err := s.Stmt.Query(args) //nolint:staticcheck // It plays an old driver.
	return struct{ driver.Rows }{rows}, err
}

func TestMiddlewareComposesWithAnotherWrapper(t *testing.T) {
	testdb.Each(t, unpooled, func(t *testing.T, d *testdb.Database) {
		w, outer := withCounter(t, d), &tracer{Connector: txlock.Wrap(connector(t, d))}
		stacks := map[string]driver.Connector{
			"outside": outer,
			"inside":  txlock.Wrap(&tracer{Connector: connector(t, d)}),
			"itself":  txlock.Wrap(txlock.Wrap(connector(t, d))),
		}
		if d.Driver == "mysql" {
			stacks["inside, with no optional methods"] = txlock.Wrap(&tracer{Connector: connector(t, d), bare: true})
		}
		for name, stack := range stacks {
			db := openDB(t, stack)
			tx := holding(t, db, key)
			require.True(t, w.Held(key), name)
			if d.Dialect != lock.SQLite {
				require.ErrorIs(t, txlock.XactLock(t.Context(), begin(t, db), key, txlock.NoWait), txlock.ErrNotAcquired, name)
			}
			require.NoError(t, tx.Commit())
			require.False(t, w.Held(key), name)
			require.NoError(t, txlock.New(db).Transact(t.Context(), key, increment, txlock.Timeout(time.Minute)), name)
		}
		require.Equal(t, len(stacks), w.Int(readCounter))
		require.Zero(t, outer.failed.Load(), "a tracer outside saw a failed statement")
	})
}

func TestOpenFailsAsSQLOpenDoes(t *testing.T) {
	_, err := txlock.Open("nonesuch", "")
	require.ErrorContains(t, err, "unknown driver")
	_, err = txlock.Open("mysql", "no slash")
	require.ErrorContains(t, err, "invalid DSN")
}
