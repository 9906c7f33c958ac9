package servers

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
)

// Install installs those products that are missing, after saying so on log:
// system packages with apt-get, through sudo unless root, and conda-forge's
// with micromamba, into the user's cache folder.
func Install(ctx context.Context, log io.Writer, products ...Product) error {
	var packages []string
	for _, p := range products {
		_, err := p.find()
		switch {
		case !errors.Is(err, ErrNotInstalled):
		case p.conda != "":
			err = installConda(ctx, log, p)
		default:
			packages, err = append(packages, p.debian), nil
		}
		if err != nil {
			return err
		}
	}
	if len(packages) == 0 {
		return nil
	}
	return installDebian(ctx, log, packages)
}

func installDebian(ctx context.Context, log io.Writer, packages []string) error {
	names := strings.Join(packages, " ")
	advice := "install them and put their programs on the PATH, or point the TXLOCK_*_DSN variables at servers you have"
	if _, err := exec.LookPath("apt-get"); err != nil {
		return fmt.Errorf("servers: missing %s, and this system has no apt-get; %s", names, advice)
	}
	apt := []string{"env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-q", "-o", "DPkg::Lock::Timeout=300"}
	if os.Geteuid() != 0 {
		apt = slices.Insert(apt, 0, "sudo")
	}
	fmt.Fprintf(log, "servers: installing the missing system packages with apt-get: %s\n", names)
	// One unreachable source fails the update, yet the packages may be at hand.
	updateErr := run(ctx, log, slices.Concat(apt, []string{"update"}))
	if err := run(ctx, log, slices.Concat(apt, []string{"install", "-y", "--no-install-recommends"}, packages)); err != nil {
		return fmt.Errorf("servers: could not install %s; %s: %w", names, advice, errors.Join(updateErr, err))
	}
	return nil
}

func installConda(ctx context.Context, log io.Writer, p Product) error {
	prefix, err := p.prefix()
	if err != nil {
		return err
	}
	fmt.Fprintf(log, "servers: installing conda-forge's %s into %s with micromamba\n", p.conda, prefix)
	if err := micromambaCreate(ctx, log, prefix, p.conda); err != nil {
		// Half an installation would pass for a whole one next time.
		return errors.Join(fmt.Errorf("servers: install %s: %w", p.conda, err), os.RemoveAll(prefix))
	}
	return nil
}

func micromambaCreate(ctx context.Context, log io.Writer, prefix string, args ...string) error {
	create := []string{"micromamba", "create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge", "--prefix", prefix}
	err := run(ctx, log, append(create, args...))
	if errors.Is(err, exec.ErrNotFound) {
		return errors.New("conda-forge's servers need micromamba on the PATH")
	}
	return err
}

func run(ctx context.Context, log io.Writer, argv []string) error {
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Stdout, cmd.Stderr = log, log
	return cmd.Run()
}
