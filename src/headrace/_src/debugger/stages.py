"""A function's text at each stage between its graph and machine code. Nothing here changes a variable."""

from __future__ import annotations

import contextlib
import functools
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from headrace._src.base.config import settings
from headrace._src.base.resident import fetch
from headrace._src.base.tensor_shape import is_known
from headrace._src.compiler.inline import fuse
from headrace._src.compiler.memory import plan
from headrace._src.compiler.simplify import SIMPLIFY
from headrace._src.compiler.text import Listing, list_block, list_body, list_plan
from headrace._src.core.graph import FuncGraph
from headrace._src.core.placement import HOST
from headrace._src.debugger.subjects import concrete_call, place_of, type_of
from headrace._src.prims.ir import Value, lift
from headrace._src.runtime.interpreter import Step, schedule_of
from headrace._src.runtime.lowering import Lowering
from headrace._src.runtime.native import Lowered
from headrace._src.runtime.regions import Region

_NAMES = ("graph", "primitives", "simplify", "expand", "prune", "inline", "group", "plan", "llvm", "assembly")
_REWRITES: dict[str, Any] = {"primitives": lambda node: None, "simplify": SIMPLIFY}
_READERS = ("ReadVariableOp", "ResourceGather", "ResourceGatherNd", "VariableShape")  # Stateful, but harmless.
_COLUMN = 72


class _DryRegion(Region):
    """Lowers as a real one does, up to `stage`, and compiles nothing."""

    def __init__(self, stage: str, part: _Part) -> None:
        self._stage = stage
        super().__init__(schedule_of(part.graph), part.constants, part.span, part.values, 0, HOST)

    def lowering(self) -> Lowering:
        trace = super().lowering()
        trace.rewrite = _REWRITES.get(self._stage, trace.rewrite)
        return trace

    def _finish(self, trace: Lowering, params: Sequence[Value], outputs: Sequence[Any]) -> Lowered:
        written = [lift(x) for cell, x in trace.cells.items() if x is not trace.opened[cell]]
        results = [x for x in outputs if type(x) is Value] + written
        whole = replace(trace.root, params=[*params, *trace.opened.values()], results=results)
        self.unpruned = list(list_block(whole)) if self._stage in (*_REWRITES, "expand") else []
        self.results, self.lowered = outputs, super()._finish(trace, params, outputs)
        return self.lowered

    def _compile(self, lowered: Lowered) -> None:
        return None


class _Part(NamedTuple):
    """Steps that compile as one or, if there is a `reason`, one step that does not."""

    graph: FuncGraph
    constants: list[Any]
    span: range
    values: list[Any]
    reason: str = ""


def _zeros(dims: Any, dtype: Any) -> np.ndarray | None:
    return np.broadcast_to(np.array(b"" if dtype.hasobject else 0, dtype), dims) if is_known(dims) else None


def _stand_in(tensor: Any) -> np.ndarray | None:
    return _zeros(tensor._dims, np.dtype(tensor.dtype.numpy)) if tensor.dtype.is_numpy_compatible else None


def _rehearse(step: Step, values: list[Any]) -> None:
    """Later shapes may depend on values, so ops with no effects are run. The others give zeros."""
    arguments, results = [values[slot] for slot in step.inputs], list(map(_stand_in, step.op.outputs))
    if (not step.op.has_effects or step.op.type in _READERS) and all(x is not None for x in arguments):
        with contextlib.suppress(Exception), np.errstate(all="ignore"):  # Those zeros may not suit it.
            results = step.run(arguments)
    for slot, result in zip(step.outputs, results):
        values[slot] = result


def _parts(graph: FuncGraph, given: Sequence[Any], bound: Sequence[Any] = ()) -> Iterator[_Part]:
    schedule, at = schedule_of(graph), 0
    steps, constants = schedule.steps, [*[None] * len(given), *bound, *schedule.initial[len(graph.inputs) :]]
    values = [*given, *constants[len(given) :]]
    while at < len(steps):
        part, inputs = _Part(graph, constants, range(at, len(steps)), values.copy()), steps[at].inputs
        known = all(values[slot] is not None for slot in inputs)
        region: Any = _DryRegion.find("prune", part) if known else None
        end = max(region.end if region else 0, at + 1)
        if region and region.steps:
            yield part._replace(span=range(at, end))
        else:
            reason = f"is interpreted: {region.reason}" if region else "is left out: its inputs are not known yet"
            yield part._replace(span=range(at, end), reason=reason)
            for inner in (
                steps[at].op.subgraphs if known and steps[at].op.type.endswith(("While", "If", "Case")) else ()
            ):
                yield from _parts(inner, [values[slot] for slot in inputs[len(inputs) - len(inner.inputs) :]])
        for step in steps[at:end] if end < len(steps) else ():
            _rehearse(step, values)
        for slot, result in zip(region.outputs, region.results) if region else ():
            if values[slot] is None and type(result) is Value:
                values[slot] = _zeros(result.shape, result.dtype)
        at = end


