package lua51

import (
	"slices"
	"strconv"

	lua "github.com/yuin/gopher-lua"
	"github.com/yuin/gopher-lua/ast"
	"github.com/yuin/gopher-lua/parse"
)

const (
	// maxSyntaxDepth keeps this walk and the compiler's within Go's stack.
	maxSyntaxDepth = 1000
	// maxItems keeps a constructor's list below the 25,550 items that the compiler can count.
	maxItems = 25000
)

// rewriter replaces what gopher-lua compiles wrongly with code that means the same.
type rewriter struct {
	depth int
	// functions counts the function expressions seen so far.
	functions int
	err       error
}

func (r *rewriter) refuse(node ast.PositionHolder, token, message string) {
	if r.err == nil {
		r.err = &parse.Error{Pos: ast.Position{Line: node.Line(), Column: 1}, Message: message, Token: token}
	}
}

// enter goes a level deeper and says whether that is allowed.
func (r *rewriter) enter(node ast.PositionHolder) bool {
	r.depth++
	if r.depth > maxSyntaxDepth {
		r.refuse(node, "...", "code is nested too deeply")
	}
	return r.err == nil
}

func (r *rewriter) leave() { r.depth-- }

func (r *rewriter) block(stmts []ast.Stmt) []ast.Stmt {
	for i, stmt := range stmts {
		stmts[i] = r.stmt(stmt)
	}
	return stmts
}

func (r *rewriter) stmt(stmt ast.Stmt) ast.Stmt {
	defer r.leave()
	if !r.enter(stmt) {
		return stmt
	}
	switch s := stmt.(type) {
	case *ast.AssignStmt:
		r.exprs(s.Lhs)
		r.exprs(s.Rhs)
		return assignThroughLocals(s)
	case *ast.LocalAssignStmt:
		r.exprs(s.Exprs)
		// "local f = function" would see itself, as "local function f" does. Only the latter has a
		// last line. A spare value keeps the compiler from taking one for the other.
		if len(s.Exprs) == 1 && is[*ast.FunctionExpr](s.Exprs[0]) && s.LastLine() == 0 {
			s.Exprs = append(s.Exprs, at(s, &ast.NilExpr{}))
		}
	case *ast.FuncCallStmt:
		s.Expr = r.expr(s.Expr)
	case *ast.DoBlockStmt:
		r.block(s.Stmts)
	case *ast.WhileStmt:
		s.Condition, s.Stmts = r.expr(s.Condition), r.loopBody(s, s.Stmts)
		return whileWithoutJumpAtHead(s)
	case *ast.RepeatStmt:
		s.Condition, s.Stmts = r.expr(s.Condition), r.loopBody(s, s.Stmts)
	case *ast.IfStmt:
		s.Condition, s.Then, s.Else = r.expr(s.Condition), r.block(s.Then), r.block(s.Else)
	case *ast.NumberForStmt:
		s.Init, s.Limit, s.Step = r.bound(s.Init), r.bound(s.Limit), r.bound(s.Step)
		s.Stmts = r.loopBody(s, s.Stmts)
	case *ast.GenericForStmt:
		r.exprs(s.Exprs)
		s.Stmts = r.loopBody(s, s.Stmts)
		return iterateThroughLocals(s)
	case *ast.FuncDefStmt:
		r.expr(s.Func)
	case *ast.ReturnStmt:
		r.exprs(s.Exprs)
	case *ast.GotoStmt, *ast.LabelStmt:
		// gopher-lua's goto cuts closures off from their variables.
		r.refuse(s, "goto", "Lua 5.1 has no goto or labels")
	}
	return stmt
}

