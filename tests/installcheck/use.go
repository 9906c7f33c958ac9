package main

import (
	"context"
	"fmt"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

// checkEveryModule installs each module and uses it.
func (r *release) checkEveryModule(ctx context.Context, from source) error {
	fmt.Printf("installing every module at %s from %s\n", from.version, from.name)
	user := r.user("shop-"+from.version, "cache", from)
	user.newModule(ctx, "shop")
	r.useLibraries(ctx, user, from.version)
	useCommand(ctx, user, from.version)
	useVetCheck(ctx, user, from.version)
	if user.err != nil {
		return fmt.Errorf("from %s: %w", from.name, user.err)
	}
	return nil
}

func (r *release) useLibraries(ctx context.Context, user *shell, version string) {
	// The shop's other libraries are at the tests' versions, which are at hand.
	edit := []string{"go", "mod", "edit"}
	for line := range strings.Lines(user.run(ctx, "cat", filepath.Join(r.checkout, "tests", "go.mod"))) {
		if fields := strings.Fields(line); line[0] == '\t' && len(fields) >= 2 && !strings.HasPrefix(fields[0], module) {
			edit = append(edit, "-require="+fields[0]+"@"+fields[1])
		}
	}
	user.run(ctx, edit...)

	var libraries []string
	for _, dir := range r.moduleDirs {
		if path.Dir(dir) != "cmd" {
			libraries = append(libraries, path.Join(module, dir))
		}
	}
	slices.Sort(libraries)
	// The root module comes last, so that the others must bring a version of it that exists.
	for _, library := range slices.Backward(libraries) {
		user.run(ctx, "go", "get", library+"@"+version)
	}
	user.run(ctx, "go", "test", "-mod=mod", "-count=1", "-vet=off", ".")
	user.expect(ctx, "every path excluded its rival", "go", "run", ".")
	for _, library := range libraries {
		user.expect(ctx, library+"@"+version, "go", "list", "-deps", "-f", "{{with .Module}}{{.Path}}@{{.Version}}{{end}}", ".")
	}
}

// install returns the path of the installed program.
func install(ctx context.Context, user *shell, command, version string) string {
	user.run(ctx, "go", "install", module+"/cmd/"+command+"@"+version)
	return filepath.Join(user.run(ctx, "go", "env", "GOBIN"), command)
}

func useCommand(ctx context.Context, user *shell, version string) {
	txlock := install(ctx, user, "txlock", version)
	user.expect(ctx, "txlock "+version, txlock, "--version")
	user.expect(ctx, nightlyReport, txlock, "key", "nightly-report")
	user.expect(ctx, "holds", txlock, "run", "installcheck", "--", txlock, "ls", "installcheck")
	user.expect(ctx, "exit 75", txlock, "run", "installcheck", "--", "sh", "-c", `"$0" run --no-wait installcheck -- true; echo "exit $?"`, txlock)
}

func useVetCheck(ctx context.Context, user *shell, version string) {
	txlockvet := install(ctx, user, "txlockvet", version)
	user.dir += "-mistake"
	user.newModule(ctx, "mistake")
	const finding = "main.go:7:"
	user.expect(ctx, finding, "sh", "-c", `! "$0" . 2>&1`, txlockvet)
	user.expect(ctx, finding, "sh", "-c", `! go vet -vettool="$0" . 2>&1`, txlockvet)
}
