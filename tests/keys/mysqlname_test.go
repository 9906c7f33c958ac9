package keys_test

import (
	"context"
	"database/sql"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/lease"
	"github.com/txlock/txlock/tests/testdb"
)

func open(t *testing.T, d *testdb.Database) *sql.DB {
	t.Helper()
	db, err := txlock.Open(d.Driver, d.DSN)
	require.NoError(t, err)
	t.Cleanup(func() { db.Close() })
	return db
}

// byHand is a connection that takes named locks with plain SQL.
type byHand struct {
	t    *testing.T
	conn *sql.Conn
}

func connectByHand(t *testing.T, d *testdb.Database) byHand {
	t.Helper()
	conn, err := d.Witness(t).Conn(t.Context())
	require.NoError(t, err)
	t.Cleanup(func() { conn.Close() })
	return byHand{t, conn}
}

func (h byHand) ask(query, name string) (yes bool) {
	h.t.Helper()
	require.NoError(h.t, h.conn.QueryRowContext(h.t.Context(), query, name).Scan(&yes), "%q", name)
	return yes
}

func (h byHand) try(name string) bool  { return h.ask("SELECT GET_LOCK(?, 0)", name) }
func (h byHand) free(name string) bool { return h.ask("SELECT IS_FREE_LOCK(?)", name) }
func (h byHand) release(name string)   { require.True(h.t, h.ask("SELECT RELEASE_LOCK(?)", name)) }

// transact runs held under keys, and does not wait.
func transact(t *testing.T, db *sql.DB, held func(), keys ...txlock.Key) error {
	return txlock.New(db).TransactAll(t.Context(), keys, func(context.Context, *sql.Tx) error { held(); return nil }, txlock.NoWait)
}

func nothing() {}

// Names are server-wide, so these tests start theirs with their database's name.

func TestMySQLNameAndGetLockExcludeEachOther(t *testing.T) {
	testdb.Each(t, testdb.MySQLs, func(t *testing.T, d *testdb.Database) {
		random, hand := rand.New(rand.NewPCG(3, 4)), connectByHand(t, d)
		pools := []*sql.DB{open(t, d), open(t, d.With("sql_mode", "'NO_BACKSLASH_ESCAPES,ANSI_QUOTES'")), open(t, d.With("charset", "latin1"))}
		for i := range 120 {
			name := d.Name + randomText(random, basicPlane, 1+i%(64-len(d.Name)))
			db, key := pools[i%len(pools)], txlock.MySQLName(name)

			require.True(t, hand.try(name), "%q", name)
			require.ErrorIs(t, transact(t, db, nothing, key), txlock.ErrNotAcquired, "%q", name)
			require.NoError(t, transact(t, db, nothing, txlock.Name(name)), "control: another lock")
			hand.release(name)

			require.NoError(t, transact(t, db, func() { require.False(t, hand.try(name), "%q", name) }, key))
			require.True(t, hand.free(name), "%q", name)
		}
	})
}

func TestMySQLNameIsServerWideAndFollowsTheServersCaseRule(t *testing.T) {
	testdb.Each(t, testdb.MySQLs, func(t *testing.T, d *testdb.Database) {
		db, elsewhere, hand := open(t, d), open(t, testdb.New(t, d.Target)), connectByHand(t, d)
		lower, upper := txlock.MySQLName(d.Name), txlock.MySQLName(strings.ToUpper(d.Name))
		require.NoError(t, transact(t, db, func() {
			require.ErrorIs(t, transact(t, elsewhere, nothing, lower), txlock.ErrNotAcquired)
			if err := transact(t, elsewhere, nothing, upper); d.Target == testdb.MySQL {
				require.ErrorIs(t, err, txlock.ErrNotAcquired)
			} else {
				require.NoError(t, err)
			}
		}, lower))

		require.NoError(t, transact(t, db, func() {
			require.False(t, hand.free(lower.String()) || hand.free(upper.String()))
		}, lower, upper))
		require.True(t, hand.free(lower.String()) && hand.free(upper.String()))
	})
}

