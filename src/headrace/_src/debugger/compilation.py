"""Why a function was traced again, compiled again, or left to the interpreter."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from headrace._src.backends.cpu.support import can_compile
from headrace._src.base.config import settings
from headrace._src.debugger.reports import Finding, Report, finding
from headrace._src.tracing.concrete import ConcreteFunction
from headrace._src.tracing.function import PolymorphicFunction, functions_run_eagerly
from headrace._src.tracing.retracing import TraceNote

_OF_DATASETS = ("Dataset", "Iterator", "Optional")
_SHAPES_TO_SUSPECT = 8  # Different shapes that a region has seen without compiling, before that is the reason.


def retrace_finding(name: str, note: TraceNote) -> Finding:
    text = f"Trace {note.number} of {name} was made because {', and '.join(note.changes)}. The call was at:"
    return finding("retraced", text, note.stack)


def _all_traces(function: PolymorphicFunction) -> list[Any]:
    return [function._traces, *function._traces.apart.values()]


def why_retraced(function: PolymorphicFunction) -> Report:
    """Says, for each trace of a tf.function after the first, which arguments changed and how."""
    if not isinstance(function, PolymorphicFunction):
        raise TypeError(f"Expected what tf.function returns, but got {type(function).__name__}.")
    notes, name = [note for traces in _all_traces(function) for note in traces.notes], function._name
    otherwise = f"{name} was traced for one type of arguments." if notes else f"{name} has not been traced."
    return Report(otherwise, [retrace_finding(name, note) for note in notes if note.changes])


def graph_name(executor: Any) -> str:
    steps = executor.schedule.steps
    return getattr(steps[0].op.graph, "name", "the session's graph") if steps else "an empty graph"


def _concretes(function: Any) -> Sequence[ConcreteFunction]:
    if isinstance(function, ConcreteFunction):
        return [function]
    if not isinstance(function, PolymorphicFunction):
        raise TypeError(f"Expected a tf.function or a concrete function, but got {type(function).__name__}.")
    traced = [concrete for traces in _all_traces(function) for concrete in traces.by_type.values()]
    return traced or getattr(function, "concrete_functions", [])


def _variants(executor: Any) -> Iterator[Any]:
    """The copies of an executor that hold regions: one for each device, and their twins."""
    for placed in () if executor is None else executor.placed.values() or [executor]:
        yield from (placed, *placed.twins.values())


def _executors(function: Any) -> list[Any]:
    """Those that have run the function, or one of its two halves under a tape."""
    concretes = _concretes(function)
    graphs = [each.graph for each in concretes]
    for graph in graphs:
        for split in filter(None, getattr(graph, "splits", {}).values()):
            graphs += {split.forward, *(each.graph for each in split.backwards.values())}
    found = [*(each._executor for each in concretes), *(graph.executor for graph in graphs)]
    return [each for executor in found for each in _variants(executor)]


def _inner_executors(executor: Any) -> list[Any]:
    """Those of the loops and branches that stay interpreted. Others run alone only until they are compiled."""
    ops = [executor.schedule.steps[start].op for start, region in list(executor.regions.items()) if not region.steps]
    return [each for op in ops for graph in op.subgraphs for each in _variants(graph.executor) if each.regions]


def regions_of(executor: Any) -> Iterator[Any]:
    yield from list(executor.regions.values())
    for inner in _inner_executors(executor):
        yield from regions_of(inner)


def _differences(region: Any, old: Sequence[Any], new: Sequence[Any]) -> list[tuple[str, Any]]:
    """What differs between two of a region's keys, each with the first op that takes it."""
    slots = [
        *((slot, "shape") for slot in region._arrays), *((slot, "variable") for slot in region._cells),
        *((slot, "value") for slot in region._static), *((slot, "list") for slot in region._lists),
    ]  # fmt: skip
    users = {slot: (x, step.op) for step in reversed(region.steps) for slot, x in zip(step.inputs, step.op.inputs)}
    found = []
    for (slot, sort), a, b in zip(slots, old, new):
        if a != b:
            x, op = users[slot]
            name = f"`{x.op.name}`" if x.op.type == "Placeholder" else f"`{x.name}`"
            if sort == "value":
                a, b = (np.frombuffer(data, x.dtype.numpy).reshape(shape).tolist() for shape, data in (a, b))
            wording = {
                "shape": f"the shape of {name} changed from {a} to {b}",
                "variable": f"{name} is another variable",
                "value": f"the value of {name}, which decides a shape, changed from {a} to {b}",
                "list": f"the tensor list {name} changed in length or in the shape of its items",
            }
            found.append((wording[sort], op))
    return found


