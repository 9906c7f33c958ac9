package main

import (
	"context"
	"fmt"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// nightlyReport is the number of the key that testdata/tiny prints.
const nightlyReport = "7440995589958059143"

// The oldest versions that txlock promises to work with. They are written out,
// so that an upgrade in the root go.mod fails this check.
const oldestGo = "1.24.0"

var oldestLibraries = []string{
	"github.com/go-sql-driver/mysql@v1.9.0",
	"github.com/jackc/pgx/v5@v5.8.0",
	"github.com/jmoiron/sqlx@v1.3.5",
	"github.com/spf13/pflag@v1.0.9",
	"gorm.io/gorm@v1.30.0",
}

var localCloneLine = regexp.MustCompile(`(?m)^go mod edit .*\.\./txlock\b.*$`)

// checkLocalClone runs the README's line for a local clone, with an empty
// module cache and a proxy that fails. GOPROXY=off would be too kind: go get
// carries on under that, and gives up when a proxy does not answer.
func (r *release) checkLocalClone(ctx context.Context) error {
	fmt.Println("installing from a local clone, with no network")
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, "there is no network", http.StatusBadGateway)
	}))
	defer proxy.Close()
	from := r.fromZip()
	from.env = append(from.env, "GOPROXY="+proxy.URL)
	user := r.user("beside-the-clone", "empty-cache", from)
	user.newModule(ctx, "tiny")
	line := localCloneLine.FindString(user.run(ctx, "cat", "../txlock/README.md"))
	if line == "" {
		user.fail("README.md has no line that matches %s", localCloneLine)
	}
	user.run(ctx, "sh", "-c", line)
	user.run(ctx, "go", "mod", "tidy")
	user.expect(ctx, nightlyReport, "go", "run", ".")
	return user.err
}

// checkDownload requires a program that imports only the root package to
// download nothing else, and to record nothing else in its go.sum.
func (r *release) checkDownload(ctx context.Context) error {
	user := r.user("tiny", "tiny-cache", r.fromZip())
	user.newModule(ctx, "tiny")
	user.run(ctx, "touch", "go.sum")
	addRoot(ctx, user)
	user.expect(ctx, nightlyReport, "go", "run", ".")
	if user.err != nil {
		return user.err
	}

	var size int64
	downloads := r.path("tiny-cache/cache/download")
	err := filepath.WalkDir(downloads, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		if filepath.Ext(path) == ".zip" && filepath.Dir(path) != filepath.Join(downloads, module, "@v") {
			return fmt.Errorf("importing the root package downloads %s", path)
		}
		info, err := entry.Info()
		if err == nil {
			size += info.Size()
		}
		return err
	})
	fmt.Printf("importing the root package downloads %d kB\n", size/1000)
	return err
}

// checkNoUpgrades adds the root package to an application on old libraries.
func (r *release) checkNoUpgrades(ctx context.Context) error {
	fmt.Println("adding the root package to an application on Go", oldestGo, "and old libraries")
	// This shell fetches the application's libraries in the ordinary way.
	author := &shell{dir: r.path("oldapp")}
	author.newModule(ctx, "oldapp")
	author.run(ctx, "go", "mod", "edit", "-go="+oldestGo)
	for _, library := range oldestLibraries {
		author.run(ctx, "go", "mod", "edit", "-require="+library)
	}
	author.run(ctx, "go", "mod", "tidy")
	if author.err != nil {
		return author.err
	}
	if err := os.WriteFile(r.path("oldapp/lock.go"), []byte("package main\nimport _ \""+module+"\"\n"), 0o600); err != nil {
		return err
	}
	user := r.user("oldapp", "cache", r.fromZip())
	addRoot(ctx, user)
	return user.err
}

// addRoot adds the root module, and fails if any other line of go.mod or go.sum
// comes or goes.
func addRoot(ctx context.Context, user *shell) {
	otherLines := func() []string {
		return slices.DeleteFunc(strings.Split(user.run(ctx, "cat", "go.mod", "go.sum"), "\n"), func(line string) bool {
			return line == "" || strings.Contains(line, module+" ")
		})
	}
	before := otherLines()
	user.run(ctx, "go", "get", module+"@"+zipVersion)
	user.run(ctx, "go", "mod", "tidy")
	after := otherLines()
	if gone, added := without(before, after), without(after, before); len(gone)+len(added) > 0 {
		user.fail("adding txlock to %s removed %q and added %q", filepath.Base(user.dir), gone, added)
	}
}

func without(lines, others []string) []string {
	return slices.DeleteFunc(slices.Clone(lines), func(line string) bool { return slices.Contains(others, line) })
}
