package main

import (
	"context"
	"embed"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"slices"
	"strings"
)

//go:embed testdata
var testdata embed.FS

// shell runs commands until one fails, and keeps that failure in err.
type shell struct {
	dir string
	env []string
	err error
}

// run returns the command's trimmed output.
func (s *shell) run(ctx context.Context, argv ...string) string {
	if s.err != nil {
		return ""
	}
	var stderr strings.Builder
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Dir, cmd.Env, cmd.Stderr = s.dir, slices.Concat(os.Environ(), s.env), &stderr
	out, err := cmd.Output()
	if err != nil {
		s.err = fmt.Errorf("%s: %w\n%s%s", strings.Join(argv, " "), err, out, &stderr)
	}
	return strings.TrimSpace(string(out))
}

func (s *shell) expect(ctx context.Context, want string, argv ...string) {
	if out := s.run(ctx, argv...); s.err == nil && !strings.Contains(out, want) {
		s.err = fmt.Errorf("%s printed no %q:\n%s", strings.Join(argv, " "), want, out)
	}
}

// fail records a failure, unless there has been one.
func (s *shell) fail(format string, args ...any) {
	if s.err == nil {
		s.err = fmt.Errorf(format, args...)
	}
}

// newModule makes s.dir a module that holds a program from testdata.
func (s *shell) newModule(ctx context.Context, program string) {
	files, err := fs.Sub(testdata, "testdata/"+program)
	if err == nil {
		err = os.CopyFS(s.dir, files)
	}
	if err != nil {
		s.fail("copy %s: %w", program, err)
	}
	s.run(ctx, "go", "mod", "init", "example.com/"+program)
}
