package httplock_test

import (
	"bytes"
	"context"
	"database/sql"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/httplock"
)

func TestOutageAnswers503AndIsLogged(t *testing.T) {
	s := onPostgres(t)
	var logged bytes.Buffer
	log.SetOutput(&logged)
	defer log.SetOutput(os.Stderr)

	full := s.Open(t)
	full.SetMaxOpenConns(1)
	conn, err := full.Conn(t.Context())
	require.NoError(t, err)
	defer conn.Close()
	proxied, proxy := s.Proxied(t)
	proxy.Close()
	s.hold()

	for name, c := range map[string]struct {
		db     *sql.DB
		status int
		logged string
	}{
		"full pool":   {full, http.StatusServiceUnavailable, "waiting for the pool"},
		"server down": {proxied.Open(t), http.StatusServiceUnavailable, "refused"},
		"busy key":    {s.db, http.StatusConflict, "^$"},
	} {
		for _, k := range stacksOf[*sql.Tx](txlock.New(c.db), nil, nil) {
			t.Run(name+"/"+k.router, func(t *testing.T) {
				logged.Reset()
				w, opts := httptest.NewRecorder(), []httplock.Option{httplock.With(txlock.Timeout(20 * time.Millisecond))}
				k.app(t, route{first: func(*http.Request) {}, handlers: handlers{plain: unreachable(t)}, opts: opts}).
					ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/accounts/42", nil))
				assert.Equal(t, c.status, w.Code)
				assert.Regexp(t, c.logged, logged.String())
			})
		}
	}

	logged.Reset()
	gone, leave := context.WithCancel(t.Context())
	leave()
	w := httptest.NewRecorder()
	httplock.Middleware(s.locker, theKey)(unreachable(t)).ServeHTTP(w, httptest.NewRequestWithContext(gone, http.MethodPost, "/", nil))
	assert.Equal(t, http.StatusServiceUnavailable, w.Code)
	assert.Empty(t, logged.String(), "a client that left is no outage")
}
