"""What converted code calls. Each operator does as Python does, unless a graph is being built on a tensor."""

from __future__ import annotations

import builtins
import dis
import functools
from collections.abc import Callable
from typing import Any

from headrace._src.base import dtypes
from headrace._src.core.conversion import convert_to_tensor
from headrace._src.core.registry import raw
from headrace._src.core.state import state
from headrace._src.core.static import static_value
from headrace._src.tracing.autograph import conversion, overloads, places, staging
from headrace._src.tracing.autograph.staging import Block, truth
from headrace._src.tracing.autograph.syntax import PREFIX
from headrace._src.tracing.branches import cond

Places = Callable[[], Any]


def _staged(value: Any) -> bool:
    return state.graph is not None and staging.is_tensor(value)


class _Result(places.Place):
    """The value of an expression that depends on a tensor."""

    def __init__(self, name: str) -> None:
        super().__init__(name, lambda: self.value, "needed")

    def set(self, value: Any) -> None:
        self.value = value

    def __str__(self) -> str:
        return self.name


def _choose(test: Any, then: Block, otherwise: Block, name: str = "The conditional expression") -> Any:
    if not _staged(test):
        return then() if test else otherwise()
    result = _Result(name)
    staging.conditional(test, lambda: result.set(then()), lambda: result.set(otherwise()), [result])
    return result.value


def _and(left: Any, right: Block) -> Any:
    return _choose(left, right, lambda: left, "The result of `and`")


def _stage_while(test: Block, body: Block, proceeds: Block | None, first: Any, effects: bool, *rest: Any) -> None:
    def goes_on() -> Any:
        return test() if proceeds is None else _and(proceeds(), lambda: truth(test()))

    def step(*own: Any) -> list[Any]:
        body()
        return [truth(goes_on())] if own else []

    # A test that has just had an effect must not run again before the body, so its answer is carried.
    staging.loop(lambda *own: own[0] if own else goes_on(), step, [truth(first)] if effects else [], *rest)


def _stage_counted(start: Any, limit: Any, delta: int, visit: Any, proceeds: Block | None, *rest: Any) -> None:
    """The compiler reads a trip count from exactly this form: `i + constant`, tested with `i < n`."""

    def test(index: Any) -> Any:
        within = index < limit if delta > 0 else index > limit
        return within if proceeds is None else raw.LogicalAnd(within, proceeds())

    def step(index: Any) -> list[Any]:
        visit(index)
        return [index + delta]

    staging.loop(test, step, [convert_to_tensor(start)], *rest)


def _stage_sequence(items: Any, body: Any, *rest: Any) -> None:
    if staging.is_tensor(items):
        items = convert_to_tensor(items)
    op = getattr(items, "op", None)
    if op is not None and op.type == "Range" and items.dtype in dtypes.INDEX:
        start, limit, delta = op.inputs
        if known := static_value(delta):
            return _stage_counted(start, limit, int(known), body, *rest)
    count = convert_to_tensor(overloads.length(items))
    element = (lambda index: raw.GatherV2(items, index, 0)) if staging.is_tensor(items) else items.__getitem__
    return _stage_counted(convert_to_tensor(0, count.dtype), count, 1, lambda index: body(element(index)), *rest)


def _stage_stream(items: Any, body: Any, proceeds: Block | None, *rest: Any) -> None:
    fetch = iter(items).get_next_as_optional

    def test(element: Any) -> Any:
        return element.has_value() if proceeds is None else raw.LogicalAnd(element.has_value(), proceeds())

    def step(element: Any) -> list[Any]:
        body(element.get_value())
        # After a `break`, the iterator's next element still belongs to whoever reads it next.
        return [fetch() if proceeds is None else cond(truth(proceeds()), fetch, lambda: element)]

    staging.loop(test, step, [fetch()], *rest)


