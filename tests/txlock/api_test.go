package txlock_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestCoreImportsOnlyTheStandardLibrary(t *testing.T) {
	out, err := exec.Command("go", "list", "-deps", "-f", "{{if not .Standard}}{{.ImportPath}}{{end}}", "github.com/txlock/txlock").Output()
	require.NoError(t, err)
	paths := strings.Fields(string(out))
	require.NotEmpty(t, paths)
	for _, path := range paths {
		require.Regexp(t, `^github\.com/txlock/txlock($|/internal/)`, path)
	}
}

func TestMisuseDoesNotCompile(t *testing.T) {
	const preamble = `package p; import ("context"; "database/sql"; "github.com/txlock/txlock"); ` +
		`func _(ctx context.Context, db *sql.DB, conn *sql.Conn, tx *sql.Tx, key txlock.Key, l *txlock.Locker, s *txlock.Session) {`
	lines := []string{
		preamble,
		`_ = txlock.XactLock(ctx, tx, key, txlock.Shared, txlock.NoWait, txlock.MySQL, txlock.AllowStaleSnapshot, txlock.Observe(nil))`,
		`_ = txlock.XactLock(ctx, db, key)`,
		`_ = txlock.XactLock(ctx, conn, key)`,
		`_ = txlock.WithXactLock(db, key, func(*sql.DB) error { return nil })`,
		`_ = txlock.XactLock(ctx, tx, key, txlock.Retry(3))`,
		`_, _ = txlock.TryXactLock(ctx, tx, key, txlock.Timeout(1))`,
		`_ = l.Transact(ctx, key, nil, txlock.AllowStaleSnapshot)`,
		`_ = l.Do(ctx, key, nil, txlock.Isolation(sql.LevelSerializable))`,
		`_ = s.Lock(ctx, key, txlock.MySQL)`,
		`_ = key == key }`,
	}
	file := filepath.Join(t.TempDir(), "p.go")
	require.NoError(t, os.WriteFile(file, []byte(strings.Join(lines, "\n")), 0o600))
	out, err := exec.Command("go", "build", file).CombinedOutput()
	require.Error(t, err)
	for i, line := range lines {
		require.Equal(t, i >= 2, strings.Contains(string(out), fmt.Sprintf("p.go:%d:", i+1)), "%s\n%s", line, out)
	}
}
