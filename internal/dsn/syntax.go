package dsn

import (
	"cmp"
	"errors"
	"net/url"
	"regexp"
	"strings"
)

// readQuery splits a URL's query. As in libpq, + is not a space.
func readQuery(query string) ([]parameter, error) {
	var list []parameter
	for typed := range strings.SplitSeq(query, "&") {
		if typed == "" {
			continue
		}
		name, value, ok := strings.Cut(typed, "=")
		name, nameErr := url.PathUnescape(name)
		value, valueErr := url.PathUnescape(value)
		// MariaDB's JDBC driver documents this one without a value.
		if !ok && fold(name) != "permitmysqlscheme" || nameErr != nil || valueErr != nil {
			return nil, errors.New("the database URL has a malformed parameter; write name=value, and percent-encode any % or & in the value")
		}
		list = append(list, parameter{name, value, typed})
	}
	return list, nil
}

// writeQuery returns list as a query with its ?, or nothing.
func writeQuery(list []parameter) string {
	var b strings.Builder
	separator := "?"
	for _, p := range list {
		b.WriteString(separator + cmp.Or(p.typed, p.name+"="+strings.ReplaceAll(url.QueryEscape(p.value), "+", "%20")))
		separator = "&"
	}
	return b.String()
}

var (
	keywordPair = regexp.MustCompile(`(?s)^([^=\s]+)\s*=\s*(?:'((?:\\.|[^'\\])*)'|((?:\\.|[^\s'\\])(?:\\.|[^\s\\])*)|$)`)
	escapedChar = regexp.MustCompile(`(?s)\\(.)`)
	keywordText = strings.NewReplacer(`\`, `\\`, `'`, `\'`)
)

// readKeywords splits libpq's key=value form.
func readKeywords(s string) ([]parameter, error) {
	var list []parameter
	for s != "" {
		match := keywordPair.FindStringSubmatch(s)
		if match == nil {
			return nil, errors.New("the PostgreSQL address is malformed; write key=value pairs, with single quotes around a value that has spaces")
		}
		p := parameter{match[1], escapedChar.ReplaceAllString(match[2]+match[3], "$1"), match[0]}
		if strings.HasSuffix(strings.TrimSpace(p.typed), "=") && p.value == "" {
			p.typed = "" // It would take a parameter written after it for its value.
		}
		list, s = append(list, p), strings.TrimSpace(s[len(match[0]):])
	}
	return list, nil
}

func writeKeywords(list []parameter) string {
	pairs := make([]string, len(list))
	for i, p := range list {
		pairs[i] = cmp.Or(p.typed, p.name+"='"+keywordText.Replace(p.value)+"'")
	}
	return strings.Join(pairs, " ")
}

var (
	libpqURL  = regexp.MustCompile(`(?s)^\w+://(?:([^:@/?]*)(?::([^@/?]*))?@)?([^@/?]*)(?:/([^?]*))?(?:\?(.*))?$`)
	libpqHost = regexp.MustCompile(`^(?:\[([^\]]+)\]|([^:]*))(?::(\d*))?$`)
	keyword   = regexp.MustCompile(`^[^=\s]+$`)
)

// urlAsKeywords returns a PostgreSQL URL in the key=value form. The oldest pgx
// that we support reads URLs with net/url, which refuses some that psql takes:
// a socket's path as the host, and ^ or [ in the password.
func urlAsKeywords(s string) (string, error) {
	parts := libpqURL.FindStringSubmatch(s)
	if parts == nil {
		return "", errUnescaped
	}
	var hosts, ports []string
	for address := range strings.SplitSeq(parts[3], ",") {
		match := libpqHost.FindStringSubmatch(address)
		if match == nil {
			return "", errUnescaped
		}
		if strings.Contains(parts[3], ",") {
			match[3] = cmp.Or(match[3], "5432")
		}
		hosts, ports = append(hosts, match[1]+match[2]), append(ports, match[3])
	}
	var list []parameter
	for _, p := range []parameter{
		{name: "user", value: parts[1]},
		{name: "password", value: parts[2]},
		{name: "host", value: strings.Join(hosts, ",")},
		{name: "port", value: strings.Join(ports, ",")},
		{name: "dbname", value: parts[4]},
	} {
		value, err := url.PathUnescape(p.value)
		if err != nil {
			return "", errUnescaped
		}
		if value != "" {
			list = append(list, parameter{name: p.name, value: value})
		}
	}
	query, err := readQuery(parts[5])
	if err != nil {
		return "", err
	}
	for _, p := range query {
		if !keyword.MatchString(p.name) {
			return "", errUnescaped
		}
		list = append(list, parameter{name: p.name, value: p.value})
	}
	return writeKeywords(list), nil
}
