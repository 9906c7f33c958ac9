// Package dsn reads the database addresses that people put in DATABASE_URL.
//
// Those are written for many clients. The package splits off an address's
// parameters, translates them by one table, and leaves their meaning to the
// parsers of pgx and go-sql-driver.
package dsn

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/txlock/txlock/internal/lock"
)

// A Source is what sql.Open needs. The caller imports the driver.
type Source struct {
	Driver string // "pgx", "mysql" or "sqlite"
	DSN    string // may hold a password
	// Dialect is what the address says. MySQL stands for the family: the
	// server behind such an address may well be MariaDB.
	Dialect lock.Dialect
}

const forms = "write postgres://user:password@host:5432/db, mysql://user:password@host:3306/db or sqlite:path"

// schemes has the URL schemes of the common frameworks.
var schemes = map[string]lock.Dialect{
	"postgres": lock.Postgres, "postgresql": lock.Postgres, "pgsql": lock.Postgres, "psql": lock.Postgres,
	"pg": lock.Postgres, "pgx": lock.Postgres, "pgx5": lock.Postgres, "postgis": lock.Postgres,
	"mysql": lock.MySQL, "mysql2": lock.MySQL, "trilogy": lock.MySQL, "mysqlgis": lock.MySQL, "mysql-connector": lock.MySQL,
	"mariadb": lock.MariaDB,
	"sqlite":  lock.SQLite, "sqlite3": lock.SQLite, "file": lock.SQLite,
}

var (
	// A scheme may name a client as well: jdbc:postgresql, postgresql+asyncpg.
	schemeForm  = regexp.MustCompile(`(?is)^(?:(?:jdbc|r2dbc):)?([\w-]+)(\+[\w+]+)?:(.*)$`)
	keywordForm = regexp.MustCompile(`^[a-z_]+\s*=`)
	driverForm  = regexp.MustCompile(`(^|@)((tcp[46]?|unix)(\([^()]*\))?)?/[^/]*(\?.*)?$`)
	networkForm = regexp.MustCompile(`(^|@)(tcp[46]?|unix)\([^()]*\)/`)
	nameForm    = regexp.MustCompile(`^[\w-]+$`)
	quoted      = regexp.MustCompile(`^["'“‘]|://.*"$`)
)

// mistakes are the forms that Parse refuses by name.
var mistakes = []struct {
	form  *regexp.Regexp
	cause string
}{
	{regexp.MustCompile(`^$`), "is empty; " + forms},
	{quoted, quotesCause},
	{regexp.MustCompile(`^(export\s+)?[A-Z_]+=["']?[\w:+]+://`), "starts with a variable's name; give only what follows the ="},
	{regexp.MustCompile(`^\$[\w{(]`), "is a variable that nothing has expanded; give its value"},
	{regexp.MustCompile(`^[A-Z][A-Za-z ]*=[^;]*;`), "is a .NET connection string; " + forms},
	{regexp.MustCompile(`(?i)^[\w:+]*\+(ssl|tls|srv)[\w+]*://`), "has +ssl, +tls or +srv in its scheme; name the host, and ask for TLS with sslmode"},
}

const quotesCause = "has quotes around it, as docker's --env-file leaves them; remove the quotes"

