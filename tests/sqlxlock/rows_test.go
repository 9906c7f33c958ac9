package sqlxlock_test

import (
	"context"
	"database/sql"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/jmoiron/sqlx"
	"github.com/stretchr/testify/require"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/internal/lock"
	"github.com/txlock/txlock/sqlxlock"
	"github.com/txlock/txlock/tests/testdb"
)

var engines = []testdb.Target{testdb.PostgresPgx, testdb.PostgresPq, testdb.MariaDB, testdb.MySQL, testdb.SQLiteModernc}

// site is a database whose table jobs has the ids 1, 2 and 3.
type site struct {
	*testdb.Database
	db      *sqlx.DB
	witness *testdb.Watcher
}

func each(t *testing.T, targets []testdb.Target, test func(*testing.T, site)) {
	testdb.Each(t, targets, func(t *testing.T, d *testdb.Database) {
		s := site{d, sqlx.NewDb(d.Open(t), d.Driver), d.Watch(t)}
		s.witness.Exec("CREATE TABLE jobs (id int PRIMARY KEY)", "INSERT INTO jobs VALUES (1), (2), (3)")
		test(t, s)
	})
}

func begin(t *testing.T, db *sqlx.DB) *sqlx.Tx {
	t.Helper()
	tx, err := db.Beginx()
	require.NoError(t, err)
	t.Cleanup(func() { _ = tx.Rollback() })
	return tx
}

// locked reports whether plain SQL fails to lock the table's row 2.
func (s site) locked(table string) bool {
	if s.Dialect == lock.SQLite {
		return s.witness.Held(key)
	}
	return s.witness.Int("SELECT count(*) FROM (SELECT id FROM "+table+" WHERE id = 2 LIMIT 1 FOR UPDATE SKIP LOCKED) free") == 0
}

const secondJob = "SELECT id FROM jobs WHERE id = 2"

// requireLocks checks that query selects 2, and locks the table's row 2.
func (s site) requireLocks(t *testing.T, table string, l sqlxlock.RowLock, query string, args ...any) {
	t.Helper()
	tx := begin(t, s.db)
	require.False(t, s.locked(table))
	var id int
	require.NoError(t, sqlxlock.Get(t.Context(), tx, &id, l, query, args...), "%q", query)
	require.Equal(t, 2, id, "%q", query)
	require.True(t, s.locked(table), "%q", query)
	require.NoError(t, tx.Rollback())
}

// refusal returns the error of a query that must leave its transaction untouched.
func (s site) refusal(t *testing.T, l sqlxlock.RowLock, query string) error {
	t.Helper()
	tx := begin(t, s.db)
	err := sqlxlock.Select(t.Context(), tx, new([]int), l, query)
	require.Error(t, err, query)
	require.False(t, s.locked("jobs"), query)
	require.NoError(t, tx.Commit(), query)
	return err
}

func TestQueriesAsPeopleWriteThemLock(t *testing.T) {
	const plain = "SELECT id\n\tFROM jobs -- the queue\n\tWHERE id = ?"
	each(t, engines, func(t *testing.T, s site) {
		for _, query := range []string{plain, strings.ToLower(plain), "\n-- name: NextJob :one\n" + plain, "/* app */ " + plain, "\uFEFF" + plain} {
			for _, ending := range []string{"", ";", " ;\n\n", ";;", " -- done", "; -- done\n", " /* FOR UPDATE */;", "\n--"} {
				for _, newline := range []string{"\n", "\r\n"} {
					s.requireLocks(t, "jobs", sqlxlock.ForUpdate(), s.Rebind(strings.ReplaceAll(query+ending, "\n", newline)), 2)
				}
			}
		}
	})
}

