package rowlocks_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/internal/lock"
	"github.com/txlock/txlock/sqlxlock"
	"github.com/txlock/txlock/tests/testdb"
)

var queueSchema = []string{
	"CREATE TABLE jobs (id int PRIMARY KEY, state varchar(9), owner_id int, n int)",
	"CREATE INDEX by_state ON jobs (state, id)",
	"CREATE TABLE owners (id int PRIMARY KEY, name varchar(9), n int)",
	"CREATE TABLE runs (job_id int)",
	"CREATE INDEX by_job ON runs (job_id)",
}

// newJobs returns the statements that leave n new jobs of owner 1, and no runs.
func newJobs(n int) []string {
	rows := make([]string, n)
	for i := range rows {
		rows[i] = fmt.Sprintf("(%d, 'new', 1, 0)", i+1)
	}
	return []string{
		"DELETE FROM jobs", "DELETE FROM runs", "DELETE FROM owners",
		"INSERT INTO owners VALUES (1, 'ann', 0), (2, 'bob', 0)", "INSERT INTO jobs VALUES " + strings.Join(rows, ", "),
	}
}

// finish records a run of job, and marks it done.
func finish(tx txlock.Tx, job found) error {
	_, err := tx.ExecContext(context.Background(), fmt.Sprintf("INSERT INTO runs VALUES (%d)", job.ID))
	if err == nil {
		_, err = tx.ExecContext(context.Background(), fmt.Sprint("UPDATE jobs SET state = 'done' WHERE id = ", job.ID))
	}
	return err
}

// drain has four workers call claim until n jobs have been run.
func drain(t *testing.T, n int, claim func(context.Context) (int, error)) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), testdb.Patience)
	defer cancel()
	workers, ctx := errgroup.WithContext(ctx)
	var done atomic.Int64
	for range 4 {
		workers.Go(func() error {
			for done.Load() < int64(n) {
				claimed, err := claim(ctx)
				if err != nil {
					return err
				}
				done.Add(int64(claimed))
			}
			return nil
		})
	}
	require.NoError(t, workers.Wait())
}

func (s site) requireEachRanOnce(t *testing.T, n int) {
	t.Helper()
	require.Equal(t, n, s.witness.Int("SELECT count(*) FROM runs"))
	require.Equal(t, n, s.witness.Int("SELECT count(DISTINCT job_id) FROM runs"))
}

const firstNew = "SELECT id FROM jobs WHERE state = 'new' ORDER BY id LIMIT 1"

func TestEachJobRunsOnceWhereverItsConditionIsTested(t *testing.T) {
	const jobs = 40
	eachSite(t, servers, queueSchema, func(t *testing.T, s site) {
		clock := map[lock.Dialect]string{lock.Postgres: "clock_timestamp()", lock.MySQL: "now(6)"}[s.Dialect.Family()]
		random := map[lock.Dialect]string{lock.Postgres: "random()", lock.MySQL: "rand()"}[s.Dialect.Family()]
		for name, q := range map[string]jobsQuery{
			"pick beside a condition": {where: "owner_id = 1 AND id = (" + firstNew + ")"},
			"own SKIP LOCKED":         {where: "id = (" + firstNew + " FOR UPDATE SKIP LOCKED)"},
			"list of ids":             {where: "id IN (SELECT id FROM jobs WHERE state = 'new')", order: "id"},
			"head of each owner":      {where: "id = (SELECT min(id) FROM jobs k WHERE k.state = 'new' AND k.owner_id = jobs.owner_id)", order: "id"},
			"no run yet":              {where: "NOT EXISTS (SELECT 1 FROM runs WHERE job_id = jobs.id)", order: "id"},
			"no run yet, at random":   {where: "NOT EXISTS (SELECT 1 FROM runs WHERE job_id = jobs.id)", order: "id, " + random},
			"random column":           {columns: ", concat(" + random + ") AS extra", join: "JOIN owners o ON o.id = owner_id", where: "state = 'new'", order: "extra"},
			"outer join":              {join: "LEFT JOIN runs ON job_id = jobs.id", where: "job_id IS NULL", order: "jobs.id"},
			"busy jobs of the owner":  {where: "state = 'new' AND (SELECT count(*) FROM jobs k WHERE k.owner_id = jobs.owner_id AND k.state = 'busy') < 3", order: "id"},
			"active owners and clock": {columns: ", concat(" + clock + ") AS extra", where: "state = 'new' AND owner_id IN (SELECT id FROM owners)", order: "id"},
		} {
			t.Run(name, func(t *testing.T) {
				s.eachAdapter(t, newJobs(jobs), func(t *testing.T, c client) {
					drain(t, jobs, func(ctx context.Context) (int, error) { return c.claim(ctx, q, finish) })
					c.requireEachRanOnce(t, jobs)
				})
			})
		}
	})
}

