package rowlocks_test

import (
	"context"
	"database/sql"
	"testing"

	"github.com/jmoiron/sqlx"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/gormlock"
	"github.com/txlock/txlock/sqlxlock"
)

// jobsQuery is a query of the table jobs that either adapter can run.
type jobsQuery struct {
	columns     string // after jobs.id
	join, where string
	order       string // with it, the limit is 1
}

func (q jobsQuery) sql() string {
	text := "SELECT jobs.id" + q.columns + " FROM jobs " + q.join + " WHERE " + q.where
	if q.order != "" {
		text += " ORDER BY " + q.order + " LIMIT 1"
	}
	return text
}

// of returns the tables that gormlock locks by default, for sqlxlock.
func (q jobsQuery) of() []string {
	if q.join == "" {
		return nil
	}
	return []string{"jobs"}
}

func (q jobsQuery) on(db *gorm.DB) *gorm.DB {
	db = db.Table("jobs").Select("jobs.id" + q.columns).Where(q.where)
	if q.join != "" {
		db = db.Joins(q.join)
	}
	if q.order != "" {
		db = db.Order(q.order).Limit(1)
	}
	return db
}

// found is a row of a jobsQuery.
type found struct {
	ID    int
	Extra *string
}

// transaction is an adapter's, with that adapter's ForUpdate.
type transaction struct {
	txlock.Tx

	lock func(context.Context, jobsQuery, ...gormlock.RowOption) ([]found, error)
}

func (tx transaction) exec(t *testing.T, statements ...string) {
	t.Helper()
	for _, statement := range statements {
		_, err := tx.ExecContext(t.Context(), statement)
		require.NoError(t, err)
	}
}

func (tx transaction) text(t *testing.T, query string) (text string) {
	t.Helper()
	require.NoError(t, tx.QueryRowContext(t.Context(), query).Scan(&text))
	return text
}

// client is a site and one of its adapters.
type client struct {
	site

	viaGORM bool
}

// eachAdapter runs test for both adapters. The statements of reset come first.
func (s site) eachAdapter(t *testing.T, reset []string, test func(*testing.T, client)) {
	t.Helper()
	for _, name := range []string{"sqlx", "gorm"} {
		t.Run(name, func(t *testing.T) {
			s.witness.Exec(reset...)
			test(t, client{s, name == "gorm"})
		})
	}
}

// begin returns a transaction that ends with the test at the latest.
func (c client) begin(t *testing.T, level sql.IsolationLevel) transaction {
	t.Helper()
	var tx transaction
	if c.viaGORM {
		db := c.gorm.Begin(&sql.TxOptions{Isolation: level})
		inner, err := gormlock.Tx(db)
		require.NoError(t, err)
		tx = transaction{inner, func(ctx context.Context, q jobsQuery, opts ...gormlock.RowOption) (rows []found, err error) {
			err = q.on(db.WithContext(ctx)).Scopes(gormlock.ForUpdate(opts...)).Find(&rows).Error
			return rows, err
		}}
	} else {
		inner, err := c.sqlx.BeginTxx(context.Background(), &sql.TxOptions{Isolation: level})
		require.NoError(t, err)
		tx = transaction{inner, func(ctx context.Context, q jobsQuery, opts ...sqlxlock.RowOption) (rows []found, err error) {
			if q.of() != nil {
				opts = append(opts, sqlxlock.Of(q.of()...))
			}
			err = sqlxlock.Select(ctx, inner, &rows, sqlxlock.ForUpdate(opts...), q.sql())
			return rows, err
		}}
	}
	t.Cleanup(func() { _ = tx.Rollback() })
	return tx
}

// claim claims one job.
func (c client) claim(ctx context.Context, q jobsQuery, fn func(txlock.Tx, found) error) (int, error) {
	if !c.viaGORM {
		return c.claimSQL(ctx, sqlxlock.Query{SQL: q.sql(), Of: q.of()}, fn)
	}
	return gormlock.Claim(q.on(c.gorm.WithContext(ctx)), 1, func(db *gorm.DB, rows []found) error {
		tx, err := gormlock.Tx(db)
		if err != nil {
			return err
		}
		return fn(tx, rows[0])
	})
}

func (s site) claimSQL(ctx context.Context, q sqlxlock.Query, fn func(txlock.Tx, found) error) (int, error) {
	return sqlxlock.Claim(ctx, s.sqlx, q, func(tx *sqlx.Tx, rows []found) error { return fn(tx, rows[0]) })
}
