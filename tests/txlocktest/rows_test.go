package txlocktest_test

import (
	"database/sql"
	"errors"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/DATA-DOG/go-sqlmock"
	"github.com/jmoiron/sqlx"
	"github.com/stretchr/testify/require"
	gormmysql "gorm.io/driver/mysql"
	gormpostgres "gorm.io/driver/postgres"
	gormsqlite "gorm.io/driver/sqlite"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/gormlock"
	"github.com/txlock/txlock/sqlxlock"
	"github.com/txlock/txlock/txlocktest"
)

type rowOptions = []txlocktest.RowOption

// strength is one strength's expectation and its lock in each adapter.
type strength struct {
	expect func(sqlmock.Sqlmock, string, ...txlocktest.RowOption) *txlocktest.RowExpectation
	sqlx   func(...sqlxlock.RowOption) sqlxlock.RowLock
	gorm   func(...gormlock.RowOption) gormlock.RowLock
}

var strengths = []strength{
	{txlocktest.ExpectForUpdate, sqlxlock.ForUpdate, gormlock.ForUpdate},
	{txlocktest.ExpectForNoKeyUpdate, sqlxlock.ForNoKeyUpdate, gormlock.ForNoKeyUpdate},
	{txlocktest.ExpectForShare, sqlxlock.ForShare, gormlock.ForShare},
	{txlocktest.ExpectForKeyShare, sqlxlock.ForKeyShare, gormlock.ForKeyShare},
}

// rowUser is code under test that locks the rows of jobs through one adapter.
type rowUser struct {
	sqlmock.Sqlmock

	find       func(strength, rowOptions) ([]int, error) // begins, and rolls back
	claim      func(func([]int) error) (int, error)
	claimQuery string
}

const jobsQuery = "SELECT id FROM jobs"

func sqlxUser(t *testing.T, b bed) rowUser {
	pool, mock := b.open()
	names := map[txlock.Dialect]string{txlock.Postgres: "pgx", txlock.MySQL: "mysql", txlock.MariaDB: "mariadb", txlock.SQLite: "sqlite"}
	db := sqlx.NewDb(pool, names[b.dialect])
	return rowUser{
		Sqlmock: mock, claimQuery: jobsQuery,
		find: func(s strength, opts rowOptions) (ids []int, err error) {
			tx, err := db.Beginx()
			require.NoError(t, err)
			defer tx.Rollback()
			err = sqlxlock.Select(b.ctx, tx, &ids, s.sqlx(opts...), jobsQuery+";")
			return ids, err
		},
		claim: func(fn func([]int) error) (int, error) {
			return sqlxlock.Claim(b.ctx, db, sqlxlock.Query{SQL: jobsQuery}, func(_ *sqlx.Tx, ids []int) error { return fn(ids) })
		},
	}
}

func gormUser(t *testing.T, b bed) rowUser {
	pool, mock := b.open()
	db, err := gorm.Open(mockDialector(b.dialect, pool, mock), &gorm.Config{Logger: logger.Discard})
	require.NoError(t, err)
	jobs := func(db *gorm.DB) *gorm.DB { return db.WithContext(b.ctx).Table(" jobs").Select("id") }
	return rowUser{
		Sqlmock: mock, claimQuery: jobs(db.Session(&gorm.Session{DryRun: true})).Limit(2).Find(new([]int)).Statement.SQL.String(),
		find: func(s strength, opts rowOptions) (ids []int, err error) {
			tx := db.Begin()
			require.NoError(t, tx.Error)
			defer tx.Rollback()
			err = jobs(tx).Scopes(s.gorm(opts...)).Find(&ids).Error
			return ids, err
		},
		claim: func(fn func([]int) error) (int, error) {
			return gormlock.Claim(jobs(db), 2, func(_ *gorm.DB, ids []int) error { return fn(ids) })
		},
	}
}

func mockDialector(d txlock.Dialect, pool *sql.DB, mock sqlmock.Sqlmock) gorm.Dialector {
	switch d {
	case txlock.Postgres:
		return gormpostgres.New(gormpostgres.Config{Conn: pool})
	case txlock.SQLite:
		mock.ExpectQuery("select sqlite_version()").WillReturnRows(sqlmock.NewRows([]string{"version"}).AddRow("3.50.0"))
		return gormsqlite.New(gormsqlite.Config{Conn: pool})
	default:
		return gormmysql.New(gormmysql.Config{Conn: pool, SkipInitializeWithVersion: true})
	}
}

