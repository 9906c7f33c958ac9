package production_test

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
	"github.com/txlock/txlock/lease"
	"github.com/txlock/txlock/sqlxlock"
	"github.com/txlock/txlock/tests/testdb"
)

// A setting is one or more parameters of a DSN.
type setting struct {
	parameters string
	only       lock.Dialect
	refuses    string // the calls that may fail, if their error names the first parameter
}

var settings = []setting{
	{parameters: "completion_type=CHAIN", refuses: "Claim"},
	{parameters: "autocommit=0", refuses: "leases Claim"},
	{parameters: "sql_safe_updates=1&sql_select_limit=1&max_join_size=1000000"},
	{parameters: "sql_mode='ANSI,NO_BACKSLASH_ESCAPES,HIGH_NOT_PRECEDENCE,PAD_CHAR_TO_FULL_LENGTH'"},
	{parameters: "sql_mode='TRADITIONAL,ONLY_FULL_GROUP_BY,NO_UNSIGNED_SUBTRACTION'&sql_auto_is_null=1&interpolateParams=true"},
	{parameters: "sql_mode=''&charset=latin1&time_zone='-11:00'&multiStatements=true&clientFoundRows=true"},
	{parameters: "unique_checks=0&foreign_key_checks=0&default_storage_engine=MyISAM&optimizer_switch='derived_merge=off'"},
	{parameters: "sql_mode='ORACLE'", only: lock.MariaDB},
	{parameters: "sql_mode='EMPTY_STRING_IS_NULL,SIMULTANEOUS_ASSIGNMENT'", only: lock.MariaDB},
	{parameters: "tx_isolation='SERIALIZABLE'&innodb_snapshot_isolation=ON", only: lock.MariaDB},
	{parameters: "tx_isolation='READ-UNCOMMITTED'", only: lock.MariaDB},
	{parameters: "transaction_isolation='SERIALIZABLE'&sql_require_primary_key=ON&sql_generate_invisible_primary_key=ON", only: lock.MySQL},
	{parameters: "transaction_isolation='READ-UNCOMMITTED'", only: lock.MySQL},
}

func TestEveryCallWorksOrNamesTheSetting(t *testing.T) {
	testdb.EachInParallel(t, testdb.MySQLs, func(t *testing.T, d *testdb.Database) {
		withTables(t, d)
		for _, s := range settings {
			if s.only == 0 || s.only == d.Dialect {
				t.Run(s.parameters, func(t *testing.T) { everyCall(t, d, s) })
			}
		}
	})
}

func TestEveryCallUnderEachFormatOfTheBinaryLog(t *testing.T) {
	for _, target := range testdb.MySQLs {
		t.Run(target.Name, func(t *testing.T) {
			d := withTables(t, private(t, target))
			everyCall(t, d, setting{parameters: "binlog_format=MIXED"})
			everyCall(t, d, setting{parameters: "binlog_format=STATEMENT", refuses: "Claim"})
		})
	}
}

