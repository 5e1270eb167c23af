"""How much arithmetic and memory traffic an op or a kernel stands for, and which ops a kernel came from."""

from __future__ import annotations

import collections
import math
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from headrace._src.base import traceme
from headrace._src.base.source import Frame
from headrace._src.compiler.kernels import Kernel
from headrace._src.prims.ir import Value

_VIEWS = {"const", "param", "get", "reshape", "transpose", "broadcast", "slice", "windows"}
_CHEAP = {"add", "subtract", "multiply", "negative", "abs", "maximum", "minimum", "select", "cast", "pad", "reduce"}
_DEAR = 8  # Roughly what a division or a transcendental function costs, in additions.
_PICKING = ("Gather", "ResourceGather", "Slice", "StridedSlice", "Shape", "Size", "Rank", "ZerosLike", "OnesLike")


class Op(NamedTuple):
    """An op as users know it. An eager one is named after its name scope and type."""

    name: str
    type: str
    place: Frame | None


def place_in(stack: Sequence[Frame] | None, caller: Frame | None) -> Frame | None:
    """The user's line that made an op; or else the one that ran it; or else a package's."""
    frames = [*(stack or ()), *[caller] * (caller is not None)]
    return max(frames, key=lambda frame: traceme.ownership(frame.file), default=None)  # type: ignore[union-attr]


def op_of(record: Any, caller: Op) -> Op:
    """An eager op takes its name and line from its `caller`. A gradient is named after its forward op."""
    name = record.name or (caller.name if caller.type == record.type else record.type)
    if forward := getattr(record.stack, "forward", ""):
        name = f"gradient_tape/{forward}/{name.rpartition('/')[2]}"
    return Op(name, record.type, place_in(record.stack, caller.place))


def joined(ops: Sequence[Op]) -> str:
    kinds = list(dict.fromkeys(op.type for op in ops))
    return "+".join(kinds[:3]) + (f"+{len(kinds) - 3} more" if len(kinds) > 3 else "")


def shown(shapes: Sequence[Sequence[int]]) -> str:
    return " ".join(f"[{','.join(map(str, shape))}]" for shape in shapes[:4]) + " ..." * (len(shapes) > 4)


class OpWork:
    """For an op that NumPy runs: the work of one run, and how many runs were not handed on to a kernel."""

    __slots__ = ("bytes", "flops", "runs", "shapes", "type")

    def __init__(self, type: str, shapes: tuple[Any, ...]) -> None:
        self.type, self.shapes = type, shapes
        self.flops = self.bytes = self.runs = 0

    def learn(self, attrs: dict[str, Any], inputs: Sequence[Any], results: Any) -> None:
        given = [x for x in inputs if type(x) is np.ndarray]
        made = [x for x in (results if isinstance(results, (list, tuple)) else [results]) if type(x) is np.ndarray]
        if made and (not given or any(np.may_share_memory(x, made[0]) for x in given)):
            return  # A view, or a read of a variable, moves nothing.
        written = sum(x.nbytes for x in made)
        self.bytes = written + (written if self.type.startswith(_PICKING) else sum(x.nbytes for x in given))
        if len(given) >= 2 and made:
            self.flops = 2 * _multiplications(self.type, attrs, given, made[0])


def _multiplications(kind: str, attrs: dict[str, Any], inputs: list[np.ndarray], result: np.ndarray) -> int:
    if kind == "MatMul" or kind.startswith("BatchMatMul"):
        return result.size * inputs[0].shape[-2 if attrs.get("transpose_a") or attrs.get("adj_x") else -1]
    if kind == "Einsum" and "." not in attrs["equation"]:
        terms = attrs["equation"].partition("->")[0].split(",")
        return math.prod({axis: n for term, x in zip(terms, inputs) for axis, n in zip(term, x.shape)}.values())
    if kind in ("Conv2D", "Conv3D"):
        return result.size * math.prod(inputs[1].shape[:-1])
    if kind.startswith(("Conv2DBackprop", "Conv3DBackprop")):
        return inputs[-1].size * math.prod((inputs[-2] if "Input" in kind else result).shape[:-1])
    return 0


class KernelWork(NamedTuple):
    """One run of a kernel. `shares` estimates each op's part of its time, the greatest first."""

    name: str
    flops: int
    bytes: int
    shares: list[tuple[Op, float]]
    is_eager: bool = False


def describe(launch: Any, stored: Collection[Value], caller: Op) -> KernelWork:
    """`stored` are the program's values that have memory, and `caller` stands in for what has no op or line."""
    step = launch.action.subject
    if step is None:
        nbytes = launch.action.buffers["source"].nbytes
        return KernelWork(f"copy {nbytes} bytes", 0, 2 * nbytes, [(Op("copy", "Copy", caller.place), 1.0)])
    product = step.product if isinstance(step, Kernel) else None
    depth = math.prod(size for size, _, _ in product.depth) if product else 0
    weights = _weigh(step, stored, depth)
    ops: collections.Counter[Op] = collections.Counter()
    for op, weight in weights.items():
        ops[op_of(op, caller) if op else Op("copy", "Copy", caller.place)] += weight
    shares = [(op, weight / ops.total()) for op, weight in ops.most_common()]
    is_eager = not any(op and op.name for op in weights)
    if launch.packs:
        data = step.product.b.data
        name = f"pack for {shares[0][0].type} {shown([data.shape])}"
        return KernelWork(name, 0, 2 * data.nbytes, [(shares[0][0], 1.0)], is_eager)
    name = joined([op for op, _ in shares])
    if not isinstance(step, Kernel):
        nbytes = sum(x.nbytes for x in (*step.operands, *step.writes))
        return KernelWork(f"{name} {shown([x.shape for x in step.writes[:1]])}", 0, nbytes, shares, is_eager)
    visits = collections.Counter(x.data for x in (*step.loads, *(store.place for store in step.stores)))
    touched = {x: min(x.nbytes, n * step.size * max(depth, 1) * x.dtype.itemsize) for x, n in visits.items()}
    name += f" {shown([[n for n in step.shape if n != 1]])}" + (f" over {depth}" if product else "")
    return KernelWork(name, 2 * step.size * depth, sum(touched.values()), shares, is_eager)


def _weigh(step: Any, stored: Collection[Value], depth: int) -> collections.Counter[Any]:
    """Roughly how many instructions each op puts into a kernel, found by walking back from what it writes."""
    if not isinstance(step, Kernel):
        return collections.Counter([step.node.origin and step.node.origin[0]])
    weights: collections.Counter[Any] = collections.Counter()
    seen, pending = set(step.writes), list(step.writes)
    while pending:
        node = pending.pop()
        if node.origin is not None and node.prim not in _VIEWS:
            size = min(max([node.size, *(x.size for x in node.operands[:1] if node.prim == "reduce")]), step.size)
            cost = depth * step.size if node.prim == "dot" and depth else size * (1 if node.prim in _CHEAP else _DEAR)
            weights[node.origin[0]] += max(cost, 1)
        inlined = [x for x in dict.fromkeys(node.operands) if x not in seen and x not in stored]
        seen.update(inlined)
        pending += inlined
    return weights or collections.Counter([origin and origin[0] for origin in step.origins[:1] or [None]])
