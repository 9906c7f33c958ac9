package dsn

import (
	"cmp"
	"crypto/rand"
	"errors"
	"net"
	"net/url"
	"strings"

	"github.com/go-sql-driver/mysql"

	"github.com/txlock/txlock/internal/lock"
)

// mysqlURL takes a URL from its // on.
func mysqlURL(rest string, dialect lock.Dialect) (Source, error) {
	if bare := rest[len("//"):]; networkForm.MatchString(bare) { // as migration tools write it
		return mysqlDriverForm(bare, dialect)
	}
	u, err := url.Parse("mysql:" + rest)
	if err != nil {
		return Source{}, errUnescaped
	}
	if err := checkURL(rest); err != nil {
		return Source{}, err
	}
	params, err := mysqlParameters(u.RawQuery)
	if err != nil {
		return Source{}, err
	}
	config := mysql.NewConfig()
	config.User = u.User.Username()
	config.Passwd, _ = u.User.Password()
	if u.User == nil { // as JDBC writes it
		config.User, config.Passwd = params.take("user"), params.take("password")
	}
	config.Net, config.Addr = "tcp", net.JoinHostPort(cmp.Or(u.Hostname(), "localhost"), cmp.Or(u.Port(), "3306"))
	if socket := params.take("socket"); socket != "" {
		config.Net, config.Addr = "unix", socket
	}
	config.DBName = strings.TrimPrefix(u.Path, "/")
	return mysqlSource(config.FormatDSN(), params, dialect)
}

// mysqlDriverForm takes user:password@tcp(host)/db.
func mysqlDriverForm(s string, dialect lock.Dialect) (Source, error) {
	// The password may hold a ? of its own.
	start := strings.LastIndex(s, "/")
	if network := networkForm.FindStringIndex(s); network != nil {
		start = network[1]
	}
	database, query, _ := strings.Cut(s[start:], "?")
	params, err := mysqlParameters(query)
	if err != nil {
		return Source{}, err
	}
	return mysqlSource(s[:start]+database, params, dialect)
}

func mysqlParameters(query string) (parameters, error) {
	// The driver splits at the last slash, which may be in loc=Europe/Paris.
	given, err := readQuery(strings.ReplaceAll(query, "/", "%2F"))
	if err != nil {
		return parameters{}, err
	}
	return translate(lock.MySQL, given)
}

// mysqlSource joins an address in the driver's form, up to its ?, with params.
func mysqlSource(base string, params parameters, dialect lock.Dialect) (Source, error) {
	tlsName, err := mysqlTLS(&params)
	if err != nil {
		return Source{}, err
	}
	if tlsName != "" {
		params.list = append(params.list, parameter{name: "tls", value: tlsName})
	}
	s := base + writeQuery(params.list)
	config, err := mysql.ParseDSN(s)
	if err != nil {
		return Source{}, errors.New("the MySQL address has a malformed part, or a parameter with a value that go-sql-driver/mysql does not accept")
	}
	if err := cmp.Or(checkPrintable(config.Params, config.User, config.Addr, config.DBName), checkSent(config.Params)); err != nil {
		return Source{}, err
	}
	return Source{Driver: "mysql", DSN: s, Dialect: dialect}, nil
}

// mysqlTLS takes the TLS files out of params, and returns the value for the
// driver's tls parameter.
func mysqlTLS(params *parameters) (string, error) {
	ca, cert, key := params.take("sslrootcert"), params.take("sslcert"), params.take("sslkey")
	if ca+cert+key == "" || params.tls == tlsDisable {
		return tlsNames[params.tls].mysql, nil
	}
	config, err := tlsFromFiles(params.tls, ca, cert, key)
	if err != nil {
		return "", err
	}
	name := "txlock-" + rand.Text()
	return name, mysql.RegisterTLSConfig(name, config)
}
