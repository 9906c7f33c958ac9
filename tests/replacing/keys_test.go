// Package replacing_test checks docs/replacing.md: each replacement and its
// hand-written form exclude each other.
package replacing_test

import (
	"context"
	"database/sql"
	"hash/crc32"
	"hash/fnv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/interop"
	"github.com/txlock/txlock/tests/testdb"
)

func open(t *testing.T, d *testdb.Database) *sql.DB {
	t.Helper()
	db, err := txlock.Open(d.Driver, d.DSN)
	require.NoError(t, err)
	t.Cleanup(func() { db.Close() })
	return db
}

// A call runs held while it holds key, or gives ErrNotAcquired.
type call func(ctx context.Context, db *sql.DB, key txlock.Key, held func()) error

func inTransaction(lock func(context.Context, *sql.Tx, txlock.Key) error) call {
	return func(ctx context.Context, db *sql.DB, key txlock.Key, held func()) error {
		tx, err := db.BeginTx(ctx, nil)
		if err != nil {
			return err
		}
		defer tx.Rollback()
		if err := lock(ctx, tx, key); err != nil {
			return err
		}
		held()
		return tx.Commit()
	}
}

func do(limit txlock.Timeout) call {
	return func(ctx context.Context, db *sql.DB, key txlock.Key, held func()) error {
		return txlock.New(db).Do(ctx, key, func(context.Context) error { held(); return nil }, limit)
	}
}

var calls = map[string]call{
	"XactLock": inTransaction(func(ctx context.Context, tx *sql.Tx, key txlock.Key) error {
		return txlock.XactLock(ctx, tx, key, txlock.NoWait)
	}),
	"TryXactLock": inTransaction(func(ctx context.Context, tx *sql.Tx, key txlock.Key) error {
		ok, err := txlock.TryXactLock(ctx, tx, key)
		if err == nil && !ok {
			return txlock.ErrNotAcquired
		}
		return err
	}),
	"Transact": func(ctx context.Context, db *sql.DB, key txlock.Key, held func()) error {
		return txlock.New(db).Transact(ctx, key, func(context.Context, *sql.Tx) error { held(); return nil }, txlock.NoWait)
	},
	"Do": do(txlock.NoWait),
	"SessionOn": func(ctx context.Context, db *sql.DB, key txlock.Key, held func()) error {
		conn, err := db.Conn(ctx)
		if err != nil {
			return err
		}
		defer conn.Close()
		s, err := txlock.SessionOn(ctx, conn)
		if err != nil {
			return err
		}
		defer s.Close()
		if err := s.Lock(ctx, key, txlock.NoWait); err != nil {
			return err
		}
		held()
		return nil
	},
}

// handWritten is the old code: a statement that tries the lock in a
// transaction, and one that releases it if the transaction's end does not.
type handWritten struct {
	try, release string
	args         []any
}

// hold runs held if it gets the lock, and reports whether it did.
func (h handWritten) hold(t *testing.T, db *sql.DB, held func()) (got bool) {
	t.Helper()
	tx, err := db.BeginTx(t.Context(), nil)
	require.NoError(t, err)
	defer tx.Rollback()
	require.NoError(t, tx.QueryRow("SELECT "+h.try, h.args...).Scan(&got))
	if !got {
		return false
	}
	held()
	if h.release != "" {
		_, err = tx.Exec("SELECT "+h.release, h.args...)
		require.NoError(t, err)
	}
	return true
}

// requireExclusion checks in both directions whether old and every call on key
// exclude each other.
func requireExclusion(t *testing.T, db, witness *sql.DB, old handWritten, key txlock.Key, want bool) {
	t.Helper()
	for name, call := range calls {
		require.True(t, old.hold(t, witness, func() {
			err := call(t.Context(), db, key, func() {})
			if want {
				require.ErrorIs(t, err, txlock.ErrNotAcquired, "%s while %s holds", name, old.try)
			} else {
				require.NoError(t, err, "%s while %s holds", name, old.try)
			}
		}))
		oldGotIt := want
		require.NoError(t, call(t.Context(), db, key, func() { oldGotIt = old.hold(t, witness, func() {}) }))
		require.Equal(t, want, !oldGotIt, "%s while %s holds", old.try, name)
	}
}

