package dsn

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgproto3"
)

// authMethods has libpq's name for each request that starts an authentication.
// pgx speaks no other SASL mechanism than SCRAM.
var authMethods = map[uint32]string{
	pgproto3.AuthTypeCleartextPassword: "password",
	pgproto3.AuthTypeMD5Password:       "md5",
	pgproto3.AuthTypeGSS:               "gss",
	pgproto3.AuthTypeSSPI:              "sspi",
	pgproto3.AuthTypeSASL:              "scram-sha-256",
}

var knownAuthMethods = strings.Fields("password md5 gss sspi scram-sha-256 oauth none")

// requireAuth honours libpq's require_auth where pgx is too old to know it.
func requireAuth(config *pgx.ConnConfig) error {
	setting := config.RuntimeParams["require_auth"]
	if setting == "" {
		return nil
	}
	negated := strings.HasPrefix(setting, "!")
	var listed []string
	for item := range strings.SplitSeq(setting, ",") {
		method, not := strings.CutPrefix(strings.TrimSpace(item), "!")
		if not != negated || !slices.Contains(knownAuthMethods, method) {
			return errors.New("the PostgreSQL address has an unusable require_auth; list methods such as scram-sha-256, all with a ! or all without")
		}
		listed = append(listed, method)
	}
	allows := func(method string) bool { return slices.Contains(listed, method) != negated }
	config.BuildFrontend = func(r io.Reader, w io.Writer) *pgproto3.Frontend {
		return pgproto3.NewFrontend(&authReader{server: r, allows: allows, method: "none"}, w)
	}
	return nil
}

// authReader passes on what the server sends, but fails at a request to
// authenticate in a way that is not allowed. So pgx never answers it.
type authReader struct {
	server  io.Reader
	allows  func(method string) bool
	method  string       // the latest that the server asked for
	message bytes.Buffer // checked, and not yet passed on
	ready   bool         // the start-up is over
}

func (a *authReader) Read(p []byte) (int, error) {
	if a.message.Len() == 0 {
		if a.ready {
			return a.server.Read(p)
		}
		if err := a.checkNextMessage(); err != nil {
			a.message.Reset()
			return 0, err
		}
	}
	return a.message.Read(p)
}

func (a *authReader) checkNextMessage() error {
	// A message is a letter, a length that counts its own four bytes, and a body.
	if _, err := io.CopyN(&a.message, a.server, 5); err != nil {
		return err
	}
	if _, err := io.CopyN(&a.message, a.server, int64(binary.BigEndian.Uint32(a.message.Bytes()[1:]))-4); err != nil {
		return err
	}
	letter, body := a.message.Bytes()[0], a.message.Bytes()[5:]
	switch {
	case letter == 'R' && len(body) >= 4:
		if method, starts := authMethods[binary.BigEndian.Uint32(body)]; starts {
			a.method = method
		}
	case letter == 'Z':
		a.ready = true
	default:
		return nil
	}
	if !a.allows(a.method) {
		return fmt.Errorf("the server's authentication method is %s, which require_auth does not allow", a.method)
	}
	return nil
}
