"""Rewrites `break`, `continue` and early `return` as flags, so that every block runs to its end."""

from __future__ import annotations

import ast
import itertools
from typing import Any

from headrace._src.tracing.autograph import names
from headrace._src.tracing.autograph.syntax import PREFIX, RETURNED, VALUE, assign, at, call, load, runtime

_JUMPS = (ast.Return, ast.Break, ast.Continue)


def can_lower(body: list[ast.stmt]) -> bool:
    """A jump out of `finally` discards the exception in flight, which no flag can do."""
    finals = (each for node in names.walk(body) if isinstance(node, names.TRIES) for each in node.finalbody)
    return not any(isinstance(node, _JUMPS) for node in names.walk(finals))


def lower(body: list[ast.stmt]) -> list[ast.stmt]:
    """Returns a function's body with no jump but a last `return`. A loop that can end early gains `proceeds`."""
    first, last = body[0], body[-1]
    if all(node is last for node in names.walk(body) if isinstance(node, ast.Return)):
        kept = body[-1:] if isinstance(last, ast.Return) else []
        return _Lowering().block(body[: len(body) - len(kept)], "")[0] + kept
    if not _leaves(body, surely=False):
        body = [*body, at(last, ast.Return(None))]
    start = [assign(first, RETURNED, False), assign(first, VALUE, runtime("UNDEFINED"))]
    return [*start, *_Lowering().block(body, "")[0], at(last, ast.Return(call("result", load(VALUE))))]


def _leaves(body: list[ast.stmt], surely: bool) -> bool:
    """Whether the block never reaches its end. Unless `surely`, a `with` is taken to swallow no exception."""
    node = body[-1] if body else None
    if isinstance(node, ast.If):
        return _leaves(node.body, surely) and _leaves(node.orelse, surely)
    if isinstance(node, (*_JUMPS, ast.Raise)) or surely:
        return isinstance(node, (*_JUMPS, ast.Raise))
    if isinstance(node, ast.With):
        return _leaves(node.body, surely)
    if isinstance(node, names.TRIES):
        return all(_leaves(block, surely) for block in [node.body + node.orelse, *(h.body for h in node.handlers)])
    if isinstance(node, ast.Match):
        return all(_leaves(case.body, surely) for case in node.cases)
    if isinstance(node, (ast.While, ast.For)):
        endless = isinstance(node, ast.While) and isinstance(node.test, ast.Constant) and bool(node.test.value)
        return endless or _leaves(node.orelse, surely)
    return False


def _proceeds(flags: set[str]) -> ast.expr:
    return call("proceeds", *map(load, sorted(flags)))


def _guarded(flags: set[str], body: list[ast.stmt]) -> list[ast.stmt]:
    if not flags or not body:
        return body
    known = [assign(body[0], flag, False) for flag in sorted(flags)]  # A flag may be a tensor outside.
    return [at(body[0], ast.If(_proceeds(flags), known + body, []))]


class _Lowering:
    """Each method returns new statements and the flags they may raise. `loop` ends the names of a loop's flags."""

    def __init__(self) -> None:
        self._numbers = itertools.count(1)

    def block(self, body: list[ast.stmt], loop: str) -> tuple[list[ast.stmt], set[str]]:
        done: list[ast.stmt] = []
        for index, node in enumerate(body):
            rest = body[index + 1 :]
            if isinstance(node, _JUMPS):
                rest = []
            elif isinstance(node, ast.If) and rest:
                # What follows belongs to the branch that stays, and so needs no second conditional.
                for leaving, staying in ((node.body, node.orelse), (node.orelse, node.body)):
                    if rest and _leaves(leaving, surely=True):
                        staying += rest
                        rest = []
            statements, flags = self._statement(node, loop)
            done += statements
            if flags or not rest:
                rest, later = self.block(rest, loop)
                return done + _guarded(flags, rest), flags | later
        return done, set()

    def _statement(self, node: Any, loop: str) -> tuple[list[ast.stmt], set[str]]:
        if isinstance(node, ast.Return):
            return [assign(node, VALUE, node.value), assign(node, RETURNED, True)], {RETURNED}
        if isinstance(node, (ast.Break, ast.Continue)):
            flag = f"{PREFIX}{type(node).__name__.lower()}{loop}"
            return [assign(node, flag, True)], {flag}
        if isinstance(node, (ast.While, ast.For)):
            return self._loop(node, loop)
        flags: set[str] = set()
        if isinstance(node, (ast.If, ast.With, *names.TRIES)):
            node.body, flags = self.block(node.body, loop)
        if isinstance(node, (ast.If, *names.TRIES)):
            orelse, more = self.block(node.orelse, loop)
            node.orelse = orelse if isinstance(node, ast.If) else _guarded(flags, orelse)
            flags = flags | more
        for part in getattr(node, "handlers", None) or getattr(node, "cases", ()):
            part.body, more = self.block(part.body, loop)
            flags = flags | more
        if isinstance(node, names.TRIES):
            node.finalbody = self.block(node.finalbody, loop)[0]
        return [node], flags

    def _loop(self, node: Any, outer: str) -> tuple[list[ast.stmt], set[str]]:
        loop = str(next(self._numbers))
        broke, skipped = f"{PREFIX}break{loop}", f"{PREFIX}continue{loop}"
        node.body, flags = self.block(node.body, loop)
        if skipped in flags:
            node.body.insert(0, assign(node, skipped, False))
        ending = flags - {skipped}
        if ending:
            node.proceeds = _proceeds(ending)
        orelse, later = self.block(node.orelse, outer)
        node.orelse = []
        before = [assign(node, broke, False)] if broke in flags else []
        return [*before, node, *_guarded(ending, orelse)], ending - {broke} | later
