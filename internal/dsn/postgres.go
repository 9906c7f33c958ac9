package dsn

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/txlock/txlock/internal/lock"
)

// blamedSetting finds a setting's name in the reason that ends a pgx error,
// after the quoted address. The error itself may show a malformed password.
var blamedSetting = regexp.MustCompile("(?s)^.*`: [^`]*?\\b(port|sslmode|sslcert|sslkey|CA file|connect_timeout|target_session_attrs|service|default_query_exec_mode)\\b[^`]*$")

func postgresURL(url string) (Source, error) {
	if err := checkURL(url); err != nil {
		return Source{}, err
	}
	return postgresSource(url)
}

func postgresSource(s string) (Source, error) {
	config, err := pgx.ParseConfig(s)
	if err == nil {
		if err := checkPrintable(config.RuntimeParams, config.User, config.Host, config.Database); err != nil {
			return Source{}, err
		}
		// pgx ends the password at its first @. Only a socket's path may hold one.
		if strings.Contains(config.Host, "@") && !strings.HasPrefix(config.Host, "/") {
			return Source{}, errUnescaped
		}
		return Source{Driver: "pgx", DSN: s, Dialect: lock.Postgres}, nil
	}
	if match := blamedSetting.FindStringSubmatch(err.Error()); match != nil {
		return Source{}, fmt.Errorf("the PostgreSQL address, or a PG environment variable, has an unusable %s", match[1])
	}
	if keywordForm.MatchString(s) {
		return Source{}, errors.New("the PostgreSQL address is malformed; write key=value pairs, with single quotes around a value that has spaces")
	}
	return Source{}, errUnescaped
}
