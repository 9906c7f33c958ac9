package conformance_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/internal/lock"
	"github.com/txlock/txlock/tests/testdb"
)

// promote counts in the grade how often a student was claimed.
func promote(tx txlock.Tx, ids []int) error {
	list := strings.ReplaceAll(strings.Trim(fmt.Sprint(ids), "[]"), " ", ",")
	_, err := tx.ExecContext(context.Background(), "UPDATE students SET grade = grade + 1 WHERE id IN ("+list+")")
	return err
}

const countPromoted = "SELECT count(*) FROM students WHERE grade = 1"

func (a rowAdapter) drain(ctx context.Context) error {
	for {
		if n, err := a.claim(ctx, 100, promote); n == 0 {
			return err
		}
	}
}

// workerVariable holds a child process's adapter, driver and DSN.
const workerVariable = "TXLOCK_CONFORMANCE_WORKER"

func TestWorkersClaimEachRowOnce(t *testing.T) {
	if spec := strings.SplitN(os.Getenv(workerVariable), " ", 3); len(spec) == 3 {
		d := &testdb.Database{Target: testdb.Target{Driver: spec[1], Dialect: lock.SQLite}, DSN: spec[2]}
		a := rowAdapters[spec[0]](t, d, d.Open(t))
		require.NoError(t, inParallel(2, 1, func(int) error { return a.drain(t.Context()) }))
		return
	}
	name := t.Name()
	conformRows(t, func(t *testing.T, c *rowClient) {
		students := workload(10_000, c.d, c.adapter == "sqlx")
		c.enrol(11, students)
		c.witness.Exec("CREATE INDEX by_grade ON students (grade, id)")
		if c.d.Dialect == lock.SQLite {
			// Four processes of two workers each, since SQLite's lock is the file's.
			require.NoError(t, inParallel(4, 1, func(int) error {
				child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+name+"$")
				child.Env = append(os.Environ(), workerVariable+"="+c.adapter+" "+c.d.Driver+" "+c.d.DSN)
				if out, err := child.CombinedOutput(); err != nil {
					return fmt.Errorf("%w: %s", err, out)
				}
				return nil
			}))
		} else {
			require.NoError(t, inParallel(8, 1, func(int) error { return c.drain(t.Context()) }))
		}
		require.Equal(t, students, c.witness.Int(countPromoted))
	})
}

func TestClaimHoldsItsRowsAndCommits(t *testing.T) {
	conformRows(t, func(t *testing.T, c *rowClient) {
		n, err := c.claim(t.Context(), 3, func(tx txlock.Tx, ids []int) error {
			require.Equal(t, []int{1, 2, 3}, ids)
			require.True(t, c.locked("students", 3))
			require.Equal(t, !c.rowsApart, c.locked("students", 9))
			return promote(tx, ids)
		})
		require.NoError(t, err)
		require.Equal(t, 3, n)
		require.Equal(t, 3, c.witness.Int(countPromoted))
		require.False(t, c.locked("students", 3))
	})
}

func TestFailedClaimRollsBackAndFreesItsRows(t *testing.T) {
	conformRows(t, func(t *testing.T, c *rowClient) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		claimThen := func(end func() error) error {
			defer func() {
				require.Zero(t, c.witness.Int(countPromoted))
				require.False(t, c.locked("students", 1))
			}()
			n, err := c.claim(ctx, 3, func(tx txlock.Tx, ids []int) error {
				require.NoError(t, promote(tx, ids))
				return end()
			})
			require.Zero(t, n)
			return err
		}
		require.Same(t, errOwn, claimThen(func() error { return errOwn }))
		require.PanicsWithValue(t, "boom", func() { _ = claimThen(func() error { panic("boom") }) })
		require.ErrorIs(t, claimThen(func() error {
			cancel()
			require.True(t, c.locked("students", 1), "the rows stay locked under fn")
			return nil
		}), context.Canceled)
		require.ErrorIs(t, claimThen(notRun(t)), context.Canceled)
	})
}

func TestClaimOfNoRowsDoesNotCallFn(t *testing.T) {
	conformRows(t, func(t *testing.T, c *rowClient) {
		c.witness.Exec("UPDATE students SET grade = 1")
		n, err := c.claim(t.Context(), 3, func(txlock.Tx, []int) error { return errOwn })
		require.NoError(t, err)
		require.Zero(t, n)
		require.False(t, c.locked("students", 1))
	})
}
