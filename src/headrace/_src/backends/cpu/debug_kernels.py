"""Kernels for the `dbg` configuration: plain loops on one thread, with bounds checks and DWARF."""

from __future__ import annotations

import functools
import operator
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace._src.backends.cpu import dwarf, sequences
from headrace._src.backends.cpu.arithmetic import combiner, register_dtype
from headrace._src.backends.cpu.builder import F32, F64, I64, POINTER, U64, Builder, Register
from headrace._src.backends.cpu.position import Code, Position, linear
from headrace._src.backends.cpu.target import Target
from headrace._src.base.source import Frame, user_frame
from headrace._src.compiler.kernels import Kernel, Product, Whole
from headrace._src.prims.ir import Value
from headrace._src.prims.reductions import identity

_CYCLES_PER_ELEMENT = 50
_HELPERS = """\
declare i64 @write(i32, ptr, i64)
declare void @abort()
define internal void @overrun(ptr %message, i64 %length) #0 {
  call i64 @write(i32 2, ptr %message, i64 %length)
  call void @abort()
  unreachable
}
attributes #0 = { noinline optnone nounwind uwtable "frame-pointer"="all" }"""
_lines_with_code: set[tuple[str, int]] = set()


class _Checked(Builder):
    """Neither moves nor shares an instruction, and checks each address against the array that it was made from."""

    def __init__(self, step: Kernel | Whole) -> None:
        super().__init__()
        assert step.isolated is not None
        op, used = step.isolated[0], [*step.reads, *step.writes]
        frame = user_frame(op.stack) or Frame("<unknown>", 1, "")
        self._title, self._frame = op.name or op.type, frame._replace(file=os.path.abspath(frame.file))
        self.named = {name: x for name, x in (step.isolated.inputs | step.isolated.outputs).items() if x in used}
        others = [x for x in dict.fromkeys(used) if x not in self.named.values()]
        self.named.update({f"temporary_{number}": x for number, x in enumerate(others)})
        self._owners: dict[str, Value] = {}
        self._messages: dict[str, str] = {}
        self._counters: set[int] = set()
        for x in self.named.values():
            self._owners[self.argument(x).text] = x
        self._setup = len(self._scopes[0].lines)

    def emit(self, text: str, dtype: np.dtype, lanes: int, operands: Sequence[Register], pure: bool = True) -> Register:
        return super().emit(text, dtype, lanes, operands, pure=False)

    def at(self, pointer: Register, index: Any, dtype: np.dtype) -> Register:
        moved = super().at(pointer, index, dtype)
        if pointer.text in self._owners:
            self._owners[moved.text] = self._owners[pointer.text]
        return moved

    def _check(self, pointer: Register, dtype: np.dtype, lanes: int, mask: Any, action: str) -> None:
        """A mask is of the first so many lanes. A pointer that a loop carries may be into any of the arrays."""
        count = lanes if mask is None else self.across(self.resize(self.spread(mask, lanes), U64), operator.add)
        owner = self._owners.get(pointer.text)
        start, outside = self.convert("ptrtoint", pointer, U64), []
        for x in self.arguments if owner is None else [owner]:
            offset = start - self.convert("ptrtoint", self.arguments[x], U64)
            outside.append((offset > x.nbytes) | (offset + count * dtype.itemsize > x.nbytes))
        name = next((f"{name} {list(x.shape)}" for name, x in self.named.items() if x is owner), "its arrays")
        text = f"headrace: {self._title} at {self._frame.file}:{self._frame.line} {action} outside {name}.\n"
        message = self._messages.setdefault(text, f"@message{len(self._messages)}")
        call = f"  call void @overrun(ptr {message}, i64 {len(os.fsencode(text))})"
        self.when(functools.reduce(operator.and_, outside), lambda: self._scopes[-1].lines.append(call), [])

    def load(self, pointer: Register, dtype: np.dtype, lanes: int = 1, mask: Any = None, pure: bool = True) -> Register:
        if lanes == 1 and mask is not None and mask.known is None:
            return self.when(mask, lambda: [self.load(pointer, dtype)], [self.constant(0, dtype)])[0]
        if dtype != POINTER:
            self._check(pointer, dtype, lanes, None if mask is not None and mask.known else mask, "reads")
        return super().load(pointer, dtype, lanes, mask)

    def store(self, pointer: Register, x: Register, mask: Any = None) -> None:
        self._check(pointer, x.dtype, x.lanes, mask, "writes")
        super().store(pointer, x, mask)

    def show(self, indices: Sequence[Any]) -> None:
        """Keeps the position in the locals `i0`, `i1`..."""
        self._counters.update(range(len(indices)))
        self._scopes[-1].lines += [f"  store {self.spread(x, 1)}, ptr %i{axis}" for axis, x in enumerate(indices)]

    def finish(self) -> str:
        unit, line, lines = dwarf.Unit(self._frame.file), self._frame.line, self._scopes[0].lines
        function = unit.function(self._title, line)
        here, slots, setup = unit.location(function, line), [], lines[: self._setup]
        for number, (name, x) in enumerate(self.named.items(), 1):
            variable = unit.variable(function, name, x.dtype, x.shape, number)
            slots.append(f"  %slot{number} = alloca ptr")
            setup.append(f"  store {self.arguments[x]}, ptr %slot{number}")
            setup.append(f"    #dbg_declare(ptr %slot{number}, {variable}, !DIExpression(DW_OP_deref), {here})")
        for axis in self._counters:
            variable = unit.variable(function, f"i{axis}", I64)
            slots.append(f"  %i{axis} = alloca i64")
            setup += [
                f"  store i64 0, ptr %i{axis}",
                f"    #dbg_declare(ptr %i{axis}, {variable}, !DIExpression(), {here})",
            ]
        # Breakpoints land on these two stores: once the arguments can be found, and before the frame goes.
        stop = "  store volatile i8 0, ptr %stop"
        body = [stop, *lines[self._setup :], "  br label %done", "done:", stop, "  ret void"]
        body = [f"{x}, !dbg {here}" if x[0] == " " else x for x in body]
        body.insert(-2, f"    #dbg_label({unit.label(function, 'op_done', line)}, {here})")
        head = f"define void @kernel(ptr %arguments, i64 %begin, i64 %end, ptr %scratch) #0 !dbg {function} {{"
        parts = [head, "entry:", "  %stop = alloca i8", *slots, *setup, *body, "}", _decoy(unit, self._frame)]
        for text, name in self._messages.items():
            parts.append(f"{name} = private constant [{len(os.fsencode(text))} x i8] c{dwarf.quoted(text)}")
        return "\n".join([*parts, *self._declarations, _HELPERS, *unit.finish()])


