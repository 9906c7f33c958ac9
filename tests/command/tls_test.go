//go:build linux

package command_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"database/sql"
	"encoding/pem"
	"errors"
	"net"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	private "github.com/txlock/txlock/tests/servers"
	"github.com/txlock/txlock/tests/testdb"
)

// certificate writes a self-signed certificate for 127.0.0.1 and its key, where
// a private server may read them.
func certificate(t *testing.T) (certFile, keyFile string) {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(t, err)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: rand.Text()}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour), IsCA: true, BasicConstraintsValid: true,
	}
	certDER, err := x509.CreateCertificate(rand.Reader, template, template, &key.PublicKey, key)
	require.NoError(t, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	require.NoError(t, err)

	dir, err := os.MkdirTemp("", "txlock-tls")
	require.NoError(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	certFile, keyFile = filepath.Join(dir, "cert.pem"), filepath.Join(dir, "key.pem")
	require.NoError(t, os.WriteFile(certFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER}), 0o600))
	require.NoError(t, os.WriteFile(keyFile, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}), 0o600))
	if os.Geteuid() == 0 { // The servers then run as nobody.
		nobody, err := user.Lookup("nobody")
		require.NoError(t, err)
		uid, err := strconv.Atoi(nobody.Uid)
		require.NoError(t, err)
		require.NoError(t, errors.Join(os.Chown(dir, uid, -1), os.Chown(certFile, uid, -1), os.Chown(keyFile, uid, -1)))
	}
	return certFile, keyFile
}

// privateServer starts a private server, unless the tests are not to use target.
func privateServer(t *testing.T, target testdb.Target, start func(*private.Set) (*private.Server, error)) (*private.Server, *sql.DB) {
	t.Helper()
	testdb.New(t, target)
	set, err := private.NewSet()
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, set.Close()) })
	server, err := start(set)
	if errors.Is(err, private.ErrNotInstalled) {
		t.Skip(err)
	}
	require.NoError(t, err)
	db, err := sql.Open(server.Driver, server.DSN)
	require.NoError(t, err)
	t.Cleanup(func() { db.Close() })
	return server, db
}

func TestPostgresTLSIsHonoured(t *testing.T) {
	t.Parallel()
	cert, key := certificate(t)
	stranger, _ := certificate(t)
	server, db := privateServer(t, testdb.PostgresPgx, func(set *private.Set) (*private.Server, error) {
		return set.Postgres(t.Context(), "--ssl=on", "--ssl_cert_file="+cert, "--ssl_key_file="+key, "--ssl_ca_file="+cert)
	})
	a := addressOf(t, server.DSN)
	for query, version := range map[string]string{
		"ssl=false":                        "none",
		"ssl=true&sslmode=disable":         "TLSv1.3",
		"sslmode=no-verify":                "TLSv1.3",
		"ssl_max_protocol_version=TLSv1.2": "TLSv1.2",
		"sslaccept=strict&sslcert=" + cert: "TLSv1.3",
	} {
		holder := hold(t, a.fill("postgres{url}?")+query, "job")
		var got string
		require.NoError(t, db.QueryRow("SELECT coalesce(version, 'none') FROM pg_stat_ssl JOIN pg_locks USING (pid) WHERE locktype = 'advisory'").Scan(&got))
		assert.Equal(t, version, got, query)
		holder.release(t)
	}
	for mode, want := range map[string]bool{"allow": true, "disable": false, "DISABLE": false} {
		holder := hold(t, a.fill("postgres{url}?sslmode=require&sslcert=")+cert+"&sslkey="+key+"&sslcertmode="+mode, "job")
		var offered bool
		require.NoError(t, db.QueryRow("SELECT client_dn IS NOT NULL FROM pg_stat_ssl JOIN pg_locks USING (pid) WHERE locktype = 'advisory'").Scan(&offered))
		assert.Equal(t, want, offered, mode)
		holder.release(t)
	}
	for _, query := range []string{"sslaccept=strict", "ssl=true&ssl-ca=" + stranger, "sslmode=verify-full&ssl=true"} {
		assert.Contains(t, a.try(t, "DATABASE_URL=postgres{url}?"+query).exits(t, exitUnavailable).stderr.String(), "certificate", query)
	}
}