func eachRowUser(t *testing.T, test func(t *testing.T, d txlock.Dialect, fresh func() rowUser)) {
	eachBed(t, everyDialect, func(t *testing.T, b bed) {
		for name, user := range map[string]func(*testing.T, bed) rowUser{"sqlx": sqlxUser, "gorm": gormUser} {
			t.Run(name, func(t *testing.T) { test(t, b.dialect, func() rowUser { return user(t, b) }) })
		}
	})
}

func twoJobs() *sqlmock.Rows { return sqlmock.NewRows([]string{"id"}).AddRow(2).AddRow(5) }

func TestRowExpectationAcceptsOnlyItsOwnLock(t *testing.T) {
	type rowLock struct {
		strength int
		opts     rowOptions
	}
	locks := []rowLock{
		{0, nil}, {1, nil}, {2, nil}, {3, nil},
		{0, rowOptions{sqlxlock.SkipLocked}}, {0, rowOptions{sqlxlock.NoWait}},
		{0, rowOptions{sqlxlock.Of("jobs")}}, {2, rowOptions{sqlxlock.Of("jobs"), sqlxlock.SkipLocked}},
		{0, rowOptions{gormlock.Timeout(time.Second)}}, {0, rowOptions{gormlock.Fresh}}, {0, rowOptions{gormlock.Fresh, sqlxlock.Timeout(time.Second)}},
	}
	eachRowUser(t, func(t *testing.T, _ txlock.Dialect, fresh func() rowUser) {
		for i, wanted := range locks {
			for j, taken := range locks {
				u := fresh()
				u.ExpectBegin()
				strengths[wanted.strength].expect(u.Sqlmock, jobsQuery, wanted.opts...).WillReturnRows(twoJobs())
				u.ExpectRollback()
				ids, err := u.find(strengths[taken.strength], taken.opts)
				if i != j {
					require.Error(t, err, "wanted %v, took %v", wanted, taken)
					require.Error(t, u.ExpectationsWereMet())
					continue
				}
				require.NoError(t, err, wanted)
				require.Equal(t, []int{2, 5}, ids)
				require.NoError(t, u.ExpectationsWereMet())
			}
		}
	})
}

func TestRowLockGivesTheScriptedOutcome(t *testing.T) {
	eachRowUser(t, func(t *testing.T, d txlock.Dialect, fresh func() rowUser) {
		for _, c := range []struct {
			script  func(*txlocktest.RowExpectation)
			opts    rowOptions
			want    error
			aborted bool
		}{
			{(*txlocktest.RowExpectation).WillBeBusy, rowOptions{sqlxlock.NoWait}, txlock.ErrNotAcquired, d == txlock.Postgres},
			{(*txlocktest.RowExpectation).WillTimeOut, nil, txlock.ErrTimeout, d == txlock.Postgres},
			{(*txlocktest.RowExpectation).WillDeadlock, nil, txlock.ErrDeadlock, true},
			{func(e *txlocktest.RowExpectation) { e.WillReturnError(errFault) }, nil, errFault, false},
		} {
			u := fresh()
			u.ExpectBegin()
			c.script(txlocktest.ExpectForUpdate(u.Sqlmock, jobsQuery, c.opts...))
			u.ExpectRollback()
			_, err := u.find(strengths[0], c.opts)
			require.ErrorIs(t, err, c.want)
			require.Equal(t, c.aborted, errors.Is(err, txlock.ErrTxAborted), "%v", err)
			require.NoError(t, u.ExpectationsWereMet())
		}
	})
}

func TestClaimHasAnExpectation(t *testing.T) {
	eachRowUser(t, func(t *testing.T, _ txlock.Dialect, fresh func() rowUser) {
		u := fresh()
		if strings.Contains(t.Name(), "/regexp/") {
			u.claimQuery = regexp.QuoteMeta(u.claimQuery)
		}
		txlocktest.ExpectClaim(u.Sqlmock, u.claimQuery).WillReturnRows(twoJobs())
		u.ExpectCommit()
		txlocktest.ExpectClaim(u.Sqlmock, u.claimQuery)
		u.ExpectCommit()
		txlocktest.ExpectClaim(u.Sqlmock, u.claimQuery).WillReturnError(errFault)

		var claimed []int
		keep := func(ids []int) error { claimed = append(claimed, ids...); return nil }
		for _, want := range []int{2, 0} {
			n, err := u.claim(keep)
			require.NoError(t, err)
			require.Equal(t, want, n)
		}
		_, err := u.claim(keep)
		require.ErrorIs(t, err, errFault)
		require.Equal(t, []int{2, 5}, claimed)
		require.NoError(t, u.ExpectationsWereMet())
	})
}

