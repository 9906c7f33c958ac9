package lockcheck

import (
	"go/ast"
	"slices"
)

const (
	// gormFinishers send SQL.
	gormFinishers = "Count Create CreateInBatches Delete Exec Find FindInBatches First FirstOrCreate FirstOrInit Last " +
		"Pluck Row Rows Save Scan Take Update UpdateColumn UpdateColumns Updates"
	// gormBuilders keep their receiver's pool. Clauses, Scopes and Session may
	// change it, or make a dry run.
	gormBuilders = "Assign Attrs Debug Distinct Group Having InnerJoins Joins Limit Model Not Offset Omit Or Order " +
		"Preload Raw Select Table Unscoped Where WithContext"
)

// gormRoot returns the handle that a chain such as db.Where(…).Order(…) or
// gorm.G[T](db) starts from. It returns any other expression as it is.
func (c *checker) gormRoot(e ast.Expr) ast.Expr {
	for range longestChain {
		switch call, f := c.values.callOf(e); {
		case f.is("gorm", gormBuilders):
			e = receiverOf(c.info, call)
		case f.is("gorm", "G") && len(call.Args) == 1:
			e = call.Args[0]
		default:
			return e
		}
	}
	return e
}

// checkGenerics finds a lock in the handle given to gorm.G, which starts a new
// statement from it.
func (c *checker) checkGenerics(call *ast.CallExpr) {
	isLock := func(e ast.Expr) bool { return among(typeName(c.info.TypeOf(e)), "gormlock.RowLock clause.Locking") }
	if !calleeOf(c.info, call).is("gorm", "G") || slices.ContainsFunc(call.Args, isLock) {
		return
	}
	handle := call.Args[0]
	for range longestChain {
		link, f := c.values.callOf(handle)
		if !f.is("gorm", gormBuilders+" Scopes Clauses") {
			return
		}
		if f.is("gorm", "Scopes Clauses") && slices.ContainsFunc(link.Args, isLock) {
			c.report(call, "gorm.G discards the lock in its handle's %s, so the query locks nothing; write gorm.G[T](tx, lock)", f.name)
			return
		}
		handle = receiverOf(c.info, link)
	}
}

func (c *checker) checkQueryOption(call *ast.CallExpr) {
	if !calleeOf(c.info, call).is("gorm", "Set InstanceSet") || len(call.Args) != 2 {
		return
	}
	if setting, _ := c.values.text(call.Args[0]); setting == "gorm:query_option" {
		c.report(call, "GORM v2 ignores gorm:query_option, so the query locks nothing; "+
			`write Scopes(gormlock.ForUpdate()) or Clauses(clause.Locking{Strength: "UPDATE"}) in a transaction`)
	}
}
