package keys_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/tests/testdb"
)

// fill runs held while n callers hold key under Limit(n).
func fill(t *testing.T, d *testdb.Database, key txlock.Key, n int, held func()) {
	t.Helper()
	for range n {
		locker, inner := txlock.New(open(t, d)), held
		held = func() {
			require.NoError(t, locker.Do(t.Context(), key, func(context.Context) error { inner(); return nil }, txlock.Limit(n), txlock.NoWait))
		}
	}
	held()
}

func TestSlotsOfALimitAreFrozen(t *testing.T) {
	testdb.Each(t, []testdb.Target{testdb.PostgresPgx, testdb.MariaDB, testdb.MySQL}, func(t *testing.T, d *testdb.Database) {
		watcher := d.Watch(t)
		for _, slots := range [][]txlock.Key{
			{txlock.Name("nightly-report"), txlock.ID(-1725434491697861685), txlock.ID(-1668320205741670861)},
			{txlock.Pair(1, 2), txlock.ID(7868081041761948832)},
		} {
			fill(t, d, slots[0], len(slots), func() {
				for _, slot := range slots {
					require.True(t, watcher.Held(slot), slot)
				}
			})
		}
	})
}

func TestSlotsOfAMySQLNameAreFrozen(t *testing.T) {
	key := txlock.MySQLName("Nightly-Report")
	testdb.Each(t, testdb.MySQLs, func(t *testing.T, d *testdb.Database) {
		fill(t, d, key, 2, func() {
			hand := connectByHand(t, d)
			require.False(t, hand.free("Nightly-Report"))
			require.False(t, hand.free("txlock-slot:7440995589958059143:1"))
		})
	})
	t.Run("postgres", func(t *testing.T) {
		d := testdb.New(t, testdb.PostgresPgx)
		fill(t, d, key, 2, func() { require.True(t, d.Watch(t).Held(txlock.ID(6331482335180984269)), "the slot of Name") })
	})
}
