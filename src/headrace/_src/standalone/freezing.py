"""Lowers a whole model to primitives. A variable that it only reads becomes a constant, and the rest are state."""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import numpy as np

from headrace._src.base import errors
from headrace._src.base.dtypes import DType
from headrace._src.base.tensor_shape import is_known
from headrace._src.compiler.expand import EXPAND
from headrace._src.compiler.prune import prune
from headrace._src.compiler.simplify import Rules
from headrace._src.compiler.winograd import WINOGRAD
from headrace._src.core.cell import Cell
from headrace._src.core.graph import localize
from headrace._src.core.operation import Operation
from headrace._src.core.tensor import Opaque
from headrace._src.ops.shapes import show
from headrace._src.prims.ir import SMALL, Block, NotStatic, Value, lift
from headrace._src.runtime import control, stacked
from headrace._src.runtime.interpreter import Schedule, Step, schedule_of
from headrace._src.runtime.lowering import Lowering
from headrace._src.runtime.stacked import Unsupported, is_native
from headrace._src.standalone.sources import Model, Port

_FOLDED_BYTES = 1024  # A larger result of constants is left to the kernels, which know what may be stored.
_NOT_KNOWN: Any = object()  # Stands for the result of an op that cannot be compiled.


class Frozen(NamedTuple):
    """The block's params are the inputs and then the state. Its results are the outputs and then the new state."""

    block: Block
    inputs: list[Port]
    outputs: list[Port]
    state: list[Port]


def _runs_in_python(op: Operation) -> bool:
    return op.definition.host and op.type not in stacked.LOWERINGS and op.type not in control.LOWERINGS


def _is_array(x: Any) -> bool:
    return type(x) is np.ndarray and is_native(x.dtype)


class _Freezing(Lowering):
    """`changing` are the variables that become params."""

    def __init__(self, changing: Collection[Cell], winograd: bool) -> None:
        super().__init__()
        self._changing, self._as_param = changing, self.open_cell
        self.open_cell = self._open_either
        self.folded: set[Operation] = set()
        if not winograd:  # It stores four times the filter.
            general, direct = self.rewrite, Rules(EXPAND)
            for prim, rules in WINOGRAD.by_prim.items():
                direct.by_prim[prim] = [rule for rule in direct.by_prim[prim] if rule not in rules]
            self.rewrite = lambda node: (direct if node.prim in WINOGRAD.by_prim else general)(node)

    def _open_either(self, cell: Cell) -> Any:
        if cell in self._changing:
            cell.declared = cell.array.shape  # State has a fixed size, so assigning another shape becomes an error.
            return self._as_param(cell)  # type: ignore[misc]
        return self.opened.setdefault(cell, np.asarray(cell.array))  # type: ignore[arg-type]

    def step(self, step: Step, arguments: list[Any]) -> list[Any]:
        op = step.op
        pure = not (op.definition.stateful or op.subgraphs or any(isinstance(x, Opaque) for x in arguments))
        if _runs_in_python(op) and pure:
            with contextlib.suppress(NotStatic):
                results = step.run([np.asarray(x) for x in arguments])
                self.folded.add(op)
                return results

        def lifted(least: int) -> list[Any]:
            return [
                lift(x) if _is_array(x) and x.size > least and at not in step.statics else x
                for at, x in enumerate(arguments)
            ]

        results = super().step(step, lifted(SMALL))
        if pure and any(_is_array(y) and y.nbytes > _FOLDED_BYTES and all(y.strides) for y in results):
            return super().step(step, lifted(0))
        return results


def _within(op: Operation) -> Iterator[Operation]:
    yield op
    for graph in op.subgraphs:
        for step in schedule_of(graph).steps:
            yield from _within(step.op)


def _refusal(problems: dict[Operation, str]) -> list[str]:
    groups = collections.defaultdict(list)
    for op, reason in problems.items():
        groups[op.type.removesuffix("Unavailable"), reason].append(op.name)
    lines = [
        f"  {kind}: {reason} (node {names[0]!r}{f' and {len(names) - 1} more' * (len(names) > 1)})"
        for (kind, reason), names in sorted(groups.items())
    ]
    return ["The model has ops that cannot run without Python:", *lines] if lines else []


def _passable(dtype: DType) -> bool:
    return dtype.is_numpy_compatible and is_native(np.dtype(dtype.numpy))


