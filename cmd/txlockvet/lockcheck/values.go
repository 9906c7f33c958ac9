package lockcheck

import (
	"go/ast"
	"go/constant"
	"go/token"
	"go/types"
	"slices"
	"strings"
)

// values knows what a package stores in its variables and fields. The rules
// follow only a variable that is written once, which needs no flow analysis.
type values struct {
	info   *types.Info
	writes map[*types.Var][]write
	// The package limits some pool to one connection, which may be any that it uses.
	hasSingleConnection bool
}

// A write is one place that sets a variable or a field.
type write struct {
	value   ast.Expr          // nil if unknown; of several results, the call for the first
	target  ast.Expr          // the left side of an assignment
	literal *ast.CompositeLit // or the literal that sets this field
}

func collectValues(info *types.Info, files []*ast.File) *values {
	v := &values{info: info, writes: make(map[*types.Var][]write)}
	for _, file := range files {
		for node := range ast.Preorder(file) {
			v.collect(node)
		}
	}
	return v
}

func (v *values) collect(node ast.Node) {
	switch node := node.(type) {
	case *ast.AssignStmt:
		if node.Tok == token.ASSIGN || node.Tok == token.DEFINE {
			v.assign(node.Lhs, node.Rhs)
		} else {
			v.assign(node.Lhs, nil)
		}
	case *ast.ValueSpec:
		if len(node.Values) > 0 {
			v.assign(expressions(node.Names), node.Values)
		}
	case *ast.RangeStmt:
		v.assign([]ast.Expr{node.Key, node.Value}, nil)
	case *ast.FuncType:
		for _, parameter := range node.Params.List {
			v.assign(expressions(parameter.Names), nil)
		}
	case *ast.FuncLit:
		// A field that a callback sets had a value before, perhaps from another package.
		for inner := range ast.Preorder(node.Body) {
			if assignment, ok := inner.(*ast.AssignStmt); ok {
				v.assign(slices.DeleteFunc(slices.Clone(assignment.Lhs), v.isNotField), nil)
			}
		}
	case *ast.FuncDecl:
		if node.Recv != nil {
			v.assign(expressions(node.Recv.List[0].Names), nil)
		}
	case *ast.UnaryExpr:
		if node.Op == token.AND { // Whoever has the address may write, and again.
			v.assign([]ast.Expr{node.X, node.X}, nil)
		}
	case *ast.CompositeLit:
		for field, value := range v.fieldsOf(node) {
			v.writes[field] = append(v.writes[field], write{value: value, literal: node})
		}
	case *ast.CallExpr:
		if calleeOf(v.info, node).is("sql", "SetMaxOpenConns") && receiverOf(v.info, node) != nil {
			v.hasSingleConnection = v.hasSingleConnection || v.isOne(node.Args[0])
		}
	}
}

func (v *values) isNotField(e ast.Expr) bool {
	variable := v.variableOf(e)
	return variable == nil || !variable.IsField()
}

func (v *values) isOne(e ast.Expr) bool {
	n := v.info.Types[e].Value
	return n != nil && n.String() == "1"
}

func expressions(names []*ast.Ident) []ast.Expr {
	list := make([]ast.Expr, len(names))
	for i, name := range names {
		list[i] = name
	}
	return list
}

func (v *values) assign(targets, sources []ast.Expr) {
	for i, target := range targets {
		if variable := v.variableOf(target); variable != nil {
			w := write{target: ast.Unparen(target)}
			if i < len(sources) {
				w.value = sources[i]
				v.hasSingleConnection = v.hasSingleConnection || variable.Name() == "MaxConns" && v.isOne(w.value)
			}
			v.writes[variable] = append(v.writes[variable], w)
		}
	}
}

