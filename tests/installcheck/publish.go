package main

import (
	"cmp"
	"context"
	"os"
	"path"
	"path/filepath"
	"slices"
)

// The versions differ so that neither source is served from the other's download.
const zipVersion, gitVersion = "v0.0.1", "v0.0.2"

// A release is the checkout's HEAD, published under a temporary folder.
type release struct {
	temp       string
	checkout   string
	downloads  string   // the real module cache, as a proxy for the dependencies
	moduleDirs []string // relative to the checkout
}

// A source is a place to install from, and the environment that leads there.
type source struct {
	name, version string
	env           []string
}

func (r *release) path(name string) string { return filepath.Join(r.temp, name) }

func (r *release) repository() string { return r.path("txlock") }

func (r *release) fromZip() source {
	// An empty value would give way to one set with go env -w, hence GOENV.
	return source{"a module zip", zipVersion, []string{"GOENV=off", "GOPRIVATE=", "GONOPROXY="}}
}

func (r *release) fromGit() source {
	return source{"a git URL", gitVersion, []string{
		"GOPRIVATE=" + module, "GONOPROXY=" + module, "GIT_CONFIG_GLOBAL=" + os.DevNull, "GIT_CONFIG_COUNT=1",
		"GIT_CONFIG_KEY_0=url.file://" + r.repository() + ".insteadOf", "GIT_CONFIG_VALUE_0=https://" + module,
	}}
}

// user returns a shell in the folder dir that reaches no network. The made-up
// versions stay in a private module cache, in the folder cache.
func (r *release) user(dir, cache string, from source) *shell {
	return &shell{dir: r.path(dir), env: slices.Concat([]string{
		"GOMODCACHE=" + r.path(cache),
		"GOPROXY=file://" + r.path("proxy/cache/download") + ",file://" + r.downloads,
		"GOBIN=" + r.path("bin-"+from.version),
		"GOFLAGS=-modcacherw -trimpath -buildvcs=false -gcflags=all=-N -ldflags=-w", // The last two save time.
		"GOSUMDB=off", "GOWORK=off", "GOTOOLCHAIN=local", "GIT_ALLOW_PROTOCOL=file",
		"DATABASE_URL=" + os.Getenv("TXLOCK_POSTGRES_DSN"),
	}, from.env)}
}

func publish(ctx context.Context, temp string, moduleDirs []string) (*release, error) {
	checkout := &shell{}
	checkout.dir = checkout.run(ctx, "git", "rev-parse", "--show-toplevel")
	r := &release{temp: temp, checkout: checkout.dir, moduleDirs: moduleDirs}
	r.downloads = filepath.Join(checkout.run(ctx, "go", "env", "GOMODCACHE"), "cache", "download")
	for _, dir := range append([]string{"tests"}, moduleDirs...) {
		checkout.run(ctx, "go", "-C", dir, "mod", "download")
	}
	checkout.run(ctx, "git", "archive", "--output="+r.path("head.tar"), "HEAD")
	if err := cmp.Or(checkout.err, os.Mkdir(r.repository(), 0o750)); err != nil {
		return nil, err
	}

	// The files are committed afresh, as the checkout may be shallow or on no branch.
	author := &shell{dir: r.repository(), env: []string{"GIT_CONFIG_GLOBAL=" + os.DevNull}}
	author.run(ctx, "tar", "-xf", r.path("head.tar"))
	author.run(ctx, "git", "init", "--quiet")
	author.run(ctx, "git", "config", "user.name", "installcheck")
	author.run(ctx, "git", "config", "user.email", "")
	author.run(ctx, "git", "add", "--force", ".")
	author.run(ctx, "git", "commit", "--quiet", "--message=Publish")
	for _, version := range []string{zipVersion, gitVersion} {
		author.run(ctx, append([]string{"tools/tag.sh", version}, moduleDirs...)...)
	}

	// A module cache's downloads have the layout of a proxy.
	proxy := r.user(".", "proxy", r.fromGit())
	for _, dir := range moduleDirs {
		proxy.run(ctx, "go", "mod", "download", path.Join(module, dir)+"@"+zipVersion)
	}
	return r, cmp.Or(author.err, proxy.err)
}
