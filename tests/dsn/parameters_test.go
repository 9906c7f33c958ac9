package dsn_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txlock/txlock/internal/dsn"
)

func assertTranslations(t *testing.T, cases map[string]string) {
	t.Helper()
	for in, want := range cases {
		got, err := dsn.Parse(in)
		if assert.NoError(t, err, in) {
			assert.Equal(t, want, got.DSN, in)
		}
	}
}

func TestClientParametersStayWithTheClient(t *testing.T) {
	assertTranslations(t, map[string]string{
		"postgresql://h/db?schema=public&pgbouncer=true&connection_limit=1":         "postgresql://h/db",
		"postgresql+asyncpg://h/db?prepared_statement_cache_size=0":                 "postgresql://h/db",
		"jdbc:postgresql://h/db?user=u&password=p&ApplicationName=a%20b":            "postgresql://h/db?user=u&password=p&application_name=a%20b",
		"host=h keepalives=1 keepalives_idle = 30 client_encoding=auto":             "host=h",
		"mysql2://u@h/db?reconnect=true&encoding=utf8mb4&timeout=5000":              "u@tcp(h:3306)/db",
		"mysql+pymysql://u@/db?unix_socket=/run/my.sock&charset=utf8mb4":            "u@unix(/run/my.sock)/db?charset=utf8mb4",
		"jdbc:mariadb://h/db?user=u&password=a%26b&serverTimezone=UTC":              "u:a&b@tcp(h:3306)/db",
		"u:p?w@tcp(h)/db?readTimeout=1s&timeout=5s&writeTimeout=2s":                 "u:p?w@tcp(h)/db?timeout=5s&writeTimeout=2s",
		"postgres://h/db?sslcertmode=allow&sslcrl=&requirepeer=&connect_timeout=-1": "postgres://h/db",
		"jdbc:mysql://h/db?permitMysqlScheme&user=u":                                "u@tcp(h:3306)/db",
		"postgres://h/db?sslmode=disable&sslrootcert=/no/ca.pem&sslcrl=/no/crl.pem": "postgres://h/db?sslmode=disable",
		"sqlite+aiosqlite:app.db": "file:app.db",
	})
}

func TestOtherParametersReachTheServer(t *testing.T) {
	assertTranslations(t, map[string]string{
		"postgres://h/db?pool_max_conns=9&options=endpoint%3Dx&dbnam=typo": "postgres://h/db?options=endpoint%3Dx&dbnam=typo",
		"mysql://u@h/db?pool=5&sql_mode=%27ANSI%27":                        "u@tcp(h:3306)/db?sql_mode=%27ANSI%27",
	})
}

func TestTheStrongestRequestForTLSCounts(t *testing.T) {
	assertTranslations(t, map[string]string{
		"postgres://h/db?ssl=true":                                "postgres://h/db?sslmode=require",
		"postgres://h/db?ssl=true&sslmode=disable":                "postgres://h/db?sslmode=require",
		"postgres://h/db?sslmode=verify-full&ssl=true":            "postgres://h/db?sslmode=verify-full",
		"postgres://h/db?sslmode=require&sslmode=disable":         "postgres://h/db?sslmode=disable",
		"postgres://h/db?sslMode=no-verify":                       "postgres://h/db?sslmode=require",
		"jdbc:postgresql://h/db?channelBinding=prefer":            "postgresql://h/db?channel_binding=prefer",
		"postgres://h/db?sslaccept=strict":                        "postgres://h/db?sslmode=verify-full",
		"requiressl=1 host=h password=":                           "host=h password='' sslmode='require'",
		"mysql://u@h/db?useSSL=false":                             "u@tcp(h:3306)/db?tls=false",
		"mysql://u@h/db?useSSL=true":                              "u@tcp(h:3306)/db?tls=skip-verify",
		"mysql://u@h/db?verifyServerCertificate=true&useSSL=true": "u@tcp(h:3306)/db?tls=true",
		"mysql://u@h/db?sslMode=VERIFY_IDENTITY&tls=false":        "u@tcp(h:3306)/db?tls=true",
		`mysql://u@h/db?ssl={"rejectUnauthorized":true}`:          "u@tcp(h:3306)/db?tls=true",
		"u@tcp(h)/db?tls=preferred":                               "u@tcp(h)/db?tls=preferred",
	})
}

func TestRefusalsNameTheCause(t *testing.T) {
	for in, cause := range map[string]string{
		`"postgres://u:hunter2@h/db"`:                      "quotes",
		`'mysql://u:hunter2@h/db'` + "\r":                  "quotes",
		`"host=h password=hunter2"`:                        "quotes",
		`postgres://u:hunter2@h/db"`:                       "quotes",
		"DATABASE_URL=postgres://u:hunter2@h/db":           "variable's name",
		"${DATABASE_URL}":                                  "expanded",
		"Host=h;Username=u;Password=hunter2":               ".NET",
		"postgres+ssl://u:hunter2@h/db":                    "sslmode",
		"hunter2":                                          "no known form",
		"postgres://u:hunter2@h/db?sslmod=require":         "sslmod,",
		"postgres://u:hunter2@h/db?sslmode":                "name=value",
		"postgres://u:hunter2@h/db?sslcrl=/etc/crl.pem":    "sslcrl",
		"postgres://u:hunter2@h/db?gssencmode=require":     "gssencmode",
		"postgres://u:hunter2@h/db?sslidentity=client.p12": "sslidentity",
		"postgres://u:hunter2@h/db?sslrootcert=/absent":    "CA file",
		"host=h ssl_min_protocol_version=hunter2":          "TLSv1.2",
		"mysql://u:hunter2@h/db?ssl=Amazon%20RDS":          "value for ssl;",
		"mysql://u:hunter2@h/db?ssl-cipher=AES256-SHA":     "ssl-cipher",
		"mysql://u:hunter2@h/db?ssl-ca=/absent":            "CA file",
		"u:hunter2@tcp(h)/db?ssl-cert=/absent":             "sslkey",
		"u:hunter2@tcp(h)/db?tls=custom":                   "value for tls;",
	} {
		t.Setenv("PGHOST", "")
		_, err := dsn.Parse(in)
		require.ErrorContains(t, err, cause, in)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}
