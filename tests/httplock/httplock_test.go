package httplock_test

import (
	"bytes"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jmoiron/sqlx"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/httplock"
	"github.com/txlock/txlock/tests/testdb"
)

func unreachable(t *testing.T) http.HandlerFunc {
	return func(http.ResponseWriter, *http.Request) { t.Error("the handler ran") }
}

func TestStatusDecidesTheOutcomeOnEveryEngine(t *testing.T) {
	eachKind(t, testdb.All, func(t *testing.T, s *site, k kind) {
		for _, c := range []struct{ status, notes int }{{400, 0}, {500, 0}, {201, 1}} {
			res, body := s.call(k.locked(func(w http.ResponseWriter, r *http.Request) {
				assert.True(t, s.keyHeld())
				assert.NoError(t, k.exec(r, addNote))
				w.Header().Set("X-Handler", "yes")
				w.WriteHeader(c.status)
				assert.False(t, s.keyHeld())
				assert.Equal(t, c.notes, s.notes())
				assert.ErrorIs(t, k.exec(r, addNote), sql.ErrTxDone)
				assert.NoError(t, r.Context().Err())
				fmt.Fprint(w, "own words")
			}))
			assert.Equal(t, c.status, res.StatusCode)
			assert.Equal(t, "yes", res.Header.Get("X-Handler"))
			assert.Equal(t, "own words", body)
		}
		assert.Empty(t, s.failures)
	})
}

func TestRequestsThroughTwoLockersTakeTurns(t *testing.T) {
	testdb.Each(t, []testdb.Target{testdb.PostgresPgx, testdb.BouncerPq, testdb.MariaDB, testdb.MySQL}, func(t *testing.T, d *testdb.Database) {
		const clients = 8
		s := newSite(t, d)
		// distinct has each client add the note that follows the last, and counts the different ones.
		distinct := func(keyOf func(*http.Request) (txlock.Key, error), afterRead func()) int {
			var seen sync.Map
			var different atomic.Int32
			var all sync.WaitGroup
			for _, db := range []*sql.DB{s.db, s.witness} {
				server := s.serve(httplock.Middleware(txlock.New(db), keyOf)(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
					var n int
					assert.NoError(t, txOf(r).QueryRow("SELECT COUNT(*) FROM notes").Scan(&n))
					afterRead()
					if _, again := seen.LoadOrStore(n, true); !again {
						different.Add(1)
					}
					_, err := txOf(r).Exec("INSERT INTO notes VALUES (NULL)")
					assert.NoError(t, err)
				})))
				for range clients / 2 {
					all.Go(func() {
						if res, err := server.Client().Get(server.URL); assert.NoError(t, err) {
							assert.Equal(t, http.StatusOK, res.StatusCode, bodyOf(t, res))
						}
					})
				}
			}
			all.Wait()
			return int(different.Load())
		}
		assert.Equal(t, clients, distinct(theKey, func() {}))

		var next atomic.Int64
		var reads sync.WaitGroup
		reads.Add(clients)
		ownKey := func(*http.Request) (txlock.Key, error) { return txlock.ID(next.Add(1)), nil }
		assert.Equal(t, 1, distinct(ownKey, func() { reads.Done(); reads.Wait() }), "control: with a key each, all read the same count")
	})
}

func TestBusyKeyAnswers409(t *testing.T) {
	testdb.Each(t, testdb.All, func(t *testing.T, d *testdb.Database) {
		s := newSite(t, d)
		s.hold()
		for limit, want := range map[txlock.Timeout]error{txlock.NoWait: txlock.ErrNotAcquired, txlock.Timeout(20 * time.Millisecond): txlock.ErrTimeout} {
			res, body := s.call(s.locked(unreachable(t), httplock.With(limit)))
			assert.Equal(t, http.StatusConflict, res.StatusCode)
			assert.Equal(t, "Conflict\n", body)
			assert.ErrorIs(t, receive(t, s.failures), want)
		}
	})
}

func TestRouteOptionsOverrideTheLockers(t *testing.T) {
	s := onPostgres(t)
	s.locker = txlock.New(s.db, txlock.NoWait)
	s.hold(txlock.Shared)
	res, _ := s.call(s.locked(unreachable(t)))
	assert.Equal(t, http.StatusConflict, res.StatusCode)

	_, body := s.call(s.locked(func(w http.ResponseWriter, r *http.Request) {
		var level string
		assert.NoError(t, txOf(r).QueryRow("SHOW transaction_isolation").Scan(&level))
		fmt.Fprint(w, level)
	}, httplock.With(txlock.Shared), nil, httplock.With(txlock.Isolation(sql.LevelSerializable))))
	assert.Equal(t, "serializable", body)
}

