package dsn

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/txlock/txlock/internal/lock"
)

func postgresURL(url string) (Source, error) {
	if err := checkURL(url); err != nil {
		return Source{}, err
	}
	base, query, _ := strings.Cut(url, "?")
	given, err := readQuery(query)
	if err != nil {
		return Source{}, err
	}
	list, err := postgresParameters(given)
	if err != nil {
		return Source{}, err
	}
	return postgresSource(base + writeQuery(list))
}

func postgresKeywords(s string) (Source, error) {
	given, err := readKeywords(s)
	if err != nil {
		return Source{}, err
	}
	list, err := postgresParameters(given)
	if err != nil {
		return Source{}, err
	}
	return postgresSource(writeKeywords(list))
}

func postgresParameters(given []parameter) ([]parameter, error) {
	params, err := translate(lock.Postgres, given)
	if params.tls == tlsDisable { // libpq then reads none of the files.
		for _, name := range []string{"sslrootcert", "sslcert", "sslkey", "sslcrl", "sslcrldir"} {
			params.take(name)
		}
	}
	if params.tls != tlsUnstated {
		params.list = append(params.list, parameter{name: "sslmode", value: tlsNames[params.tls].postgres})
	}
	return params.list, err
}

func postgresSource(s string) (Source, error) {
	if _, err := postgresConfig(s); err != nil {
		return Source{}, err
	}
	return Source{Driver: "pgx", DSN: s, Dialect: lock.Postgres}, nil
}

// postgresConfig reads a translated address, the PG variables and the service
// file, and supplies what libpq does with them and pgx does not.
func postgresConfig(address string) (*pgx.ConnConfig, error) {
	var err error
	if strings.HasPrefix(address, "postgres://") || strings.HasPrefix(address, "postgresql://") {
		if address, err = urlAsKeywords(address); err != nil {
			return nil, err
		}
	}
	variables, err := variablesAsKeywords()
	if err != nil {
		return nil, err
	}
	address = variables + " " + address
	config, err := parseWithPgx(address)
	if err != nil {
		return nil, err
	}

	// What pgx does not know is in RuntimeParams, wherever it was written.
	hostaddr := config.RuntimeParams["hostaddr"]
	var overrides []parameter
	if hostaddr != "" && (strings.Contains(hostaddr, ",") || strings.HasPrefix(config.Host, "/")) {
		overrides, hostaddr = append(overrides, parameter{name: "host", value: hostaddr}), ""
	}
	switch config.RuntimeParams["channel_binding"] {
	case "", "disable", "prefer":
	case "require":
		// Channel binding proves that nobody stands between us and the server.
		// An old pgx lacks it, and then the certificate has to prove that.
		overrides = append(overrides, parameter{name: "sslmode", value: "verify-full"})
	default:
		return nil, errors.New("the PostgreSQL address has an unusable channel_binding; write require, prefer or disable")
	}
	if overrides != nil {
		if config, err = parseWithPgx(address + " " + writeKeywords(overrides)); err != nil {
			return nil, err
		}
	}
	if hostaddr != "" {
		config.LookupFunc = func(context.Context, string) ([]string, error) { return []string{hostaddr}, nil }
	}
	if err := cmp.Or(limitTLS(config), requireAuth(config)); err != nil {
		return nil, err
	}
	if err := checkPrintable(config.RuntimeParams, config.User, config.Host, config.Database); err != nil {
		return nil, err
	}
	return config, dropClientParameters(config.RuntimeParams)
}

// blamedSetting finds a setting's name in the reason that ends a pgx error,
// after the quoted address. The error itself may show a malformed password.
var blamedSetting = regexp.MustCompile("(?s)^.*`: [^`]*?\\b(port|sslmode|sslcertmode|sslcert|sslkey|CA file|connect_timeout|" +
	"target_session_attrs|service|channel_binding|require_auth|default_query_exec_mode)\\b[^`]*$")

func parseWithPgx(keywords string) (*pgx.ConnConfig, error) {
	config, err := pgx.ParseConfig(strings.TrimSpace(keywords))
	if err == nil {
		return config, nil
	}
	if match := blamedSetting.FindStringSubmatch(err.Error()); match != nil {
		return nil, fmt.Errorf("the PostgreSQL address, or a PG environment variable, has an unusable %s", match[1])
	}
	return nil, errors.New("the PostgreSQL address, or a PG environment variable, has a value that pgx does not accept")
}

// unreadVariables are libpq's parameters whose variables pgx may not read.
var unreadVariables = strings.Fields(`hostaddr requiressl gssencmode sslcrl sslcrldir sslcertmode requirepeer require_auth
	channel_binding ssl_min_protocol_version ssl_max_protocol_version`)

func variablesAsKeywords() (string, error) {
	var given []parameter
	for _, name := range unreadVariables {
		value := os.Getenv("PG" + strings.ToUpper(fold(name)))
		if value != "" && (name != "requiressl" || os.Getenv("PGSSLMODE") == "") {
			given = append(given, parameter{name: name, value: value})
		}
	}
	list, err := postgresParameters(given)
	return writeKeywords(list), err
}

var tlsVersions = map[string]uint16{
	"": 0, "tlsv1": tls.VersionTLS10, "tlsv1.1": tls.VersionTLS11, "tlsv1.2": tls.VersionTLS12, "tlsv1.3": tls.VersionTLS13,
}

// limitTLS applies the limits on the version, and sslcertmode=disable.
func limitTLS(config *pgx.ConnConfig) error {
	least, leastKnown := tlsVersions[fold(config.RuntimeParams["ssl_min_protocol_version"])]
	most, mostKnown := tlsVersions[fold(config.RuntimeParams["ssl_max_protocol_version"])]
	if !leastKnown || !mostKnown {
		return errors.New("the PostgreSQL address has an unusable ssl_min_protocol_version or ssl_max_protocol_version; write TLSv1.2 or TLSv1.3")
	}
	noCertificate := fold(config.RuntimeParams["sslcertmode"]) == "disable"
	if noCertificate {
		delete(config.RuntimeParams, "sslcertmode")
	}
	limit := func(c *tls.Config) {
		if c == nil {
			return
		}
		if c.MinVersion, c.MaxVersion = least, most; noCertificate {
			c.Certificates = nil
		}
	}
	limit(config.TLSConfig)
	for _, fallback := range config.Fallbacks {
		limit(fallback.TLSConfig)
	}
	return nil
}

// dropClientParameters leaves in sent only what is meant for the server. It
// applies the table once more, for the parameters of a service file.
func dropClientParameters(sent map[string]string) error {
	for _, honoured := range []string{"hostaddr", "channel_binding", "require_auth", "ssl_min_protocol_version", "ssl_max_protocol_version"} {
		delete(sent, honoured)
	}
	for name, value := range sent {
		params, err := translate(lock.Postgres, []parameter{{name: name, value: value}})
		if err == nil && len(params.list) == 0 && params.tls == tlsUnstated {
			delete(sent, name)
		}
	}
	return checkSent(sent)
}
