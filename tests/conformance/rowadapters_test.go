package conformance_test

import (
	"context"
	"database/sql"
	"fmt"
	"strings"
	"testing"

	"github.com/jmoiron/sqlx"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/gormlock"
	"github.com/txlock/txlock/internal/lock"
	"github.com/txlock/txlock/sqlxlock"
	"github.com/txlock/txlock/tests/testdb"
)

// rowCapabilities are the ways in which engines' row locks differ.
// docs/row-locks.md has the same table.
type rowCapabilities struct {
	rowsApart     bool   // different rows are different locks
	keyStrengths  bool   // NO KEY UPDATE and KEY SHARE are weaker than UPDATE and SHARE
	of            bool   // Of spares the other tables
	refusalAborts bool   // NoWait and a timeout end the transaction
	keepsScanned  bool   // at REPEATABLE READ, whole rows by an IN list lock all of a small table
	locksIndex    bool   // a shared lock that an index answers spares the row
	shortWaitSQL  string // makes the server's own lock wait timeout short
}

const innoDBShortWait = "SET innodb_lock_wait_timeout = 1"

var rowEngines = map[lock.Dialect]rowCapabilities{
	lock.Postgres: {rowsApart: true, keyStrengths: true, of: true, refusalAborts: true, shortWaitSQL: "SET LOCAL lock_timeout = 20"},
	lock.MySQL:    {rowsApart: true, of: true, locksIndex: true, shortWaitSQL: innoDBShortWait},
	lock.MariaDB:  {rowsApart: true, keepsScanned: true, locksIndex: true, shortWaitSQL: innoDBShortWait},
	lock.SQLite:   {},
}

// selection is a locking query of students. With a limit, it is in order of id.
type selection struct {
	strength lock.Strength
	opts     []sqlxlock.RowOption
	columns  string // besides the id
	join     string
	where    string
	limit    int
}

type student struct{ ID, Grade int }

func idsOf(students []student) (ids []int) {
	for _, s := range students {
		ids = append(ids, s.ID)
	}
	return ids
}

// rowTx is an adapter's transaction with that adapter's locking query.
type rowTx struct {
	txlock.Tx

	find func(context.Context, selection) ([]int, error)
}

// rowAdapter is sqlx or GORM on one pool. claim takes students of grade 0.
type rowAdapter struct {
	beginTx func(*sql.TxOptions) (rowTx, error)
	claim   func(ctx context.Context, limit int, fn func(txlock.Tx, []int) error) (int, error)
}

var rowAdapters = map[string]func(*testing.T, *testdb.Database, *sql.DB) rowAdapter{"sqlx": sqlxRows, "gorm": gormRows}

func sqlxRows(_ *testing.T, d *testdb.Database, pool *sql.DB) rowAdapter {
	db := sqlx.NewDb(pool, d.Driver)
	locks := map[lock.Strength]func(...sqlxlock.RowOption) sqlxlock.RowLock{
		lock.Update: sqlxlock.ForUpdate, lock.NoKeyUpdate: sqlxlock.ForNoKeyUpdate, lock.Share: sqlxlock.ForShare, lock.KeyShare: sqlxlock.ForKeyShare,
	}
	return rowAdapter{
		beginTx: func(opts *sql.TxOptions) (rowTx, error) {
			tx, err := db.BeginTxx(context.Background(), opts)
			return rowTx{tx, func(ctx context.Context, s selection) ([]int, error) {
				query := "SELECT students.id" + s.columns + " FROM students " + s.join + " WHERE " + s.where
				if s.limit > 0 {
					query += fmt.Sprint(" ORDER BY students.id LIMIT ", s.limit)
				}
				var found []student
				err := sqlxlock.Select(ctx, tx, &found, locks[s.strength](s.opts...), query)
				return idsOf(found), err
			}}, err
		},
		claim: func(ctx context.Context, limit int, fn func(txlock.Tx, []int) error) (int, error) {
			query := sqlxlock.Query{SQL: d.Rebind("SELECT id FROM students WHERE grade = 0 ORDER BY id LIMIT ?"), Args: []any{limit}}
			return sqlxlock.Claim(ctx, db, query, func(tx *sqlx.Tx, ids []int) error { return fn(tx, ids) })
		},
	}
}

