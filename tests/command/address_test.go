//go:build linux

package command_test

import (
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txlock/txlock/tests/testdb"
)

// address is a database's URL, with its parts for writing it in other ways.
type address struct{ *url.URL }

func addressOf(t *testing.T, rawURL string) address {
	t.Helper()
	u, err := url.Parse(rawURL)
	require.NoError(t, err)
	return address{u}
}

// fill replaces each of {url}, {user}, {password}, {host}, {port} and {db}.
// {url} runs from the :// to the database's name.
func (a address) fill(form string) string {
	password, _ := a.User.Password()
	return strings.NewReplacer("{url}", "://"+a.User.String()+"@"+a.Host+a.Path, "{user}", a.User.Username(), "{password}", password,
		"{host}", a.Hostname(), "{port}", a.Port(), "{db}", a.Path[1:]).Replace(form)
}

// try starts a run that does not wait, with variables as its only address.
func (a address) try(t *testing.T, variables ...string) *process {
	t.Helper()
	p := prepare(t, "", script("true", "job", "-n")...)
	for _, variable := range variables {
		p.Env = append(p.Env, a.fill(variable))
	}
	return p.start(t)
}

// A busy lock shows that the address led to the holder's database.
func TestApplicationsAddressesReachTheSameLock(t *testing.T) {
	postgres := []string{
		"postgresql{url}?schema=public&pgbouncer=true&connection_limit=1&pool_timeout=20",
		"postgres{url}?pool_max_conns=10&pool_max_conn_lifetime=1h&default_query_exec_mode=cache_statement",
		"postgres{url}?keepalives=1&keepalives_idle=30&tcp_user_timeout=5000&gssencmode=disable&channel_binding=prefer&sslcompression=0",
		"postgres{url}?pool=5&encoding=unicode&prepared_statements=false",
		"postgres{url}?supa=base-pooler.x",
		"postgresql+asyncpg{url}?ssl=disable&prepared_statement_cache_size=0",
		"pgsql{url}?serverVersion=16&charset=utf8",
		"jdbc:postgresql://{host}:{port}/{db}?user={user}&password={password}&currentSchema=app&targetServerType=primary",
		"postgres://{user}:{password}@{host}:{port},{host}/{db}?target_session_attrs=read-write&load_balance_hosts=disable",
		"postgres://{user}:a^[b]@{host}:{port}/{db}?password={password}",
		"hostaddr={host} port={port} dbname={db} user={user} password='{password}' fallback_application_name=app client_encoding=auto",
		"host=db.invalid hostaddr={host} port={port} dbname={db} user={user} password='{password}'\r\n",
	}
	mysql := []string{
		"mysql2{url}?reconnect=true&pool=5&encoding=utf8mb4&timeout=5000",
		"mysql{url}?useSSL=false&allowPublicKeyRetrieval=true&serverTimezone=UTC&characterEncoding=UTF-8",
		"mysql{url}?connection_limit=5&socket_timeout=3&connect_timeout=5",
		"mysql+pymysql{url}?charset=utf8mb4&read_timeout=1",
		"mysql{url}?serverVersion=8.0.32&charset=utf8mb4",
		"jdbc:mysql://{host}:{port}/{db}?user={user}&password={password}&sslMode=PREFERRED",
		"{user}:{password}@tcp({host}:{port})/{db}?parseTime=True&loc=UTC&compress=true&x-migrations-table=schema",
	}
	testdb.Each(t, servers, func(t *testing.T, d *testdb.Database) {
		forms := mysql
		if d.Driver == "pgx" {
			forms = postgres
		}
		hold(t, d.URL, "job")
		for _, form := range forms {
			t.Log(form)
			addressOf(t, d.URL).try(t, "DATABASE_URL="+form).exits(t, exitBusy)
		}
	})
}

func TestPGVariablesAreAnAddress(t *testing.T) {
	d := testdb.New(t, testdb.PostgresPgx)
	a := addressOf(t, d.URL)
	hold(t, d.URL, "job")
	server := func(more ...string) []string {
		return append([]string{"PGPORT={port}", "PGUSER={user}", "PGPASSWORD={password}"}, more...)
	}
	a.try(t, server("PGHOST={host}", "PGDATABASE={db}")...).exits(t, exitBusy)
	a.try(t, server("PGHOSTADDR={host}", "PGDATABASE={db}")...).exits(t, exitBusy)
	a.try(t, server("PGHOST={host}", "DATABASE_URL={db}")...).exits(t, exitBusy)

	services := filepath.Join(t.TempDir(), "services")
	require.NoError(t, os.WriteFile(services, []byte(a.fill("[app]\nhost={host}\ndbname={db}\nkeepalives=1\n")), 0o600))
	a.try(t, server("PGSERVICE=app", "PGSERVICEFILE="+services)...).exits(t, exitBusy)

	for variable, cause := range map[string]string{
		"DATABASE_URL=": "empty", `PGDATABASE="{db}"`: "PGDATABASE has quotes", "PGSSLCRL=crl.pem": "sslcrl", "PGGSSENCMODE=require": "gssencmode",
	} {
		assert.Contains(t, a.try(t, server("PGHOST={host}", variable)...).exits(t, exitUsage).stderr.String(), cause)
	}
}

func TestSocketPathAsTheHost(t *testing.T) {
	dir := t.TempDir()
	p := spawn(t, "postgres://me@"+url.PathEscape(dir)+"/db", "ls").exits(t, exitUnavailable)
	assert.Contains(t, p.stderr.String(), dir+"/.s.PGSQL.5432")
}

func TestReadTimeoutDoesNotCutAWaitShort(t *testing.T) {
	t.Parallel()
	const readTimeout = 200 * time.Millisecond
	testdb.Each(t, testdb.MySQLs, func(t *testing.T, d *testdb.Database) {
		hold(t, d.URL, "job")
		spawn(t, fmt.Sprint(d.URL, "?readTimeout=", readTimeout), script("true", "job", fmt.Sprint("--wait=", 3*readTimeout))...).exits(t, exitBusy)
	})
}

func TestFlocksFlags(t *testing.T) {
	d := testdb.New(t, testdb.PostgresPgx)
	hold(t, d.URL, "job", "-s")
	for _, flags := range []string{"--nonblock", "--nb", "-xn", "--exclusive -w 0.05", "-w0", "--timeout .05", "--timeout=50ms"} {
		spawn(t, d.URL, script("true", strings.Fields("job --conflict-exit-code 9 "+flags)...)...).exits(t, 9)
	}
}
