package conformance_test

import (
	"context"
	"database/sql"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/internal/lock"
	"github.com/txlock/txlock/sqlxlock"
	"github.com/txlock/txlock/tests/testdb"
)

var fourStudents = selection{strength: lock.Update, columns: ", grade", where: "id IN (1, 3, 4, 7)"}

func firstFive(opts ...sqlxlock.RowOption) selection {
	return selection{strength: lock.Update, opts: opts, where: "id > 0", limit: 5}
}

func studentOne(strength lock.Strength, opts ...sqlxlock.RowOption) selection {
	return selection{strength: strength, opts: opts, where: "id = 1"}
}

func briefly(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	t.Cleanup(cancel)
	return ctx
}

// requireFate checks that err says truly whether tx has ended.
func requireFate(t *testing.T, tx rowTx, err error, aborted bool) {
	t.Helper()
	require.Equal(t, aborted, errors.Is(err, txlock.ErrTxAborted), "%v", err)
	_, err = tx.ExecContext(t.Context(), "SELECT 1")
	require.Equal(t, aborted, err != nil, "the next statement gave %v", err)
}

func TestRowLockLastsUntilTheTransactionEnds(t *testing.T) {
	conformRows(t, func(t *testing.T, c *rowClient) {
		for _, end := range []func(rowTx) error{rowTx.Commit, rowTx.Rollback} {
			tx := c.hold(t, studentOne(lock.Update))
			require.True(t, c.locked("students", 1))
			require.Equal(t, !c.rowsApart, c.locked("students", 2))
			require.NoError(t, end(tx))
			require.False(t, c.locked("students", 1))
		}
	})
}

func TestSkipLockedGivesTheNextFreeStudents(t *testing.T) {
	conformRows(t, func(t *testing.T, c *rowClient) {
		for _, level := range []sql.IsolationLevel{sql.LevelReadCommitted, sql.LevelRepeatableRead} {
			holder, tx := c.beginAt(t, level), c.beginAt(t, level)
			ids, err := holder.find(t.Context(), fourStudents)
			require.NoError(t, err)
			require.ElementsMatch(t, []int{1, 3, 4, 7}, ids)

			want := []int{2, 5, 6, 8, 9}
			switch {
			case !c.rowsApart:
				_, err = tx.find(briefly(t), firstFive(sqlxlock.SkipLocked))
				require.ErrorIs(t, err, txlock.ErrTimeout, "it waits its turn")
				require.NoError(t, holder.Rollback())
				want = []int{1, 2, 3, 4, 5}
			case c.keepsScanned && level == sql.LevelRepeatableRead:
				want = nil
			}
			ids, err = tx.find(t.Context(), firstFive(sqlxlock.SkipLocked))
			require.NoError(t, err)
			require.Equal(t, want, ids, level)
			_ = holder.Rollback()
			for _, id := range ids {
				require.True(t, c.locked("students", id))
			}
			require.NoError(t, tx.Rollback())
		}
	})
}

func TestWaitForARowEndsWithErrTimeout(t *testing.T) {
	conformRows(t, func(t *testing.T, c *rowClient) {
		c.hold(t, fourStudents)
		tx, ctx := c.begin(t), t.Context()
		if c.shortWaitSQL == "" {
			ctx = briefly(t)
		} else {
			_, err := tx.ExecContext(ctx, c.shortWaitSQL)
			require.NoError(t, err)
		}
		_, err := tx.find(ctx, firstFive())
		require.ErrorIs(t, err, txlock.ErrTimeout)
		requireFate(t, tx, err, c.refusalAborts)
	})
}

func TestLockedRowLosesNoUpdate(t *testing.T) {
	conformRows(t, func(t *testing.T, c *rowClient) {
		ctx := t.Context()
		raise := func(guard func(rowTx) error) error {
			tx, err := c.beginTx(nil)
			if err != nil {
				return err
			}
			defer func() { _ = tx.Rollback() }()
			if err := guard(tx); err != nil {
				return err
			}
			var grade int
			if err := tx.QueryRowContext(ctx, "SELECT grade FROM students WHERE id = 1").Scan(&grade); err != nil {
				return err
			}
			if _, err := tx.ExecContext(ctx, c.d.Rebind("UPDATE students SET grade = ? WHERE id = 1"), grade+1); err != nil {
				return err
			}
			return tx.Commit()
		}
		allCount := func(guard func(rowTx) error) (bool, error) {
			c.witness.Exec("UPDATE students SET grade = 0")
			err := inParallel(4, 10, func(int) error { return raise(guard) })
			return c.witness.Int("SELECT grade FROM students WHERE id = 1") == 40, err
		}
		all, err := allCount(func(tx rowTx) error {
			_, err := tx.find(ctx, studentOne(lock.Update))
			return err
		})
		require.NoError(t, err)
		require.True(t, all)
		testdb.Await(t, "the same work without the lock loses an update", func() bool {
			all, _ := allCount(func(rowTx) error { return nil })
			return !all
		})
	})
}