func gormRows(t *testing.T, d *testdb.Database, pool *sql.DB) rowAdapter {
	db := openGORM(t, d, pool)
	locks := map[lock.Strength]func(...sqlxlock.RowOption) gormlock.RowLock{
		lock.Update: gormlock.ForUpdate, lock.NoKeyUpdate: gormlock.ForNoKeyUpdate, lock.Share: gormlock.ForShare, lock.KeyShare: gormlock.ForKeyShare,
	}
	return rowAdapter{
		beginTx: func(opts *sql.TxOptions) (rowTx, error) {
			tx := db.Begin(opts)
			inner, err := gormlock.Tx(tx)
			return rowTx{inner, func(ctx context.Context, s selection) ([]int, error) {
				query := tx.WithContext(ctx).Scopes(locks[s.strength](s.opts...)).Select("students.id" + s.columns).Where(s.where)
				if s.join != "" {
					query = query.Joins(s.join)
				}
				if s.limit > 0 {
					query = query.Order("students.id").Limit(s.limit)
				}
				var found []student
				err := query.Find(&found).Error
				return idsOf(found), err
			}}, err
		},
		claim: func(ctx context.Context, limit int, fn func(txlock.Tx, []int) error) (int, error) {
			return gormlock.Claim(db.WithContext(ctx).Where("grade = 0").Order("id"), limit, func(tx *gorm.DB, found []student) error {
				inner, err := gormlock.Tx(tx)
				if err != nil {
					return err
				}
				return fn(inner, idsOf(found))
			})
		},
	}
}

// rowClient is one adapter on one database, without the middleware.
type rowClient struct {
	rowAdapter
	rowCapabilities

	adapter string
	d       *testdb.Database
	witness *testdb.Watcher
}

// conformRows runs test for every engine, driver and adapter, on a database
// with the school 1 and its students 1 to 10, each of grade 0 and at the desk
// of the same number.
func conformRows(t *testing.T, test func(*testing.T, *rowClient)) {
	testdb.EachInParallel(t, testdb.All, func(t *testing.T, d *testdb.Database) {
		for name, attach := range rowAdapters {
			t.Run(name, func(t *testing.T) {
				pool := d.Open(t)
				pool.SetMaxIdleConns(8)
				c := &rowClient{attach(t, d, pool), rowEngines[d.Dialect], name, d, d.Watch(t)}
				c.witness.Exec("DROP TABLE IF EXISTS students", "DROP TABLE IF EXISTS schools",
					"CREATE TABLE schools (id int PRIMARY KEY)", "INSERT INTO schools VALUES (1)",
					"CREATE TABLE students (id int PRIMARY KEY, school int, desk int, grade int)")
				c.enrol(1, 10)
				test(t, c)
			})
		}
	})
}

func (c *rowClient) enrol(first, last int) {
	var rows []string
	for id := first; id <= last; id++ {
		rows = append(rows, fmt.Sprintf("(%d, 1, %[1]d, 0)", id))
	}
	c.witness.Exec("INSERT INTO students VALUES " + strings.Join(rows, ", "))
}

// beginAt returns a transaction that ends with the test at the latest.
func (c *rowClient) beginAt(t *testing.T, level sql.IsolationLevel) rowTx {
	t.Helper()
	tx, err := c.beginTx(txOptions(c.d, level))
	require.NoError(t, err)
	t.Cleanup(func() { _ = tx.Rollback() })
	return tx
}

func (c *rowClient) begin(t *testing.T) rowTx {
	t.Helper()
	return c.beginAt(t, sql.LevelReadCommitted)
}

// hold returns a transaction that has locked s.
func (c *rowClient) hold(t *testing.T, s selection) rowTx {
	t.Helper()
	tx := c.begin(t)
	ids, err := tx.find(t.Context(), s)
	require.NoError(t, err)
	require.NotEmpty(t, ids)
	return tx
}

// locked reports whether plain SQL fails to lock a row that exists.
func (c *rowClient) locked(table string, id int) bool {
	if !c.rowsApart {
		return c.witness.Held(key)
	}
	return c.witness.Int(fmt.Sprintf("SELECT count(*) FROM (SELECT id FROM %s WHERE id = %d LIMIT 1 FOR UPDATE SKIP LOCKED) free", table, id)) == 0
}
