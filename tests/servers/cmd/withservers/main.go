// Command withservers runs a command with private database servers, and the
// TXLOCK_*_DSN variables that point at them.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"github.com/txlock/txlock/tests/servers"
)

const usage = `usage: withservers SERVER... -- COMMAND [ARG...]

SERVER is postgres, pgbouncer, standby, pgpool, mariadb or mysql. Other
versions are newest-postgres, oldest-postgres and oldest-mysql.
A server whose variable (TXLOCK_POSTGRES_DSN, ...) is already set is checked
instead of started, and one whose variable is "off" is left out. Missing
programs are installed. The exit status is the command's.`

func main() {
	err := run(os.Args[1:])
	if exit, ok := err.(*exec.ExitError); ok { //nolint:errorlint // a wrapped one is a server's, and needs its message
		os.Exit(max(exit.ExitCode(), 1))
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "withservers:", err)
		os.Exit(1)
	}
}

func run(args []string) (err error) {
	split := slices.Index(args, "--")
	if split < 1 || split == len(args)-1 {
		return fmt.Errorf("name servers and a command\n%s", usage)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()

	wanted, err := plan(ctx, args[:split])
	if err != nil {
		return err
	}
	set, err := servers.NewSet()
	if err != nil {
		return err
	}
	defer func() {
		if closeErr := set.Close(); closeErr != nil {
			err = errors.Join(err, closeErr)
		}
	}()
	if err := start(ctx, set, wanted); err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}

	cmd := exec.CommandContext(ctx, args[split+1], args[split+2:]...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	cmd.Cancel = func() error { return cmd.Process.Signal(os.Interrupt) } // on which the go command tidies up
	cmd.WaitDelay = 10 * time.Second
	return cmd.Run()
}
