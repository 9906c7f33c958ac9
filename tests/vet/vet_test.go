// Package vet_test runs txlockvet on the real libraries. Its own tests use
// stand-ins for them, and would not notice if a name or a signature changed.
package vet_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestGoVetReportsTheMarkedLines(t *testing.T) {
	tool := filepath.Join(t.TempDir(), "txlockvet")
	out, err := exec.Command("go", "-C", "../../cmd/txlockvet", "build", "-o", tool).CombinedOutput()
	require.NoError(t, err, "%s", out)

	source, err := os.ReadFile("testdata/mistakes/mistakes.go")
	require.NoError(t, err)
	var marked []string
	for i, line := range strings.Split(string(source), "\n") {
		if strings.HasSuffix(line, "// wrong") {
			marked = append(marked, fmt.Sprintf("mistakes.go:%d:", i+1))
		}
	}

	out, err = exec.Command("go", "vet", "-vettool="+tool, "./testdata/mistakes").CombinedOutput()
	require.Error(t, err, "a report fails go vet")
	require.ElementsMatch(t, marked, regexp.MustCompile(`mistakes\.go:\d+:`).FindAllString(string(out), -1), "%s", out)
}
