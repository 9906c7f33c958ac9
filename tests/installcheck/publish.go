package main

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path"
	"path/filepath"
	"strings"
)

// The versions differ so that neither source is served from the other's download.
const zipVersion, gitVersion = "v0.0.1", "v0.0.2"

// A source is a place to install from, and the environment that leads there.
type source struct {
	name, version string
	env           []string
}

// publish puts the checkout's HEAD into a module proxy and a git repository
// under temp.
func publish(ctx context.Context, checkout *shell, temp string) ([]source, error) {
	repository := filepath.Join(temp, "repository")
	if err := cmp.Or(publishZip(ctx, checkout, filepath.Join(temp, "proxy")), publishGit(ctx, checkout, repository)); err != nil {
		return nil, err
	}
	return []source{
		// An empty value would give way to one set with go env -w.
		{"a module zip", zipVersion, []string{"GOPRIVATE=none", "GONOPROXY=none"}},
		{"a git URL", gitVersion, []string{
			"GOPRIVATE=" + module, "GONOPROXY=" + module, "GIT_CONFIG_GLOBAL=" + os.DevNull, "GIT_CONFIG_COUNT=1",
			"GIT_CONFIG_KEY_0=url.file://" + repository + ".insteadOf", "GIT_CONFIG_VALUE_0=https://" + module,
		}},
	}, nil
}

func publishZip(ctx context.Context, checkout *shell, proxy string) error {
	dir := filepath.Join(proxy, module, "@v")
	if err := os.MkdirAll(dir, 0o750); err != nil {
		return err
	}
	stem := filepath.Join(dir, zipVersion)
	archive := []string{"git", "archive", "--prefix=" + module + "@" + zipVersion + "/", "--output=" + stem + ".zip", "HEAD", "--", "."}
	for file := range strings.SplitSeq(checkout.run(ctx, "git", "ls-tree", "-r", "-z", "--name-only", "HEAD"), "\x00") {
		if strings.HasSuffix(file, "/go.mod") {
			archive = append(archive, ":(exclude)"+path.Dir(file))
		}
	}
	checkout.run(ctx, archive...)
	goMod := checkout.run(ctx, "git", "show", "HEAD:go.mod") + "\n"
	return errors.Join(checkout.err,
		os.WriteFile(stem+".mod", []byte(goMod), 0o600),
		os.WriteFile(stem+".info", []byte(`{"Version":"`+zipVersion+`"}`), 0o600),
		os.WriteFile(filepath.Join(dir, "list"), []byte(zipVersion+"\n"), 0o600))
}

// publishGit commits HEAD's files afresh, as the checkout may be shallow or on
// no branch.
func publishGit(ctx context.Context, checkout *shell, repository string) error {
	checkout.run(ctx, "git", "archive", "--output="+repository+".tar", "HEAD")
	if err := cmp.Or(checkout.err, os.Mkdir(repository, 0o750)); err != nil {
		return err
	}
	author := &shell{dir: repository, env: []string{"GIT_CONFIG_GLOBAL=" + os.DevNull}}
	author.run(ctx, "tar", "-xf", repository+".tar")
	author.run(ctx, "git", "init", "--quiet")
	author.run(ctx, "git", "add", "--force", ".")
	author.run(ctx, "git", "-c", "user.name=installcheck", "-c", "user.email=", "commit", "--quiet", "--message=Publish")
	author.run(ctx, "git", "tag", gitVersion)
	return author.err
}