// The query stops between reading which jobs have run and locking one, while
// another worker finishes that job. By hand it then returns the finished job.
func TestClaimDoesNotReturnAJobThatWasFinishedDuringItsQuery(t *testing.T) {
	const pause = " AND pg_advisory_xact_lock_shared(7) IS NOT NULL"
	for name, q := range map[string]jobsQuery{
		"plain":        {where: "NOT EXISTS (SELECT 1 FROM runs WHERE job_id = jobs.id)" + pause, order: "id"},
		"own lock":     {where: "NOT EXISTS (SELECT 1 FROM runs WHERE job_id = jobs.id FOR UPDATE)" + pause, order: "id"},
		"random order": {where: "NOT EXISTS (SELECT 1 FROM runs WHERE job_id = jobs.id)" + pause, order: "id, random()"},
	} {
		t.Run(name, func(t *testing.T) { skipsTheFinishedJob(t, q) })
	}
}

func skipsTheFinishedJob(t *testing.T, q jobsQuery) {
	eachSite(t, []testdb.Target{testdb.PostgresPgx, testdb.PostgresPq}, queueSchema, func(t *testing.T, s site) {
		overtaken := func(t *testing.T, claim func() (int, error)) int {
			s.witness.Exec(newJobs(2)...)
			other := client{site: s}.begin(t, 0)
			other.exec(t, "SELECT pg_advisory_xact_lock(7)")
			require.NoError(t, finish(other, found{ID: 1}))
			var (
				worker errgroup.Group
				id     int
			)
			worker.Go(func() (err error) { id, err = claim(); return err })
			s.witness.AwaitWaiters(1)
			require.NoError(t, errors.Join(other.Commit(), worker.Wait()))
			return id
		}
		require.Equal(t, 1, overtaken(t, func() (id int, err error) {
			err = s.sqlx.Get(&id, q.sql()+" FOR UPDATE SKIP LOCKED")
			return id, err
		}))
		s.eachAdapter(t, nil, func(t *testing.T, c client) {
			require.Equal(t, 2, overtaken(t, func() (id int, err error) {
				_, err = c.claim(t.Context(), q, func(_ txlock.Tx, job found) error { id = job.ID; return nil })
				return id, err
			}))
		})
	})
}

func TestPickWithoutALockIsRefusedAndItsRewritesShareTheQueue(t *testing.T) {
	eachSite(t, servers, append(queueSchema, newJobs(200)...), func(t *testing.T, s site) {
		refused := func(_ int, err error) {
			t.Helper()
			require.ErrorIs(t, err, errors.ErrUnsupported)
			require.ErrorContains(t, err, "WHERE state = 'new' ORDER BY id LIMIT 1, or end the pick with its own FOR UPDATE SKIP LOCKED")
		}
		shares := func(claim func(func(txlock.Tx, found) error) (int, error)) {
			t.Helper()
			var ids []int
			_, err := claim(func(_ txlock.Tx, first found) error {
				_, err := claim(func(_ txlock.Tx, second found) error { ids = []int{first.ID, second.ID}; return nil })
				return err
			})
			require.NoError(t, err)
			require.Equal(t, []int{1, 2}, ids)
		}
		with := func(ending string) sqlxlock.Query {
			return sqlxlock.Query{SQL: "WITH pick AS (" + firstNew + ending + ") SELECT j.id FROM jobs j JOIN pick ON pick.id = j.id", Of: []string{"j"}}
		}
		refused(s.claimSQL(t.Context(), with(""), finish))
		shares(func(fn func(txlock.Tx, found) error) (int, error) {
			return s.claimSQL(t.Context(), with(" FOR UPDATE SKIP LOCKED"), fn)
		})
		s.eachAdapter(t, nil, func(t *testing.T, c client) {
			refused(c.claim(t.Context(), jobsQuery{where: "id = (" + firstNew + ")"}, finish))
			for _, q := range []jobsQuery{{where: "state = 'new'", order: "id"}, {where: "id = (" + firstNew + " FOR UPDATE SKIP LOCKED)"}} {
				shares(func(fn func(txlock.Tx, found) error) (int, error) { return c.claim(t.Context(), q, fn) })
			}
		})
	})
}

