package main

import (
	"fmt"
	"strings"

	"github.com/txlock/txlock/internal/adapter"
	"github.com/txlock/txlock/internal/engine/mysql"
)

const (
	keySynopsis = "txlock key KEY"
	showKeyHelp = "Usage: " + keySynopsis + `

Prints the key as Go makes it, its number, and the SQL that takes the same lock
until the session ends (postgres, mysql) or the transaction does (postgres-xact).
The mysql line is for MariaDB too. No database is needed.
`

	// The wait is a year, as MariaDB has no value for "forever".
	keyReport = `go             %s
number         %s
postgres       SELECT pg_advisory_lock(%s);
postgres-xact  SELECT pg_advisory_xact_lock(%[3]s);
mysql          SELECT GET_LOCK(%s, 31536000);
`
)

func showKey(args []string) error {
	var keys keyArgs
	flags := newFlags("key")
	keys.declare(flags)
	if err := parseFlags(flags, args, showKeyHelp); err != nil {
		return err
	}
	key, err := keys.only(flags.Args(), keySynopsis)
	if err != nil {
		return err
	}
	id := adapter.Core.ID(key.Key)
	return output(fmt.Sprintf(keyReport, key.call, id, strings.Replace(id.String(), ",", ", ", 1), mysql.Name(id)))
}
