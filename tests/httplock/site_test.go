package httplock_test

import (
	"context"
	"database/sql"
	"errors"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/jmoiron/sqlx"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"gorm.io/driver/mysql"
	"gorm.io/driver/postgres"
	"gorm.io/driver/sqlite"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/gormlock"
	"github.com/txlock/txlock/httplock"
	"github.com/txlock/txlock/internal/lock"
	"github.com/txlock/txlock/sqlxlock"
	"github.com/txlock/txlock/tests/testdb"
)

func TestMain(m *testing.M) {
	// GORM's statement cache has a goroutine that cannot be stopped.
	goleak.VerifyTestMain(m, goleak.IgnoreTopFunction("gorm.io/gorm/internal/lru.NewLRU[...].func1"))
}

// patience only keeps a failing test from hanging.
const patience = 30 * time.Second

var key = txlock.Name("account:42")

func theKey(*http.Request) (txlock.Key, error) { return key, nil }

// site is a database with a table of notes, and a witness on a pool of its own.
type site struct {
	*testdb.Database
	t        *testing.T
	db       *sql.DB
	locker   *txlock.Locker
	witness  *sql.DB
	failures chan error
	http2    bool
}

func newSite(t *testing.T, d *testdb.Database) *site {
	open := func(dsn string) *sql.DB {
		db, err := txlock.Open(d.Driver, dsn)
		require.NoError(t, err)
		t.Cleanup(func() { _ = db.Close() })
		return db
	}
	s := &site{Database: d, t: t, db: open(d.DSN), witness: open(d.DirectDSN), failures: make(chan error, 100)}
	s.locker = txlock.New(s.db)
	create := "CREATE TABLE notes (n INTEGER)"
	if d.Dialect == lock.Postgres {
		// A repeated note fails the commit, not the statement.
		create = "CREATE TABLE notes (n INTEGER UNIQUE DEFERRABLE INITIALLY DEFERRED)"
	}
	_, err := s.witness.Exec(create)
	require.NoError(t, err)
	return s
}

func onPostgres(t *testing.T) *site { return newSite(t, testdb.New(t, testdb.PostgresPgx)) }

func eachProtocol(t *testing.T, fn func(t *testing.T, s *site)) {
	s := onPostgres(t)
	for _, name := range []string{"HTTP1", "HTTP2"} {
		s.http2 = name == "HTTP2"
		s.run(name, fn)
	}
}

// run runs a subtest on an emptied table.
func (s *site) run(name string, fn func(t *testing.T, s *site)) {
	s.t.Run(name, func(t *testing.T) {
		_, err := s.witness.Exec("DELETE FROM notes")
		require.NoError(t, err)
		sub := *s
		sub.t, sub.failures = t, make(chan error, 100)
		fn(t, &sub)
	})
}

func (s *site) record() httplock.Option {
	return httplock.OnError(func(_ http.ResponseWriter, _ *http.Request, _ int, err error) { s.failures <- err })
}

func (s *site) locked(h http.HandlerFunc, opts ...httplock.Option) http.Handler {
	return httplock.Middleware(s.locker, theKey, append([]httplock.Option{s.record()}, opts...)...)(h)
}

func (s *site) serve(h http.Handler) *httptest.Server {
	server := httptest.NewUnstartedServer(h)
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	if server.EnableHTTP2 = s.http2; s.http2 {
		server.StartTLS()
	} else {
		server.Start()
	}
	server.Client().Timeout = patience
	s.t.Cleanup(server.Close)
	return server
}

// call serves h for one request, and returns the response and its whole body.
func (s *site) call(h http.Handler) (*http.Response, string) {
	server := s.serve(h)
	res, err := server.Client().Get(server.URL)
	require.NoError(s.t, err)
	require.Equal(s.t, s.http2, res.ProtoMajor == 2)
	return res, bodyOf(s.t, res)
}

func bodyOf(t *testing.T, res *http.Response) string {
	defer res.Body.Close()
	body, err := io.ReadAll(res.Body)
	assert.NoError(t, err)
	return string(body)
}

func txOf(r *http.Request) *sql.Tx {
	tx, _ := httplock.Tx[*sql.Tx](r.Context())
	return tx
}

const addNote = "INSERT INTO notes VALUES (1)"

func (s *site) note(r *http.Request) {
	_, err := txOf(r).ExecContext(r.Context(), addNote)
	assert.NoError(s.t, err)
}