def _decoy(unit: dwarf.Unit, frame: Frame) -> str:
    """Asked for a line that has no code yet, gdb takes the next that has. So the line before gets some, never run."""
    _lines_with_code.add((frame.file, frame.line))
    if frame.line <= 1 or (frame.file, frame.line - 1) in _lines_with_code:
        return ""
    function = unit.function("(no op)", frame.line - 1)
    return f"define void @decoy() #0 !dbg {function} {{\n  ret void, !dbg {unit.location(function, frame.line - 1)}\n}}"


def _running(dtype: np.dtype, combine: str | None) -> np.dtype:
    """A sum taken one term at a time would round worse than the vector code's, so it has more bits."""
    return F64 if combine == "add" and register_dtype(dtype) == F32 else register_dtype(dtype)


def _product(b: _Checked, position: Position, product: Product) -> Register:
    factors = product.a, product.b
    dtype = product.a.dtype if product.a.dtype == product.b.dtype else np.dtype(np.int32)  # uint8 by int8.
    running, starts = _running(dtype, "add"), [position.address(factor)[0] for factor in factors]
    sizes, *strides = zip(*product.depth)

    def term(indices: list[Any], total: Register) -> list[Register]:
        x, y = (
            b.load(b.at(start, linear(indices, steps), factor.dtype), factor.dtype)
            for factor, start, steps in zip(factors, starts, strides)
        )
        x, y = (b.resize(z, running) if z.dtype.kind in "iu" else b.convert("fpext", z, running) for z in (x, y))
        return [total + x * y]

    return b.convert("fptrunc", b.nest(sizes, term, [b.constant(0, running)])[0], dtype)


def _loops(b: _Checked, kernel: Kernel) -> None:
    first, axes = kernel.stores[0], range(len(kernel.shape))
    reduced = [axis for axis in axes if first.reduces and not first.place.affine.stride(axis)]
    kept = [axis for axis in axes if axis not in reduced]

    def position_at(outer: list[Any], inner: list[Any]) -> Position:
        known = dict(zip(kept + reduced, outer + inner))
        indices = [known.get(axis, 0) for axis in axes]
        b.show(indices)
        return Position(b, indices, 1)

    def element(outer: list[Any]) -> None:
        position = position_at(outer, [])
        if not first.reduces:
            position.product = kernel.product and _product(b, position, kernel.product)
            return position.run(kernel.stores)
        dtype, combine = first.value.dtype, first.combine or ""
        start = b.constant(identity(combine, dtype), _running(dtype, combine))

        def term(inner: list[Any], total: Register) -> list[Register]:
            return [combiner(combine)(total, b.convert("fpext", position_at(outer, inner)(first.value), start.dtype))]

        (total,) = b.nest([kernel.shape[axis] for axis in reduced], term, [start])
        position.write(first.place, b.convert("fptrunc", total, register_dtype(dtype)))

    b.nest([kernel.shape[axis] for axis in kept], element)


def generate(step: Kernel | Whole, target: Target) -> Code:
    """The code for one step of an isolated op. All its units must be run in one call."""
    b = _Checked(step)
    if isinstance(step, Whole):
        return getattr(sequences, step.node.prim)(step, target, b)
    _loops(b, step)
    depth = np.prod([size for size, _, _ in step.product.depth]) if step.product else 1
    return Code(b.finish(), list(b.arguments), 1, float(step.size * depth * _CYCLES_PER_ELEMENT))