// everyCall makes each kind of call twice on one connection that has s, so that
// it also meets what the others have left there.
func everyCall(t *testing.T, d *testdb.Database, s setting) {
	t.Helper()
	ctx, w, witness := t.Context(), d.Watch(t), d.Witness(t)
	run(t, witness, "DROP TABLE IF EXISTS txlock_leases")
	for parameter := range strings.SplitSeq(s.parameters, "&") {
		name, value, _ := strings.Cut(parameter, "=")
		d = d.With(name, value)
	}
	db := wrapped(t, d)
	defer db.Close()
	locker, rival := txlock.New(db), txlock.New(witness)
	held := func(context.Context) error {
		require.True(t, w.Held(key))
		return nil
	}
	requireRowLocked := func() {
		_, err := witness.Exec(readCounter + " FOR UPDATE NOWAIT")
		require.ErrorIs(t, txlock.Classify(err), txlock.ErrNotAcquired)
	}
	transact := func(opts ...txlock.TransactOption) error {
		before := w.Int(readCounter)
		err := locker.TransactAll(ctx, []txlock.Key{key, otherKey}, func(ctx context.Context, tx *sql.Tx) error {
			return errors.Join(held(ctx), increment(ctx, tx))
		}, opts...)
		if err == nil {
			require.Equal(t, before+1, w.Int(readCounter))
		}
		return err
	}
	var round int
	calls := []struct {
		name string
		call func() error
	}{
		{"Transact", func() error { return transact() }},
		{"Direct", func() error { return transact(txlock.Direct) }},
		{"rows", func() error {
			tx, err := sqlx.NewDb(db, d.Driver).Beginx()
			require.NoError(t, err)
			defer tx.Rollback()
			err = sqlxlock.Get(ctx, tx, new(int), sqlxlock.ForUpdate(sqlxlock.Timeout(long), sqlxlock.Fresh), readCounter)
			requireRowLocked()
			return errors.Join(err, tx.Commit())
		}},
		{"leases", func() error { return everyLeaseCall(t, db, witness, round == 1) }},
		{"Do", func() error { return locker.Do(ctx, key, held) }},
		{"Session", func() error {
			session, err := locker.Session(ctx)
			require.NoError(t, err)
			defer session.Close()
			return errors.Join(session.Lock(ctx, key), held(ctx), session.Unlock(ctx, key))
		}},
		{"waiting", func() error {
			return rival.Do(ctx, key, func(context.Context) error {
				return rival.Do(ctx, otherKey, func(context.Context) error {
					tx := begin(t, db, sql.LevelDefault)
					require.ErrorIs(t, txlock.XactLock(ctx, tx, key, txlock.Timeout(time.Millisecond)), txlock.ErrTimeout)
					require.NoError(t, tx.Rollback())
					locks, err := locker.Locks(ctx)
					require.NoError(t, err)
					require.Len(t, locks, 2)
					holders, err := locker.Holders(ctx, key)
					require.Len(t, holders, 1)
					return err
				})
			})
		}},
		{"Claim", func() error {
			query := sqlxlock.Query{SQL: "SELECT id FROM counter WHERE id = 1"}
			_, err := sqlxlock.Claim(ctx, sqlx.NewDb(db, d.Driver), query, func(tx *sqlx.Tx, _ []int) error {
				requireRowLocked()
				return increment(ctx, tx.Tx)
			})
			return err
		}},
	}
	name, _, _ := strings.Cut(s.parameters, "=")
	for round = range 2 {
		for _, c := range calls {
			if err := c.call(); err != nil {
				require.Contains(t, s.refuses, c.name, err)
				require.Contains(t, strings.ToLower(err.Error()), name, c.name)
			}
			w.AwaitFree(key)
		}
	}
}

