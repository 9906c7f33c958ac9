// Command txlock runs a command under a database lock, lists who holds which
// lock, and shows the number and the SQL behind a key.
//
//	txlock run [--no-wait | --wait 30s] KEY -- COMMAND [ARG...]
//	txlock ls [--json] [KEY...]
//	txlock key KEY
//
// Its locks are those of [github.com/txlock/txlock.Locker.Do], on the
// PostgreSQL, MySQL or MariaDB database in --dsn, DATABASE_URL or the PG
// variables. Each subcommand describes itself with --help.
package main

import (
	"errors"
	"fmt"
	"os"
	"runtime/debug"
	"strings"

	"github.com/spf13/pflag"

	"github.com/txlock/txlock"
)

// The first four are from sysexits.h, and the others are the shell's.
const (
	exitUsage       = 64
	exitUnavailable = 69
	exitLost        = 74
	exitBusy        = 75
	exitCannotRun   = 126
	exitNotFound    = 127
	exitSignal      = 128 // plus the signal's number
)

const overview = `Usage:
  txlock run [flags] KEY -- COMMAND [ARG...]   run a command while holding a lock
  txlock ls [flags] [KEY...]                   list holders and their waiters
  txlock key KEY                               show a key's number and its SQL
  txlock --version

The database is PostgreSQL, MySQL or MariaDB, given in --dsn, DATABASE_URL or
psql's PG variables. Each subcommand describes itself with --help.
`

// failure is an error with the exit code that reports it. Any other error
// exits with exitUnavailable, as txlock.ErrUnavailable does, unless it is about
// a key that the server cannot take.
type failure struct {
	code    int
	message string // empty if the code says it all
}

func (f failure) Error() string { return f.message }

func failf(code int, format string, args ...any) error {
	return failure{code, fmt.Sprintf(format, args...)}
}

func main() {
	if isGuard() {
		os.Exit(report(guard(os.Args[1:])))
	}
	os.Exit(report(dispatch(os.Args[1:])))
}

func dispatch(args []string) error {
	if len(args) == 0 {
		fmt.Fprint(os.Stderr, overview)
		return failure{code: exitUsage}
	}
	switch args[0] {
	case "run":
		return run(args[1:])
	case "ls":
		return list(args[1:])
	case "key":
		return showKey(args[1:])
	case "--version", "-version", "version":
		return output("txlock " + version() + "\n")
	case "--help", "-help", "-h", "help":
		if len(args) > 1 && args[1] != "--help" {
			return dispatch([]string{args[1], "--help"})
		}
		return output(overview)
	}
	return failf(exitUsage, "%s is not a subcommand; start with run, ls or key, and put flags after it", quote(args[0]))
}

// report prints err, and returns its exit code.
func report(err error) int {
	if err == nil || errors.Is(err, pflag.ErrHelp) {
		return 0
	}
	if message := err.Error(); message != "" {
		warn(message)
	}
	var f failure
	if errors.As(err, &f) {
		return f.code
	}
	if errors.Is(err, txlock.ErrInvalidKey) {
		return exitUsage
	}
	return exitUnavailable
}

func output(text string) error {
	_, err := os.Stdout.WriteString(text)
	return err
}

// warn prints one line. A message may hold a server's words, and line breaks
// from errors.Join.
func warn(message string) {
	message = strings.NewReplacer("\n\t", " ", "\n", "; ").Replace(strings.TrimPrefix(message, "txlock: "))
	fmt.Fprintln(os.Stderr, "txlock:", printable(message))
}

func version() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(unknown)"
}
