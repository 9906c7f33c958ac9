// Package architecture_test keeps the layers that docs/architecture.md states.
package architecture_test

import (
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const module = "github.com/txlock/txlock"

var checkout = os.DirFS("../..")

// layers returns each documented package's layer, counted from the top.
func layers(t *testing.T) map[string]int {
	t.Helper()
	page, err := fs.ReadFile(checkout, "docs/architecture.md")
	require.NoError(t, err)
	layerOf := make(map[string]int)
	for layer, row := range regexp.MustCompile("(?m)^\\|[^|]*\\| (`[^|]*) \\|").FindAllStringSubmatch(string(page), -1) {
		for name := range strings.SplitSeq(strings.ReplaceAll(row[1], "`", ""), ", ") {
			if name == "txlock" {
				name = "."
			}
			layerOf[name] = layer
		}
	}
	return layerOf
}

// imports returns what each package that users get imports of this repository.
func imports(t *testing.T) map[string][]string {
	t.Helper()
	leftOut := []string{"tests", "examples", "bench", "torture", "tools", "cmd/txlockvet/lockcheck"}
	importsOf := make(map[string][]string)
	require.NoError(t, fs.WalkDir(checkout, ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && (slices.Contains(leftOut, name) || name != "." && strings.HasPrefix(entry.Name(), ".")):
			return fs.SkipDir
		case !strings.HasSuffix(name, ".go") || strings.HasSuffix(name, "_test.go"):
			return nil
		}
		file, err := parser.ParseFile(token.NewFileSet(), "../../"+name, nil, parser.ImportsOnly)
		if err != nil {
			return err
		}
		dir := path.Dir(name)
		all := importsOf[dir]
		for _, spec := range file.Imports {
			if rest, ours := strings.CutPrefix(strings.Trim(spec.Path.Value, `"`), module); ours && !slices.Contains(leftOut, strings.TrimPrefix(rest, "/")) {
				all = append(all, path.Clean("."+rest))
			}
		}
		importsOf[dir] = all
		return nil
	}))
	return importsOf
}

func TestPackagesImportOnlyFromLowerLayers(t *testing.T) {
	layerOf, importsOf := layers(t), imports(t)
	for name := range layerOf {
		assert.Contains(t, importsOf, name, "the page names a package that does not exist")
	}
	for name, imported := range importsOf {
		if !assert.Contains(t, layerOf, name, "the page leaves out a package") {
			continue
		}
		for _, other := range imported {
			assert.Greater(t, layerOf[other], layerOf[name], "%s imports %s", name, other)
		}
	}
}

func TestModulesOfTheirOwnUseThePublicAPIAlone(t *testing.T) {
	importsOf := imports(t)
	for _, name := range []string{"ginlock", "echolock", "otellock"} {
		require.NotEmpty(t, importsOf[name])
		for _, other := range importsOf[name] {
			assert.NotContains(t, other, "internal/", name)
		}
	}
	assert.Empty(t, importsOf["cmd/txlockvet"])
}