func (s *site) doomCommit(r *http.Request) {
	s.note(r)
	s.note(r)
}

// notes counts what is committed.
func (s *site) notes() (n int) {
	assert.NoError(s.t, s.witness.QueryRow("SELECT COUNT(*) FROM notes").Scan(&n))
	return n
}

func (s *site) keyHeld() bool {
	err := txlock.New(s.witness).Transact(context.Background(), key, func(context.Context, *sql.Tx) error { return nil }, txlock.NoWait)
	if errors.Is(err, txlock.ErrNotAcquired) {
		return true
	}
	assert.NoError(s.t, err)
	return false
}

// hold has the witness take the key.
func (s *site) hold(opts ...txlock.Option) (release func()) {
	tx, err := s.witness.Begin()
	require.NoError(s.t, err)
	release = func() { _ = tx.Rollback() }
	s.t.Cleanup(release)
	require.NoError(s.t, txlock.XactLock(context.Background(), tx, key, opts...))
	return release
}

func (s *site) await(what string, condition func() bool) {
	require.Eventually(s.t, condition, patience, 2*time.Millisecond, what)
}

func receive[T any](t *testing.T, c <-chan T) (v T) {
	t.Helper()
	select {
	case v = <-c:
	case <-time.After(patience):
		t.Error("nothing arrived")
	}
	return v
}

// kind is a kind of transaction.
type kind struct {
	wrap  func(http.Handler) http.Handler
	exec  func(r *http.Request, query string) error
	query func(r *http.Request, query string) (*sql.Rows, error)
}

func eachKind(t *testing.T, targets []testdb.Target, fn func(t *testing.T, s *site, k kind)) {
	testdb.Each(t, targets, func(t *testing.T, d *testdb.Database) {
		s := newSite(t, d)
		s.run("sql", func(t *testing.T, s *site) { fn(t, s, s.sqlKind()) })
		s.run("sqlx", func(t *testing.T, s *site) { fn(t, s, s.sqlxKind()) })
		s.run("gorm", func(t *testing.T, s *site) { fn(t, s, s.gormKind(false)) })
		if d.Target == testdb.PostgresPgx {
			s.run("gorm-prepared", func(t *testing.T, s *site) { fn(t, s, s.gormKind(true)) })
		}
	})
}

func (s *site) sqlKind() kind {
	return kind{
		wrap:  httplock.Middleware(s.locker, theKey, s.record()),
		exec:  func(r *http.Request, q string) error { _, err := txOf(r).Exec(q); return err },
		query: func(r *http.Request, q string) (*sql.Rows, error) { return txOf(r).Query(q) },
	}
}

func (s *site) sqlxKind() kind {
	of := func(r *http.Request) *sqlx.Tx { tx, _ := httplock.Tx[*sqlx.Tx](r.Context()); return tx }
	return kind{
		wrap:  httplock.Middleware(sqlxlock.New(sqlx.NewDb(s.db, s.Driver)), theKey, s.record()),
		exec:  func(r *http.Request, q string) error { _, err := of(r).Exec(q); return err },
		query: func(r *http.Request, q string) (*sql.Rows, error) { return of(r).Query(q) },
	}
}

func (s *site) gorm(prepared bool) *gorm.DB {
	dialector := map[lock.Dialect]gorm.Dialector{
		lock.Postgres: postgres.New(postgres.Config{Conn: s.db}),
		lock.MySQL:    mysql.New(mysql.Config{Conn: s.db}),
		lock.SQLite:   sqlite.New(sqlite.Config{Conn: s.db}),
	}[s.Dialect.Family()]
	db, err := gorm.Open(dialector, &gorm.Config{Logger: logger.Discard, PrepareStmt: prepared})
	require.NoError(s.t, err)
	return db
}

func (s *site) gormKind(prepared bool) kind {
	of := func(r *http.Request) *gorm.DB { tx, _ := httplock.Tx[*gorm.DB](r.Context()); return tx }
	return kind{
		wrap:  httplock.Middleware(gormlock.New(s.gorm(prepared)), theKey, s.record()),
		exec:  func(r *http.Request, q string) error { return of(r).Exec(q).Error },
		query: func(r *http.Request, q string) (*sql.Rows, error) { return of(r).Raw(q).Rows() },
	}
}

func (k kind) locked(h http.HandlerFunc) http.Handler { return k.wrap(h) }