func TestRowExpectationOnOwnMockTakesADialectAndArguments(t *testing.T) {
	pool, mock, err := sqlmock.New()
	require.NoError(t, err)
	defer pool.Close()
	mock.ExpectBegin()
	txlocktest.ExpectForShare(mock, `WHERE id = \?`, txlocktest.On(txlock.MariaDB)).WithArgs(2).WillReturnRows(twoJobs())
	tx := sqlx.NewDb(pool, "mariadb").MustBegin()
	get := func(id int) error {
		return sqlxlock.Get(t.Context(), tx, new(int), sqlxlock.ForShare(), jobsQuery+" WHERE id = ?", id)
	}
	require.ErrorContains(t, get(3), "arguments do not match")
	require.NoError(t, get(2))
	require.Panics(t, func() { txlocktest.ExpectForUpdate(mock, jobsQuery, sqlxlock.NoWait, sqlxlock.SkipLocked) })
}

func TestScriptedTimeoutKeepsTheTransaction(t *testing.T) {
	eachRowUser(t, func(t *testing.T, _ txlock.Dialect, fresh func() rowUser) {
		u, opts := fresh(), rowOptions{sqlxlock.Timeout(time.Hour)}
		u.ExpectBegin()
		txlocktest.ExpectForUpdate(u.Sqlmock, jobsQuery, opts...).WillTimeOut()
		u.ExpectRollback()
		_, err := u.find(strengths[0], opts)
		require.ErrorIs(t, err, txlock.ErrTimeout)
		require.NotErrorIs(t, err, txlock.ErrTxAborted)
		require.NoError(t, u.ExpectationsWereMet())
	})
}

func TestClaimWithAJoinIsExpectedOnce(t *testing.T) {
	const query = "SELECT id FROM jobs JOIN owners ON true"
	for name, dialect := range map[string]txlock.Dialect{"pgx": txlock.Postgres, "mysql": txlock.MySQL} {
		pool, mock, err := txlocktest.New(dialect)
		require.NoError(t, err)
		defer pool.Close()
		txlocktest.ExpectClaim(mock, query).WillReturnRows(twoJobs())
		mock.ExpectQuery("SELECT").WillReturnRows(sqlmock.NewRows([]string{"n"}).AddRow(7)) // A second run would match this.
		mock.ExpectCommit()
		n, err := sqlxlock.Claim(t.Context(), sqlx.NewDb(pool, name), sqlxlock.Query{SQL: query}, func(tx *sqlx.Tx, _ []int) error {
			return tx.Get(new(int), "SELECT 7")
		})
		require.NoError(t, err)
		require.Equal(t, 2, n)
		require.NoError(t, mock.ExpectationsWereMet())
	}
}

func TestRowExpectationServesPrepareStmtOnABareMock(t *testing.T) {
	pool, mock, err := sqlmock.New()
	require.NoError(t, err)
	defer pool.Close()
	db, err := gorm.Open(mockDialector(txlock.Postgres, pool, mock), &gorm.Config{PrepareStmt: true, Logger: logger.Discard})
	require.NoError(t, err)
	txlocktest.ExpectClaim(mock, `FROM "jobs"`).WillReturnRows(twoJobs())
	mock.ExpectCommit()
	n, err := gormlock.Claim(db.Table("jobs").Select("id"), 2, func(*gorm.DB, []int) error { return nil })
	require.NoError(t, err)
	require.Equal(t, 2, n)
	require.NoError(t, mock.ExpectationsWereMet())
}

func TestFakeSeesTimeoutAndFreshAsAPlainLock(t *testing.T) {
	const query = "SELECT id FROM jobs JOIN owners ON true"
	for name, dialect := range map[string]txlock.Dialect{"pgx": txlock.Postgres, "mysql": txlock.MySQL} {
		pool, mock, _, err := txlocktest.Fake(dialect)
		require.NoError(t, err)
		defer pool.Close()
		mock.ExpectBegin()
		mock.ExpectQuery("^" + query + " FOR UPDATE$").WillReturnRows(twoJobs())
		mock.ExpectCommit()
		tx := sqlx.NewDb(pool, name).MustBegin()
		var ids []int
		require.NoError(t, sqlxlock.Select(t.Context(), tx, &ids, sqlxlock.ForUpdate(sqlxlock.Timeout(time.Second), sqlxlock.Fresh), query))
		require.Equal(t, []int{2, 5}, ids)
		require.NoError(t, errors.Join(tx.Commit(), mock.ExpectationsWereMet()))
	}
}
