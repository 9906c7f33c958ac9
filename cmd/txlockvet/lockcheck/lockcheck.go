// Package lockcheck is the analyzer of the txlockvet command, for use in other
// drivers of [analysis].
package lockcheck

import (
	"bytes"
	"fmt"
	"go/ast"
	"go/token"
	"go/types"
	"regexp"
	"strings"

	"golang.org/x/tools/go/analysis"
)

// Analyzer reports database locks that protect nothing.
var Analyzer = &analysis.Analyzer{
	Name: "txlockvet",
	Doc: `find database locks that protect nothing

It reports:
  - hand-written SQL that takes a lock on a pool, outside any transaction;
  - a pool given to txlock as a transaction;
  - a statement on the pool, in a function that has a transaction of that pool;
  - a lock call whose error is dropped, and a try whose answer is;
  - a lock that GORM discards: gorm.G[T](tx.Scopes(lock)) and gorm:query_option;
  - httplock's middleware inside echo.WrapMiddleware.

It reports only what is certain, and skips tests, which probe locks on purpose.
A //txlockvet:ignore comment silences its line, or the next if it stands alone.`,
	URL: "https://github.com/txlock/txlock/blob/main/docs/vet.md",
	Run: run,
}

// A checker applies the rules to one package.
type checker struct {
	pass     *analysis.Pass
	info     *types.Info
	values   *values
	silenced map[int]bool // lines of the current file
}

func run(pass *analysis.Pass) (any, error) {
	var files []*ast.File
	for _, file := range pass.Files {
		if !strings.HasSuffix(pass.Fset.File(file.FileStart).Name(), "_test.go") {
			files = append(files, file)
		}
	}
	c := &checker{pass: pass, info: pass.TypesInfo, values: collectValues(pass.TypesInfo, files)}
	for _, file := range files {
		if err := c.readSilenced(file); err != nil {
			return nil, err
		}
		for node := range ast.Preorder(file) {
			c.checkDropped(node)
			if call, ok := node.(*ast.CallExpr); ok {
				c.checkHandWritten(call)
				c.checkPoolAsTransaction(call)
				c.checkPoolInTransaction(call)
				c.checkGenerics(call)
				c.checkQueryOption(call)
				c.checkEcho(call)
			}
		}
	}
	return nil, nil
}

var ignoreComment = regexp.MustCompile(`^//\s*txlockvet:ignore\b`)

func (c *checker) readSilenced(file *ast.File) error {
	c.silenced = make(map[int]bool)
	for _, group := range file.Comments {
		for _, comment := range group.List {
			if !ignoreComment.MatchString(comment.Text) {
				continue
			}
			at := c.pass.Fset.PositionFor(comment.Pos(), false)
			source, err := c.pass.ReadFile(at.Filename)
			if err != nil {
				return err
			}
			if before := source[at.Offset-at.Column+1 : at.Offset]; len(bytes.TrimSpace(before)) == 0 {
				c.silenced[c.line(group.End())+1] = true
			} else {
				c.silenced[at.Line] = true
			}
		}
	}
	return nil
}

func (c *checker) line(pos token.Pos) int { return c.pass.Fset.PositionFor(pos, false).Line }

// report reports call, unless its first or last line is silenced.
func (c *checker) report(call *ast.CallExpr, format string, args ...any) {
	if !c.silenced[c.line(call.Pos())] && !c.silenced[c.line(call.End())] {
		c.pass.Report(analysis.Diagnostic{Pos: call.Pos(), End: call.End(), Message: fmt.Sprintf(format, args...)})
	}
}