func TestMariaDBTLSIsHonoured(t *testing.T) {
	t.Parallel()
	cert, key := certificate(t)
	stranger, _ := certificate(t)
	server, db := privateServer(t, testdb.MariaDB, func(set *private.Set) (*private.Server, error) {
		return set.MariaDB(t.Context(), "--ssl-cert="+cert, "--ssl-key="+key, "--ssl-ca="+cert)
	})
	for _, account := range []string{"encrypted IDENTIFIED BY 'pw' REQUIRE SSL", "certified IDENTIFIED BY 'pw' REQUIRE X509"} {
		_, err := db.Exec("GRANT SELECT ON txlock.* TO " + account)
		require.NoError(t, err)
	}
	_, port, _ := strings.Cut(server.Addr, ":")
	for _, c := range []struct{ account, query, failure string }{
		{"encrypted:pw@127.0.0.1", "useSSL=false", "Access denied"},
		{"encrypted:pw@127.0.0.1", "useSSL=true", ""},
		{"encrypted:pw@127.0.0.1", "ssl-mode=VERIFY_IDENTITY&ssl-ca=" + cert, ""},
		{"encrypted:pw@127.0.0.1", "sslaccept=strict&sslcert=" + cert, ""},
		{"encrypted:pw@127.0.0.1", "sslaccept=strict", "certificate"},
		{"encrypted:pw@127.0.0.1", "sslca=" + stranger, "certificate"},
		{"encrypted:pw@localhost", "ssl-mode=VERIFY_CA&ssl_ca=" + cert, ""},
		{"encrypted:pw@localhost", "ssl-mode=VERIFY_IDENTITY&ssl_ca=" + cert, "certificate"},
		{"certified:pw@127.0.0.1", "ssl=true", "Access denied"},
		{"certified:pw@127.0.0.1", "ssl-cert=" + cert + "&ssl-key=" + key, ""},
	} {
		t.Log(c.account, c.query)
		p := spawn(t, "mysql://"+c.account+":"+port+"/txlock?"+c.query, script("true", "job")...)
		if c.failure == "" {
			p.exits(t, 0)
		} else {
			assert.Contains(t, p.exits(t, exitUnavailable).stderr.String(), c.failure)
		}
	}
}

func TestRequestForTLSNeverFallsBackToPlainText(t *testing.T) {
	d := testdb.New(t, testdb.PostgresPgx)
	if d.Watch(t).Int("SELECT current_setting('ssl')::bool::int") == 1 {
		t.Skip("this server has TLS")
	}
	a := addressOf(t, d.URL)
	for _, query := range []string{"ssl=true", "ssl=require", "requiressl=1", "sslaccept=accept_invalid_certs", "channel_binding=require"} {
		a.try(t, "DATABASE_URL=postgres{url}?"+query).exits(t, exitUnavailable)
	}
	for _, variable := range []string{"PGREQUIRESSL=1", "PGCHANNELBINDING=require"} {
		a.try(t, "DATABASE_URL=postgres{url}", variable).exits(t, exitUnavailable)
	}
}

func TestUnknownChannelBindingIsRefused(t *testing.T) {
	a := addressOf(t, testdb.New(t, testdb.PostgresPgx).URL)
	for _, value := range []string{"REQUIRE", "required", "true"} {
		for _, variables := range [][]string{
			{"DATABASE_URL=postgres{url}?channel_binding=" + value},
			{"DATABASE_URL=postgres{url}", "PGCHANNELBINDING=" + value},
		} {
			assert.Contains(t, a.try(t, variables...).exits(t, exitUsage).stderr.String(), "channel_binding", variables)
		}
	}
}

func TestRequireAuthIsHonoured(t *testing.T) {
	t.Parallel()
	server, db := privateServer(t, testdb.PostgresPgx, func(set *private.Set) (*private.Server, error) { return set.Postgres(t.Context()) })
	_, err := db.Exec("SET password_encryption = 'md5'; CREATE ROLE md5 LOGIN PASSWORD 'pw'; " +
		"SET password_encryption = 'scram-sha-256'; CREATE ROLE scram LOGIN PASSWORD 'pw'")
	require.NoError(t, err)
	a := addressOf(t, server.DSN)
	for _, c := range []struct {
		role, methods string
		exit          int
	}{
		{"scram", "scram-sha-256", 0},
		{"scram", "!password,!md5,!none", 0},
		{"md5", "md5,scram-sha-256", 0},
		{"md5", "scram-sha-256", exitUnavailable},
		{"md5", "!md5", exitUnavailable},
		{"scram", "none", exitUnavailable},
		{"scram", "scram", exitUsage},
		{"scram", "md5,!password", exitUsage},
	} {
		t.Log(c.role, c.methods)
		address := "DATABASE_URL=postgres://" + c.role + ":pw@{host}:{port}/{db}"
		for _, variables := range [][]string{{address + "?require_auth=" + c.methods}, {address, "PGREQUIREAUTH=" + c.methods}} {
			if p := a.try(t, variables...).exits(t, c.exit); c.exit != 0 {
				assert.Contains(t, p.stderr.String(), "require_auth")
			}
		}
	}
}
