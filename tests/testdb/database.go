package testdb

import (
	"crypto/rand"
	"database/sql"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/txlock/txlock/internal/lock"
	"github.com/txlock/txlock/tests/faultproxy"
)

// patience bounds each step of setting up and cleaning up.
const patience = 2 * time.Minute

// A Database belongs to one test.
type Database struct {
	Target
	Name      string // the database's name, or on SQLite its path
	DSN       string // for sql.Open(Driver, DSN)
	DirectDSN string // the same, without a pooler, a proxy or With's parameters
	URL       string // as a user would put it in DATABASE_URL
}

// New creates an empty database that is gone when the test ends. It skips the
// test if the target's server is not configured.
func New(t testing.TB, target Target) *Database {
	t.Helper()
	name := inUsePrefix + strings.ToLower(rand.Text()[:12])
	switch target.Dialect.Family() {
	case lock.Postgres:
		return newPostgres(t, target, name)
	case lock.MySQL:
		return newMySQL(t, target, name)
	default:
		return newSQLite(t, target)
	}
}

// Open returns a plain pool on DSN, closed when the test ends.
func (d *Database) Open(t testing.TB) *sql.DB {
	t.Helper()
	return open(t, d.Driver, d.DSN)
}

// Witness returns a separate pool on DirectDSN, closed when the test ends.
func (d *Database) Witness(t testing.TB) *sql.DB {
	t.Helper()
	return open(t, d.Driver, d.DirectDSN)
}

func open(t testing.TB, driver, dsn string) *sql.DB {
	t.Helper()
	db, err := sql.Open(driver, dsn)
	require.NoError(t, err)
	t.Cleanup(func() { db.Close() })
	return db
}

// With returns a copy whose DSN has one more parameter, in place of any
// earlier value for it. The value is given unescaped.
func (d *Database) With(key, value string) *Database {
	changed := *d
	changed.DSN = withParameter(d.DSN, key, value)
	return &changed
}

func withParameter(dsn, key, value string) string {
	replaced := key + "="
	if key == "_pragma" { // modernc repeats this key, once for each pragma
		name, _, _ := strings.Cut(strings.ReplaceAll(value, "=", "("), "(")
		replaced += name
	}
	base, query, _ := strings.Cut(dsn, "?")
	parameters := slices.DeleteFunc(strings.Split(query, "&"), func(p string) bool {
		return p == "" || strings.HasPrefix(p, replaced)
	})
	// libpq's URLs do not read + as a space.
	escaped := strings.ReplaceAll(url.QueryEscape(value), "+", "%20")
	return base + "?" + strings.Join(append(parameters, key+"="+escaped), "&")
}

// Proxied returns a copy whose DSN and URL go through a proxy of its own,
// closed when the test ends.
func (d *Database) Proxied(t testing.TB) (*Database, *faultproxy.Proxy) {
	t.Helper()
	require.NotEqual(t, lock.SQLite, d.Dialect, "SQLite has no connection to proxy")
	u, err := url.Parse(d.URL)
	require.NoError(t, err)
	proxy, err := faultproxy.Start(u.Host)
	require.NoError(t, err)
	t.Cleanup(func() { proxy.Close() })

	proxied := *d
	proxied.DSN = strings.Replace(d.DSN, u.Host, proxy.Addr(), 1)
	proxied.URL = strings.Replace(d.URL, u.Host, proxy.Addr(), 1)
	return &proxied, proxy
}

// Rebind turns every ? in query into $1, $2, … on PostgreSQL.
func (d *Database) Rebind(query string) string {
	if d.Dialect != lock.Postgres {
		return query
	}
	for n := 1; strings.Contains(query, "?"); n++ {
		query = strings.Replace(query, "?", "$"+strconv.Itoa(n), 1)
	}
	return query
}
