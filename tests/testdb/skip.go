package testdb

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
)

// announced holds the reasons for skipping that this process has shown.
var announced sync.Map

// setting returns a DSN variable, or skips the test for want of it.
func setting(t testing.TB, variable string) string {
	t.Helper()
	skipIfOff(t, variable)
	value := strings.TrimSpace(os.Getenv(variable))
	if value == "" {
		skip(t, variable+" is not set (make test-all starts every server)")
	}
	return value
}

func skipIfOff(t testing.TB, variable string) {
	t.Helper()
	if os.Getenv(variable) == "off" {
		t.Skip(variable + " is off")
	}
}

// skip also tells the terminal, once for each reason, because go test ./...
// discards all that a passing package prints.
func skip(t testing.TB, reason string) {
	t.Helper()
	if _, shown := announced.LoadOrStore(reason, true); !shown && !testing.Verbose() {
		out := os.Stderr
		if terminal, err := os.OpenFile("/dev/tty", os.O_WRONLY, 0); err == nil {
			defer terminal.Close()
			out = terminal
		}
		fmt.Fprintf(out, "skip\t%s: %s and others that -v lists: %s\n", filepath.Base(os.Args[0]), t.Name(), reason)
	}
	t.Skip(reason)
}
