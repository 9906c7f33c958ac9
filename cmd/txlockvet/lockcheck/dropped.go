package lockcheck

import (
	"go/ast"
)

// checkDropped finds a statement that discards results of a lock call.
func (c *checker) checkDropped(node ast.Node) {
	switch node := node.(type) {
	case *ast.ExprStmt:
		c.checkResults(node.X, nil)
	case *ast.GoStmt:
		c.checkResults(node.Call, nil)
	case *ast.DeferStmt:
		c.checkResults(node.Call, nil)
	case *ast.AssignStmt:
		c.checkAssigned(node.Lhs, node.Rhs)
	case *ast.ValueSpec:
		c.checkAssigned(expressions(node.Names), node.Values)
	}
}

func (c *checker) checkAssigned(targets, sources []ast.Expr) {
	for i, source := range sources {
		if len(sources) == len(targets) {
			c.checkResults(source, targets[i:i+1])
		} else {
			c.checkResults(source, targets)
		}
	}
}

// checkResults checks a call whose results go to targets, or nowhere.
func (c *checker) checkResults(e ast.Expr, targets []ast.Expr) {
	call, ok := ast.Unparen(e).(*ast.CallExpr)
	if !ok {
		return
	}
	dropped := func(i int) bool {
		if targets == nil {
			return true
		}
		name, ok := targets[i].(*ast.Ident)
		return ok && name.Name == "_"
	}
	f := calleeOf(c.info, call)
	if f.is(lockers, "TryXactLock TryLock") && dropped(0) {
		c.report(call, "the answer of %s is dropped, so the code goes on when somebody else has the lock; stop if it is false", f.name)
		return
	}
	if !dropped(len(targets) - 1) {
		return
	}
	switch {
	case f.is(lockers+" lease", "XactLock XactLockAll TryXactLock Lock TryLock Guard Extend"), f.is("sqlxlock", "Get Select"):
		c.report(call, "the error of %s is dropped, so the code goes on without the lock; return the error", f.name)
	case f.is(lockers+" lease", "WithXactLock WithXactLockContext Transact TransactAll Do Once Claim"):
		c.report(call, "the error of %s is dropped, so nothing shows that its function did not run, or lost the lock; return or log the error", f.name)
	}
}
