package dsn

import (
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/txlock/txlock/internal/lock"
)

const (
	postgresOnly = lock.Postgres
	mysqlOnly    = lock.MySQL
	everyEngine  = lock.Dialect(0)
)

// table lists the parameters that other clients read for themselves, and that
// our drivers would send to the server. A name is written in lower case without
// - and _, and may end in *. The first row that matches applies.
//
// A parameter that is not listed goes to the driver as it is. Dropping it would
// let a misspelt dbname or port take the lock in another database.
var table = []struct {
	engine lock.Dialect
	names  string
	rule   rule
}{
	// TLS.
	{everyEngine, "sslmode", askTLS(tlsModes)},
	{mysqlOnly, "tls", askTLS(map[string]tlsLevel{
		"false": tlsDisable, "0": tlsDisable, "preferred": tlsPrefer, "skipverify": tlsRequire, "true": tlsVerifyFull, "1": tlsVerifyFull,
	})},
	{everyEngine, "ssl usessl", askTLS(tlsModes, onOff(tlsRequire, tlsDisable), map[string]tlsLevel{
		`{"rejectunauthorized":true}`: tlsVerifyFull, `{"rejectunauthorized":false}`: tlsRequire,
	})},
	{everyEngine, "requiressl sslrequire", askTLS(onOff(tlsRequire, tlsUnstated))},
	{everyEngine, "sslaccept", askTLS(map[string]tlsLevel{"strict": tlsVerifyFull, "acceptinvalidcerts": tlsRequire})},
	{postgresOnly, "sslfactory", askTLS(map[string]tlsLevel{
		"org.postgresql.ssl.nonvalidatingfactory": tlsRequire, "org.postgresql.ssl.libpqfactory": tlsUnstated,
	})},
	{mysqlOnly, "verifyservercertificate sslverifycert", askTLS(onOff(tlsVerifyCA, tlsUnstated))},
	{mysqlOnly, "sslverify sslverifyidentity sslverifyservercert sslcheckhostname", askTLS(onOff(tlsVerifyFull, tlsUnstated))},
	{mysqlOnly, "ssldisabled", askTLS(onOff(tlsDisable, tlsUnstated))},
	{everyEngine, "sslrootcert sslca serversslcert", rename("sslrootcert")},
	{everyEngine, "sslcert", rename("sslcert")},
	{everyEngine, "sslkey", rename("sslkey")},
	{postgresOnly, "channelbinding", rename("channel_binding")},
	{postgresOnly, "gssencmode", dropIf("disable|prefer")},
	{postgresOnly, "sslcertmode", dropIf("allow")},
	{postgresOnly, "sslcrl sslcrldir requirepeer", dropIf("")},
	{postgresOnly, "sslcompression sslkeylogfile sslrenegotiationlimit uselibpqcompat", drop},
	{mysqlOnly, "trustservercertificate disablesslhostnameverification", drop}, // these only weaken TLS

	// Where to connect, and as whom.
	{everyEngine, "user username", rename("user")},
	{postgresOnly, "applicationname", rename("application_name")},
	{postgresOnly, "connecttimeout", dropIf(`-\d+`)}, // no limit, to libpq
	{postgresOnly, "connecttimeout", rename("connect_timeout")},
	{postgresOnly, "targetservertype", rename("target_session_attrs")},
	{mysqlOnly, "socket socketpath unixsocket localsocket", rename("socket")},

	// A limit on reading would cut the wait for a lock short.
	{everyEngine, "readtimeout sockettimeout commandtimeout querytimeout", drop},

	// Pools: pgxpool, Prisma, Rails, Django, Ecto and Sequel.
	{everyEngine, "pool* connectionlimit maxconnectionlifetime maxidleconnectionlifetime checkouttimeout idletimeout " +
		"reapingfrequency minconnections reconnect connmaxage connhealthchecks queuetarget queueinterval", drop},
	// Prisma, Rails, Django, Doctrine, SQLAlchemy and golang-migrate.
	{everyEngine, "schema pgbouncer statementcachesize encoding preparedstatements advisorylocks schemasearchpath minmessages " +
		"atomicrequests disableserversidecursors serverversion asyncfallback preparedstatementcachesize " +
		"xmigrationstable* xmultistatement* xstatementtimeout xnolock", drop},
	// libpq, lib/pq, JDBC and Supabase.
	{postgresOnly, "keepalives* tcpusertimeout fallbackapplicationname loadbalancehosts gsslib gssdelegation " +
		"minprotocolversion maxprotocolversion binaryparameters disablepreparedbinaryresult currentschema preparethreshold " +
		"preparedstatementcache* rewritebatchedinserts stringtype logintimeout tcpkeepalive defaultrowfetchsize " +
		"assumeminserverversion preferquerymode autosave loggerlevel charset timeout supa workaround", drop},
	{postgresOnly, "clientencoding", dropIf("auto")},
	// Connector/J, and the clients of Node.js, Python and Ruby.
	{mysqlOnly, "autoreconnect* useunicode characterencoding connectioncollation servertimezone connectiontimezone timezone " +
		"allowpublickeyretrieval allowmultiqueries createdatabaseifnotexist zerodatetimebehavior uselegacydatetimecode " +
		"usejdbccomplianttimezoneshift rewritebatchedstatements cacheprepstmts prepstmtcache* useserverprepstmts " +
		"nullcatalogmeanscurrent failoverreadonly maxreconnects tcpkeepalive tinyint1isbit connecttimeout multiplestatements " +
		"datestrings supportbignumbers bignumberstrings decimalnumbers waitforconnections queuelimit " +
		"initcommand localinfile binaryprefix authplugin strict sessionvariables permitmysqlscheme", drop},
	// A lock has nothing to compress, and with it go-sql-driver 1.9.0 gives "busy buffer".
	{mysqlOnly, "compress usecompression", drop},
	// go-sql-driver wants units here, and other clients write none.
	{mysqlOnly, "timeout writetimeout", dropIf(`[\d.]+`)},
	{mysqlOnly, "writetimeout", rename("writeTimeout")},
}

