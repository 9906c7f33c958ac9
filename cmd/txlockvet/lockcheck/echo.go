package lockcheck

import "go/ast"

func (c *checker) checkEcho(call *ast.CallExpr) {
	if !calleeOf(c.info, call).is("echo", "WrapMiddleware") {
		return
	}
	if _, f := c.values.callOf(call.Args[0]); f.is("httplock", "Middleware") {
		c.report(call, "inside echo.WrapMiddleware, httplock does not see the error that a handler returns, "+
			"and commits the failed request; use echolock.Middleware")
	}
}
