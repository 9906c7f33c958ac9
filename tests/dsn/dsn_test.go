package dsn_test

import (
	"database/sql"
	"strings"
	"testing"
	_ "time/tzdata"

	"github.com/stretchr/testify/require"

	"github.com/txlock/txlock/internal/dsn"
	"github.com/txlock/txlock/internal/lock"
	"github.com/txlock/txlock/tests/testdb"
)

func TestParseAcceptsTheUsualForms(t *testing.T) {
	drivers := map[lock.Dialect]string{lock.Postgres: "pgx", lock.MySQL: "mysql", lock.MariaDB: "mysql", lock.SQLite: "sqlite"}
	for _, c := range []struct {
		in      string
		dialect lock.Dialect
		want    string // empty if the same as in
	}{
		{"postgres://u:p@h:5/db?sslmode=disable", lock.Postgres, ""},
		{" PostgreSQL://u:p%2F@h/Db\r\n", lock.Postgres, "postgresql://u:p%2F@h/Db"},
		{"postgres://a:1,b:2/db?user=me@a", lock.Postgres, ""},
		{"postgres:///db?host=/run/postgresql", lock.Postgres, ""},
		{"host=h user=u password='a:b @/c' dbname=db", lock.Postgres, ""},
		{"postgres://IAM%3Ame:@h/db", lock.Postgres, ""},
		{"postgres://%2Fcloudsql%2Fa%3Ab/db", lock.Postgres, ""},
		{"postgres://u@h/db?password=a%3Ab@c", lock.Postgres, ""},
		{"user='' password='password=' options='-c app.password=x'", lock.Postgres, ""},
		{"dbname = db", lock.Postgres, ""},
		{"MySQL://u:p%40%2F@h:7/db?parseTime=true\r", lock.MySQL, "u:p@/@tcp(h:7)/db?parseTime=true"},
		{"mariadb://u@h/db", lock.MariaDB, "u@tcp(h:3306)/db"},
		{"mysql://u:p@h/db?loc=Europe/Paris", lock.MySQL, "u:p@tcp(h:3306)/db?loc=Europe%2FParis"},
		{"mysql://u:p@[::1]:7/db", lock.MySQL, "u:p@tcp([::1]:7)/db"},
		{"mysql://u:p@h/db?ssl-mode=REQUIRED", lock.MySQL, "u:p@tcp(h:3306)/db?tls=skip-verify"},
		{"mysql://u:p@tcp(h:7)/db", lock.MySQL, "u:p@tcp(h:7)/db"},
		{"u:p/=w@tcp(h:7)/db", lock.MySQL, ""},
		{"mysql:p@unix(/run/mysqld.sock)/db", lock.MySQL, ""},
		{"file:p@tcp(h)/db", lock.MySQL, ""},
		{"u:p@/db", lock.MySQL, ""},
		{"sqlite:app.db", lock.SQLite, "file:app.db"},
		{"SQLite3://app.db", lock.SQLite, "file:app.db"},
		{"sqlite:///var/app.db", lock.SQLite, "file:/var/app.db"},
		{"sqlite:////var/app.db", lock.SQLite, "file:/var/app.db"},
		{"FILE:app.db?mode=ro", lock.SQLite, "file:app.db?mode=ro"},
	} {
		if c.want == "" {
			c.want = c.in
		}
		got, err := dsn.Parse(c.in)
		require.NoError(t, err, c.in)
		require.Equal(t, dsn.Source{Driver: drivers[c.dialect], DSN: c.want, Dialect: c.dialect}, got)
	}
}

func TestErrorsNameTheCauseAndNeverThePassword(t *testing.T) {
	for in, cause := range map[string]string{
		" \r\n":                                       "empty",
		"redis://u:hunter2@h/0":                       "no known form",
		"u:hunter2@h/db":                              "no known form",
		"sqlite:":                                     "names no file",
		"postgres://u:hunter2%zz@h/db":                "percent-encode",
		"postgres://u:12/hunter2@h/db":                "percent-encode",
		"postgres://u:12#hunter2@h/db":                "percent-encode",
		"postgres://u:hunter2@h/db?sslmode=sometimes": "sslmode",
		"host=h user= password=hunter2":               "empty value",
		"dbname= password=hunter2":                    "empty value",
		"host= password=hunter2":                      "empty value",
		"options= password=hunter2":                   "empty value",
		"host=h;Password=hunter2":                     "inside another setting",
		"postgres://u@h:5432/db&password=hunter2":     "inside another setting",
		"postgres://u%3Ahunter2@h:5432/db":            "plain :",
		"postgres://u%3ahunter2%40h/db":               "plain :",
		"postgres://h:5432/hunter2==@h:5432/db":       "percent-encode",
		"postgres://u:p@hunter2@h/db":                 "percent-encode",
		"mysql://u@h/db&password=hunter2":             "inside another setting",
		"mysql://u@h/db?password=hunter2":             "inside another setting",
		"mysql://u%3Ahunter2@h/db":                    "plain :",
		"mysql://h:3306/hunter2==@h/db":               "percent-encode",
		"host=h password=hunter2 port=x":              "port",
		"host=h password=my hunter2":                  "single quotes",
		"mysql://u:hunter2/x@h/db":                    "percent-encode",
		"mysql://u:12?hunter2@h/db":                   "percent-encode",
		"mysql://u:hunter2@h/db?ssl-mode=x":           "ssl-mode",
		"u:hunter2@tcp(h)/db?parseTime=hunter2":       "parameter",
	} {
		_, err := dsn.Parse(in)
		require.ErrorContains(t, err, cause, in)
		require.NotContains(t, err.Error(), "hunter2")
	}
}

func TestParsedURLsConnect(t *testing.T) {
	testdb.Each(t, testdb.All, func(t *testing.T, d *testdb.Database) {
		_, err := d.Witness(t).Exec("CREATE TABLE here (id int)")
		require.NoError(t, err)

		scheme, rest, _ := strings.Cut(d.URL, ":")
		source, err := dsn.Parse(strings.ToUpper(scheme) + ":" + rest + "\r\n")
		require.NoError(t, err)
		require.Equal(t, d.Dialect.Family(), source.Dialect)
		db, err := sql.Open(source.Driver, source.DSN)
		require.NoError(t, err)
		defer db.Close()
		_, err = db.Exec("DELETE FROM here")
		require.NoError(t, err)
	})
}
