// Command installcheck uses txlock as a new user would. It publishes HEAD as a
// module zip and as a git repository, and from each it builds and tests the
// program in testdata and installs the txlock command, outside the checkout.
//
// TXLOCK_POSTGRES_DSN names the server. Only temporary tables are made there.
package main

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

const module = "github.com/txlock/txlock"

//go:embed testdata/shop
var testdata embed.FS

func main() {
	if err := check(); err != nil {
		fmt.Fprintln(os.Stderr, "installcheck:", err)
		os.Exit(1)
	}
}

func check() (err error) {
	dsn := os.Getenv("TXLOCK_POSTGRES_DSN")
	if dsn == "" || dsn == "off" {
		return errors.New("TXLOCK_POSTGRES_DSN names no server; run make install-check")
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	temp, err := os.MkdirTemp("", "txlock-installcheck")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(temp)) }()

	checkout := &shell{}
	checkout.dir = checkout.run(ctx, "git", "rev-parse", "--show-toplevel")
	checkout.run(ctx, "go", "mod", "download")
	downloads := filepath.Join(checkout.run(ctx, "go", "env", "GOMODCACHE"), "cache", "download")
	sources, err := publish(ctx, checkout, temp)
	if err != nil {
		return err
	}
	for _, source := range sources {
		fmt.Printf("installing %s from %s\n", source.version, source.name)
		// The made-up versions stay in a private module cache. Dependencies come
		// from the downloads verified above, so nothing reaches the network.
		user := &shell{dir: filepath.Join(temp, "shop-"+source.version), env: append([]string{
			"GOMODCACHE=" + filepath.Join(temp, "modules"),
			"GOPROXY=file://" + filepath.Join(temp, "proxy") + ",file://" + downloads,
			"GOBIN=" + filepath.Join(temp, "bin-"+source.version),
			"GOFLAGS=-modcacherw -trimpath -buildvcs=false",
			"GOSUMDB=off", "GOWORK=off", "GOTOOLCHAIN=local", "GIT_ALLOW_PROTOCOL=file", "DATABASE_URL=" + dsn,
		}, source.env...)}
		if err := use(ctx, user, source.version); err != nil {
			return fmt.Errorf("from %s: %w", source.name, err)
		}
	}
	fmt.Println("ok")
	return nil
}

func use(ctx context.Context, user *shell, version string) error {
	program, err := fs.Sub(testdata, "testdata/shop")
	if err != nil {
		return err
	}
	if err := os.CopyFS(user.dir, program); err != nil {
		return err
	}
	user.run(ctx, "go", "mod", "init", "example.com/shop")
	user.run(ctx, "go", "get", module+"@"+version)
	user.run(ctx, "go", "test", "-mod=mod", "-count=1", "-vet=off", ".")
	user.expect(ctx, "every path excluded its rival", "go", "run", ".")

	user.run(ctx, "go", "install", module+"/cmd/txlock@"+version)
	txlock := filepath.Join(user.run(ctx, "go", "env", "GOBIN"), "txlock")
	user.expect(ctx, "txlock "+version, txlock, "--version")
	user.expect(ctx, "7440995589958059143", txlock, "key", "nightly-report")
	user.expect(ctx, "holds", txlock, "run", "installcheck", "--", txlock, "ls", "installcheck")
	user.expect(ctx, "exit 75", txlock, "run", "installcheck", "--", "sh", "-c", `"$0" run --no-wait installcheck -- true; echo "exit $?"`, txlock)
	return user.err
}

// shell runs commands until one fails, and keeps that failure in err.
type shell struct {
	dir string
	env []string
	err error
}

// run returns the command's trimmed output.
func (s *shell) run(ctx context.Context, argv ...string) string {
	if s.err != nil {
		return ""
	}
	var stderr strings.Builder
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Dir, cmd.Env, cmd.Stderr = s.dir, slices.Concat(os.Environ(), s.env), &stderr
	out, err := cmd.Output()
	if err != nil {
		s.err = fmt.Errorf("%s: %w\n%s%s", strings.Join(argv, " "), err, out, &stderr)
	}
	return strings.TrimSpace(string(out))
}

func (s *shell) expect(ctx context.Context, want string, argv ...string) {
	if out := s.run(ctx, argv...); s.err == nil && !strings.Contains(out, want) {
		s.err = fmt.Errorf("%s printed no %q:\n%s", strings.Join(argv, " "), want, out)
	}
}