func TestEveryAcceptedShapeLocks(t *testing.T) {
	each(t, engines, func(t *testing.T, s site) {
		s.witness.Exec("CREATE TABLE tags (id int PRIMARY KEY)", "INSERT INTO tags VALUES (2)")
		const derived = "SELECT id FROM (SELECT id FROM jobs WHERE id = 2 LIMIT 1) d"
		own := map[lock.Dialect][]string{
			lock.Postgres: {derived, "SELECT id FROM ONLY public.jobs WHERE id IS NOT DISTINCT FROM 2 AND $$;--$$ <> ''", "SELECT id FROM jobs, unnest(ARRAY[2]) n WHERE id = n"},
			lock.MySQL: {
				secondJob + " # done", "SELECT id FROM `jobs` FORCE INDEX (PRIMARY) WHERE id = 2", "SELECT DISTINCT id FROM jobs WHERE id = 2",
				secondJob + " GROUP BY id", "SELECT count(*) - 1 FROM jobs", "SELECT sum(id) FROM jobs WHERE id = 2",
			},
			lock.SQLite: {derived, "SELECT count(*) - 1 FROM [jobs]"},
		}
		for _, query := range append(own[s.Dialect.Family()],
			secondJob+" AND 'x UNION y; -- FOR UPDATE' <> ''",
			"SELECT id FROM jobs ORDER BY id LIMIT 1 OFFSET 1",
			"SELECT id FROM jobs WHERE id IN (SELECT max(id) FROM tags UNION SELECT 9)",
			"SELECT id FROM jobs WHERE EXISTS (SELECT 1 FROM tags WHERE tags.id = jobs.id)",
			"SELECT (SELECT max(id) FROM tags) FROM jobs WHERE id = 2",
			"SELECT j.id FROM tags JOIN jobs AS j ON j.id = tags.id",
			"SELECT j.id FROM tags, jobs j WHERE j.id = tags.id",
			"SELECT jobs.id FROM (tags JOIN jobs ON jobs.id = tags.id)",
			"WITH c AS (SELECT id FROM tags) SELECT id FROM jobs WHERE id IN (SELECT id FROM c)",
		) {
			s.requireLocks(t, "jobs", sqlxlock.ForUpdate(), query)
			s.requireLocks(t, "jobs", sqlxlock.ForShare(sqlxlock.SkipLocked), query)
		}
		for _, query := range []string{
			"WITH c AS (SELECT id FROM tags) SELECT jobs.id FROM jobs JOIN c ON c.id = jobs.id",
			"SELECT id FROM jobs JOIN (SELECT max(id) AS n FROM tags) d ON n = id",
		} {
			s.requireLocks(t, "jobs", sqlxlock.ForUpdate(sqlxlock.Of("jobs")), query)
		}
	})
}

func TestShapesThatWouldMissRowsAreRefused(t *testing.T) {
	each(t, engines, func(t *testing.T, s site) {
		fixes := map[string]string{
			"WITH c AS (SELECT id FROM jobs) SELECT id FROM c": "select from the table itself",
			secondJob + " UNION SELECT 3":                      "lock each arm",
			secondJob + "; SELECT 1":                           "one call for each",
			secondJob + " for update":                          "remove it",
			"DELETE FROM jobs":                                 "must be a SELECT",
			"SELECT 1":                                         "XactLock",
			"-- nothing":                                       "empty",
		}
		if s.Dialect == lock.Postgres {
			fixes["SELECT count(*) FROM jobs"] = "select the rows themselves"
		}
		if s.Dialect.Family() == lock.MySQL {
			fixes["SELECT id FROM (SELECT id FROM jobs) d"] = "select from the table itself"
		}
		for query, fix := range fixes {
			err := s.refusal(t, sqlxlock.ForUpdate(), query)
			require.ErrorIs(t, err, errors.ErrUnsupported, query)
			require.ErrorContains(t, err, fix, query)
		}
	})
}

func TestCountWithNoWaitIsRefusedOnMySQL(t *testing.T) {
	each(t, testdb.MySQLs, func(t *testing.T, s site) {
		for _, query := range []string{"SELECT count(*) FROM jobs", "select COUNT(id) from jobs;", "SELECT 1 + count(*) FROM jobs"} {
			for _, l := range []sqlxlock.RowLock{sqlxlock.ForUpdate(sqlxlock.NoWait), sqlxlock.ForShare(sqlxlock.NoWait)} {
				err := s.refusal(t, l, query)
				require.ErrorIs(t, err, errors.ErrUnsupported)
				require.ErrorContains(t, err, "count them in Go")
			}
		}
		begin(t, s.db).MustExec(secondJob + " FOR UPDATE")
		for _, query := range []string{"SELECT id FROM jobs", "SELECT sum(id) FROM jobs"} {
			err := sqlxlock.Select(t.Context(), begin(t, s.db), new([]int), sqlxlock.ForShare(sqlxlock.NoWait), query)
			require.ErrorIs(t, err, txlock.ErrNotAcquired, query)
		}
	})
}