// fieldsOf returns the fields that a struct literal sets.
func (v *values) fieldsOf(literal *ast.CompositeLit) map[*types.Var]ast.Expr {
	t := v.info.TypeOf(literal).Underlying()
	if pointer, ok := t.(*types.Pointer); ok { // an element of []*T{{…}}
		t = pointer.Elem().Underlying()
	}
	structure, ok := t.(*types.Struct)
	if !ok {
		return nil
	}
	fields := make(map[*types.Var]ast.Expr)
	for i, element := range literal.Elts {
		if pair, ok := element.(*ast.KeyValueExpr); ok {
			fields[v.variableOf(pair.Key)] = pair.Value
		} else {
			fields[structure.Field(i).Origin()] = element
		}
	}
	return fields
}

// variableOf returns the variable or field that e names, or nil.
func (v *values) variableOf(e ast.Expr) *types.Var {
	if selector, ok := ast.Unparen(e).(*ast.SelectorExpr); ok {
		e = selector.Sel
	}
	if name, ok := ast.Unparen(e).(*ast.Ident); ok {
		if variable, ok := v.info.ObjectOf(name).(*types.Var); ok {
			return variable.Origin()
		}
	}
	return nil
}

// private reports whether only this package can write variable.
func private(variable *types.Var) bool {
	shared := variable.IsField() || variable.Parent() == variable.Pkg().Scope()
	return !shared || !variable.Exported() || variable.Pkg().Name() == "main"
}

// resolve follows e through variables that are written once, and returns the
// last expression that it knows.
func (v *values) resolve(e ast.Expr) ast.Expr {
	for range longestChain {
		e = ast.Unparen(e)
		variable := v.variableOf(e)
		if variable == nil || variable.IsField() || !private(variable) {
			break
		}
		writes := v.writes[variable]
		if len(writes) != 1 || writes[0].value == nil {
			break
		}
		e = writes[0].value
	}
	return e
}

// longestChain ends the search where variables are assigned from each other.
const longestChain = 32

// callOf returns the call that made e's value, or nil.
func (v *values) callOf(e ast.Expr) (*ast.CallExpr, callee) {
	if call, ok := v.resolve(e).(*ast.CallExpr); ok {
		return call, calleeOf(v.info, call)
	}
	return nil, callee{}
}

// text returns e's value if it is a constant string. It sees through Rebind, and
// through Sprintf where only numbers are filled in.
func (v *values) text(e ast.Expr) (string, bool) {
	call, f := v.callOf(e)
	if f.is("sqlx", "Rebind") {
		e = call.Args[len(call.Args)-1]
	} else if f.is("fmt", "Sprintf") {
		e = call.Args[0]
	}
	value := v.info.Types[v.resolve(e)].Value
	if value == nil || value.Kind() != constant.String {
		return "", false
	}
	s := constant.StringVal(value)
	return s, f.name != "Sprintf" || strings.Count(s, "%") == strings.Count(s, "%d")
}

// A place is a variable and the fields that lead from it to a value, as in
// s.store.db. Equal places hold the same value. It is nil where that is unknown.
type place []*types.Var

func (p place) same(other place) bool { return p != nil && slices.Equal(p, other) }

func (v *values) placeOf(e ast.Expr) place { return v.placeWithin(e, longestChain) }

func (v *values) placeWithin(e ast.Expr, steps int) place {
	variable := v.variableOf(e)
	if variable == nil || steps == 0 || !v.steady(variable) {
		return nil
	}
	if !variable.IsField() {
		if writes := v.writes[variable]; len(writes) == 1 {
			if original := v.placeWithin(writes[0].value, steps-1); original != nil {
				return original
			}
		}
		return place{variable}
	}
	selector, ok := ast.Unparen(e).(*ast.SelectorExpr)
	if !ok {
		return nil
	}
	owner := v.placeWithin(selector.X, steps-1)
	if owner == nil || typeName(v.info.TypeOf(selector.X)) == "sqlx.DB" { // db.DB is the same pool
		return owner
	}
	return append(owner, variable)
}

// steady reports whether variable keeps its first value: it is assigned once,
// or is a field that only literals set.
func (v *values) steady(variable *types.Var) bool {
	writes := v.writes[variable]
	return len(writes) <= 1 || !slices.ContainsFunc(writes, func(w write) bool { return w.literal == nil })
}