// A parameter is one name=value of an address.
type parameter struct {
	name, value string
	typed       string // the whole as it was written, or empty if it has changed since
}

// parameters are those of one address, in the driver's terms.
type parameters struct {
	list []parameter
	tls  tlsLevel // the most that any parameter asked for
}

// A rule adds to out what p means to the driver. It reports false to leave p
// to the rows below it.
type rule func(p parameter, out *parameters) (applied bool, err error)

func drop(parameter, *parameters) (bool, error) { return true, nil }

func dropIf(pattern string) rule {
	values := regexp.MustCompile(`(?i)^(` + pattern + `)$`)
	return func(p parameter, _ *parameters) (bool, error) { return values.MatchString(p.value), nil }
}

func rename(name string) rule {
	return func(p parameter, out *parameters) (bool, error) {
		if p.name != name {
			p = parameter{name: name, value: p.value}
		}
		out.list = append(out.list, p)
		return true, nil
	}
}

func askTLS(spellings ...map[string]tlsLevel) rule {
	levels := map[string]tlsLevel{"": tlsUnstated}
	for _, spelling := range spellings {
		maps.Copy(levels, spelling)
	}
	return func(p parameter, out *parameters) (bool, error) {
		level, ok := levels[fold(p.value)]
		if !ok {
			return false, fmt.Errorf("the database address has an unknown value for %s; in its place write sslmode "+
				"with disable, prefer, require, verify-ca or verify-full, and sslrootcert for a CA file", p.name)
		}
		out.tls = max(out.tls, level)
		return true, nil
	}
}

var separators = strings.NewReplacer("-", "", "_", "", " ", "")

// fold makes ssl-mode, ssl_mode and sslMode one word.
func fold(s string) string { return separators.Replace(strings.ToLower(s)) }

// translate applies the table to given.
func translate(engine lock.Dialect, given []parameter) (parameters, error) {
	var out parameters
	for i, p := range given {
		if slices.ContainsFunc(given[i+1:], func(later parameter) bool { return later.name == p.name }) {
			continue // the last one counts, as in libpq and go-sql-driver
		}
		if err := out.add(engine, p); err != nil {
			return parameters{}, err
		}
	}
	// To Prisma, which alone writes sslaccept, sslcert is the server's CA.
	if slices.ContainsFunc(given, named("sslaccept")) && !slices.ContainsFunc(given, named("sslkey")) {
		if ca := out.take("sslcert"); ca != "" {
			out.list = append(out.list, parameter{name: "sslrootcert", value: ca})
		}
	}
	return out, nil
}

func (ps *parameters) add(engine lock.Dialect, p parameter) error {
	name := fold(p.name)
	matches := func(pattern string) bool {
		ok, _ := path.Match(pattern, name)
		return ok
	}
	for _, row := range table {
		if (row.engine == engine || row.engine == everyEngine) && slices.ContainsFunc(strings.Fields(row.names), matches) {
			if applied, err := row.rule(p, ps); applied || err != nil {
				return err
			}
		}
	}
	ps.list = append(ps.list, p)
	return nil
}

func named(name string) func(parameter) bool {
	return func(p parameter) bool { return p.name == name }
}

// take removes a parameter, and returns its value.
func (ps *parameters) take(name string) (value string) {
	for _, p := range ps.list {
		if p.name == name {
			value = p.value
		}
	}
	ps.list = slices.DeleteFunc(ps.list, named(name))
	return value
}

var protection = regexp.MustCompile(`^[a-z]*(ssl|tls|cert|keystore|truststore)[a-z]*$|^(gssencmode|encrypt|requirepeer|requireauth|oauth[a-z]*|scram[a-z]*key)$`)

// checkSent refuses to send the server a parameter that asks the client to
// protect the connection. The server would refuse it only after it had the
// password, and a pooler may ignore it.
func checkSent(sent map[string]string) error {
	for _, name := range slices.Sorted(maps.Keys(sent)) {
		if protection.MatchString(fold(name)) {
			return fmt.Errorf("the database address asks for %s, which txlock cannot honour and will not ignore; "+
				"remove it, and ask for TLS with sslmode, sslrootcert, sslcert and sslkey", name)
		}
	}
	return nil
}
