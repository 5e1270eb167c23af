"""Which names a piece of syntax reads and binds, and which are still needed at each statement."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
TRIES = (ast.Try, ast.TryStar)
_SCOPES = (*FUNCTIONS, ast.Lambda, ast.ClassDef)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


def walk(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """Yields the nodes of one scope: a nested function or class, but nothing inside it."""
    pending = list(nodes)
    while pending:
        node = pending.pop()
        yield node
        if isinstance(node, ast.comprehension):
            pending += [node.iter, *node.ifs]
        elif not isinstance(node, _SCOPES):
            pending += ast.iter_child_nodes(node)


def parameters(arguments: ast.arguments) -> list[str]:
    every = [*arguments.posonlyargs, *arguments.args, arguments.vararg, *arguments.kwonlyargs, arguments.kwarg]
    return [argument.arg for argument in every if argument]


def bound(nodes: Iterable[ast.AST]) -> set[str]:
    """Returns the names that `nodes` may assign or delete."""
    found: set[str] = set()
    for node in walk(nodes):
        if isinstance(node, ast.Name):
            if not isinstance(node.ctx, ast.Load):
                found.add(node.id)
        elif isinstance(node, ast.alias):
            found.add(node.asname or node.name.partition(".")[0])
        elif isinstance(node, (*FUNCTIONS, ast.ClassDef, ast.ExceptHandler, ast.MatchAs, ast.MatchStar)):
            found.update([node.name] if node.name else [])
        elif isinstance(node, ast.MatchMapping) and node.rest:
            found.add(node.rest)
    return found


def declared(nodes: Iterable[ast.AST], kind: type[ast.Global | ast.Nonlocal]) -> set[str]:
    return {name for node in walk(nodes) if isinstance(node, kind) for name in node.names}


def read(node: ast.AST | None) -> set[str]:
    """Returns the names of this scope that `node` may read, through nested scopes too."""
    if node is None:
        return set()
    if isinstance(node, ast.Name):
        return {node.id} if isinstance(node.ctx, ast.Load) else set()
    if isinstance(node, (*FUNCTIONS, ast.Lambda)):
        body = node.body if isinstance(node.body, list) else [node.body]
        own = (bound(body) - declared(body, ast.Nonlocal)).union(parameters(node.args))
        return (_read_all(body) - own) | _read_all([node.args, *getattr(node, "decorator_list", ())])
    found = _read_all(ast.iter_child_nodes(node))
    if isinstance(node, _COMPREHENSIONS):
        return found - bound(each.target for each in node.generators) | read(node.generators[0].iter)
    if isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
        found.add(node.target.id)
    return found


def _read_all(nodes: Iterable[ast.AST]) -> set[str]:
    return set().union(*map(read, nodes))


class Liveness:
    """Maps each `if` to the names read after it, and each loop to those read at or after its head.

    It takes code that jumps.py has rid of `break`, `continue` and early `return`.
    """

    def __init__(self, body: list[ast.stmt]) -> None:
        self.needed: dict[ast.stmt, set[str]] = {}
        self._on_error: set[str] = set()
        self._block(body, set())

    def _block(self, body: list[ast.stmt], live: set[str]) -> set[str]:
        for statement in reversed(body):
            live = self._statement(statement, live) | self._on_error
        return live

    def _statement(self, node: ast.stmt, live: set[str]) -> set[str]:
        if isinstance(node, ast.If):
            self.needed[node] = live
            return self._block(node.body, live) | self._block(node.orelse, live) | read(node.test)
        if isinstance(node, (ast.While, ast.For)):
            live = live | read(getattr(node, "proceeds", None))
            if isinstance(node, ast.While):
                head = (live | self._block(node.body, set())) - bound([node.test]) | read(node.test)
            else:
                head = live | self._block(node.body, set()) - bound([node.target]) | read(node.target)
            self.needed[node] = head | live | bound([getattr(node, "test", ast.Pass())])
            self._block(node.body, head)
            return head | read(getattr(node, "iter", None))
        if isinstance(node, ast.With):
            return self._block(node.body, live) - bound(node.items) | _read_all(node.items)
        if isinstance(node, TRIES):
            outer, live = self._on_error, self._block(node.finalbody, live)
            handlers = [self._block(each.body, live) - {each.name} | read(each.type) for each in node.handlers]
            live = self._block(node.orelse, live)
            self._on_error = outer.union(*handlers)
            live, self._on_error = self._block(node.body, live), outer
            return live
        if isinstance(node, ast.Match):
            for case in node.cases:
                inside = self._block(case.body, live) | read(case.guard)
                live = live | inside - bound([case.pattern]) | read(case.pattern)
            return live | read(node.subject)
        return read(node) if isinstance(node, ast.Raise) else live - bound([node]) | read(node)
