package rowlocks_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/jmoiron/sqlx"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	"gorm.io/gorm"
	"gorm.io/hints"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/gormlock"
	"github.com/txlock/txlock/internal/lock"
	"github.com/txlock/txlock/sqlxlock"
	"github.com/txlock/txlock/tests/testdb"
)

const brief = 40 * time.Millisecond

var (
	threeJobs = slices.Concat(queueSchema, newJobs(3))
	allJobs   = jobsQuery{where: "n >= 0"}
	secondJob = jobsQuery{where: "id = 2"}
)

// holdSecond returns a transaction that has job 2.
func (s site) holdSecond(t *testing.T) transaction {
	t.Helper()
	holder := client{site: s}.begin(t, 0)
	holder.exec(t, "UPDATE jobs SET n = n WHERE id = 2")
	return holder
}

// patient returns a context that ends before any server's own timeout does.
func patient(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), testdb.Patience)
	t.Cleanup(cancel)
	return ctx
}

func requireTimeout(t *testing.T, err error) {
	t.Helper()
	require.ErrorIs(t, err, txlock.ErrTimeout)
	require.ErrorIs(t, err, txlock.ErrNotAcquired)
	require.NotErrorIs(t, err, context.DeadlineExceeded)
	require.NotErrorIs(t, err, txlock.ErrTxAborted)
}

func TestTimeoutLeavesTheTransactionAndItsSettings(t *testing.T) {
	eachSite(t, slices.Concat(testdb.Servers, testdb.Pgpools), threeJobs, func(t *testing.T, s site) {
		set, show := "SET LOCAL lock_timeout = 5; SET LOCAL statement_timeout = '1min'", "SELECT current_setting('lock_timeout') || current_setting('statement_timeout')"
		if s.Dialect != lock.Postgres {
			set, show = "SET lock_wait_timeout = 77", "SELECT concat(@@lock_wait_timeout, @@innodb_lock_wait_timeout, /*M! @@max_statement_time */ /*!50700 @@max_execution_time */)"
		}
		s.eachAdapter(t, []string{"DELETE FROM runs"}, func(t *testing.T, c client) {
			s.AwaitReplay(t)
			holder, tx := s.holdSecond(t), c.begin(t, 0)
			tx.exec(t, set, "INSERT INTO runs VALUES (1)")
			settings, start := tx.text(t, show), time.Now()

			_, err := tx.lock(patient(t), allJobs, gormlock.Timeout(brief))
			requireTimeout(t, err)
			require.GreaterOrEqual(t, time.Since(start), brief)
			require.Equal(t, "1", tx.text(t, "SELECT count(*) FROM runs"), "Pgpool-II must keep reads on the primary")
			require.Equal(t, settings, tx.text(t, show))
			_, err = tx.lock(patient(t), allJobs, gormlock.Timeout(0))
			requireTimeout(t, err)

			_, err = tx.lock(patient(t), allJobs, gormlock.Timeout(time.Hour), gormlock.NoWait)
			require.ErrorIs(t, err, txlock.ErrNotAcquired)
			require.NotErrorIs(t, err, txlock.ErrTimeout)
			require.NotErrorIs(t, err, txlock.ErrTxAborted)

			require.NoError(t, holder.Rollback())
			rows, err := tx.lock(patient(t), allJobs, gormlock.Timeout(time.Minute))
			require.NoError(t, err)
			require.Len(t, rows, 3)
			require.Empty(t, s.free(t, "jobs"))
			require.Equal(t, "1", tx.text(t, "SELECT count(*) FROM runs"))
			require.Equal(t, settings, tx.text(t, show))
			require.NoError(t, tx.Commit())
			require.Equal(t, 1, s.witness.Int("SELECT count(*) FROM runs"))
		})
	})
}

func TestTimeoutDoesNotTakeTheBlameForAMisspeltQuery(t *testing.T) {
	eachSite(t, []testdb.Target{testdb.PostgresPgx}, threeJobs, func(t *testing.T, s site) {
		s.eachAdapter(t, nil, func(t *testing.T, c client) {
			_, err := c.begin(t, 0).lock(patient(t), jobsQuery{where: "n n"}, gormlock.Timeout(time.Minute))
			require.ErrorContains(t, err, "syntax error")
			require.NotErrorIs(t, err, errors.ErrUnsupported)
		})
	})
}

func TestTimeoutLimitsTheWaitForSQLitesWriteLock(t *testing.T) {
	eachSite(t, testdb.SQLites, threeJobs, func(t *testing.T, s site) {
		s.eachAdapter(t, nil, func(t *testing.T, c client) {
			holder, tx := s.holdSecond(t), c.begin(t, 0)
			_, err := tx.lock(patient(t), allJobs, gormlock.Timeout(brief))
			requireTimeout(t, err)
			require.NoError(t, holder.Rollback())
			_, err = tx.lock(patient(t), allJobs, gormlock.Timeout(brief))
			require.NoError(t, errors.Join(err, tx.Commit()))
		})
	})
}