func TestAdvisoryLocksAndTheirReplacementsExcludeEachOther(t *testing.T) {
	const name = "paie d'été"
	h := fnv.New64a()
	h.Write([]byte(name))
	sum := crc32.ChecksumIEEE([]byte("payroll"))
	hash, _ := txlock.HashText(name).ID()

	testdb.Each(t, []testdb.Target{testdb.PostgresPgx, testdb.PostgresPq}, func(t *testing.T, d *testdb.Database) {
		db, witness := open(t, d), d.Witness(t)
		for _, c := range []struct {
			sql  string
			args []any
			key  txlock.Key
			same bool
		}{
			{"42", nil, txlock.ID(42), true},
			{"1, 2", nil, txlock.Pair(1, 2), true},
			{"hashtext($1)", []any{name}, txlock.HashText(name), true},
			{"hashtextextended($1, 0)", []any{name}, txlock.HashTextExtended(name, 0), true},
			{"7, hashtext($1)", []any{name}, txlock.Pair(7, int32(hash)), true},
			{"$1", []any{int64(h.Sum64())}, txlock.ID(int64(h.Sum64())), true},
			{"69980848, 0", nil, interop.Rails("nightly-report"), true},
			{"-8663603374018903193", nil, interop.DjangoPglock("nightly-report"), true},
			{"-338743513, 1293500415", nil, interop.DistributedLock("user:42"), true},
			// The page's warnings, and the control.
			{"hashtext($1)", []any{name}, txlock.Name(name), false},
			{"$1", []any{int64(sum | 1<<31)}, txlock.ID(int64(int32(sum | 1<<31))), false},
		} {
			args := "(" + c.sql + ")"
			requireExclusion(t, db, witness, handWritten{"pg_try_advisory_xact_lock" + args, "", c.args}, c.key, c.same)
			requireExclusion(t, db, witness, handWritten{"pg_try_advisory_lock" + args, "pg_advisory_unlock" + args, c.args}, c.key, c.same)
		}
	})
}

func TestSharedLockAndItsReplacementAdmitOnlyEachOther(t *testing.T) {
	d := testdb.New(t, testdb.PostgresPgx)
	db, witness := open(t, d), d.Witness(t)
	shared := inTransaction(func(ctx context.Context, tx *sql.Tx, key txlock.Key) error {
		return txlock.XactLock(ctx, tx, key, txlock.Shared, txlock.NoWait)
	})
	reader, writer := handWritten{try: "pg_try_advisory_xact_lock_shared(42)"}, handWritten{try: "pg_try_advisory_xact_lock(42)"}
	require.NoError(t, shared(t.Context(), db, txlock.ID(42), func() {
		require.True(t, reader.hold(t, witness, func() {}))
		require.False(t, writer.hold(t, witness, func() {}))
	}))
	require.True(t, writer.hold(t, witness, func() {
		require.ErrorIs(t, shared(t.Context(), db, txlock.ID(42), func() {}), txlock.ErrNotAcquired)
	}))
}

func getLock(name string) handWritten {
	return handWritten{"GET_LOCK(?, 0)", "RELEASE_LOCK(?)", []any{name}}
}

func TestGetLockAndItsReplacementExcludeEachOther(t *testing.T) {
	testdb.Each(t, testdb.MySQLs, func(t *testing.T, d *testdb.Database) {
		// Names are server-wide, so they are made from this test's database.
		db, witness, name := open(t, d), d.Witness(t), "migrate "+d.Name
		requireExclusion(t, db, witness, getLock(name), txlock.MySQLName(name), true)
		requireExclusion(t, db, witness, getLock(name), txlock.Name(name), false)
		number := time.Now().UnixNano()
		requireExclusion(t, db, witness, getLock(txlock.ID(number).String()), txlock.ID(number), false)

		require.True(t, getLock(name).hold(t, witness, func() {
			require.ErrorIs(t, do(txlock.Timeout(50*time.Millisecond))(t.Context(), db, txlock.MySQLName(name), func() {}), txlock.ErrTimeout)
		}))
	})
}