def _nearest(region: Any, keys: Sequence[Any], key: Any) -> tuple[str, Any] | None:
    changes = min((_differences(region, old, key) for old in reversed(keys)), key=len, default=[])
    return (", and ".join(text for text, _ in changes[:3]), changes[0][1].stack) if changes else None


def recompile_findings(executor: Any) -> Iterator[Finding]:
    for inner in _inner_executors(executor):
        yield from recompile_findings(inner)
    for region in list(executor.regions.values()):
        keys = [key for key, native in list(region.variants.items()) if native is not None]
        part = "" if region.is_whole else "Part of "
        for at, key in enumerate(keys):
            if change := _nearest(region, keys[:at], key):
                text = f"{part}{graph_name(executor)} was compiled again because {change[0]}. It is first used at:"
                yield finding("recompiled", text, change[1])


def why_recompiled(function: Any) -> Report:
    """Says which shape or value made a function need native code again. Each new trace needs its own, too."""
    executors = _executors(function)
    findings = [each for executor in executors for each in recompile_findings(executor)]
    compiled = [each for each in executors if any(any(region.variants.values()) for region in each.regions.values())]
    if isinstance(function, PolymorphicFunction) and len(compiled) > 1:
        findings += why_retraced(function).findings
    return Report("It was compiled once." if compiled else "It has not been compiled.", findings)


def interpreted_findings(executor: Any, lasting_only: bool = False, inner: bool = False) -> Iterator[Finding]:
    """With `lasting_only`, leaves out what more calls would compile, parts too small to matter, and tf.data's ops."""
    from headrace._src.runtime.regions import CALLS_TO_COMPILE

    name, steps = graph_name(executor), executor.schedule.steps
    warming = f"native code is made at call {CALLS_TO_COMPILE} with the same shapes"
    if not executor.regions and executor._early_calls and not lasting_only:
        yield finding("too_few_calls", f"{name} is interpreted so far: {warming}.")
    for start, region in sorted(executor.regions.items()):
        op, keys = steps[start].op, list(region._calls)
        if not region.steps:
            follows = inner and op.type.startswith("TensorList")  # Only because its loop is.
            if not follows and not (lasting_only and any(word in op.type for word in _OF_DATASETS)):
                reason = region.reason.replace(f"{op.type} runs", "it runs")
                yield finding("unsupported", f"In {name}, {op.type} is interpreted because {reason}:", op.stack)
            continue
        part = name if region.is_whole else f"In {name}, the part from {op.type} to {region.steps[-1].op.type}"
        if None in region.variants.values():
            yield finding("failed", f"{part} is interpreted for some shapes, for which it did not compile:", op.stack)
        if region._light and not region.variants:
            if not lasting_only and any(step.op.type != "Identity" for step in region.steps):
                yield finding("too_small", f"{part} is interpreted because it is too small to gain:", op.stack)
        elif len(keys) - len(region.variants) >= _SHAPES_TO_SUSPECT and (change := _nearest(region, keys[:1], keys[1])):
            text = f"{part} is interpreted because its shapes keep changing, and {warming}. At first {change[0]}:"
            yield finding("changing_shapes", text, change[1])
        elif not region.variants and not lasting_only:
            yield finding("too_few_calls", f"{part} is interpreted so far: {warming}.")
        after = executor.regions.get(region.end)
        if after is not None and after.steps and region.reason:
            op = steps[region.end].op
            text = f"In {name}, native code returns to Python before {op.type}, because {region.reason}:"
            yield finding("split", text, op.stack)
    for each in _inner_executors(executor):
        yield from interpreted_findings(each, lasting_only=True, inner=True)


def why_interpreted(function: Any) -> Report:
    """Names the parts of a function that have run outside native code, each with its reason and line."""
    executors = _executors(function)
    if functions_run_eagerly() or settings.tier == "interpreter":
        cause = "tf.config.run_functions_eagerly is on" if functions_run_eagerly() else "HEADRACE_TIER is interpreter"
        return Report("", [finding("setting", f"Nothing is compiled, because {cause}.")])
    if not can_compile():
        return Report("", [finding("setting", "Nothing is compiled, because this system cannot run the CPU backend.")])
    if not executors:
        return Report(
            "", [finding("not_run", "It has not run on its own. A call within a tf.function joins that one.")]
        )
    if any(executor.regions for executor in executors):
        executors = [executor for executor in executors if executor.regions or not executor.twins]
    findings = [each for executor in executors for each in interpreted_findings(executor)]
    return Report("All of it runs as native code.", findings)
