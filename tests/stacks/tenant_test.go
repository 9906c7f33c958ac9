package stacks_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/tests/testdb"
	"github.com/txlock/txlock/tests/wrapdriver"
)

// setup is what an application's BeginTx runs, and what fn must then see.
type setup struct {
	statements []string
	want       string
	local      bool // it ends with the transaction
}

// seen selects the tenant and the role. The tests use pg_monitor, which every server has.
const seen = "SELECT concat_ws(' ', nullif(current_setting('app.tenant', true), ''), nullif(current_setting('role'), 'none'))"

var setups = map[string]setup{
	"silent":          {},
	"tenant and role": {[]string{"SET LOCAL app.tenant = 'acme'", "SET LOCAL ROLE pg_monitor"}, "acme pg_monitor", true},
	"tenant":          {[]string{"SET LOCAL app.tenant = 'acme'"}, "acme", true},
	"set_config":      {[]string{"SELECT set_config('app.tenant', 'acme', true)"}, "acme", true},
	"harmless query":  {[]string{"SELECT pg_backend_pid()"}, "", false},
}

// A layering puts the application's wrapper and the middleware around a driver.
var layerings = map[string]func(driver.Connector, []string) driver.Connector{
	"inside":  func(c driver.Connector, s []string) driver.Connector { return wrapdriver.Wrap(txlock.Wrap(c), s...) },
	"outside": func(c driver.Connector, s []string) driver.Connector { return txlock.Wrap(wrapdriver.Wrap(c, s...)) },
	"absent":  func(c driver.Connector, s []string) driver.Connector { return wrapdriver.Wrap(c, s...) },
}

var levels = []sql.IsolationLevel{sql.LevelDefault, sql.LevelReadCommitted, sql.LevelRepeatableRead, sql.LevelSerializable}

// checkTenant calls transact with a free key and with a busy one. fn must run with
// the lock, the setup and the last holder's write, or else not at all.
func checkTenant(t *testing.T, witness *testdb.Watcher, s setup, refused bool, transact func(fn func(txlock.Tx) error) error) {
	t.Helper()
	for _, busy := range []bool{false, true} {
		var (
			got             string
			balance         int
			ran, held       bool
			result, release = make(chan error, 1), func() {}
		)
		if busy {
			release = hold(t, witness)
		}
		go func() {
			result <- transact(func(tx txlock.Tx) error {
				ran, held = true, witness.Held(key)
				return tx.QueryRowContext(t.Context(), seen+", balance FROM accounts").Scan(&got, &balance)
			})
		}()
		testdb.Await(t, "the call waits or ends", func() bool { return !busy || len(result) > 0 || witness.Waiters() > 0 })
		release()
		if err := <-result; refused {
			require.ErrorIs(t, err, errors.ErrUnsupported)
			require.ErrorContains(t, err, "txlock.Wrap")
			require.False(t, ran)
		} else {
			require.NoError(t, err)
			require.True(t, held)
			require.Equal(t, s.want, got)
			require.Equal(t, witness.Int(readBalance), balance)
		}
		witness.AwaitFree(key)
	}
}

// eachDefaultLevel runs test on a database whose default level is the usual one,
// and on one where it is REPEATABLE READ.
func eachDefaultLevel(t *testing.T, targets []testdb.Target, test func(*testing.T, *testdb.Database, *testdb.Watcher, map[sql.IsolationLevel]bool)) {
	t.Parallel()
	for _, strict := range []bool{false, true} {
		t.Run(fmt.Sprint("strict default ", strict), func(t *testing.T) {
			testdb.EachInParallel(t, targets, func(t *testing.T, d *testdb.Database) {
				witness := withAccount(t, d)
				witness.Exec("GRANT SELECT ON accounts TO pg_monitor")
				d.AwaitReplay(t)
				// Whether each level that is worth trying has a snapshot.
				levels := map[sql.IsolationLevel]bool{sql.LevelDefault: false, sql.LevelReadCommitted: false, sql.LevelRepeatableRead: true, sql.LevelSerializable: true}
				if strict {
					witness.Exec("ALTER DATABASE " + d.Name + " SET default_transaction_isolation = 'repeatable read'")
					defer witness.Exec("ALTER DATABASE " + d.Name + " RESET ALL")
					d.AwaitReplay(t)
					levels = map[sql.IsolationLevel]bool{sql.LevelDefault: true}
				}
				test(t, d, witness, levels)
			})
		})
	}
}

