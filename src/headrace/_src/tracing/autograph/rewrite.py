"""Rewrites a function so that its control flow and calls go through runtime.py.

A block becomes a nested function that shares every variable with the function around it. The
variables stay ordinary cells, so with Python values the code does just what it did before.
"""

from __future__ import annotations

import ast
import copy
from typing import Any

from headrace._src.tracing.autograph import jumps, names
from headrace._src.tracing.autograph.syntax import PREFIX, assign, at, call, function, last_name, load, sequence, thunk

_NONE = ast.Constant(None)
_PYTHON_TESTS = ("isinstance", "issubclass", "hasattr", "callable")
_UNWRAPPED = (*_PYTHON_TESTS, "super", "type", "getattr", "breakpoint")


def rewrite(node: Any) -> Any:
    """Converts a `def` or `lambda` in place, unless it is a generator."""
    body = node.body if isinstance(node.body, list) else [node.body]
    if any(isinstance(each, (ast.Yield, ast.YieldFrom)) for each in names.walk(body)) or not jumps.can_lower(body):
        return node
    if isinstance(node, ast.Lambda):
        node.body = _Scope(node, []).visit(node.body)
        return node
    local = names.bound(body)  # Before lowering, which drops unreachable code.
    body = jumps.lower(body)
    scope = _Scope(node, body, local)
    body = scope.block(body)
    unbound = sorted(scope.shared - scope.outer - names.bound(body) - set(names.parameters(node.args)))
    if unbound:  # Never run: it makes them variables of this function.
        body.append(at(node.body[-1], ast.If(ast.Constant(False), [assign(node, x, None) for x in unbound], [])))
    node.body = scope.declarations(scope.outer) + body or [ast.Pass()]
    return node


def _is_python(test: ast.expr) -> bool:
    """Whether the syntax alone shows that a condition is no tensor."""
    if isinstance(test, ast.Compare):
        return all(isinstance(op, (ast.Is, ast.IsNot, ast.In, ast.NotIn)) for op in test.ops)
    if isinstance(test, ast.BoolOp):
        return all(map(_is_python, test.values))
    if isinstance(test, ast.UnaryOp):
        return _is_python(test.operand)
    return isinstance(test, ast.Constant) or isinstance(test, ast.Call) and getattr(test.func, "id", 0) in _PYTHON_TESTS


def _is_path(node: ast.expr) -> bool:
    """Whether this is like `a.b[0][c]`, which can be evaluated again with no effect."""
    if isinstance(node, ast.Subscript):
        return _is_path(node.value) and (isinstance(node.slice, ast.Constant) or _is_path(node.slice))
    return _is_path(node.value) if isinstance(node, ast.Attribute) else isinstance(node, ast.Name)


def _stays_inline(nodes: list[ast.expr]) -> bool:
    """Whether moving these into a lambda would change what they mean."""
    return any(
        isinstance(node, ast.NamedExpr) or isinstance(node, ast.Name) and node.id in ("locals", "eval", "vars")
        for node in names.walk(nodes)
    )