// everyLeaseCall commits a transaction on db before each call, as an application would in
// between. It returns an error only if the first lease is refused.
func everyLeaseCall(t *testing.T, db, witness *sql.DB, readOnly bool) error {
	t.Helper()
	ctx, rival := t.Context(), lease.New(witness)
	store := func() *lease.Store {
		tx, err := db.BeginTx(ctx, &sql.TxOptions{ReadOnly: readOnly})
		require.NoError(t, err)
		require.NoError(t, tx.Commit())
		return lease.New(db)
	}
	require.NoError(t, store().Migrate(ctx))
	l, err := store().TryLock(ctx, key)
	if err != nil {
		return err
	}
	_, err = rival.TryLock(ctx, key)
	require.ErrorIs(t, err, txlock.ErrNotAcquired)
	require.NotErrorIs(t, err, txlock.ErrTimeout)
	theirs, err := rival.TryLock(ctx, otherKey)
	require.NoError(t, err)
	_, err = store().TryLock(ctx, otherKey)
	require.ErrorIs(t, err, txlock.ErrNotAcquired)

	require.NoError(t, store().Extend(ctx, key, l.Token, time.Hour))
	for _, lister := range []*lease.Store{store(), rival} {
		leases, err := lister.List(ctx)
		require.NoError(t, err)
		require.Len(t, leases, 2)
		require.WithinDuration(t, time.Now().Add(time.Hour), leases[0].Expires, long)
	}
	tx := begin(t, db, sql.LevelDefault)
	require.NoError(t, lease.New(db).Guard(ctx, tx, key, l.Token))
	require.NoError(t, tx.Commit())
	require.NoError(t, lease.New(db).Release(ctx, key, l.Token))

	next, err := rival.TryLock(ctx, key)
	require.NoError(t, err)
	require.Greater(t, next.Fence, l.Fence)
	require.NoError(t, errors.Join(rival.Release(ctx, key, next.Token), rival.Release(ctx, otherKey, theirs.Token)))
	ran, err := store().Once(ctx, key, time.Microsecond, idle)
	require.NoError(t, err)
	require.True(t, ran)
	pruned, err := store().Prune(ctx)
	require.NoError(t, err)
	require.EqualValues(t, 2, pruned)
	var rows int
	require.NoError(t, witness.QueryRow("SELECT count(*) FROM txlock_leases WHERE lock_key <> 'floor'").Scan(&rows))
	require.Zero(t, rows)
	return nil
}

func TestSerializableTransactionWithASnapshotIsRefused(t *testing.T) {
	t.Parallel()
	d := withTables(t, testdb.New(t, testdb.MariaDB))
	ctx, witness := t.Context(), d.Witness(t)
	on := d.With("innodb_snapshot_isolation", "ON")
	const other = "UPDATE counter SET n = n + 1 WHERE id = 2"
	for _, c := range []struct {
		name  string
		d     *testdb.Database
		level sql.IsolationLevel
		first string
		stale bool
	}{
		{"read", on, sql.LevelSerializable, "SELECT n FROM counter WHERE id = 2", true},
		{"locking read", on, sql.LevelSerializable, "SELECT n FROM counter WHERE id = 2 FOR UPDATE", true},
		{"write", on, sql.LevelSerializable, other, true},
		{"the session's level", on.With("tx_isolation", "'SERIALIZABLE'"), sql.LevelDefault, other, true},
		{"no table", on, sql.LevelSerializable, "SELECT 1", false},
		{"REPEATABLE READ", on, sql.LevelDefault, other, false},
		{"setting off", d.With("innodb_snapshot_isolation", "OFF"), sql.LevelSerializable, other, false},
	} {
		t.Run(c.name, func(t *testing.T) {
			tx := begin(t, wrapped(t, c.d), c.level)
			run(t, tx, c.first)
			run(t, witness, addOne) // as the previous holder
			if err := txlock.XactLock(ctx, tx, key); c.stale {
				require.ErrorIs(t, err, txlock.ErrStaleSnapshot)
				require.ErrorContains(t, err, "innodb_snapshot_isolation")
				require.NoError(t, txlock.XactLock(ctx, tx, key, txlock.AllowStaleSnapshot))
				require.ErrorContains(t, increment(ctx, tx), "1020", "control")
			} else {
				require.NoError(t, err)
				require.NoError(t, increment(ctx, tx))
			}
		})
	}

	t.Run("a connection that changes the setting", func(t *testing.T) {
		db := wrapped(t, d)
		db.SetMaxOpenConns(1)
		for value, want := range map[string]error{"OFF": nil, "ON": txlock.ErrStaleSnapshot} {
			run(t, db, "SET innodb_snapshot_isolation = "+value)
			tx := begin(t, db, sql.LevelSerializable)
			run(t, tx, other)
			require.ErrorIs(t, txlock.XactLock(ctx, tx, key), want)
			require.NoError(t, tx.Rollback())
		}
	})
}
