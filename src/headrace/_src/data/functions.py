"""Traces the functions that users give to a dataset's stages, and calls them on flat elements."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from headrace._src.base import dtypes, errors
from headrace._src.core.graph import FuncGraph, building
from headrace._src.core.placement import on_host
from headrace._src.core.state import state
from headrace._src.data import structure
from headrace._src.data.plan import Located, Mode, Plan, located
from headrace._src.data.structure import Element
from headrace._src.runtime.executor import Executor, run_graph
from headrace._src.tracing import autograph

_ERRORS: dict[Any, type[errors.OpError]] = {
    (ValueError, TypeError): errors.InvalidArgumentError,
    MemoryError: errors.ResourceExhaustedError,
    NotImplementedError: errors.UnimplementedError,
}


def from_python(error: Exception) -> errors.OpError:
    """The OpError that stands for a failure of the user's own Python."""
    if isinstance(error, errors.OpError):
        return error
    kind = next((kind for base, kind in _ERRORS.items() if isinstance(error, base)), errors.UnknownError)
    wrapped = kind.of(f"{type(error).__name__}: {error}")
    wrapped.__cause__ = error
    return wrapped


def _call(function: Callable[..., Any], argument: Any) -> Any:
    result = function(*argument) if type(argument) is tuple else function(argument)
    return tuple(result) if isinstance(result, list) else result


class Traced(FuncGraph):
    """A user's function on elements of `spec`. A plain tuple is spread over its arguments.

    `like` gives the dtypes that Python values among the results should take.
    """

    def __init__(self, function: Callable[..., Any], spec: Any, like: Any = None) -> None:
        if not callable(function):
            raise TypeError(f"Expected a function, but got {function!r:.200}.")
        super().__init__(getattr(function, "__name__", "function").strip("<>"))
        self.spec, self.like = spec, like
        self.is_nested = state.graph is not None
        self.python = function if Mode.debug and not self.is_nested else None
        with building(self), autograph.converting(autograph.options_for(None)):
            flat = structure.flat_specs(spec)
            arguments = [self.add_argument(x.dtype, x._dims, name=f"args_{i}") for i, x in enumerate(flat)]
            result = _call(autograph.convert(function), structure.pack(spec, arguments))
            try:
                tensors, self.output_spec = self._flatten(result)
            except (TypeError, ValueError) as error:
                raise TypeError(f"Unsupported return value from {function}: {error}") from None
            self.set_outputs(tensors)

    def _flatten(self, result: Any) -> tuple[list[Any], Any]:
        return structure.flatten(result if self.like is None else structure.transform(_convert_like, self.like, result))

    def run_python(self, element: Element) -> Element:
        """Debug mode's stand-in for the graph."""
        assert self.python is not None
        try:
            with building(None):
                tensors, _ = self._flatten(_call(self.python, structure.packer(self.spec)(element)))
        except Exception as error:
            raise from_python(error)  # noqa: B904
        return [tensor._array for tensor in tensors]


def _convert_like(spec: Any, value: Any) -> Any:
    return value if spec is None else structure.convert(value, spec)


def trace_with_state(function: Callable[..., Any], state_spec: Any, spec: Any, paired: bool) -> tuple[Traced, Any]:
    """Traces `function(state, element)` until the state's spec stops widening, and returns that spec too.

    The function returns the new state, or with `paired` the new state and an output.
    """

    def step(old: Any, element: Any) -> Any:
        result = autograph.convert(function)(old, element)
        if paired and not (isinstance(result, (tuple, list)) and len(result) == 2):
            raise TypeError(f"`scan_func` must return the new state and an output, but gave {result!r:.200}.")
        return result

    while True:
        graph = Traced(step, (state_spec, spec), (state_spec, None) if paired else state_spec)
        try:
            relaxed = structure.common_spec(state_spec, graph.output_spec[0] if paired else graph.output_spec)
        except TypeError as error:
            raise TypeError(f"The new state must match the initial state: {error}") from None
        if relaxed == state_spec:
            return graph, state_spec
        state_spec = relaxed


def runner(graph: FuncGraph, captures: Sequence[Any]) -> Callable[[Element], Element]:
    """Returns a function from the arrays of a graph's arguments to those of its outputs."""
    if isinstance(graph, Traced) and graph.python is not None:
        return on_host(graph.run_python)
    if getattr(graph, "is_nested", True):  # Its plan is made anew on each run, so the graph keeps the executor.
        check = list if isinstance(graph, Traced) else functools.partial(_fitting, graph)
        return on_host(lambda element: run_graph(graph, check([*element, *captures])))
    return on_host(Executor(graph, captures))


def _fitting(graph: FuncGraph, arrays: list[Any]) -> list[Any]:
    """Nothing else checks that a function from a file takes what its dataset holds."""
    pairs = ((x.dtype, array) for x, array in zip(graph.inputs, arrays) if x.dtype.is_numpy_compatible)
    if len(arrays) != len(graph.inputs) or any(getattr(array, "dtype", None) != dtype.numpy for dtype, array in pairs):
        names = [x.dtype.name for x in graph.inputs]
        raise errors.InvalidArgumentError.of(f"The function {graph.name} takes {names}, which its dataset lacks.")
    return arrays


def bind(plan: Plan, graph: FuncGraph, captures: Sequence[Any]) -> Callable[[Element], Element]:
    """Like `runner`, but errors name the plan's stage, and results remember the record they came from."""
    run, origin = runner(graph, captures), plan.origin

    def call(element: Element) -> Element:
        try:
            result = run(element)
        except errors.OpError as error:
            raise origin.explain(error, element) from error.__cause__
        return located(result, element.place) if type(element) is Located else result

    if not any(output.dtype is dtypes.variant for output in graph.outputs):
        return call

    def noted(element: Element) -> Element:
        """Tells each dataset that it makes how to make it again, which a saved iterator needs."""
        result = call(element)
        for index, value in enumerate(result):
            depth = 0
            while type(value) is Plan and not any(value is given for given in (*element, *captures)):
                vars(value).setdefault("made_by", (maker, itself, element, index, depth))
                # A kind with its own `__new__` opens as its input does, so that input's stage is what gets saved.
                value, depth = value.input_dataset if "__new__" in vars(value.kind) else None, depth + 1
        return result

    maker, itself = weakref.ref(plan), weakref.ref(noted)  # Strong ones would make a cycle.
    vars(noted)["makes_plans"] = True
    return noted