func TestClaimRefusesToTakeALockedRunForAMissingOne(t *testing.T) {
	const noRun = "NOT EXISTS (SELECT 1 FROM runs WHERE job_id = jobs.id FOR UPDATE SKIP LOCKED)"
	eachSite(t, servers, queueSchema, func(t *testing.T, s site) {
		s.eachAdapter(t, newJobs(1), func(t *testing.T, c client) {
			_, err := c.claim(t.Context(), jobsQuery{where: noRun, order: "id"}, finish)
			require.ErrorIs(t, err, errors.ErrUnsupported)
			require.ErrorContains(t, err, "remove the subquery's locking clause")
			_, err = c.claim(t.Context(), jobsQuery{where: "state = 'new' AND " + noRun, order: "id"}, finish)
			require.NoError(t, err)
			c.requireEachRanOnce(t, 1)
		})
	})
}

func TestClaimInRandomOrderFindsAJob(t *testing.T) {
	eachSite(t, []testdb.Target{testdb.PostgresPgx}, queueSchema, func(t *testing.T, s site) {
		s.eachAdapter(t, newJobs(500), func(t *testing.T, c client) {
			n, err := c.claim(t.Context(), jobsQuery{join: "JOIN owners o ON o.id = owner_id", where: "state = 'new'", order: "random()"}, finish)
			require.NoError(t, err)
			require.Equal(t, 1, n)
		})
	})
}

// The sequence stands for producers: each run of the query finds a newer job first.
func TestClaimKeepsItsJobWhenTheHeadOfTheQueueMoves(t *testing.T) {
	eachSite(t, []testdb.Target{testdb.PostgresPgx, testdb.PostgresPq}, append(queueSchema, "CREATE SEQUENCE newest"), func(t *testing.T, s site) {
		s.eachAdapter(t, append(newJobs(50), "ALTER SEQUENCE newest RESTART"), func(t *testing.T, c client) {
			q := jobsQuery{where: "id <= (SELECT nextval('newest')) AND owner_id IN (SELECT id FROM owners) OR n < 0", order: "id DESC"}
			n, err := c.claim(t.Context(), q, finish)
			require.NoError(t, err)
			require.Equal(t, 1, n)
			c.requireEachRanOnce(t, 1)
		})
	})
}

func TestClaimRepeatsItsQueryWhenAJobMovesToAnotherPartition(t *testing.T) {
	schema := append([]string{
		"CREATE TABLE jobs (id int, state varchar(9), owner_id int, n int) PARTITION BY LIST (state)",
		"CREATE TABLE jobs_new PARTITION OF jobs FOR VALUES IN ('new')",
		"CREATE TABLE jobs_done PARTITION OF jobs DEFAULT",
	}, queueSchema[2:]...)
	eachSite(t, []testdb.Target{testdb.PostgresPgx, testdb.PostgresPq}, schema, func(t *testing.T, s site) {
		const jobs = 150
		s.eachAdapter(t, newJobs(jobs), func(t *testing.T, c client) {
			// The query stops before it locks job 1, which meanwhile moves.
			other := c.begin(t, 0)
			other.exec(t, "SELECT pg_advisory_xact_lock(7)")
			require.NoError(t, finish(other, found{ID: 1}))
			var worker errgroup.Group
			worker.Go(func() error {
				_, err := c.claim(t.Context(), jobsQuery{where: "state = 'new' AND pg_advisory_xact_lock_shared(7) IS NOT NULL", order: "id"}, finish)
				return err
			})
			c.witness.AwaitWaiters(1)
			require.NoError(t, errors.Join(other.Commit(), worker.Wait()))
			c.requireEachRanOnce(t, 2)

			drain(t, jobs-2, func(ctx context.Context) (int, error) {
				return c.claim(ctx, jobsQuery{where: "state = 'new'", order: "id"}, finish)
			})
			c.requireEachRanOnce(t, jobs)
		})
	})
}

func TestClaimDoesNotRepeatFn(t *testing.T) {
	eachSite(t, []testdb.Target{testdb.PostgresPgx}, queueSchema, func(t *testing.T, s site) {
		s.eachAdapter(t, newJobs(1), func(t *testing.T, c client) {
			calls := 0
			_, err := c.claim(t.Context(), jobsQuery{where: "state = 'new'"}, func(tx txlock.Tx, _ found) error {
				calls++
				_, err := tx.ExecContext(t.Context(), "DO $$ BEGIN RAISE serialization_failure; END $$")
				return err
			})
			require.ErrorContains(t, err, "40001")
			require.Equal(t, 1, calls)
		})
	})
}
