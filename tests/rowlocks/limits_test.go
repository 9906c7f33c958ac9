package rowlocks_test

import (
	"database/sql"
	"errors"
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/gormlock"
	"github.com/txlock/txlock/sqlxlock"
	testservers "github.com/txlock/txlock/tests/servers"
	"github.com/txlock/txlock/tests/testdb"
)

// The tests here check limits that docs/row-locks.md states.

func TestViewOverAUnionLocksNothing(t *testing.T) {
	eachSite(t, servers, threeJobs, func(t *testing.T, s site) {
		s.witness.Exec("CREATE VIEW everything AS SELECT id FROM jobs UNION ALL SELECT id FROM owners")
		tx := s.sqlx.MustBeginTx(t.Context(), readCommitted)
		defer tx.Rollback()
		var ids []int
		require.NoError(t, sqlxlock.Select(t.Context(), tx, &ids, sqlxlock.ForUpdate(), "SELECT id FROM everything"))
		require.Len(t, ids, 5)
		require.Len(t, s.free(t, "jobs"), 3)
	})
}

type Team struct {
	ID   int
	Jobs []Job `gorm:"many2many:assignments"`
}

func TestManyToManyPreloadLeavesTheLinksUnlocked(t *testing.T) {
	schema := slices.Concat(threeJobs, []string{
		"CREATE TABLE teams (id int PRIMARY KEY)", "INSERT INTO teams VALUES (1)",
		"CREATE TABLE assignments (id int PRIMARY KEY, team_id int, job_id int, n int)", "INSERT INTO assignments VALUES (1, 1, 2, 0)",
	})
	eachSite(t, servers, schema, func(t *testing.T, s site) {
		tx := s.gorm.Begin(readCommitted)
		defer tx.Rollback()
		require.NoError(t, tx.Scopes(gormlock.ForUpdate()).Preload("Jobs", gormlock.ForUpdate()).First(&Team{}).Error)
		require.NotContains(t, s.free(t, "jobs"), 2)
		require.Equal(t, []int{1}, s.free(t, "assignments"))
	})
}

func TestWorkerOnMySQLNeedsOneIndexForFilterAndOrder(t *testing.T) {
	const jobs = 50
	eachSite(t, testdb.MySQLs, slices.Concat(queueSchema, newJobs(jobs)), func(t *testing.T, s site) {
		s.witness.Exec("UPDATE jobs SET n = id", "CREATE INDEX by_n ON jobs (n)", "CREATE INDEX by_both ON jobs (state, n)")
		for index, free := range map[string]int{"by_state": 0, "by_both": jobs - 1} {
			query := sqlxlock.Query{SQL: "SELECT id FROM jobs FORCE INDEX (" + index + ") WHERE state = 'new' ORDER BY n LIMIT 1"}
			n, err := s.claimSQL(t.Context(), query, func(txlock.Tx, found) error {
				require.Equal(t, free, s.witness.Int("SELECT count(*) FROM (SELECT * FROM jobs FORCE INDEX (PRIMARY) LIMIT 999 FOR UPDATE SKIP LOCKED) free"), index)
				return nil
			})
			require.NoError(t, err)
			require.Equal(t, 1, n)
		}
	})
}

func TestMariaDBWithOtherSettings(t *testing.T) {
	const variable = "TXLOCK_MARIADB_DSN"
	if dsn := os.Getenv(variable); dsn == "" || dsn == "off" {
		t.Skip(variable + " does not ask for MariaDB")
	}
	set, err := testservers.NewSet()
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, set.Close()) })
	server, err := set.MariaDB(t.Context(), "--innodb-rollback-on-timeout", "--log-bin", "--binlog-format=STATEMENT")
	if errors.Is(err, testservers.ErrNotInstalled) {
		t.Skip(err)
	}
	require.NoError(t, err)
	t.Setenv(variable, server.DSN)

	eachSite(t, []testdb.Target{testdb.MariaDB}, threeJobs, func(t *testing.T, s site) {
		for name, s := range map[string]site{"middleware": s, "plain": s.on(t, s.Open(t))} {
			t.Run("innodb_rollback_on_timeout/"+name, func(t *testing.T) {
				s.holdSecond(t)
				tx := client{site: s}.begin(t, 0)
				tx.exec(t, "INSERT INTO runs VALUES (1)")
				_, err := tx.lock(patient(t), secondJob, gormlock.Timeout(brief))
				requireTimeout(t, err)
				require.Equal(t, "1", tx.text(t, "SELECT count(*) FROM runs"))

				_, err = tx.lock(patient(t), secondJob, gormlock.NoWait)
				require.ErrorIs(t, err, txlock.ErrNotAcquired)
				require.ErrorIs(t, err, txlock.ErrTxAborted)
				_ = tx.Commit() // Only the middleware can make it fail.
				require.Zero(t, s.witness.Int("SELECT count(*) FROM runs"))
			})
		}
		t.Run("binlog_format", func(t *testing.T) {
			c, next := client{site: s}, jobsQuery{where: "state = 'new'", order: "id"}
			_, err := c.claim(t.Context(), next, finish)
			require.ErrorContains(t, err, "BINLOG_FORMAT = STATEMENT")

			tx := c.begin(t, sql.LevelRepeatableRead)
			jobs, err := tx.lock(t.Context(), next, gormlock.SkipLocked)
			require.NoError(t, err)
			require.NoError(t, errors.Join(finish(tx, jobs[0]), tx.Commit()))
		})
	})
}