func TestHandlerRunsOnceDespiteDefaultRetry(t *testing.T) {
	s := onPostgres(t)
	_, err := s.db.Exec(`CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE serialization_failure; END $$;
		CREATE CONSTRAINT TRIGGER refuse AFTER INSERT ON notes INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION refuse()`)
	require.NoError(t, err)
	s.locker = txlock.New(s.db, txlock.Retry(2))
	var runs atomic.Int32
	require.Error(t, s.locker.Transact(t.Context(), key, func(_ context.Context, tx *sql.Tx) error {
		runs.Add(1)
		_, err := tx.Exec(addNote)
		return err
	}))
	require.EqualValues(t, 3, runs.Swap(0), "control: Transact does retry this failure")

	res, _ := s.call(s.locked(func(_ http.ResponseWriter, r *http.Request) { runs.Add(1); s.note(r) }))
	assert.Equal(t, http.StatusInternalServerError, res.StatusCode)
	assert.EqualValues(t, 1, runs.Load())
	var cause *pgconn.PgError
	require.ErrorAs(t, receive(t, s.failures), &cause)
	assert.Equal(t, "40001", cause.Code)
}

func TestKeyFunction(t *testing.T) {
	s := onPostgres(t)
	keyed := func(s *site, k txlock.Key, err error, h http.HandlerFunc) (*http.Response, string) {
		return s.call(httplock.Middleware(s.locker, func(*http.Request) (txlock.Key, error) { return k, err }, s.record())(h))
	}
	s.run("error answers 400", func(t *testing.T, s *site) {
		secret := errors.New("secret")
		res, body := keyed(s, key, secret, unreachable(t))
		assert.Equal(t, http.StatusBadRequest, res.StatusCode)
		assert.Equal(t, "Bad Request\n", body)
		assert.Equal(t, secret, receive(t, s.failures))
	})
	s.run("zero key is not a skip", func(t *testing.T, s *site) {
		res, _ := keyed(s, txlock.Key{}, nil, unreachable(t))
		assert.Equal(t, http.StatusInternalServerError, res.StatusCode)
		assert.ErrorIs(t, receive(t, s.failures), txlock.ErrInvalidKey)
	})
	s.run("skip passes a held key", func(t *testing.T, s *site) {
		s.hold()
		_, body := keyed(s, key, fmt.Errorf("a read: %w", httplock.ErrSkip), func(w http.ResponseWriter, r *http.Request) {
			_, ok := httplock.Tx[*sql.Tx](r.Context())
			fmt.Fprint(w, ok)
		})
		assert.Equal(t, "false", body)
	})
}

func TestPathValuesExistOnlyInsideTheMux(t *testing.T) {
	s := onPostgres(t)
	perAccount := httplock.Middleware(s.locker, func(r *http.Request) (txlock.Key, error) {
		return txlock.Namespace("account").Name(r.PathValue("id")), nil
	}, s.record())
	get := func(h http.Handler) (int, string) {
		w := httptest.NewRecorder()
		h.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/accounts/42", nil))
		return w.Code, w.Body.String()
	}
	mux := http.NewServeMux()
	mux.Handle("/accounts/{id}", perAccount(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, isSqlx := httplock.Tx[*sqlx.Tx](r.Context())
		fmt.Fprintln(w, r.PathValue("id"), s.keyHeld(), isSqlx)
	})))
	_, body := get(mux)
	assert.Equal(t, "42 true false\n", body)

	status, _ := get(perAccount(mux))
	assert.Equal(t, http.StatusInternalServerError, status)
	assert.ErrorContains(t, receive(t, s.failures), "not the ServeMux")
}

func TestStackedMiddlewares(t *testing.T) {
	s := onPostgres(t)
	s.run("on one database are refused", func(t *testing.T, s *site) {
		other := func(*http.Request) (txlock.Key, error) { return txlock.ID(7), nil }
		res, _ := s.call(s.locked(httplock.Middleware(s.locker, other, s.record())(unreachable(t)).ServeHTTP))
		assert.Equal(t, http.StatusInternalServerError, res.StatusCode)
		assert.ErrorIs(t, receive(t, s.failures), txlock.ErrNested)
		assert.False(t, s.keyHeld())
	})
	s.run("on two databases both commit", func(t *testing.T, s *site) {
		second := newSite(t, testdb.New(t, testdb.SQLiteModernc))
		k := second.sqlxKind()
		res, _ := s.call(s.locked(k.locked(func(w http.ResponseWriter, r *http.Request) {
			s.note(r)
			assert.NoError(t, k.exec(r, addNote))
			w.WriteHeader(http.StatusCreated)
		}).ServeHTTP))
		assert.Equal(t, []int{http.StatusCreated, 1, 1}, []int{res.StatusCode, s.notes(), second.notes()})
	})
}

