package doccheck

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func problemsIn(t *testing.T, paths ...string) (problems []string) {
	t.Helper()
	root, err := filepath.Abs("..")
	require.NoError(t, err)
	var snippets []snippet
	for _, path := range paths {
		path, err := filepath.Abs(path)
		require.NoError(t, err)
		p, err := readPage(path)
		require.NoError(t, err)
		problems, snippets = append(problems, p.brokenLinks()...), append(snippets, p.snippets...)
	}
	require.NotEmpty(t, snippets)
	t.Log(len(snippets), "snippets")
	complaints, err := compile(root, t.TempDir(), snippets)
	require.NoError(t, err)
	return append(problems, complaints...)
}

func TestManualCompilesAndItsLinksLeadSomewhere(t *testing.T) {
	paths, err := filepath.Glob("../../docs/*.md")
	require.NoError(t, err)
	require.NotEmpty(t, paths)
	for _, problem := range problemsIn(t, append(paths, "../../README.md", "../../CONTRIBUTING.md")...) {
		t.Error(problem)
	}
}

func TestFaultsAreReportedWithTheirLines(t *testing.T) {
	path := filepath.Join(t.TempDir(), "page.md")
	require.NoError(t, os.WriteFile(path, []byte(strings.ReplaceAll(`# The 'Do' call
[good](#the-do-call) [bad](page.md#nowhere) [gone](absent.md) '[code](absent.md)'
'''go
// GORM
type Job struct{}
unused := gormlock.XactLock(tx, key)
'''
'''go
unused := 1
return txlock.XactLock(ctx, db, key)
'''
'''go
func f() { txlock.Absent() }
'''
'''go
x := := 1
'''
`, "'", "`")), 0o600))

	report := strings.Join(problemsIn(t, path), "\n")
	for _, want := range []string{`md:2: link page.md#nowhere`, `md:2: link absent.md`, `md:10: .*sql.DB`, `md:13: .*Absent`, `md:16: syntax error`} {
		require.Regexp(t, want, report)
	}
	require.NotRegexp(t, `md:[3-9]:|link #|(?s)absent.md:.*link absent`, report)
}
