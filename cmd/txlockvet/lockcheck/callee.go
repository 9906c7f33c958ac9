package lockcheck

import (
	"go/ast"
	"go/types"
	"slices"
	"strings"

	"golang.org/x/tools/go/types/typeutil"
)

// packages has a short name for each package that the rules know.
var packages = map[string]string{
	"database/sql":                             "sql",
	"fmt":                                      "fmt",
	"github.com/jackc/pgx/v4":                  "pgx",
	"github.com/jackc/pgx/v4/pgxpool":          "pgxpool",
	"github.com/jackc/pgx/v5":                  "pgx",
	"github.com/jackc/pgx/v5/pgxpool":          "pgxpool",
	"github.com/jmoiron/sqlx":                  "sqlx",
	"github.com/labstack/echo/v4":              "echo",
	"github.com/labstack/echo/v5":              "echo",
	"github.com/txlock/txlock":          "txlock",
	"github.com/txlock/txlock/gormlock": "gormlock",
	"github.com/txlock/txlock/httplock": "httplock",
	"github.com/txlock/txlock/lease":    "lease",
	"github.com/txlock/txlock/pgxlock":  "pgxlock",
	"github.com/txlock/txlock/sqlxlock": "sqlxlock",
	"gorm.io/gorm":                             "gorm",
	"gorm.io/gorm/clause":                      "clause",
}

// A callee is a function or method of a known package, or else the zero value.
type callee struct {
	pkg, name string
}

func calleeOf(info *types.Info, call *ast.CallExpr) callee {
	fn, ok := typeutil.Callee(info, call).(*types.Func)
	if !ok || fn.Pkg() == nil || packages[fn.Pkg().Path()] == "" {
		return callee{}
	}
	return callee{packages[fn.Pkg().Path()], fn.Name()}
}

// is reports whether f is in one of pkgs and has one of names. Both are lists
// with spaces between.
func (f callee) is(pkgs, names string) bool { return among(f.pkg, pkgs) && among(f.name, names) }

func among(word, list string) bool {
	return word != "" && slices.Contains(strings.Fields(list), word)
}

// lockers are the packages that have a Locker and the functions on transactions.
const lockers = "txlock sqlxlock gormlock pgxlock"

// typeName returns "sql.DB" for sql.DB and *sql.DB, and "" for a type that is
// not of a known package.
func typeName(t types.Type) string {
	if pointer, ok := types.Unalias(t).(*types.Pointer); ok {
		t = pointer.Elem()
	}
	named, ok := types.Unalias(t).(*types.Named)
	if !ok || named.Obj().Pkg() == nil || packages[named.Obj().Pkg().Path()] == "" {
		return ""
	}
	return packages[named.Obj().Pkg().Path()] + "." + named.Obj().Name()
}

// isPool reports whether t is certainly a pool. A *gorm.DB may be a transaction.
func isPool(t types.Type) bool { return among(typeName(t), "sql.DB sqlx.DB pgxpool.Pool") }

// receiverOf returns the x of x.Method(…), or nil if call is no method call.
func receiverOf(info *types.Info, call *ast.CallExpr) ast.Expr {
	selector, ok := ast.Unparen(call.Fun).(*ast.SelectorExpr)
	if !ok || info.Selections[selector] == nil || info.Selections[selector].Kind() != types.MethodVal {
		return nil
	}
	return selector.X
}

// A statement is a call that runs SQL through database/sql, sqlx or pgx.
type statement struct {
	handle ast.Expr // what it runs on
	query  ast.Expr
	onPool bool
	isExec bool // it discards the rows
}

const (
	execMethods  = "Exec MustExec NamedExec"
	queryMethods = "Query QueryRow Queryx QueryRowx NamedQuery Get Select"
)

func statementOf(info *types.Info, call *ast.CallExpr) (s statement, ok bool) {
	f := calleeOf(info, call)
	f.name = strings.TrimSuffix(f.name, "Context")
	if !f.is("sql sqlx pgx pgxpool", execMethods+" "+queryMethods) {
		return statement{}, false
	}
	signature := typeutil.Callee(info, call).(*types.Func).Signature()
	s = statement{handle: receiverOf(info, call), isExec: among(f.name, execMethods)}
	if s.handle != nil {
		// The method's own receiver also finds a pool that is embedded.
		s.onPool = isPool(signature.Recv().Type())
	} else if signature.Recv() != nil {
		return statement{}, false
	}
	for i, arg := range call.Args[:min(len(call.Args), signature.Params().Len())] {
		if types.Identical(signature.Params().At(i).Type(), types.Typ[types.String]) {
			s.query = arg
			return s, s.handle != nil
		}
		if s.handle == nil && isPool(info.TypeOf(arg)) { // sqlx.Get(db, …)
			s.handle, s.onPool = arg, true
		}
	}
	return statement{}, false
}
