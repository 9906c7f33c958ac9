package txlock_test

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/go-sql-driver/mysql"
	"github.com/stretchr/testify/require"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/internal/lock"
	"github.com/txlock/txlock/tests/testdb"
)

func TestLocksShowsHoldersAndWaiters(t *testing.T) {
	testdb.Each(t, testdb.Direct, func(t *testing.T, d *testdb.Database) {
		ctx, w, pid := t.Context(), d.Watch(t), "SELECT CONNECTION_ID()"
		holding(t, wrapped(t, testdb.New(t, d.Target)), key)
		if d.Dialect == lock.Postgres {
			d, pid = d.With("application_name", "billing"), "SELECT pg_backend_pid()"
		}
		db := wrapped(t, d)
		locker, low, pair := txlock.New(db), txlock.ID(-1<<63), txlock.Pair(-1, -1<<31)
		holder, waiter := holding(t, db, pair, low), begin(t, db)
		var holderPID, waiterPID int64
		require.NoError(t, errors.Join(holder.QueryRow(pid).Scan(&holderPID), waiter.QueryRow(pid).Scan(&waiterPID)))
		granted := async(t, func() error { return txlock.XactLock(ctx, waiter, low, txlock.Shared, txlock.Timeout(time.Minute)) })

		var locks []txlock.LockInfo
		testdb.Await(t, "a wait shows", func() bool {
			var err error
			locks, err = locker.Locks(ctx)
			require.NoError(t, err)
			return len(locks) == 3 && locks[1].Waited > 0
		})
		user, application, mode := locks[0].User, "", txlock.Exclusive
		require.NotEmpty(t, user)
		if d.Dialect == lock.Postgres {
			application, mode = "billing", txlock.Shared
		}
		require.Equal(t, []txlock.LockInfo{
			{Key: low, Granted: true, PID: holderPID, User: user, Application: application},
			{Key: low, Mode: mode, PID: waiterPID, User: user, Application: application, Waited: locks[1].Waited, BlockedBy: []int64{holderPID}},
			{Key: pair, Granted: true, PID: holderPID, User: user, Application: application},
		}, locks)

		holders, err := locker.Holders(ctx, low)
		require.NoError(t, err)
		require.Len(t, holders, 1)
		require.Equal(t, holderPID, holders[0].PID)
		holders, err = locker.Holders(ctx, key)
		require.NoError(t, err)
		require.Empty(t, holders, "a lock of another database")
		require.False(t, w.Held(key))
		require.NoError(t, errors.Join(holder.Commit(), granted()))
	})
}

func TestLocksWithoutPrivilegeIsNeverAnEmptyList(t *testing.T) {
	testdb.Each(t, testdb.MySQLs, func(t *testing.T, d *testdb.Database) {
		config, err := mysql.ParseDSN(d.DSN)
		require.NoError(t, err)
		config.User, config.Passwd = d.Name[max(0, len(d.Name)-30):], "Plain-user-1"
		w, account := d.Watch(t), fmt.Sprintf("'%s'@'%%'", config.User)
		w.Exec("CREATE USER "+account+" IDENTIFIED BY '"+config.Passwd+"'", "GRANT SELECT ON "+d.Name+".* TO "+account)
		defer w.Exec("DROP USER " + account)
		plain := *d
		plain.DSN = config.FormatDSN()

		holding(t, wrapped(t, d), key)
		locker := txlock.New(plain.Open(t))
		if locks, err := locker.Locks(t.Context()); d.Dialect == lock.MySQL || err != nil {
			require.ErrorIs(t, err, errors.ErrUnsupported)
			require.ErrorContains(t, err, "privilege")
		} else {
			require.Len(t, locks, 1)
		}
		holders, err := locker.Holders(t.Context(), key)
		require.NoError(t, err)
		require.Len(t, holders, 1)
	})
}
