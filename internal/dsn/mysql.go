package dsn

import (
	"cmp"
	"errors"
	"net"
	"net/url"
	"strings"

	"github.com/go-sql-driver/mysql"

	"github.com/txlock/txlock/internal/lock"
)

// tlsModes translates the ssl-mode of MySQL's own URLs, which the driver would
// send to the server as a variable.
var tlsModes = map[string]string{
	"disabled":        "false",
	"preferred":       "preferred",
	"required":        "skip-verify",
	"verify_ca":       "true",
	"verify_identity": "true",
}

// mysqlURL takes a URL from its // on.
func mysqlURL(rest string, dialect lock.Dialect) (Source, error) {
	if bare := rest[len("//"):]; networkForm.MatchString(bare) { // as migration tools write it
		return mysqlSource(bare, dialect)
	}
	u, err := url.Parse("mysql:" + rest)
	if err != nil {
		return Source{}, errUnescaped
	}
	if err := checkURL(rest); err != nil {
		return Source{}, err
	}
	// The driver splits at the last slash, which may be in loc=Europe/Paris.
	config, err := mysql.ParseDSN("/?" + strings.ReplaceAll(u.RawQuery, "/", "%2F"))
	if err != nil {
		return Source{}, errMySQLForm
	}
	config.User = u.User.Username()
	config.Passwd, _ = u.User.Password()
	config.Addr = net.JoinHostPort(cmp.Or(u.Hostname(), "localhost"), cmp.Or(u.Port(), "3306"))
	config.DBName = strings.TrimPrefix(u.Path, "/")
	if mode, ok := config.Params["ssl-mode"]; ok {
		if config.TLSConfig, ok = tlsModes[strings.ToLower(mode)]; !ok {
			return Source{}, errors.New("the MySQL address has an unknown ssl-mode; write DISABLED, PREFERRED, REQUIRED, VERIFY_CA or VERIFY_IDENTITY")
		}
		delete(config.Params, "ssl-mode")
	}
	return mysqlSource(config.FormatDSN(), dialect)
}

var errMySQLForm = errors.New("the MySQL address has a malformed part, or a parameter with a value that go-sql-driver/mysql does not accept")

func mysqlSource(s string, dialect lock.Dialect) (Source, error) {
	config, err := mysql.ParseDSN(s)
	if err != nil {
		return Source{}, errMySQLForm
	}
	if err := checkPrintable(config.Params, config.User, config.Addr, config.DBName); err != nil {
		return Source{}, err
	}
	return Source{Driver: "mysql", DSN: s, Dialect: dialect}, nil
}