def _list_graph(graph: Any, indent: str = "") -> Listing:
    name = lambda x: x.name.removesuffix(":0")
    yield f"{indent}{graph.name}({', '.join(f'{name(x)}: {type_of(x)}' for x in graph.inputs)}):", None
    for op in graph.operations:
        if op.type == "Placeholder":
            continue
        arguments = list(map(name, op.inputs))
        for attr in op.definition.attrs:
            value = op.attrs[attr.name]
            if isinstance(value, np.ndarray):
                arguments.append(" ".join(str(value).split()) if value.size <= 8 else "...")
            elif not op.subgraphs and op.type != "Const" and repr(value) != repr(attr.default):
                arguments.append(f"{attr.name}={getattr(value, 'name', None) or repr(value)}")
        made = ", ".join(f"{name(y)}: {type_of(y)}" for y in op.outputs) or op.name
        yield f"{indent}  {made} = {op.type}({', '.join(arguments)})", (op,)
        for inner in op.subgraphs:
            yield from _list_graph(inner, indent + "    ")
    yield f"{indent}  return {', '.join(map(name, graph.outputs))}", None


def _list_region(stage: str, region: _DryRegion) -> Listing:
    lowered = region.lowered
    if stage == "prune" or region.unpruned:
        return iter(region.unpruned or list_block(lowered.block))
    body = fuse(lowered.block, lowered.overwrites, grouped=stage != "inline")
    if stage in ("inline", "group"):
        return list_body(body)
    variables = lowered.block.params[len(lowered.block.params) - len(lowered.cells) :]
    steady = set(variables) - set(lowered.overwrites.values())
    planned = plan(body, lowered.overwrites, steady)
    if stage == "plan":
        return list_plan(planned)
    from headrace._src.backends.cpu.listing import Kernels  # This is what loads LLVM.
    from headrace._src.backends.cpu.target import host

    return getattr(Kernels(planned, steady, host()), stage)()


def _list_part(stage: str, part: _Part, mark: str) -> Listing:
    first, last = (schedule_of(part.graph).steps[at].op for at in (part.span[0], part.span[-1]))
    if part.reason:
        yield f"{mark} {first.name} {part.reason}", (first,)
        return
    region = _DryRegion(stage, part)
    idle = ": so little work is left to NumPy" * (region._light and settings.tier != "native")
    yield f"{mark} {part.graph.name}, from {first.name} to {last.name}{idle}", None
    yield from _list_region(stage, region)
    if region.end < part.span.stop:
        yield f"{mark} The rest cannot be lowered without the later passes: {region.reason}", None


def _render(listing: Listing, mark: str, renumber: bool) -> str:
    numbers: dict[str, int] = {}
    lines = []
    for line, origin in listing:
        if renumber:  # So that the text does not depend on what was compiled before.
            line = re.sub(r"%\d+", lambda found: f"%{numbers.setdefault(found[0], len(numbers))}", line)
        note = f"{mark} {place_of(origin[0])} {origin[0].name}" if origin else ""
        lines.append(" ".join(f"{line:{_COLUMN}}  {note}".splitlines()).rstrip())
    return "\n".join(lines)


class Stages(Mapping[str, str]):
    """Maps each stage's name to its text, which is made when it is first asked for."""

    def __init__(self, graph: FuncGraph, tensors: Sequence[Any] | None, captures: Sequence[Any]) -> None:
        self._graph, self._tensors, self._captures = graph, tensors, captures
        self._texts: dict[str, str] = {}

    @functools.cached_property
    def _parts(self) -> list[_Part]:
        arrays = [fetch(x._array) for x in self._tensors or ()] or list(map(_stand_in, self._graph.arguments))
        for array, x in zip(arrays, self._graph.arguments):
            if array is None and x.dtype.is_numpy_compatible:
                raise ValueError(f"Code is compiled for whole shapes, but {x.op.name} is {type_of(x)}. Pass tensors.")
        return list(_parts(self._graph, arrays, [fetch(x._array) for x in self._captures]))

    def __getitem__(self, stage: str) -> str:
        if stage not in _NAMES:
            raise KeyError(f"The stage must be one of {', '.join(_NAMES)}; got {stage!r}.")
        if stage not in self._texts:
            mark = ";" if stage == "llvm" else "#"
            parts = (_list_part(stage, part, mark) for part in self._parts) if stage != "graph" else ()
            listing = _list_graph(self._graph) if stage == "graph" else itertools.chain.from_iterable(parts)
            self._texts[stage] = _render(listing, mark, stage not in ("graph", "llvm", "assembly"))
        return self._texts[stage]

    def __contains__(self, stage: object) -> bool:
        return stage in _NAMES

    def __iter__(self) -> Iterator[str]:
        return iter(_NAMES)

    def __len__(self) -> int:
        return len(_NAMES)

    def __repr__(self) -> str:
        return f"<the stages of {self._graph.name}: {', '.join(_NAMES)}>"


def stages(function: Any, /, *args: Any, **kwargs: Any) -> Mapping[str, str]:
    """Returns the text of `function`, for these arguments, at each stage of compiling it for the CPU.

    The keys, in order, are graph, primitives, simplify, expand, prune, inline, group, plan, llvm and assembly.
    Each line ends with the source line and the op that it came from. The arguments may be specs, and a concrete
    function needs none. No op that has an effect is run.
    """
    concrete, tensors = concrete_call(function, args, kwargs)
    return Stages(concrete.graph, tensors, concrete.captured_inputs)