func TestMeaninglessLocksAreRefused(t *testing.T) {
	each(t, engines, func(t *testing.T, s site) {
		for cause, l := range map[string]sqlxlock.RowLock{
			"contradict":              sqlxlock.ForUpdate(sqlxlock.NoWait, sqlxlock.SkipLocked),
			"the lock is zero":        {},
			"names no table":          sqlxlock.ForShare(sqlxlock.Of()),
			"not a table's name":      sqlxlock.ForKeyShare(sqlxlock.Of("")),
			"not in the query's FROM": sqlxlock.ForNoKeyUpdate(sqlxlock.Of("jobs NOWAIT")),
		} {
			require.ErrorContains(t, s.refusal(t, l, secondJob), cause)
		}
	})
}

func TestOfQuotesItsNames(t *testing.T) {
	each(t, engines, func(t *testing.T, s site) {
		quote := `"`
		if s.Dialect.Family() == lock.MySQL {
			quote = "`"
		}
		for _, name := range []string{"Order", "a \"b\" `c`; -- d", "a.b"} {
			table := quote + strings.ReplaceAll(name, quote, quote+quote) + quote
			s.witness.Exec("CREATE TABLE "+table+" (id int PRIMARY KEY)", "INSERT INTO "+table+" VALUES (2)")
			s.requireLocks(t, table, sqlxlock.ForUpdate(sqlxlock.Of(name)), "SELECT id FROM "+table)
		}
	})
}

func TestErrorsSayWhatHappened(t *testing.T) {
	each(t, engines, func(t *testing.T, s site) {
		get := func(ctx context.Context, tx *sqlx.Tx, query string) error {
			return sqlxlock.Get(ctx, tx, new(int), sqlxlock.ForUpdate(), query)
		}
		tx := begin(t, s.db)
		require.ErrorIs(t, get(t.Context(), nil, secondJob), txlock.ErrNoTransaction)
		require.ErrorContains(t, get(nil, tx, secondJob), "context is nil")

		expired, cancel := context.WithTimeout(t.Context(), 0)
		defer cancel()
		err := get(expired, tx, secondJob)
		require.ErrorIs(t, err, txlock.ErrTimeout)
		require.NotErrorIs(t, err, txlock.ErrTxAborted)

		require.Same(t, sql.ErrNoRows, get(t.Context(), tx, "SELECT id FROM jobs WHERE id = 9"))
		require.NoError(t, tx.Commit())
		require.ErrorIs(t, get(t.Context(), tx, secondJob), txlock.ErrNoTransaction)
	})
}

func TestDeadlineSaysWhetherTheTransactionEnded(t *testing.T) {
	each(t, engines, func(t *testing.T, s site) {
		require.NoError(t, sqlxlock.Get(t.Context(), begin(t, s.db), new(int), sqlxlock.ForUpdate(), secondJob))
		tx := begin(t, s.db)
		ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
		defer cancel()
		err := sqlxlock.Get(ctx, tx, new(int), sqlxlock.ForUpdate(), secondJob)
		require.ErrorIs(t, err, txlock.ErrTimeout)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.Equal(t, tx.Commit() != nil, errors.Is(err, txlock.ErrTxAborted), "%v", err)
	})
}

func TestMiddlewareNamesTheEngineOfAnUnknownDriver(t *testing.T) {
	each(t, engines, func(t *testing.T, s site) {
		pool, err := txlock.Open(s.Driver, s.DSN)
		require.NoError(t, err)
		t.Cleanup(func() { _ = pool.Close() })
		s.db = sqlx.NewDb(pool, "traced")
		s.requireLocks(t, "jobs", sqlxlock.ForUpdate(), secondJob)
		s.requireLocks(t, "jobs", sqlxlock.ForKeyShare(sqlxlock.Of("jobs")), secondJob)
	})
}

func TestWrongGuessOfTheEngineSaysWhatToPass(t *testing.T) {
	each(t, []testdb.Target{testdb.MariaDB, testdb.SQLiteModernc}, func(t *testing.T, s site) {
		s.db = sqlx.NewDb(s.db.DB, "traced")
		err := s.refusal(t, sqlxlock.ForKeyShare(), secondJob)
		require.ErrorIs(t, err, errors.ErrUnsupported)
		require.ErrorContains(t, err, "pass sqlx.NewDb the driver name")
	})
}

func TestStandbyGivesErrReplica(t *testing.T) {
	each(t, []testdb.Target{testdb.PostgresPgx}, func(t *testing.T, s site) {
		tx := begin(t, sqlx.NewDb(s.Standby(t).Open(t), s.Driver))
		require.ErrorIs(t, sqlxlock.Get(t.Context(), tx, new(int), sqlxlock.ForUpdate(), secondJob), txlock.ErrReplica)
	})
}
