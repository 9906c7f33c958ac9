// Package dsn reads the database addresses that people put in DATABASE_URL.
package dsn

import (
	"errors"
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

var (
	keywordForm = regexp.MustCompile(`^[a-z_]+\s*=`)
	driverForm  = regexp.MustCompile(`(^|@)((tcp[46]?|unix)(\([^()]*\))?)?/[^/]*(\?.*)?$`)
	networkForm = regexp.MustCompile(`(^|@)(tcp[46]?|unix)\([^()]*\)/`)
)

// Parse accepts postgres://, postgresql://, mysql://, mariadb://, sqlite:,
// sqlite3: and file: URLs in any letter case, libpq's key=value form, and
// go-sql-driver's user:password@tcp(host)/db. Surrounding white space is
// ignored. No error quotes any part of s.
func Parse(s string) (Source, error) {
	s = strings.TrimSpace(s)
	scheme, rest, _ := strings.Cut(s, ":")
	scheme = strings.ToLower(scheme)
	isURL := strings.HasPrefix(rest, "//")
	switch {
	case s == "":
		return Source{}, errors.New("the database address is empty; " + forms)
	case isURL && (scheme == "postgres" || scheme == "postgresql"):
		return postgresURL(scheme + ":" + rest)
	case isURL && scheme == "mysql":
		return mysqlURL(rest, lock.MySQL)
	case isURL && scheme == "mariadb":
		return mysqlURL(rest, lock.MariaDB)
	case !isURL && networkForm.MatchString(s):
		return mysqlSource(s, lock.MySQL)
	case scheme == "sqlite" || scheme == "sqlite3" || scheme == "file":
		return sqliteURL(rest)
	case keywordForm.MatchString(s):
		return postgresSource(s)
	case !isURL && strings.Contains(s, "@") && driverForm.MatchString(s):
		return mysqlSource(s, lock.MySQL)
	}
	return Source{}, errors.New("the database address is in no known form; " + forms)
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
