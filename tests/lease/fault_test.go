package lease_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"io"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/internal/lock"
	"github.com/txlock/txlock/lease"
	"github.com/txlock/txlock/tests/faultproxy"
	"github.com/txlock/txlock/tests/testdb"
)

// proxied puts a proxy between the site's store and its server.
func (s *site) proxied(t *testing.T) (*site, *faultproxy.Proxy) {
	d, proxy := s.Proxied(t)
	s = newSite(t, d)
	requireFree(t, s.store, key)
	return s, proxy
}

func TestCutOffHolderLearnsOfItBeforeTheNextOneStarts(t *testing.T) {
	each(t, testdb.Direct, func(t *testing.T, s *site) {
		s, proxy := s.proxied(t)
		defer proxy.Resume()
		err := s.store.Do(t.Context(), key, func(ctx context.Context, _ *lease.Lease) error {
			proxy.Silence()
			mustLock(t, s.rival, key)
			require.ErrorIs(t, context.Cause(ctx), txlock.ErrLockLost)
			return nil
		}, lease.TTL(2*kept))
		require.ErrorIs(t, err, txlock.ErrLockLost)
	})
}

func TestDoSurvivesBrokenConnections(t *testing.T) {
	each(t, testdb.Direct, func(t *testing.T, s *site) {
		s, proxy := s.proxied(t)
		require.NoError(t, s.store.Do(t.Context(), key, func(ctx context.Context, _ *lease.Lease) error {
			proxy.Cut()
			s.outlast(t)
			proxy.Cut()
			return context.Cause(ctx)
		}, lease.TTL(kept)))
		requireFree(t, s.rival, key)
	})
}

func TestDoReportsAFailedReleaseAsNoLoss(t *testing.T) {
	each(t, testdb.Direct, func(t *testing.T, s *site) {
		s, proxy := s.proxied(t)
		err := s.store.Do(t.Context(), key, func(context.Context, *lease.Lease) error { return proxy.Close() })
		require.ErrorContains(t, err, "may stay until it expires")
		require.NotErrorIs(t, err, txlock.ErrLockLost)
	})
}

func TestLeaseGrantedAfterTheCallerGaveUpIsReleased(t *testing.T) {
	each(t, testdb.Direct, func(t *testing.T, s *site) {
		s, proxy := s.proxied(t)
		proxy.Silence()
		_, err := s.store.Lock(t.Context(), key, lease.Timeout(short))
		proxy.Resume()
		require.ErrorIs(t, err, txlock.ErrTimeout)
		require.Eventually(t, func() bool {
			var released int
			require.NoError(t, s.witness.QueryRow("SELECT count(*) FROM txlock_leases WHERE fence = 2 AND token_hash = ''").Scan(&released))
			return released == 1
		}, long/2, short)
	})
}

// forgetful is a driver that the library does not know. When told to, it runs
// the next write and loses the answer.
type forgetful struct {
	inner driver.Driver
	dsn   string
	lose  atomic.Pointer[error]
	stall string // a statement with this in it is never sent
}

func (f *forgetful) Driver() driver.Driver                        { return f }
func (f *forgetful) Connect(context.Context) (driver.Conn, error) { return f.Open(f.dsn) }
func (f *forgetful) Open(dsn string) (driver.Conn, error) {
	conn, err := f.inner.Open(dsn)
	return forgetfulConn{conn, f}, err
}

func (f *forgetful) loses(query string, err error) error {
	if err == nil && (strings.Contains(query, "INSERT") || strings.Contains(query, "UPDATE")) {
		if lost := f.lose.Swap(nil); lost != nil {
			return *lost
		}
	}
	return err
}

type forgetfulConn struct {
	driver.Conn
	*forgetful
}

func (c forgetfulConn) ExecContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Result, error) {
	if c.stall != "" && strings.Contains(query, c.stall) {
		<-ctx.Done()
		return nil, ctx.Err()
	}
	result, err := c.Conn.(driver.ExecerContext).ExecContext(ctx, query, args)
	return result, c.loses(query, err)
}

func (c forgetfulConn) QueryContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Rows, error) {
	rows, err := c.Conn.(driver.QueryerContext).QueryContext(ctx, query, args)
	if lost := c.loses(query, err); lost != nil && err == nil {
		return nil, errors.Join(lost, rows.Close())
	}
	return rows, err
}

func (s *site) forgetful() *forgetful {
	d := s.Database
	if s.Dialect.Family() == lock.MySQL {
		d = d.With("interpolateParams", "true")
	}
	return &forgetful{inner: s.db.Driver(), dsn: d.DSN}
}

func TestLostAnswerLeavesNoLeaseBehind(t *testing.T) {
	each(t, engines, func(t *testing.T, s *site) {
		f := s.forgetful()
		db := sql.OpenDB(f)
		defer db.Close()
		store := lease.New(db, lease.Dialect(s.Dialect), lease.TTL(long))
		requireFree(t, store, key)

		f.lose.Store(&io.ErrUnexpectedEOF)
		_, err := store.TryLock(t.Context(), key)
		require.ErrorIs(t, err, io.ErrUnexpectedEOF)
		require.EqualValues(t, 3, mustLock(t, s.rival, key, lease.Timeout(long/2), lease.TTL(short)).Fence)

		require.NoError(t, store.Do(t.Context(), key, func(context.Context, *lease.Lease) error {
			f.lose.Store(&io.ErrUnexpectedEOF)
			return nil
		}))
		require.Nil(t, f.lose.Load())
		requireFree(t, s.rival, key)

		if s.Dialect != lock.SQLite {
			// database/sql sends the statement again, which must find its own lease.
			f.lose.Store(&driver.ErrBadConn)
			requireFree(t, store, key)
		}
	})
}

