package doccheck

import (
	"encoding/json"
	"fmt"
	"go/scanner"
	"go/token"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

const module = "github.com/txlock/txlock"

// known are the packages that a snippet need not import. ~ is this module.
var known = strings.Fields(strings.ReplaceAll(`bytes cmp context database/sql database/sql/driver encoding/json errors expvar fmt io log log/slog
	net/http net/http/httptest os os/signal regexp slices strconv strings sync sync/atomic syscall testing time
	github.com/DATA-DOG/go-sqlmock github.com/jmoiron/sqlx github.com/lib/pq github.com/go-sql-driver/mysql
	github.com/jackc/pgx/v5 github.com/jackc/pgx/v5/pgconn github.com/jackc/pgx/v5/pgxpool github.com/jackc/pgx/v5/stdlib
	github.com/stretchr/testify/assert github.com/stretchr/testify/require golang.org/x/sync/errgroup
	gorm.io/gorm gorm.io/gorm/clause gorm.io/driver/postgres gorm.io/plugin/dbresolver
	github.com/gin-gonic/gin github.com/labstack/echo/v4 github.com/go-chi/chi/v5 github.com/uptrace/bun
	~ ~/echolock ~/ginlock ~/gormlock ~/httplock ~/interop ~/lease ~/otellock ~/pgxlock ~/sqlxlock ~/txlocktest
	~/tests/stacks/ent ~/tests/stacks/sqlc/sqlcpgx ~/tests/stacks/sqlc/sqlcsql`, "~", module))

const (
	freeNames  = "var (ctx context.Context; key txlock.Key; store *lease.Store; mock sqlmock.Sqlmock; t *testing.T; %s)\n"
	plainNames = "db *sql.DB; tx *sql.Tx; locker *txlock.Locker"
)

// adapterNames replace plainNames, by how a snippet's first line starts.
var adapterNames = map[string]string{
	"// sqlx": "db *sqlx.DB; tx *sqlx.Tx; locker *sqlxlock.Locker",
	"// GORM": "db *gorm.DB; tx *gorm.DB; locker *gormlock.Locker",
	"// pgx":  "pool *pgxpool.Pool; tx pgx.Tx; locker *pgxlock.Locker",
}

// snippet is a go block of a page.
type snippet struct {
	path string
	excerpt
}

var topLevel = regexp.MustCompile(`^(type\s|func\s+\w|func\s+\([^)]*\)\s*\w+\(|const\s|var\s)`)

// source returns a Go file whose line directives point into the page.
func (s snippet) source() string {
	var imports, declarations, body strings.Builder
	parts := s.split()
	// A variable may depend on a statement before it, and is then one itself.
	inBody := false
	for _, part := range parts {
		to := &body
		switch {
		case strings.HasPrefix(part.text, "package "):
			continue
		case strings.HasPrefix(part.text, "import "):
			to = &imports
		case topLevel.MatchString(part.text) && (!inBody || !strings.HasPrefix(part.text, "var")):
			to = &declarations
		default:
			inBody = true
		}
		fmt.Fprintf(to, "//line %s:%d\n%s\n", s.path, part.line, part.text)
	}
	names := plainNames
	for prefix, others := range adapterNames {
		if strings.HasPrefix(strings.TrimSpace(s.text), prefix) {
			names = others
		}
	}
	code := fmt.Sprintf(freeNames, names) + declarations.String() + "func _() error {\n" + body.String() + "return nil\n}\n"
	return "package snippet\n" + inferImports(code, imports.String()) + imports.String() + code
}

// split returns the snippet's outermost statements and declarations.
func (s snippet) split() (parts []excerpt) {
	var tokens scanner.Scanner
	file := token.NewFileSet().AddFile("", -1, len(s.text))
	tokens.Init(file, []byte(s.text), nil, 0)
	start, depth := token.NoPos, 0
	for {
		pos, tok, literal := tokens.Scan()
		if start == token.NoPos {
			start = pos
		}
		switch tok {
		case token.LPAREN, token.LBRACE, token.LBRACK:
			depth++
		case token.RPAREN, token.RBRACE, token.RBRACK:
			depth--
		}
		if pos > start && (tok == token.EOF || tok == token.SEMICOLON && literal == "\n" && depth == 0) {
			parts = append(parts, excerpt{s.line + file.Line(start) - 1, s.text[file.Offset(start):file.Offset(pos)]})
			start = token.NoPos
		}
		if tok == token.EOF {
			return parts
		}
	}
}

var majorVersion = regexp.MustCompile(`/v\d+$`)

func inferImports(code, explicit string) string {
	var b strings.Builder
	for _, pkg := range known {
		name := strings.TrimPrefix(path.Base(majorVersion.ReplaceAllString(pkg, "")), "go-")
		if name == "mysql" && strings.Contains(code, "mysql.New(") {
			pkg = "gorm.io/driver/mysql"
		}
		imported := regexp.MustCompile(`(?m)^(import)?\s*(` + name + `\s+"|"(.*[/-])?` + name + `(/v\d+)?")`)
		if regexp.MustCompile(`\b`+name+`\.[A-Z]`).MatchString(code) && !imported.MatchString(explicit) {
			fmt.Fprintf(&b, "import %q\n", pkg)
		}
	}
	return b.String()
}

var forgiven = regexp.MustCompile(`^(#|\s|$)|declared and not used|imported (as \w+ )?and not used`)

// compile builds each snippet as a package of the module at root, and returns
// the compiler's complaints. It writes only into temp.
func compile(root, temp string, snippets []snippet) ([]string, error) {
	overlay := make(map[string]string)
	overlayPath := filepath.Join(temp, "overlay.json")
	// With -e, forgiven errors cannot crowd out the others.
	args := []string{"build", "-overlay=" + overlayPath, "-gcflags=-e"}
	for i, s := range snippets {
		dir, file := fmt.Sprint("./doccheck-snippet-", i), filepath.Join(temp, fmt.Sprint(i, ".go"))
		if err := os.WriteFile(file, []byte(s.source()), 0o600); err != nil {
			return nil, err
		}
		overlay[filepath.Join(root, dir, "snippet.go")] = file
		args = append(args, dir)
	}
	encoded, err := json.Marshal(map[string]map[string]string{"Replace": overlay})
	if err != nil {
		return nil, err
	}
	if err := os.WriteFile(overlayPath, encoded, 0o600); err != nil {
		return nil, err
	}
	build := exec.Command("go", args...)
	build.Dir = root
	out, err := build.CombinedOutput()
	if err == nil || len(out) == 0 {
		return nil, err
	}
	return slices.DeleteFunc(strings.Split(string(out), "\n"), forgiven.MatchString), nil
}