func TestTimeoutCoversAWaitForTheTable(t *testing.T) {
	eachSite(t, servers, threeJobs, func(t *testing.T, s site) {
		holder := s.holdSecond(t)
		var alter errgroup.Group
		alter.Go(func() error {
			_, err := s.witness.DB.ExecContext(t.Context(), "ALTER TABLE jobs ADD note int")
			return err
		})
		s.awaitBlocked(t, "ALTER TABLE")
		s.eachAdapter(t, nil, func(t *testing.T, c client) {
			tx := c.begin(t, 0)
			testdb.Await(t, "the ALTER to queue", func() bool {
				probe := c.begin(t, 0)
				defer func() { _ = probe.Rollback() }()
				_, err := probe.lock(patient(t), firstJob, gormlock.Timeout(brief))
				return err != nil
			})
			for _, wait := range []gormlock.RowOption{nil, gormlock.SkipLocked, gormlock.NoWait} {
				_, err := tx.lock(patient(t), firstJob, gormlock.Timeout(brief), wait)
				if wait == gormlock.NoWait && s.Dialect == lock.MariaDB {
					require.ErrorIs(t, err, txlock.ErrNotAcquired, "its NOWAIT covers tables")
				} else {
					requireTimeout(t, err)
				}
			}
			// With an argument, the driver has the server prepare the query first.
			withArgument := s.sqlx.MustBegin()
			defer withArgument.Rollback()
			requireTimeout(t, sqlxlock.Get(patient(t), withArgument, new(int), sqlxlock.ForUpdate(sqlxlock.Timeout(brief)),
				s.sqlx.Rebind("SELECT id FROM jobs WHERE id = ?"), 1))
			require.NoError(t, errors.Join(tx.Commit(), withArgument.Commit()))
			if s.Dialect != lock.MariaDB {
				ctx, cancel := context.WithTimeout(t.Context(), 5*brief)
				defer cancel()
				_, err := c.begin(t, 0).lock(ctx, firstJob, gormlock.NoWait)
				require.ErrorIs(t, err, context.DeadlineExceeded, "NoWait alone waits for the table")
			}
		})
		require.NoError(t, errors.Join(holder.Rollback(), alter.Wait()))
	})
}

func TestTimeoutDoesNotFailAQueryThatIsOnlySlow(t *testing.T) {
	eachSite(t, testdb.Direct, threeJobs, func(t *testing.T, s site) {
		slow := jobsQuery{where: "id = 1", columns: ", concat(sleep(0.1)) AS extra"}
		if s.Dialect == lock.Postgres {
			slow.columns = ", concat(pg_sleep(0.1)) AS extra"
		}
		s.eachAdapter(t, nil, func(t *testing.T, c client) {
			rows, err := c.begin(t, 0).lock(patient(t), slow, gormlock.Timeout(brief))
			require.NoError(t, err)
			require.Len(t, rows, 1)
			require.NotContains(t, s.free(t, "jobs"), 1)
		})
	})
}

// Each holder lets go well within the limit, so a limit for each row never ends.
func TestTimeoutCountsTheWaitsForAllRows(t *testing.T) {
	const jobs, limit = 6, 300 * time.Millisecond
	eachSite(t, servers, slices.Concat(queueSchema, newJobs(jobs)), func(t *testing.T, s site) {
		c := client{site: s}
		var holders []transaction
		for id := 1; id <= jobs; id++ {
			holders = append(holders, c.begin(t, sql.LevelReadCommitted))
			holders[id-1].exec(t, fmt.Sprintf("SELECT * FROM jobs WHERE id = %d FOR UPDATE", id))
		}
		tx, result := c.begin(t, 0), make(chan error, 1)
		go func() {
			_, err := tx.lock(t.Context(), allJobs, gormlock.Timeout(limit))
			result <- err
		}()
		for _, holder := range holders {
			select {
			case err := <-result:
				requireTimeout(t, err)
				return
			case <-time.After(limit * 2 / 3):
				require.NoError(t, holder.Rollback())
			}
		}
		t.Fatalf("the query outlasted every holder, and gave %v", <-result)
	})
}

func TestTimeoutOutlastsAShorterOneOfTheServers(t *testing.T) {
	eachSite(t, testdb.MySQLs, threeJobs, func(t *testing.T, s site) {
		t.Parallel()
		const limit = 1300 * time.Millisecond
		s.holdSecond(t)
		tx, start := client{site: s}.begin(t, 0), time.Now()
		tx.exec(t, "SET innodb_lock_wait_timeout = 1")
		_, err := tx.lock(patient(t), secondJob, gormlock.Timeout(limit))
		requireTimeout(t, err)
		require.GreaterOrEqual(t, time.Since(start), limit)
	})
}