class _Scope(ast.NodeTransformer):
    """Converts the statements of one function."""

    def __init__(self, node: Any, body: list[ast.stmt], local: Any = ()) -> None:
        parameters = names.parameters(node.args)
        self.first = parameters[0] if parameters else None
        self.globals, self.outer = names.declared(body, ast.Global), names.declared(body, ast.Nonlocal)
        self.shared = names.bound(body).union(local, parameters, self.outer) - self.globals
        inner = (names.read(each) for each in names.walk(body) if isinstance(each, names.FUNCTIONS))
        self.escaping = self.globals.union(self.outer, *inner)
        self.needed = names.Liveness(body).needed

    def declarations(self, shared: set[str]) -> list[ast.stmt]:
        kinds = ((ast.Global, self.globals), (ast.Nonlocal, shared))
        return [kind(sorted(listed)) for kind, listed in kinds if listed]

    def block(self, body: list[ast.stmt]) -> list[ast.stmt]:
        results = [self.visit(statement) for statement in body]
        return [each for result in results for each in (result if isinstance(result, list) else [result])]

    def _function(self, place: ast.stmt, name: str, body: list[ast.stmt], *parameters: str) -> ast.stmt:
        body = self.declarations(self.shared) + self.block(body)
        return at(place, function(PREFIX + name, body, *parameters))

    def _state(self, node: ast.stmt, parts: list[Any]) -> ast.expr:
        """Lists what the statement may change. It is a lambda, as only a tensor condition needs the list."""
        changed = names.bound(parts)
        places: list[ast.expr] = []
        for name in sorted(changed):
            use = "needed" if name in self.needed[node] else "escapes" if name in self.escaping else "dead"
            places.append(call("Name", ast.Constant(name), thunk(load(name)), ast.Constant(use)))
        paths = {
            ast.unparse(each): each
            for each in names.walk(parts)
            if isinstance(each, (ast.Attribute, ast.Subscript)) and isinstance(each.ctx, ast.Store)
            if _is_path(each) and not names.read(each) & changed
        }
        for text, path in sorted(paths.items()):
            target, source = copy.deepcopy(path), copy.deepcopy(path)
            source.ctx = ast.Load()
            # A comprehension is the one expression that can assign to an attribute or an item.
            store = ast.ListComp(_NONE, [ast.comprehension(target, load(PREFIX + "values"), [], 0)])
            places.append(call("Path", ast.Constant(text), thunk(source), thunk(store, PREFIX + "values")))
        return thunk(sequence(places))

    def _loop_options(self, node: Any) -> ast.expr:
        for statement in node.body[:2]:  # A flag's reset may come first.
            value = statement.value if isinstance(statement, ast.Expr) else None
            if isinstance(value, ast.Call) and last_name(value.func) == "set_loop_options":
                node.body.remove(statement)
                return thunk(ast.Call(call("loop_options").func, value.args, value.keywords))
        return _NONE

    def _loop(self, node: Any, kind: str, head: ast.expr, state: ast.expr) -> ast.stmt:
        proceeds = thunk(node.proceeds) if hasattr(node, "proceeds") else _NONE
        return at(node, ast.Expr(call(kind, head, load(PREFIX + "body"), proceeds, state, node.options)))

    def visit_If(self, node: ast.If) -> Any:
        if _is_python(node.test):
            return self.generic_visit(node)
        state = self._state(node, node.body + node.orelse)
        branches = [self._function(node, "then", node.body), self._function(node, "else", node.orelse)]
        run = call("if_", self.visit(node.test), load(PREFIX + "then"), load(PREFIX + "else"), state)
        return [*branches, at(node, ast.Expr(run))]

    def visit_While(self, node: Any) -> Any:
        node.options = self._loop_options(node)
        state = self._state(node, [node.test, *node.body])
        test = self._function(node, "test", [at(node, ast.Return(node.test))])
        return [test, self._function(node, "body", node.body), self._loop(node, "while_", load(PREFIX + "test"), state)]

    def visit_For(self, node: Any) -> Any:
        node.options = self._loop_options(node)
        body = [at(node, ast.Assign([node.target], load(PREFIX + "item"))), *node.body]
        run = self._loop(node, "for_", self.visit(node.iter), self._state(node, body))
        return [self._function(node, "body", body, PREFIX + "item"), run]

    def visit_Assert(self, node: ast.Assert) -> Any:
        self.generic_visit(node)
        if not _is_python(node.test):
            node.test = at(node.test, call("assert_", node.test, thunk(node.msg or _NONE)))
        return node

    def visit_Global(self, node: ast.stmt) -> Any:
        return at(node, ast.Pass())  # Each block starts with the declarations.

    visit_Nonlocal = visit_Global

    def visit_AnnAssign(self, node: ast.AnnAssign) -> Any:
        # A shared variable may not be annotated, and a function never evaluates such annotations.
        return at(node, ast.Assign([self.visit(node.target)], self.visit(node.value)) if node.value else ast.Pass())

    def visit_FunctionDef(self, node: ast.FunctionDef) -> Any:
        return node if any(last_name(each) == "do_not_convert" for each in node.decorator_list) else rewrite(node)

    def visit_Lambda(self, node: ast.Lambda) -> Any:
        return rewrite(node)

    def visit_ClassDef(self, node: ast.stmt) -> Any:
        return node  # Its methods are converted when they are called.

    visit_AsyncFunctionDef = visit_ClassDef

    def visit_Call(self, node: ast.Call) -> Any:
        name, bare = getattr(node.func, "id", None), not node.args and not node.keywords
        self.generic_visit(node)
        if name == "super" and bare and self.first:
            node.args = [load("__class__"), load(self.first)]
        elif name in ("locals", "vars") and bare:
            return at(node, call("visible", node))
        elif name not in _UNWRAPPED and hasattr(node.func, "lineno"):  # Without one, it is a call we added.
            node.func = at(node.func, call("callee", node.func))
        return node

    def visit_BoolOp(self, node: ast.BoolOp) -> Any:
        keep = _is_python(node) or _stays_inline(node.values[1:])
        self.generic_visit(node)
        if keep:
            return node
        result = node.values[-1]
        for value in reversed(node.values[:-1]):
            result = at(node, call("and_" if isinstance(node.op, ast.And) else "or_", value, thunk(result)))
        return result

    def visit_UnaryOp(self, node: ast.UnaryOp) -> Any:
        keep = not isinstance(node.op, ast.Not) or _is_python(node)
        self.generic_visit(node)
        return node if keep else at(node, call("not_", node.operand))

    def visit_IfExp(self, node: ast.IfExp) -> Any:
        keep = _is_python(node.test) or _stays_inline([node.body, node.orelse])
        self.generic_visit(node)
        if keep:
            return node
        return ast.copy_location(call("choose", node.test, thunk(node.body), thunk(node.orelse)), node)

    def visit_Compare(self, node: ast.Compare) -> Any:
        keep = len(node.ops) == 1 or _is_python(node) or _stays_inline(node.comparators)
        self.generic_visit(node)
        if keep:
            return node
        left, right = PREFIX + "left", PREFIX + "right"
        links = [
            sequence([thunk(ast.Compare(load(left), [op], [load(right)]), left, right), thunk(operand)])
            for op, operand in zip(node.ops, node.comparators)
        ]
        return at(node, call("chain", node.left, *links))