// Parse accepts URLs with a scheme from schemes in any letter case, libpq's
// key=value form, and go-sql-driver's user:password@tcp(host)/db. Where the PG
// variables name a server, it also accepts a database's name. Surrounding white
// space is ignored. No error quotes any part of s but a parameter's name.
func Parse(s string) (Source, error) {
	s = strings.TrimSpace(s)
	for _, mistake := range mistakes {
		if mistake.form.MatchString(s) {
			return Source{}, errors.New("the database address " + mistake.cause)
		}
	}
	var scheme, rest string
	if match := schemeForm.FindStringSubmatch(s); match != nil {
		scheme, rest = strings.ToLower(match[1]), match[3]
	}
	dialect, isURL := schemes[scheme], strings.HasPrefix(rest, "//")
	switch {
	case isURL && scheme == "postgresql":
		return postgresURL("postgresql:" + rest)
	case isURL && dialect == lock.Postgres:
		return postgresURL("postgres:" + rest)
	case isURL && dialect.Family() == lock.MySQL:
		return mysqlURL(rest, dialect)
	case !isURL && networkForm.MatchString(s):
		return mysqlDriverForm(s, lock.MySQL)
	case dialect == lock.SQLite:
		return sqliteURL(rest)
	case keywordForm.MatchString(s):
		return postgresKeywords(s)
	case !isURL && strings.Contains(s, "@") && driverForm.MatchString(s):
		return mysqlDriverForm(s, lock.MySQL)
	case nameForm.MatchString(s) && InVariables():
		return postgresKeywords("dbname=" + s)
	}
	return Source{}, errors.New("the database address is in no known form; " + forms)
}

var addressVariables = []string{"PGHOST", "PGHOSTADDR", "PGPORT", "PGDATABASE", "PGUSER", "PGSERVICE"}

// InVariables reports whether libpq's variables, such as PGHOST, hold an address.
func InVariables() bool {
	return slices.ContainsFunc(addressVariables, func(name string) bool { return os.Getenv(name) != "" })
}

// FromVariables returns the PostgreSQL database that psql without arguments
// would connect to.
func FromVariables() (Source, error) {
	for _, name := range addressVariables {
		if quoted.MatchString(os.Getenv(name)) {
			return Source{}, fmt.Errorf("%s %s", name, quotesCause)
		}
	}
	return postgresSource("")
}

var errUnescaped = errors.New("the database URL is malformed; check the host and port, and percent-encode any / ? # @ % or space in the password")

// splitsPassword reports whether a URL's authority ends before its @. Part of
// the password would then pass for the database's name, and be printed as one.
func splitsPassword(url string) bool {
	_, rest, _ := strings.Cut(url, "//")
	end := strings.IndexAny(rest, "/?#")
	if end < 0 {
		return false
	}
	// Only a parameter's value may hold an @, as in ?user=name@server.
	path, query, _ := strings.Cut(rest[end:], "?")
	beforeValues, _, _ := strings.Cut(query, "=")
	return strings.Contains(path+beforeValues, "@")
}

var (
	encodedColon    = regexp.MustCompile(`(?i)^[a-z:]*//[^:/@]*%3A[^:/@]*(@|%40)`)
	passwordSetting = regexp.MustCompile(`(?i)(^|[^\w.])((ssl)?password|passwd|pwd)\s*=`)
)

// checkURL refuses a URL whose password would pass for a name.
func checkURL(url string) error {
	switch {
	case splitsPassword(url):
		return errUnescaped
	case encodedColon.MatchString(url):
		return errors.New("the database URL has %3A in its user name and no password; write a plain : between the two, also if the password is empty")
	}
	return nil
}

// checkPrintable refuses a password in the parts that errors of drivers and servers quote.
func checkPrintable(params map[string]string, names ...string) error {
	for key, value := range params {
		names = append(names, key+"="+value)
	}
	if slices.ContainsFunc(names, passwordSetting.MatchString) {
		return errors.New("the database address has its password inside another setting; " +
			"look for an empty value before it, or write user:password@host in a URL")
	}
	return nil
}

func sqliteURL(rest string) (Source, error) {
	rest = strings.TrimPrefix(rest, "//")
	if rest == "" || rest[0] == '?' {
		return Source{}, errors.New("the SQLite address names no file; write sqlite:path")
	}
	if strings.HasPrefix(rest, "//") { // in a file: URI this would start a host's name
		rest = "/" + strings.TrimLeft(rest, "/")
	}
	return Source{Driver: "sqlite", DSN: "file:" + rest, Dialect: lock.SQLite}, nil
}
