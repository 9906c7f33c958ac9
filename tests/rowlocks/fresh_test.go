package rowlocks_test

import (
	"database/sql"
	"errors"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	"gorm.io/gorm"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/gormlock"
	"github.com/txlock/txlock/internal/lock"
	"github.com/txlock/txlock/tests/testdb"
)

var firstJob = jobsQuery{where: "jobs.id = 1"}

// afterHolder calls read while another transaction has job 1, and lets that one
// run writes and commit once read waits.
func (s site) afterHolder(t *testing.T, read func() error, writes ...string) {
	t.Helper()
	holder := client{site: s}.begin(t, 0)
	holder.exec(t, "SELECT * FROM jobs WHERE id = 1 FOR UPDATE")
	var waiter errgroup.Group
	waiter.Go(read)
	s.awaitBlocked(t, "txlock:update")
	holder.exec(t, writes...)
	require.NoError(t, errors.Join(holder.Commit(), waiter.Wait()))
}

func TestFreshJoinsWhatThePreviousHolderWrote(t *testing.T) {
	const newOwner, newName = "UPDATE jobs SET owner_id = 2", "UPDATE owners SET name = 'bob'"
	eachSite(t, testdb.Direct, queueSchema, func(t *testing.T, s site) {
		for name, c := range map[string]struct{ columns, join, write string }{
			"outer join":     {", o.name AS extra", "LEFT JOIN owners o ON o.id = owner_id", newOwner},
			"inner join":     {", o.name AS extra", "JOIN owners o ON o.id = owner_id", newOwner},
			"row as a mutex": {", o.name AS extra", "JOIN owners o ON o.id = owner_id", newName},
			"subquery":       {", (SELECT max(name) FROM owners WHERE id = 1) AS extra", "", newName},
		} {
			q := jobsQuery{columns: c.columns, join: c.join, where: firstJob.where}
			t.Run(name, func(t *testing.T) {
				s.eachAdapter(t, nil, func(t *testing.T, client client) {
					isCurrent := func(level sql.IsolationLevel, opts ...gormlock.RowOption) bool {
						s.witness.Exec(newJobs(1)...)
						tx := client.begin(t, level)
						defer func() { _ = tx.Rollback() }()
						var rows []found
						s.afterHolder(t, func() (err error) { rows, err = tx.lock(t.Context(), q, opts...); return err }, c.write)
						return len(rows) == 1 && rows[0].Extra != nil && *rows[0].Extra == "bob" &&
							tx.text(t, "SELECT name FROM jobs JOIN owners ON owners.id = owner_id") == "bob"
					}
					require.True(t, isCurrent(sql.LevelReadCommitted, gormlock.Fresh))
					require.True(t, isCurrent(sql.LevelReadCommitted, gormlock.Fresh, gormlock.Timeout(testdb.Patience)))
					if s.Dialect == lock.Postgres {
						require.False(t, isCurrent(sql.LevelReadCommitted), "the control")
					} else if c.join != "" {
						require.True(t, isCurrent(sql.LevelDefault, gormlock.Fresh))
					}
				})
			})
		}
	})
}

func TestFreshRefusesAnOlderSnapshotBeforeItWaits(t *testing.T) {
	eachSite(t, servers, append(queueSchema, newJobs(2)...), func(t *testing.T, s site) {
		s.eachAdapter(t, nil, func(t *testing.T, c client) {
			c.begin(t, sql.LevelReadCommitted).exec(t, "SELECT * FROM jobs WHERE id = 1 FOR UPDATE")
			hasRead := c.begin(t, sql.LevelRepeatableRead)
			hasRead.text(t, "SELECT name FROM owners")
			_, err := hasRead.lock(t.Context(), firstJob, gormlock.Fresh)
			require.ErrorIs(t, err, txlock.ErrStaleSnapshot)
			require.ErrorContains(t, err, "READ COMMITTED")
			require.NotErrorIs(t, err, txlock.ErrTxAborted)

			_, err = hasRead.lock(t.Context(), jobsQuery{where: "id = 2"})
			require.NoError(t, err, "read, lock, update is correct without Fresh")
			require.NoError(t, hasRead.Commit())

			readsItself := jobsQuery{where: "id = 1 AND owner_id IN (SELECT id FROM owners)"}
			_, err = c.begin(t, sql.LevelRepeatableRead).lock(t.Context(), readsItself, gormlock.Fresh)
			require.ErrorIs(t, err, txlock.ErrStaleSnapshot)
		})
	})
}

