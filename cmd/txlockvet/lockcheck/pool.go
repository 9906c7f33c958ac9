package lockcheck

import (
	"go/ast"
	"go/types"
	"slices"
)

// checkPoolAsTransaction finds a pool where an interface lets it pass for a
// transaction. The call fails, but only when it runs.
func (c *checker) checkPoolAsTransaction(call *ast.CallExpr) {
	f := calleeOf(c.info, call)
	if !f.is(lockers, "XactLock XactLockAll TryXactLock WithXactLock WithXactLockContext") {
		return
	}
	for _, arg := range call.Args {
		if from, g := c.values.callOf(arg); g.is("txlock", "From") {
			arg = from.Args[0]
		}
		if isPool(c.info.TypeOf(arg)) {
			c.report(call, "%s is a pool, so %s always gives ErrNoTransaction; pass a transaction, or use Locker.Transact", types.ExprString(arg), f.name)
		}
	}
}

// checkPoolInTransaction finds statements on the pool in a function that is
// given a transaction of that pool.
func (c *checker) checkPoolInTransaction(call *ast.CallExpr) {
	pool := c.poolOfTransaction(call)
	if pool == nil {
		return
	}
	for _, arg := range call.Args {
		fn, ok := c.values.resolve(arg).(*ast.FuncLit)
		if !ok {
			continue
		}
		ast.Inspect(fn.Body, func(node ast.Node) bool {
			switch node := node.(type) {
			case *ast.FuncLit, *ast.GoStmt:
				return false // It may run after the transaction has ended.
			case *ast.CallExpr:
				if handle := c.handleOf(node); pool.same(c.values.placeOf(handle)) {
					c.report(node, "this statement runs on the pool %s, outside the transaction that %s holds the lock in: "+
						"it is not rolled back with it, and can wait for it for ever; run it on the function's transaction",
						types.ExprString(handle), calleeOf(c.info, call).name)
					return false
				}
			}
			return true
		})
	}
}

// handleOf returns the pool or GORM handle on which call runs SQL, or nil.
func (c *checker) handleOf(call *ast.CallExpr) ast.Expr {
	if s, ok := statementOf(c.info, call); ok && s.onPool {
		return s.handle
	}
	if calleeOf(c.info, call).is("gorm", gormFinishers) {
		return c.gormRoot(receiverOf(c.info, call))
	}
	return nil
}

// poolOfTransaction returns the pool whose transaction call gives to a function.
func (c *checker) poolOfTransaction(call *ast.CallExpr) place {
	switch f := calleeOf(c.info, call); {
	case f.is(lockers, "Transact TransactAll"):
		return c.poolOfLocker(receiverOf(c.info, call))
	case f.is("gormlock", "Claim"):
		return c.values.placeOf(c.gormRoot(call.Args[0]))
	case f.is("sqlxlock", "Claim") && len(call.Args) > 1:
		return c.values.placeOf(call.Args[1])
	case f.is(lockers, "WithXactLock WithXactLockContext"):
		for _, arg := range call.Args {
			if from, g := c.values.callOf(arg); g.is("txlock", "From") {
				arg = from.Args[0]
			}
			if begin, g := c.values.callOf(arg); g.is("sql sqlx pgxpool gorm", "Begin BeginTx Beginx BeginTxx MustBegin MustBeginTx") {
				return c.values.placeOf(c.gormRoot(receiverOf(c.info, begin)))
			}
		}
	}
	return nil
}

// poolGivenToNew returns the db of New(db), if that is what made locker.
func (c *checker) poolGivenToNew(locker ast.Expr) place {
	if call, f := c.values.callOf(locker); f.is(lockers, "New") {
		return c.values.placeOf(c.gormRoot(call.Args[0]))
	}
	return nil
}

// poolOfLocker returns the pool that locker was made from. For a field such as
// s.locker, that is the field s.db which every write gives the same pool.
func (c *checker) poolOfLocker(locker ast.Expr) place {
	if pool := c.poolGivenToNew(locker); pool != nil {
		return pool
	}
	selector, ok := c.values.resolve(locker).(*ast.SelectorExpr)
	if !ok {
		return nil
	}
	field, owner := c.values.variableOf(selector), c.values.placeOf(selector.X)
	if field == nil || owner == nil || !private(field) {
		return nil
	}
	var sibling *types.Var
	for _, w := range c.values.writes[field] {
		found := c.siblingWithPool(w)
		if found == nil || sibling != nil && found != sibling {
			return nil
		}
		sibling = found
	}
	if sibling == nil {
		return nil
	}
	return append(owner, sibling)
}

// siblingWithPool returns the field that has the pool of the Locker that w
// stores in the same struct: db in T{db: db, locker: New(db)} and in
// s.locker = New(s.db).
func (c *checker) siblingWithPool(w write) *types.Var {
	pool := c.poolGivenToNew(w.value)
	if pool == nil {
		return nil
	}
	if target, ok := w.target.(*ast.SelectorExpr); ok && c.values.placeOf(target.X).same(pool[:len(pool)-1]) {
		return pool[len(pool)-1]
	}
	if w.literal == nil {
		return nil
	}
	var siblings []*types.Var
	for field, value := range c.values.fieldsOf(w.literal) {
		if pool.same(c.values.placeOf(value)) {
			siblings = append(siblings, field)
		}
	}
	if siblings == nil {
		return nil
	}
	return slices.MinFunc(siblings, func(a, b *types.Var) int { return int(a.Pos() - b.Pos()) })
}