func TestNoWaitRefusesALockedRow(t *testing.T) {
	conformRows(t, func(t *testing.T, c *rowClient) {
		// The locked row is not the first, so the error may come with a later row.
		c.hold(t, selection{strength: lock.Update, where: "id = 4"})
		tx := c.begin(t)
		_, err := tx.find(t.Context(), firstFive(sqlxlock.NoWait))
		require.ErrorIs(t, err, txlock.ErrNotAcquired)
		require.NotErrorIs(t, err, txlock.ErrTimeout)
		requireFate(t, tx, err, c.refusalAborts)
	})
}

func (c rowCapabilities) admits(held, asked lock.Strength) bool {
	strong, weak := min(held, asked), max(held, asked)
	return c.rowsApart && strong >= lock.Share || c.keyStrengths && strong == lock.NoKeyUpdate && weak == lock.KeyShare
}

func TestEachStrengthExcludesWhatItShould(t *testing.T) {
	conformRows(t, func(t *testing.T, c *rowClient) {
		for held := lock.Update; held <= lock.KeyShare; held++ {
			holder := c.hold(t, studentOne(held))
			require.True(t, c.locked("students", 1))
			for asked := lock.Update; asked <= lock.KeyShare; asked++ {
				tx := c.begin(t)
				ids, err := tx.find(t.Context(), studentOne(asked, sqlxlock.NoWait))
				if c.admits(held, asked) {
					require.NoError(t, err, "held %d, asked %d", held, asked)
					require.Equal(t, []int{1}, ids)
				} else {
					require.ErrorIs(t, err, txlock.ErrNotAcquired, "held %d, asked %d", held, asked)
				}
				require.NoError(t, tx.Rollback())
			}
			require.NoError(t, holder.Rollback())
		}
	})
}

func TestOfConfinesTheLock(t *testing.T) {
	conformRows(t, func(t *testing.T, c *rowClient) {
		for _, want := range []struct {
			of              []string
			student, school bool
		}{{[]string{"students"}, true, !c.of}, {[]string{"s"}, !c.of, true}, {[]string{"students", "s"}, true, true}} {
			tx := c.hold(t, selection{
				strength: lock.Update, opts: []sqlxlock.RowOption{sqlxlock.Of(want.of...)},
				join: "JOIN schools s ON s.id = students.school", where: "students.id = 1",
			})
			require.Equal(t, want.student, c.locked("students", 1), want.of)
			require.Equal(t, want.school, c.locked("schools", 1), want.of)
			require.NoError(t, tx.Rollback())
		}
	})
}

func TestSharedLockThatAnIndexAnswersMaySpareTheRow(t *testing.T) {
	conformRows(t, func(t *testing.T, c *rowClient) {
		c.witness.Exec("CREATE INDEX by_desk ON students (desk)")
		for _, want := range []struct {
			strength lock.Strength
			columns  string
			locked   bool
		}{{lock.Share, "", !c.locksIndex}, {lock.Share, ", grade", true}, {lock.Update, "", true}} {
			tx := c.hold(t, selection{strength: want.strength, columns: want.columns, where: "desk = 5"})
			require.Equal(t, want.locked, c.locked("students", 5), "%+v", want)
			require.NoError(t, tx.Rollback())
		}
	})
}

func TestCrossedRowLocksGiveErrDeadlock(t *testing.T) {
	conformRows(t, func(t *testing.T, c *rowClient) {
		one, two := studentOne(lock.Update), selection{strength: lock.Update, where: "id = 2"}
		first, second := c.hold(t, one), c.begin(t)
		if !c.rowsApart {
			_, err := second.find(briefly(t), two)
			require.ErrorIs(t, err, txlock.ErrTimeout, "one lock cannot make a cycle")
			return
		}
		if c.d.Dialect == lock.Postgres {
			for _, tx := range []rowTx{first, second} {
				// Only a superuser may shorten the server's second of patience.
				_, err := tx.ExecContext(t.Context(), "SELECT set_config('deadlock_timeout', '50', true) WHERE current_setting('is_superuser') = 'on'")
				require.NoError(t, err)
			}
		}
		_, err := second.find(t.Context(), two)
		require.NoError(t, err)
		ctx, cancel := context.WithTimeout(t.Context(), testdb.Patience)
		defer cancel()
		var group errgroup.Group
		group.Go(func() error { _, err := first.find(ctx, two); return err })
		group.Go(func() error { _, err := second.find(ctx, one); return err })
		err = group.Wait()
		require.ErrorIs(t, err, txlock.ErrDeadlock)
		require.ErrorIs(t, err, txlock.ErrTxAborted)
	})
}