func TestFreshNeedsTheMiddlewareOnMySQL(t *testing.T) {
	eachSite(t, servers, append(queueSchema, newJobs(1)...), func(t *testing.T, s site) {
		s.on(t, s.Open(t)).eachAdapter(t, nil, func(t *testing.T, c client) {
			_, err := c.begin(t, 0).lock(t.Context(), firstJob, gormlock.Fresh)
			if s.Dialect == lock.Postgres {
				require.NoError(t, err)
				return
			}
			require.ErrorIs(t, err, errors.ErrUnsupported)
			require.ErrorContains(t, err, "Fresh")
			require.ErrorContains(t, err, "txlock.Open")
		})
	})
}

func TestFreshOnSQLiteIsTheWriteLock(t *testing.T) {
	eachSite(t, testdb.SQLites, append(queueSchema, newJobs(1)...), func(t *testing.T, s site) {
		s.witness.Exec("PRAGMA journal_mode = WAL")
		s.eachAdapter(t, nil, func(t *testing.T, c client) {
			tx := c.begin(t, 0)
			rows, err := tx.lock(t.Context(), firstJob, gormlock.Fresh)
			require.NoError(t, err)
			require.Len(t, rows, 1)
			require.True(t, s.witness.Held(txlock.ID(1)))
		})
	})
}

func TestFreshSettlesDespiteAClockOrSaysWhyNot(t *testing.T) {
	eachSite(t, []testdb.Target{testdb.PostgresPgx}, append(queueSchema, newJobs(20)...), func(t *testing.T, s site) {
		s.witness.Exec("CREATE SEQUENCE runs_of_query")
		s.eachAdapter(t, []string{"ALTER SEQUENCE runs_of_query RESTART"}, func(t *testing.T, c client) {
			const join = "JOIN owners o ON o.id = owner_id"
			tx := c.begin(t, 0)
			rows, err := tx.lock(t.Context(), jobsQuery{columns: ", concat(clock_timestamp()) AS extra", join: join, where: "jobs.id < 3"}, gormlock.Fresh)
			require.NoError(t, err)
			require.Len(t, rows, 2)

			_, err = tx.lock(t.Context(), jobsQuery{join: join, where: "jobs.id = (SELECT nextval('runs_of_query'))"}, gormlock.Fresh)
			require.ErrorIs(t, err, txlock.ErrStaleSnapshot)
			_, err = tx.lock(t.Context(), jobsQuery{join: join, where: "true", order: "random()"}, gormlock.Fresh)
			require.ErrorIs(t, err, errors.ErrUnsupported)
		})
	})
}

type Owner struct {
	ID   int
	Name string
}

type Run struct{ JobID int }

type Job struct {
	ID, OwnerID int
	Owner       *Owner
	Runs        []Run
}

func TestFreshServesGORMsRelations(t *testing.T) {
	eachSite(t, servers, queueSchema, func(t *testing.T, s site) {
		require.NoError(t, s.gorm.Use(gormlock.NewPlugin().RowDefaults(gormlock.Fresh)))
		for name, joins := range map[string]func(*gorm.DB, string, ...any) *gorm.DB{"Joins": (*gorm.DB).Joins, "InnerJoins": (*gorm.DB).InnerJoins} {
			s.witness.Exec(newJobs(1)...)
			var job Job
			s.afterHolder(t, func() error {
				return s.gorm.Transaction(func(tx *gorm.DB) error {
					return joins(tx, "Owner").Preload("Runs").Scopes(gormlock.ForUpdate()).First(&job, 1).Error
				})
			}, "UPDATE jobs SET owner_id = 2", "INSERT INTO runs VALUES (1)")
			require.Equal(t, Job{1, 2, &Owner{2, "bob"}, []Run{{1}}}, job, name)
		}
	})
}

// A job may run once, as a room for one may be booked once.
func TestFreshKeepsARoomForOneFromGettingTwo(t *testing.T) {
	eachSite(t, testdb.MySQLs, queueSchema, func(t *testing.T, s site) {
		book := func(tx *gorm.DB, opts ...gormlock.RowOption) error {
			var job Job
			if err := tx.Scopes(gormlock.ForUpdate(opts...)).Preload("Runs").First(&job, 1).Error; err != nil || len(job.Runs) > 0 {
				return err
			}
			return tx.Create(&Run{1}).Error
		}
		bookTwice := func(opts ...gormlock.RowOption) (int, error) {
			s.witness.Exec(newJobs(1)...)
			err := s.gorm.Transaction(func(late *gorm.DB) error {
				require.NoError(t, late.First(&Owner{}).Error)
				require.NoError(t, s.gorm.Transaction(func(early *gorm.DB) error { return book(early, opts...) }))
				return book(late, opts...)
			})
			return s.witness.Int("SELECT count(*) FROM runs"), err
		}
		bookings, err := bookTwice()
		require.NoError(t, err)
		require.Equal(t, 2, bookings, "the control")
		bookings, err = bookTwice(gormlock.Fresh)
		require.ErrorIs(t, err, txlock.ErrStaleSnapshot)
		require.Equal(t, 1, bookings)
	})
}
