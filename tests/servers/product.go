package servers

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

// ErrNotInstalled matches the error for a server whose program is missing.
var ErrNotInstalled = errors.New("not installed")

// A Product is a server program and the package that provides it.
type Product struct {
	name, program string
	debian, conda string // one of the two is set
}

// The products that a Set can run.
var (
	Postgres       = Product{name: "PostgreSQL", program: "postgres", debian: "postgresql"}
	PgBouncer      = Product{name: pgBouncerName, program: "pgbouncer", debian: "pgbouncer"}
	Pgpool         = Product{name: "Pgpool-II", program: "pgpool", debian: "pgpool2"}
	MariaDB        = Product{name: "MariaDB", program: "mariadbd", debian: "mariadb-server"}
	NewestPostgres = Product{name: "PostgreSQL", program: "postgres", conda: "postgresql"}
	MySQL          = Product{name: "MySQL", program: "mysqld", conda: "mysql-server"}
	OldestPostgres = Product{name: "PostgreSQL", program: "postgres", conda: "postgresql=13"}
	OldestMySQL    = Product{name: "MySQL", program: "mysqld", conda: "mysql-server=8.0"}
)

// prefix is where a product from conda-forge is installed.
func (p Product) prefix() (string, error) {
	cache, err := os.UserCacheDir()
	return filepath.Join(cache, "txlock", strings.ReplaceAll(p.conda, "=", "-")), err
}

// find returns the path of the product's program.
func (p Product) find() (string, error) {
	var candidates []string
	if p.conda != "" {
		prefix, err := p.prefix()
		if err != nil {
			return "", err
		}
		candidates = []string{filepath.Join(prefix, "bin", p.program)}
	} else {
		// Debian keeps PostgreSQL off the PATH, and /usr/sbin off that of most users.
		versions, _ := filepath.Glob("/usr/lib/postgresql/[1-9][0-9]/bin/" + p.program)
		slices.Reverse(versions)
		candidates = slices.Concat([]string{p.program}, versions, []string{"/usr/sbin/" + p.program})
	}
	for _, candidate := range candidates {
		if path, err := exec.LookPath(candidate); err == nil {
			return filepath.EvalSymlinks(path)
		}
	}
	return "", fmt.Errorf("servers: %s is %w: found no %s", p.name, ErrNotInstalled, strings.Join(candidates, " or "))
}

// addProduct adds a server that will run the product's program.
func (s *Set) addProduct(ctx context.Context, p Product) (*Server, error) {
	program, err := p.find()
	if err != nil {
		return nil, err
	}
	server, err := s.add(p.name)
	if err != nil {
		return nil, err
	}
	server.program = program
	if p.conda == "" || s.owner == nil {
		return server, nil
	}
	// Root's cache is closed to the user who runs the servers. A plain copy
	// would still look there for compiled-in paths, such as the time zones.
	prefix, err := p.prefix()
	if err != nil {
		return nil, err
	}
	var output strings.Builder
	clone := server.dir + ".conda"
	if err := micromambaCreate(ctx, &output, clone, "--clone", prefix); err != nil {
		return nil, fmt.Errorf("servers: clone %s: %w\n%s", prefix, err, &output)
	}
	server.program = filepath.Join(clone, "bin", p.program)
	return server, nil
}