func TestRenewalOnASilentConnectionDoesNotCountAsQueued(t *testing.T) {
	each(t, testdb.MySQLs, func(t *testing.T, s *site) {
		f := s.forgetful()
		f.stall = "innodb_lock_wait_timeout = 86400"
		db := sql.OpenDB(f)
		defer db.Close()
		var cause error
		err := lease.New(db, lease.Dialect(s.Dialect)).Do(t.Context(), key, func(ctx context.Context, l *lease.Lease) error {
			tx := s.guarded(t, l)
			s.awaitExpiry(t)
			cause = context.Cause(ctx)
			return tx.Commit()
		}, lease.TTL(2*kept))
		require.ErrorIs(t, cause, txlock.ErrLockLost, "fn is told before a rival can take the key")
		require.ErrorIs(t, err, txlock.ErrLockLost)
	})
}

func TestCallsThatDoNotWaitGiveUpOnAFullPool(t *testing.T) {
	each(t, []testdb.Target{testdb.PostgresPgx}, func(t *testing.T, s *site) {
		s.db.SetMaxOpenConns(1)
		defer s.begin(t, sql.LevelDefault).Rollback()
		ctx, cancel := context.WithTimeout(t.Context(), long/4)
		defer cancel()
		results := make(chan error, 3)
		go func() { _, err := s.store.Lock(ctx, key, lease.NoWait); results <- err }()
		go func() { _, err := s.store.TryLock(ctx, key); results <- err }()
		go func() {
			_, err := s.store.Once(ctx, key, long, func(context.Context) error { return nil })
			results <- err
		}()
		for range cap(results) {
			err := <-results
			require.ErrorIs(t, err, txlock.ErrTimeout)
			require.NotErrorIs(t, err, context.DeadlineExceeded)
		}
	})
}

func TestUnknownDriverGetsItsDialectFromTheMiddlewareOrTheServer(t *testing.T) {
	each(t, []testdb.Target{testdb.MariaDB, testdb.SQLiteModernc}, func(t *testing.T, s *site) {
		db := sql.OpenDB(s.forgetful())
		defer db.Close()
		require.NoError(t, lease.New(db, lease.Table("asked")).Migrate(t.Context()))
		err := lease.New(db, lease.Table("fresh"), lease.Dialect(txlock.Postgres)).Migrate(t.Context())
		require.ErrorIs(t, err, errors.ErrUnsupported)
		require.ErrorContains(t, err, "pass lease.Dialect(txlock."+s.Dialect.Family().String()+")")

		s.db = sql.OpenDB(txlock.Wrap(s.forgetful()))
		defer s.db.Close()
		s.db.SetMaxOpenConns(1)
		s.store = lease.New(s.db)
		require.NoError(t, s.guarded(t, mustLock(t, s.rival, key)).Commit())
		requireHeld(t, s.store, key)
	})
}

func TestAcquireAndReleaseAreOneRoundTripEachOnPostgres(t *testing.T) {
	each(t, []testdb.Target{testdb.BouncerPgx}, func(t *testing.T, s *site) {
		s, proxy := s.proxied(t)
		for _, key := range []txlock.Key{key, otherKey} {
			conn, err := s.db.Conn(t.Context()) // The driver pings a connection that has been idle.
			require.NoError(t, err)
			require.NoError(t, conn.Close())
			before := proxy.Requests()
			requireFree(t, s.store, key)
			require.EqualValues(t, 2, proxy.Requests()-before)
		}
	})
}

func TestReplicaGrantsNothing(t *testing.T) {
	each(t, []testdb.Target{testdb.PostgresPgx, testdb.PostgresPq, testdb.SQLiteModernc}, func(t *testing.T, s *site) {
		ctx := t.Context()
		l := mustLock(t, s.store, key)
		if s.Dialect == lock.SQLite {
			s.db = s.With("mode", "ro").Open(t)
		} else {
			s.db = s.Standby(t).Open(t)
			require.ErrorIs(t, lease.New(s.db).Migrate(ctx), txlock.ErrReplica)
		}
		store := lease.New(s.db)
		_, err := store.Lock(ctx, otherKey)
		require.ErrorIs(t, err, txlock.ErrReplica)
		require.ErrorIs(t, store.Extend(ctx, key, l.Token, long), txlock.ErrReplica)
		require.ErrorIs(t, store.Release(ctx, key, l.Token), txlock.ErrReplica)
		tx, err := s.db.BeginTx(ctx, &sql.TxOptions{ReadOnly: true})
		require.NoError(t, err)
		defer tx.Rollback()
		require.ErrorIs(t, store.Guard(ctx, tx, key, l.Token), txlock.ErrReplica)
	})
}

func TestAutocommitOffIsRefused(t *testing.T) {
	each(t, testdb.MySQLs, func(t *testing.T, s *site) {
		store := lease.New(s.With("autocommit", "0").Open(t))
		l := mustLock(t, s.rival, key)
		require.ErrorIs(t, store.Extend(t.Context(), key, l.Token, time.Hour), errors.ErrUnsupported)
		_, err := store.TryLock(t.Context(), otherKey)
		require.ErrorContains(t, err, "autocommit=1")
	})
}

func TestReadOnlySessionGrantsNothing(t *testing.T) {
	each(t, testdb.MySQLs, func(t *testing.T, s *site) {
		variable := map[lock.Dialect]string{lock.MySQL: "transaction_read_only", lock.MariaDB: "tx_read_only"}[s.Dialect]
		_, err := lease.New(s.With(variable, "1").Open(t)).TryLock(t.Context(), key)
		require.ErrorIs(t, err, txlock.ErrReplica)
	})
}