def _bad_ends(model: Model) -> list[str]:
    inputs = [port for port in model.inputs if port.value is None]
    kinds = {port.name: port.dtype for port in inputs} | {name: y.dtype for name, y in model.outputs.items()}
    odd = ", ".join(f"{name!r} is {dtype.name}" for name, dtype in kinds.items() if not _passable(dtype))
    lines = [f"A built model takes and gives real numbers and bools, but {odd}."] if odd else []
    for name, dtype, shape, *_ in inputs:
        if _passable(dtype) and not is_known(shape):
            example = "SIZE,SIZE,..." if shape is None else ",".join("SIZE" if n is None else str(n) for n in shape)
            lines.append(f"The input {name!r} has shape {show(shape)}. Fix it with --input {name}={example}")
    return lines


def _why_host(op: Operation) -> str:
    """An op that headrace lacks has a stand-in, whose body raises the reason."""
    if hasattr(op.definition, "library"):
        try:
            op.definition.body(())
        except Exception as error:
            return str(error)
    return "a host op"


def _lower(trace: _Freezing, schedule: Schedule, inputs: list[Any]) -> tuple[list[Any], list[str]]:
    """Returns the outputs, and lines that name the ops that cannot be compiled. It goes on, so as to name them all."""
    values = [*inputs, *schedule.initial[len(inputs) :]]
    problems: dict[Operation, str] = {}
    for step in schedule.steps:
        arguments, results, reason = [values[slot] for slot in step.inputs], None, ""
        if not any(x is _NOT_KNOWN for x in arguments):
            try:
                results = trace.step(step, arguments)
            except Unsupported as error:
                reason = str(error)
            except NotStatic:
                reason = "a shape depends on data; if that is an input, fix it with --constant"
            except (ValueError, IndexError, OverflowError, NotImplementedError, errors.OpError) as error:
                if not _runs_in_python(step.op) and not problems:
                    raise step.op.explain(error, arguments) from None
        if results is None:
            hosts = {op: _why_host(op) for op in _within(step.op) if _runs_in_python(op) and op not in trace.folded}
            problems |= hosts or ({step.op: reason} if reason else {})
        for slot, result in zip(step.outputs, results or [_NOT_KNOWN] * len(step.outputs)):
            values[slot] = result
    return [values[slot] for slot in schedule.outputs], _refusal(problems)


def _state_name(cell: Cell) -> str:
    return cell.name.removesuffix(":0") or ("random_stream" if cell.is_stream else "variable")


def freeze(model: Model, winograd: bool) -> Frozen:
    """Raises NotImplementedError, with every reason, for a model that needs Python or has a shape left open."""
    graph, inputs = model.graph, [port for port in model.inputs if port.value is None]
    effects = [op for op in graph.operations if op.has_effects]
    schedule = Schedule(graph.operations, graph.inputs, list(model.outputs.values()), effects)
    captured = [localize(x)._array for x in graph.external_captures]
    captured = [x if isinstance(x, Opaque) else np.asarray(x) for x in captured]
    changing: list[Cell] = []
    while True:  # A variable that changes may lead to branches in which others do.
        with _Freezing(changing, winograd) as trace, np.errstate(all="ignore"):
            arguments = [_argument(trace, port) for port in model.inputs]
            results, problems = _lower(trace, schedule, [*arguments, *captured])
            if problems := problems + _bad_ends(model):
                raise NotImplementedError("\n".join(problems))
            written = [cell for cell, x in trace.cells.items() if x is not trace.opened[cell]]
            if more := [cell for cell in written if cell not in changing]:
                changing += more
                continue
            block, cells = trace.root, [cell for cell in changing if cell in trace.cells]
            block.params = [x for x in arguments if type(x) is Value] + [trace.opened[cell] for cell in cells]
            block.results = [lift(y) for y in (*results, *(trace.cells[cell] for cell in cells))]
        prune(block)
        outputs = [
            Port(name, y.dtype, found.shape, grid=model.output_grids.get(name))
            for (name, y), found in zip(model.outputs.items(), results)
        ]
        state = [Port(_state_name(x), x.element, x.array.shape, np.asarray(x.array)) for x in cells]
        return Frozen(block, inputs, outputs, state)


def _argument(trace: _Freezing, port: Port) -> Any:
    if port.value is not None:
        return port.value
    usable = port.dtype.is_numpy_compatible and is_known(port.shape)
    return trace.param(port.shape, np.dtype(port.dtype.numpy)) if usable else _NOT_KNOWN