func TestTimeoutKeepsPostgreSQLsShorterStatementTimeout(t *testing.T) {
	eachSite(t, []testdb.Target{testdb.PostgresPgx}, threeJobs, func(t *testing.T, s site) {
		tx := client{site: s}.begin(t, 0)
		tx.exec(t, "SET LOCAL statement_timeout = 200")
		_, err := tx.lock(patient(t), jobsQuery{where: "pg_sleep(20) IS NOT NULL"}, gormlock.Timeout(time.Minute))
		require.ErrorContains(t, err, "statement timeout")
		require.NotErrorIs(t, err, txlock.ErrNotAcquired)
		require.NoError(t, tx.Commit())
	})
}

func TestTimeoutCoversASubquerysOwnLock(t *testing.T) {
	eachSite(t, servers, threeJobs, func(t *testing.T, s site) {
		s.holdSecond(t)
		s.eachAdapter(t, nil, func(t *testing.T, c client) {
			_, err := c.begin(t, 0).lock(patient(t), jobsQuery{where: "id = 1 + (SELECT n FROM jobs WHERE id = 2 FOR UPDATE)"}, gormlock.Timeout(brief))
			requireTimeout(t, err)
		})
	})
}

func TestKeyCanFollowARowLockWithATimeout(t *testing.T) {
	eachSite(t, testdb.MySQLs, threeJobs, func(t *testing.T, s site) {
		s.holdSecond(t)
		tx := client{site: s}.begin(t, sql.LevelRepeatableRead)
		_, err := tx.lock(patient(t), secondJob, gormlock.Timeout(brief))
		requireTimeout(t, err)
		require.NoError(t, txlock.XactLock(t.Context(), tx.Tx, txlock.ID(1)), "no snapshot is open")
	})
}

func TestTimeoutServesEveryReadOfGORM(t *testing.T) {
	reads := map[string]func(*gorm.DB) error{
		"First": func(q *gorm.DB) error { return q.First(&Job{}, 2).Error },
		"Count": func(q *gorm.DB) error { return q.Count(new(int64)).Error },
		"Scan":  func(q *gorm.DB) error { return q.Scan(new([]map[string]any)).Error },
		"Row":   func(q *gorm.DB) error { return q.Select("id").Row().Scan(new(int)) },
		"hint": func(q *gorm.DB) error {
			return q.Clauses(hints.New("MAX_EXECUTION_TIME(99000)")).Find(new([]Job)).Error
		},
		"PrepareStmt": func(q *gorm.DB) error {
			return q.Session(&gorm.Session{PrepareStmt: true}).Joins("Owner").Find(new([]Job), "jobs.id > ?", 0).Error
		},
	}
	eachSite(t, append(servers, testdb.SQLiteModernc), threeJobs, func(t *testing.T, s site) {
		require.NoError(t, s.gorm.Use(gormlock.NewPlugin().RowDefaults(gormlock.Timeout(brief))))
		holder, tx := s.holdSecond(t), s.gorm.WithContext(patient(t)).Begin()
		defer tx.Rollback()
		for name, read := range reads {
			t.Run(name, func(t *testing.T) { requireTimeout(t, read(tx.Model(&Job{}).Scopes(gormlock.ForUpdate()))) })
		}
		var own errgroup.Group
		own.Go(func() error { return tx.Scopes(gormlock.ForUpdate(gormlock.Timeout(time.Hour))).First(&Job{}, 2).Error })
		time.Sleep(3 * brief) // The default must have had the time to end it.
		require.NoError(t, errors.Join(holder.Rollback(), own.Wait()))
		for name, read := range reads {
			require.NoError(t, read(tx.Model(&Job{}).Scopes(gormlock.ForShare(gormlock.Timeout(time.Minute)))), name)
		}
	})
}

// With NOWAIT, MySQL would report the rows that it had counted so far.
func TestTimeoutNeverEndsACountEarly(t *testing.T) {
	eachSite(t, testdb.MySQLs, threeJobs, func(t *testing.T, s site) {
		s.holdSecond(t)
		tx := s.sqlx.MustBegin()
		defer tx.Rollback()
		requireTimeout(t, sqlxlock.Get(patient(t), tx, new(int), sqlxlock.ForUpdate(sqlxlock.Timeout(brief)), "SELECT count(*) FROM jobs"))
	})
}

func TestOptionsServeTransactAndAnUnknownDriver(t *testing.T) {
	eachSite(t, append(servers, testdb.SQLiteModernc), threeJobs, func(t *testing.T, s site) {
		wanted := sqlxlock.ForUpdate(sqlxlock.Timeout(time.Minute), sqlxlock.Fresh)
		locker := sqlxlock.New(sqlx.NewDb(s.sqlx.DB, "traced").Unsafe())
		require.NoError(t, locker.Transact(t.Context(), txlock.ID(1), func(ctx context.Context, tx *sqlx.Tx) error {
			var job found
			require.NoError(t, sqlxlock.Get(ctx, tx, &job, wanted, "SELECT * FROM jobs WHERE id = 2"), "Unsafe allows the other columns")
			require.Equal(t, 2, job.ID)
			require.Same(t, sql.ErrNoRows, sqlxlock.Get(ctx, tx, &job, wanted, "SELECT * FROM jobs WHERE id = 9"))
			return nil
		}))
	})
}