func TestTransactKeepsWhatAWrappingDriverSetsUp(t *testing.T) {
	eachDefaultLevel(t, slices.Concat(testdb.Postgres, testdb.Pgpools), func(t *testing.T, d *testdb.Database, witness *testdb.Watcher, levels map[sql.IsolationLevel]bool) {
		for middleware, layer := range layerings {
			for name, s := range setups {
				t.Run(middleware+"/"+name, func(t *testing.T) {
					db := wrapdriver.Open(t, layer(wrapdriver.Connector(t, d.Driver, d.DSN), s.statements))
					for level, snapshot := range levels {
						// lib/pq cannot begin inside a transaction, so only the middleware gets ahead of the wrapper.
						refused := snapshot && s.local && d.Driver == "postgres" && middleware != "inside"
						checkTenant(t, witness, s, refused, func(fn func(txlock.Tx) error) error {
							return txlock.New(db).Transact(t.Context(), key, func(ctx context.Context, tx *sql.Tx) error {
								var isolation string
								err := tx.QueryRowContext(ctx, "SHOW transaction_isolation").Scan(&isolation)
								if snapshot == (isolation == "read committed") || level == sql.LevelSerializable && isolation != "serializable" {
									return fmt.Errorf("%v ran at %q: %w", level, isolation, err)
								}
								return fn(tx)
							}, txlock.Isolation(level))
						})
					}
				})
			}
		}
	})
}

// A second BEGIN makes Pgpool-II forget that the transaction has written, unless
// a SET follows it.
func TestWrapperThatSetsATenantOnlyForSomeCallsReadsPgpoolsPrimary(t *testing.T) {
	t.Parallel()
	d := testdb.New(t, testdb.PgpoolPgx)
	primary, afterBegin := d.Watch(t).Int("SELECT inet_server_port()"), make([]string, 1)
	d.AwaitReplay(t)
	db := wrapdriver.Open(t, wrapdriver.Wrap(wrapdriver.Connector(t, d.Driver, d.DSN), afterBegin...))
	db.SetMaxOpenConns(1)
	for i, tenant := range []string{"acme", "", "acme"} {
		if afterBegin[0] = "SELECT 1"; tenant != "" {
			afterBegin[0] = "SET LOCAL app.tenant = " + tenant
		}
		var (
			got  string
			port int
		)
		require.NoError(t, txlock.New(db).Transact(t.Context(), key, func(ctx context.Context, tx *sql.Tx) error {
			// A new text each time keeps Pgpool-II from reusing its last choice.
			return tx.QueryRowContext(ctx, fmt.Sprint(seen, ", inet_server_port() AS port_", i)).Scan(&got, &port)
		}, txlock.Isolation(sql.LevelRepeatableRead)))
		require.Equal(t, primary, port, "call %d", i)
		require.Equal(t, tenant, got, "call %d", i)
	}
}

func TestSilentTracerNeedsOneConnectionAndKeepsIt(t *testing.T) {
	testdb.EachInParallel(t, []testdb.Target{testdb.PostgresPgx, testdb.PostgresPq}, func(t *testing.T, d *testdb.Database) {
		db := wrapdriver.Open(t, wrapdriver.Wrap(wrapdriver.Connector(t, d.Driver, d.DSN)))
		db.SetMaxOpenConns(1)
		var pids [3]int
		for i := range pids {
			require.NoError(t, txlock.New(db).Transact(t.Context(), key, func(ctx context.Context, tx *sql.Tx) error {
				return tx.QueryRowContext(ctx, "SELECT pg_backend_pid()").Scan(&pids[i])
			}, txlock.Isolation(sql.LevelSerializable)))
		}
		require.Equal(t, [3]int{pids[0], pids[0], pids[0]}, pids)
	})
}

func TestFailedBeginOfAWrapperLeavesNoLock(t *testing.T) {
	testdb.EachInParallel(t, testdb.Postgres, func(t *testing.T, d *testdb.Database) {
		witness := d.Watch(t)
		for middleware, layer := range layerings {
			db := wrapdriver.Open(t, layer(wrapdriver.Connector(t, d.Driver, d.DSN), []string{"SET LOCAL ROLE nobody_has_this"}))
			for _, level := range levels {
				err := txlock.New(db).Transact(t.Context(), key, nothing, txlock.Isolation(level))
				require.ErrorContains(t, err, "nobody_has_this", "%s %v", middleware, level)
				witness.AwaitFree(key)
				require.Zero(t, db.Stats().InUse)
			}
		}
	})
}

func TestWrappersWriteIsNeverCommittedEarly(t *testing.T) {
	testdb.Each(t, []testdb.Target{testdb.PostgresPgx, testdb.PostgresPq}, func(t *testing.T, d *testdb.Database) {
		w := d.Watch(t)
		w.Exec("CREATE TABLE audit (n int)")
		db := wrapdriver.Open(t, wrapdriver.Wrap(wrapdriver.Connector(t, d.Driver, d.DSN), "INSERT INTO audit VALUES (1)"))
		failure := errors.New("failure")
		err := txlock.New(db).Transact(t.Context(), txlock.ID(1), func(context.Context, *sql.Tx) error { return failure }, txlock.Isolation(sql.LevelSerializable))
		require.ErrorIs(t, err, map[string]error{"pgx": failure, "postgres": errors.ErrUnsupported}[d.Driver])
		require.Zero(t, w.Int("SELECT count(*) FROM audit"))
	})
}