class Runtime:
    """Converted code knows an instance as `ag__`."""

    UNDEFINED, Name, Path = places.UNDEFINED, places.Name, places.Path
    choose, and_ = staticmethod(_choose), staticmethod(_and)

    def __init__(self, options: conversion.Options) -> None:
        self._options = options

    def callee(self, function: Any) -> Any:
        """Returns what to call in place of `function`. Calling it in the user's frame keeps `eval` working."""
        if id(function) in overloads.BY_ID:
            overloaded = state.graph is not None and (function is not builtins.print or self._options.prints)
            return overloads.BY_ID[id(function)] if overloaded else function
        return conversion.convert(function, self._options) if self._options.recursive else function

    def if_(self, test: Any, then: Block, otherwise: Block, changed: Places) -> None:
        if _staged(test):
            staging.conditional(test, then, otherwise, changed())
        elif test:
            then()
        else:
            otherwise()

    def while_(self, test: Block, body: Block, proceeds: Block | None, changed: Places, options: Block | None) -> None:
        while True:
            operations = getattr(state.graph, "operations", ())
            count, go = len(operations), proceeds is None or proceeds()
            if _staged(go):  # The loop began in Python, and has come to a `break` that depends on a tensor.
                return _stage_while(test, body, proceeds, None, False, changed(), options() if options else {})
            go = go and test()
            if _staged(go):
                effects = any(op.has_effects and op.type != "ReadVariableOp" for op in operations[count:])
                effects = effects or _assigns(test.__code__)
                return _stage_while(test, body, proceeds, go, effects, changed(), options() if options else {})
            if not go:
                return None
            body()

    def for_(self, items: Any, body: Any, proceeds: Block | None, changed: Places, options: Block | None) -> None:
        if state.graph is not None:
            if staging.is_tensor(items) or overloads.is_ragged(items):
                return _stage_sequence(items, body, proceeds, changed(), options() if options else {})
            if overloads.is_stream(items):
                return _stage_stream(items, body, proceeds, changed(), options() if options else {})
        for item in items:
            body(item)
            if proceeds is not None:
                if _staged(go := proceeds()):
                    raise NotImplementedError(
                        "A `break` or `return` that depends on a tensor cannot end a loop over a Python object. "
                        "Loop over a tensor, such as tf.range(n)."
                    )
                if not go:
                    break
        return None

    def or_(self, left: Any, right: Block) -> Any:
        return _choose(left, lambda: left, right, "The result of `or`")

    def not_(self, value: Any) -> Any:
        if not _staged(value):
            return not value
        value = convert_to_tensor(value)
        return raw.LogicalNot(value if value.dtype is dtypes.bool else truth(value))

    def chain(self, left: Any, link: Any, *links: Any) -> Any:
        """`a < b < c`, where each link is a comparison and a lambda for its right side."""
        compare, right = link[0], link[1]()
        return _and(compare(left, right), lambda: self.chain(right, *links)) if links else compare(left, right)

    def assert_(self, test: Any, message: Block) -> Any:
        if not _staged(test):
            return test
        shown = message()
        shown = shown if staging.is_tensor(shown) else "Assertion error" if shown is None else str(shown)
        raw.Assert(truth(test, "An assertion"), [convert_to_tensor(shown)])
        return True

    def proceeds(self, *flags: Any) -> Any:
        """Whether no `break`, `continue` or `return` has been met."""
        tensors = [flag for flag in flags if type(flag) is not bool]
        if any(flag is True for flag in flags):
            return False
        return raw.LogicalNot(functools.reduce(raw.LogicalOr, tensors)) if tensors else True

    def result(self, value: Any) -> Any:
        return None if value is places.UNDEFINED else value

    def visible(self, variables: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in variables.items() if not name.startswith(PREFIX)}

    def loop_options(self, *arguments: Any, **options: Any) -> dict[str, Any]:
        names = ("parallel_iterations", "swap_memory", "maximum_iterations", "shape_invariants")
        return dict(zip(names, arguments), **options)


def _assigns(code: Any) -> bool:
    """Whether a loop's test holds a `:=`."""
    return any(each.opname in ("STORE_DEREF", "STORE_GLOBAL") for each in dis.get_instructions(code))
