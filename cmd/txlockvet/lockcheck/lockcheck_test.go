package lockcheck_test

import (
	"testing"

	"golang.org/x/tools/go/analysis/analysistest"

	"github.com/txlock/txlock/cmd/txlockvet/lockcheck"
)

// Each package under testdata/src/rules has one rule's mistakes, and correct
// code that looks like them. The other packages there stand in for libraries.
func TestMistakesAreReportedAndTheirLookAlikesAreNot(t *testing.T) {
	analysistest.Run(t, analysistest.TestData(), lockcheck.Analyzer, "rules/...")
}