// assignThroughLocals computes all values before it assigns any. The compiler writes each into
// its variable at once, even part-way, so "a, b = b, a" and "a = f(1, a)" would go wrong.
func assignThroughLocals(s *ast.AssignStmt) ast.Stmt {
	if len(s.Lhs) == 1 && len(s.Rhs) == 1 && is[*ast.AttrGetExpr](s.Lhs[0]) {
		return s
	}
	places := at(s, &ast.LocalAssignStmt{})
	hold := func(e ast.Expr) ast.Expr {
		name := "(place " + strconv.Itoa(len(places.Names)) + ")"
		places.Names, places.Exprs = append(places.Names, name), append(places.Exprs, e)
		return ident(s, name)
	}
	values := at(s, &ast.LocalAssignStmt{Exprs: s.Rhs})
	var stores []ast.Stmt
	for i, target := range s.Lhs {
		if field, ok := target.(*ast.AttrGetExpr); ok {
			field.Object, field.Key = hold(field.Object), hold(field.Key)
		}
		name := "(value " + strconv.Itoa(i) + ")"
		values.Names = append(values.Names, name)
		stores = append(stores, at(s, &ast.AssignStmt{Lhs: []ast.Expr{target}, Rhs: []ast.Expr{ident(s, name)}}))
	}
	slices.Reverse(stores)
	return at(s, &ast.DoBlockStmt{Stmts: append([]ast.Stmt{places, values}, stores...)})
}

// iterateThroughLocals gives a generic for exactly three values. With fewer, as in
// "for k, v in next, t", the compiler leaves the others to whatever was in their registers.
func iterateThroughLocals(s *ast.GenericForStmt) ast.Stmt {
	names := []string{"(iterator)", "(state)", "(control)"}
	values := at(s, &ast.LocalAssignStmt{Names: names, Exprs: s.Exprs})
	s.Exprs = []ast.Expr{ident(s, names[0]), ident(s, names[1]), ident(s, names[2])}
	return at(s, &ast.DoBlockStmt{Stmts: []ast.Stmt{values, s}})
}

// whileWithoutJumpAtHead turns "while C" into "while true do if not C then break end", after the
// local that loopBody puts first.
func whileWithoutJumpAtHead(s *ast.WhileStmt) ast.Stmt {
	leave := at(s, &ast.IfStmt{
		Condition: at(s, &ast.UnaryNotOpExpr{Expr: s.Condition}),
		Then:      []ast.Stmt{at(s, &ast.BreakStmt{})},
	})
	s.Condition, s.Stmts = at(s, &ast.TrueExpr{}), slices.Insert(s.Stmts, 1, ast.Stmt(leave))
	return s
}

// loopBody begins a loop with a local, since the compiler misroutes a jump back to another jump.
// If the loop makes closures, one that never runs refers to that local: only then does a break
// part the closures from the registers that they use.
func (r *rewriter) loopBody(loop ast.Stmt, body []ast.Stmt) []ast.Stmt {
	const name = "(loop)"
	before := r.functions
	r.block(body)
	head := []ast.Stmt{at(loop, &ast.LocalAssignStmt{Names: []string{name}})}
	if r.functions > before {
		giveLocal := at(loop, &ast.ReturnStmt{Exprs: []ast.Expr{ident(loop, name)}})
		closure := at(loop, &ast.FunctionExpr{ParList: &ast.ParList{}, Stmts: []ast.Stmt{giveLocal}})
		head = append(head, at(loop, &ast.IfStmt{
			Condition: ident(loop, name),
			Then:      []ast.Stmt{at(loop, &ast.ReturnStmt{Exprs: []ast.Expr{closure}})},
		}))
	}
	return append(head, body...)
}

func (r *rewriter) bound(e ast.Expr) ast.Expr {
	if e == nil {
		return nil
	}
	if is[*ast.NumberExpr](e) || is[*ast.UnaryLenOpExpr](e) {
		return r.expr(e)
	}
	return helper(e, numberHelper, single(r.expr(e)))
}

func (r *rewriter) exprs(list []ast.Expr) {
	for i, e := range list {
		list[i] = r.expr(e)
	}
}