func TestOnErrorReplacesTheResponse(t *testing.T) {
	s := onPostgres(t)
	s.hold()
	res, body := s.call(s.locked(unreachable(t), httplock.With(txlock.NoWait), httplock.OnError(func(w http.ResponseWriter, _ *http.Request, status int, _ error) {
		w.WriteHeader(http.StatusTooManyRequests)
		fmt.Fprint(w, status)
	})))
	assert.Equal(t, http.StatusTooManyRequests, res.StatusCode)
	assert.Equal(t, "409", body)

	res, body = s.call(s.locked(unreachable(t), httplock.With(txlock.NoWait), httplock.OnError(func(w http.ResponseWriter, _ *http.Request, _ int, _ error) {
		fmt.Fprint(w, "a body alone")
	})))
	assert.Equal(t, http.StatusConflict, res.StatusCode)
	assert.Equal(t, "a body alone", body)
}

// lockerFunc is a Locker of a user's own.
type lockerFunc func(fn func(context.Context, string) error) error

func (l lockerFunc) Transact(_ context.Context, _ txlock.Key, fn func(context.Context, string) error, _ ...txlock.TransactOption) error {
	return l(fn)
}

func TestBrokenLockerAnswers500AndLogsTheCause(t *testing.T) {
	s := onPostgres(t)
	closed := s.Open(t)
	require.NoError(t, closed.Close())
	var logged bytes.Buffer
	log.SetOutput(&logged)
	defer log.SetOutput(os.Stderr)

	panics := txlock.Observe(func(context.Context, txlock.Event) { panic("from the observer") })
	for cause, wrap := range map[string]func(http.Handler) http.Handler{
		"database is closed": httplock.Middleware(txlock.New(closed), theKey),
		"has no database":    httplock.Middleware((*txlock.Locker)(nil), theKey, httplock.OnError(nil)),
		"from the observer":  httplock.Middleware(s.locker, theKey, httplock.With(panics)),
		"did not run":        httplock.Middleware(lockerFunc(func(func(context.Context, string) error) error { return nil }), theKey),
		"runs once": httplock.Middleware(lockerFunc(func(fn func(context.Context, string) error) error {
			return errors.Join(fn(t.Context(), "first"), fn(t.Context(), "second"))
		}), theKey),
	} {
		w := httptest.NewRecorder()
		wrap(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "done") })).
			ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
		assert.Equal(t, http.StatusInternalServerError, w.Code)
		assert.Equal(t, "Internal Server Error\n", w.Body.String())
		assert.Contains(t, logged.String(), cause)
	}
	assert.False(t, s.keyHeld())
}

func TestMisuseIsRefusedAtStartUp(t *testing.T) {
	locker := txlock.New(nil)
	assert.PanicsWithValue(t, "httplock: the locker is nil", func() { httplock.Middleware[*sql.Tx](nil, theKey) })
	assert.PanicsWithValue(t, "httplock: the key function is nil", func() { httplock.Middleware(locker, nil) })
	assert.PanicsWithValue(t, "httplock: the handler is nil", func() { httplock.Middleware(locker, theKey)(nil) })
	assert.PanicsWithValue(t, "httplock: the handler is nil", func() { httplock.Middleware(locker, theKey)(http.HandlerFunc(nil)) })
	assert.PanicsWithValue(t, "httplock: ReadAhead(-1) is negative", func() { httplock.ReadAhead(-1) })
	assert.PanicsWithValue(t, "httplock: WaitingBodies(1, -1) has a negative limit", func() { httplock.WaitingBodies(1, -1) })
	assert.Panics(t, func() { httplock.With(txlock.Retry(1)) })
}

func TestImportsOnlyTheCore(t *testing.T) {
	out, err := exec.Command("go", "list", "-deps", "-f", "{{with .Module}}{{.Path}}{{end}}", "github.com/txlock/txlock/httplock").Output()
	require.NoError(t, err)
	require.NotEmpty(t, out)
	for module := range strings.FieldsSeq(string(out)) {
		assert.Equal(t, "github.com/txlock/txlock", module)
	}
}
