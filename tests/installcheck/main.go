// Command installcheck uses txlock as a new user would. It releases HEAD into a
// git repository and a module proxy of its own, and from each it builds and
// runs the programs in testdata and installs the commands.
//
// Its arguments are the folders of the modules that users install.
// TXLOCK_POSTGRES_DSN names the server. Only temporary tables are made there.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"
)

const module = "github.com/txlock/txlock"

func main() {
	if err := check(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "installcheck:", err)
		os.Exit(1)
	}
	fmt.Println("ok")
}

func check(moduleDirs []string) (err error) {
	if dsn := os.Getenv("TXLOCK_POSTGRES_DSN"); dsn == "" || dsn == "off" || len(moduleDirs) == 0 {
		return errors.New("it needs a server and the list of modules; run make install-check")
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	temp, err := os.MkdirTemp("", "txlock-installcheck")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(temp)) }()

	r, err := publish(ctx, temp, moduleDirs)
	if err != nil {
		return err
	}
	return errors.Join(
		r.checkLocalClone(ctx),
		r.checkDownload(ctx),
		r.checkNoUpgrades(ctx),
		r.checkEveryModule(ctx, r.fromZip()),
		r.checkEveryModule(ctx, r.fromGit()),
	)
}