func TestNameThatTheServerCannotTakeIsInvalid(t *testing.T) {
	testdb.Each(t, testdb.MySQLs, func(t *testing.T, d *testdb.Database) {
		db, hand := open(t, d), connectByHand(t, d)
		padded := func(char string, length int) string { return d.Name + strings.Repeat(char, length-len(d.Name)) }
		onMariaDB := d.Target == testdb.MariaDB
		for name, fits := range map[string]bool{
			padded("x", 64): true, padded("世", 64): true,
			padded("x", 65): onMariaDB, padded("x", 192): onMariaDB, d.Name + "🔒": onMariaDB,
			"": false, padded("x", 193): false, padded("世", 100): false, d.Name + "\x00": false, d.Name + "\xff": false,
		} {
			key := txlock.MySQLName(name)
			if fits {
				require.NoError(t, transact(t, db, func() { require.False(t, hand.free(name)) }, key), "%q", name)
				continue
			}
			assert.ErrorIs(t, transact(t, db, nothing, key), txlock.ErrInvalidKey, "%q", name)
			assert.ErrorIs(t, txlock.New(db).Do(t.Context(), key, func(context.Context) error { return nil }), txlock.ErrInvalidKey, "%q", name)
			_, err := txlock.New(db).Holders(t.Context(), key)
			assert.ErrorIs(t, err, txlock.ErrInvalidKey, "%q", name)

			tx, err := db.Begin()
			require.NoError(t, err)
			good := txlock.MySQLName(d.Name)
			assert.ErrorIs(t, txlock.XactLockAll(t.Context(), tx, []txlock.Key{good, key}), txlock.ErrInvalidKey, "%q", name)
			assert.True(t, hand.free(d.Name), "a refused call keeps no key")
			assert.NoError(t, txlock.XactLock(t.Context(), tx, good), "the transaction goes on")
			require.NoError(t, tx.Commit())
		}
	})
}

func TestOrderOfKeysIsFrozen(t *testing.T) {
	ordered := []txlock.Key{
		txlock.ID(-1), txlock.Name("nightly-report"), txlock.Pair(-1, 0),
		txlock.MySQLName("_"), txlock.MySQLName("a"), txlock.MySQLName("B"), txlock.MySQLName("b"), txlock.MySQLName("c"), txlock.MySQLName("É"),
	}
	for i, a := range ordered {
		for _, b := range ordered[i+1:] {
			assert.Equal(t, [2]int{-1, 1}, [2]int{a.Compare(b), b.Compare(a)}, "%v and %v", a, b)
		}
	}
}

func TestMySQLNamesAreTakenLastAndWithoutRegardToCase(t *testing.T) {
	testdb.Each(t, testdb.MySQLs, func(t *testing.T, d *testdb.Database) {
		db, hand, watcher := open(t, d), connectByHand(t, d), d.Watch(t)
		first, busy, last, pair := d.Name+"a", d.Name+"B", d.Name+"c", txlock.Pair(1, 2)
		keys := []txlock.Key{txlock.MySQLName(last), txlock.MySQLName(busy), txlock.MySQLName(first), pair}
		for range 2 {
			require.True(t, hand.try(busy))
			done := make(chan error, 1)
			go func() {
				done <- txlock.New(db).TransactAll(t.Context(), keys, func(context.Context, *sql.Tx) error { return nil })
			}()
			testdb.Await(t, "the keys before the busy one are held", func() bool { return watcher.Waiters() == 1 && watcher.Held(pair) && !hand.free(first) })
			require.True(t, hand.free(last))
			hand.release(busy)
			require.NoError(t, <-done)
			slices.Reverse(keys)
		}
	})
}

func TestMySQLNameIsAPlainNameOnPostgresAndInLeases(t *testing.T) {
	long := strings.Repeat("x", 300)
	testdb.Each(t, []testdb.Target{testdb.PostgresPgx, testdb.MariaDB}, func(t *testing.T, d *testdb.Database) {
		db := open(t, d)
		if d.Target == testdb.PostgresPgx {
			require.NoError(t, transact(t, db, func() { require.True(t, d.Watch(t).Held(txlock.Name(long))) }, txlock.MySQLName(long)))
			require.NoError(t, transact(t, db, func() { require.Equal(t, 1, d.Watch(t).Advisory()) }, txlock.MySQLName(long), txlock.Name(long)))
		}
		store := lease.New(db)
		require.NoError(t, store.Migrate(t.Context()))
		_, err := store.TryLock(t.Context(), txlock.MySQLName(long))
		require.NoError(t, err)
		_, err = lease.New(open(t, d)).TryLock(t.Context(), txlock.Name(long))
		require.ErrorIs(t, err, txlock.ErrNotAcquired)
	})
}
