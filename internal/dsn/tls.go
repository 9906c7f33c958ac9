package dsn

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"os"
)

// A tlsLevel is one of libpq's sslmodes. A higher one protects more.
type tlsLevel uint8

const (
	tlsUnstated tlsLevel = iota
	tlsDisable
	tlsAllow
	tlsPrefer
	tlsRequire
	tlsVerifyCA
	tlsVerifyFull
)

// tlsNames has each level as pgx and go-sql-driver write it. Against the
// system's CAs a certificate proves nothing without its host name, so
// go-sql-driver has no verify-ca.
var tlsNames = [...]struct{ postgres, mysql string }{
	tlsDisable:    {"disable", "false"},
	tlsAllow:      {"allow", "preferred"},
	tlsPrefer:     {"prefer", "preferred"},
	tlsRequire:    {"require", "skip-verify"},
	tlsVerifyCA:   {"verify-ca", "true"},
	tlsVerifyFull: {"verify-full", "true"},
}

// tlsModes has the modes of libpq, MySQL, MariaDB and Node.js, folded.
var tlsModes = map[string]tlsLevel{
	"disable": tlsDisable, "disabled": tlsDisable, "none": tlsDisable,
	"allow":  tlsAllow,
	"prefer": tlsPrefer, "preferred": tlsPrefer,
	"require": tlsRequire, "required": tlsRequire, "noverify": tlsRequire, "trust": tlsRequire,
	"verifyca":   tlsVerifyCA,
	"verifyfull": tlsVerifyFull, "verifyidentity": tlsVerifyFull,
}

func onOff(on, off tlsLevel) map[string]tlsLevel {
	return map[string]tlsLevel{"true": on, "1": on, "on": on, "yes": on, "false": off, "0": off, "off": off, "no": off}
}

// tlsFromFiles returns the configuration for a CA file, a client's certificate
// and key, or both. A CA file is always checked, as MySQL's own client does.
func tlsFromFiles(level tlsLevel, ca, cert, key string) (*tls.Config, error) {
	config := &tls.Config{}
	if cert != "" || key != "" {
		pair, err := tls.LoadX509KeyPair(cert, key)
		if err != nil {
			return nil, errors.New("the database address has an unusable sslcert or sslkey; name the PEM files of the client's certificate and its key")
		}
		config.Certificates = []tls.Certificate{pair}
	}
	if ca == "" {
		config.InsecureSkipVerify = level < tlsVerifyCA
		return config, nil
	}
	config.RootCAs = x509.NewCertPool()
	if pem, err := os.ReadFile(ca); err != nil || !config.RootCAs.AppendCertsFromPEM(pem) {
		return nil, errors.New("the database address has an unusable CA file; name a readable file of PEM certificates")
	}
	if level < tlsVerifyFull {
		// crypto/tls checks the chain and the host name together, or neither.
		config.InsecureSkipVerify = true
		config.VerifyConnection = func(state tls.ConnectionState) error {
			options := x509.VerifyOptions{Roots: config.RootCAs, Intermediates: x509.NewCertPool()}
			for _, intermediate := range state.PeerCertificates[1:] {
				options.Intermediates.AddCert(intermediate)
			}
			_, err := state.PeerCertificates[0].Verify(options)
			return err
		}
	}
	return config, nil
}