func (r *rewriter) expr(expr ast.Expr) ast.Expr {
	if expr == nil {
		return nil
	}
	defer r.leave()
	if !r.enter(expr) {
		return expr
	}
	switch e := expr.(type) {
	case *ast.NumberExpr: // the compiler reads 0010 as octal, and 1e as NaN
		n, ok := parseNumber(e.Value)
		if !ok {
			r.refuse(e, e.Value, "malformed number")
		}
		e.Value = strconv.FormatFloat(n, 'e', -1, 64)
	case *ast.AttrGetExpr:
		e.Object, e.Key = r.expr(e.Object), r.expr(e.Key)
	case *ast.TableExpr:
		return r.table(e)
	case *ast.FuncCallExpr:
		e.Func, e.Receiver = r.expr(e.Func), r.expr(e.Receiver)
		r.exprs(e.Args)
	case *ast.LogicalOpExpr:
		e.Lhs, e.Rhs = r.expr(e.Lhs), r.expr(e.Rhs)
	case *ast.RelationalOpExpr:
		e.Lhs, e.Rhs = r.expr(e.Lhs), r.expr(e.Rhs)
	case *ast.ArithmeticOpExpr:
		e.Lhs, e.Rhs = r.expr(e.Lhs), r.expr(e.Rhs)
	case *ast.StringConcatOpExpr:
		var parts []ast.Expr
		for link, ok := e, true; ok; link, ok = expr.(*ast.StringConcatOpExpr) {
			parts, expr = append(parts, r.expr(link.Lhs)), link.Rhs
		}
		return helper(e, concatHelper, append(parts, single(r.expr(expr)))...)
	case *ast.UnaryMinusOpExpr:
		e.Expr = r.expr(e.Expr)
	case *ast.UnaryNotOpExpr:
		e.Expr = r.expr(e.Expr)
	case *ast.UnaryLenOpExpr:
		return helper(e, lengthHelper, single(r.expr(e.Expr)))
	case *ast.FunctionExpr:
		r.functions++
		r.block(e.Stmts)
	}
	return expr
}

// table mends constructors. The compiler spreads the results of "key = f()" over the list, and
// loses count when a key or a call follows a full batch of items.
func (r *rewriter) table(e *ast.TableExpr) ast.Expr {
	var items []*ast.Field
	for _, field := range e.Fields {
		field.Key, field.Value = r.expr(field.Key), r.expr(field.Value)
		if field.Key == nil {
			items = append(items, field)
		} else {
			single(field.Value)
		}
	}
	if len(items) < lua.FieldsPerFlush {
		return e
	}
	if len(items) > maxItems {
		r.refuse(e, "{", "constructor has more than "+strconv.Itoa(maxItems)+" items")
	}
	var result ast.Expr = e
	if last := e.Fields[len(e.Fields)-1]; last.Key == nil {
		e.Fields, items = e.Fields[:len(e.Fields)-1], items[:len(items)-1]
		result = helper(e, appendHelper, e, number(e, len(items)), last.Value)
	}
	if len(items) < len(e.Fields) {
		for i, item := range items {
			item.Key = number(item.Value, i+1)
		}
	}
	return result
}

// single cuts an expression to one value, as parentheses do.
func single(expr ast.Expr) ast.Expr {
	switch e := expr.(type) {
	case *ast.FuncCallExpr:
		e.AdjustRet = true
	case *ast.Comma3Expr:
		e.AdjustRet = true
	}
	return expr
}

func helper(place ast.PositionHolder, name string, args ...ast.Expr) ast.Expr {
	return at(place, &ast.FuncCallExpr{Func: ident(place, name), Args: args, AdjustRet: true})
}

func ident(place ast.PositionHolder, name string) ast.Expr {
	return at(place, &ast.IdentExpr{Value: name})
}

func number(place ast.PositionHolder, n int) ast.Expr {
	return at(place, &ast.NumberExpr{Value: strconv.Itoa(n)})
}

// at gives a new node the line of an old one.
func at[T ast.PositionHolder](place ast.PositionHolder, node T) T {
	node.SetLine(place.Line())
	node.SetLastLine(place.Line())
	return node
}

func is[T any](v any) bool {
	_, ok := v.(T)
	return ok
}
