"""Writes one LLVM function as text, with explicit vectors.

A pure instruction is placed outside every loop that it does not depend on, and is shared with an
equal one. The result needs no IR optimisation, which is most of what LLVM would spend its time on.
"""

from __future__ import annotations

import contextvars
import struct
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

BOOL, I8, I32, I64, U16, U32, U64, F16, F32, F64 = map(
    np.dtype, ("?", "i1", "i4", "i8", "u2", "u4", "u8", "f2", "f4", "f8")
)
POINTER = np.dtype("V8")
_NAMES = {BOOL: "i1", F16: "half", F32: "float", F64: "double", POINTER: "ptr"}
_NAMES.update({np.dtype(f"{kind}{size}"): f"i{8 * size}" for kind in "iu" for size in (1, 2, 4, 8)})
_OPCODES = {  # For floats, signed and unsigned integers.
    "add": ("fadd", "add", "add"), "sub": ("fsub", "sub", "sub"), "mul": ("fmul", "mul", "mul"),
    "div": ("fdiv", "sdiv", "udiv"), "rem": ("frem", "srem", "urem"), "shr": ("", "ashr", "lshr"),
    "lt": ("fcmp olt", "icmp slt", "icmp ult"), "le": ("fcmp ole", "icmp sle", "icmp ule"),
    "eq": ("fcmp oeq", "icmp eq", "icmp eq"), "ne": ("fcmp une", "icmp ne", "icmp ne"),
}  # fmt: skip


# While it holds a list, each op's arithmetic adds (first register number, last, origin) to it, for listings.
SPANS: contextvars.ContextVar[list[tuple[int, int, Any]] | None] = contextvars.ContextVar("spans", default=None)


def type_name(dtype: np.dtype, lanes: int = 1) -> str:
    return _NAMES[dtype] if lanes == 1 else f"<{lanes} x {_NAMES[dtype]}>"


def _suffix(dtype: np.dtype, lanes: int) -> str:
    element = "p0" if dtype == POINTER else f"f{8 * dtype.itemsize}" if dtype.kind == "f" else _NAMES[dtype]
    return element if lanes == 1 else f"v{lanes}{element}"


def _literal(value: Any, dtype: np.dtype) -> str:
    if dtype.kind == "f":
        return "0x" + struct.pack(">d", float(dtype.type(value))).hex()
    if dtype == BOOL:
        return "true" if value else "false"
    half = 1 << 8 * dtype.itemsize - 1
    return str((int(value) + half) % (2 * half) - half)


def _operator(name: str, reflected: bool = False) -> Callable[[Any, Any], Any]:
    return lambda x, y: x.builder.binary(name, y, x) if reflected else x.builder.binary(name, x, y)


class Register:
    """A scalar or vector in the function. `known` is its value if it is a constant."""

    __slots__ = ("builder", "depth", "dtype", "known", "lanes", "text", "type")

    def __init__(self, builder: Builder, text: str, dtype: np.dtype, lanes: int, depth: int, known: Any = None) -> None:
        self.builder, self.text, self.dtype, self.lanes = builder, text, dtype, lanes
        self.depth, self.known, self.type = depth, known, type_name(dtype, lanes)

    def __str__(self) -> str:
        return f"{self.type} {self.text}"

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", True)
    __floordiv__, __mod__ = _operator("div"), _operator("rem")
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")
    __lshift__, __rshift__ = _operator("shl"), _operator("shr")
    __lt__, __le__, __gt__, __ge__ = _operator("lt"), _operator("le"), _operator("lt", True), _operator("le", True)
    equals, differs = _operator("eq"), _operator("ne")

    def __neg__(self) -> Register:
        return self.builder.emit(f"fneg {self}", self.dtype, self.lanes, [self]) if self.dtype.kind == "f" else 0 - self

    def __invert__(self) -> Register:
        return self ^ -1


class _Scope:
    def __init__(self, label: str) -> None:
        self.label = label  # Of the basic block that the next line goes in.
        self.lines: list[str] = []
        self.shared: dict[str, Register] = {}


class Builder:
    """Builds `void kernel(ptr arguments, i64 begin, i64 end, ptr scratch)`.

    Where an int64 is wanted, a Python int will do, and arithmetic on those is done at once.
    """

    def __init__(self) -> None:
        self._scopes = [_Scope("entry")]
        self.count, self.spans = 0, SPANS.get()
        self._declarations: dict[str, None] = {}
        self.arguments: dict[Any, Register] = {}  # The pointers that the kernel takes, in order.
        self.begin, self.end = Register(self, "%begin", I64, 1, 0), Register(self, "%end", I64, 1, 0)
        self.scratch = Register(self, "%scratch", POINTER, 1, 0)

    def finish(self) -> str:
        head = "define void @kernel(ptr %arguments, i64 %begin, i64 %end, ptr %scratch) #0 {\nentry:"
        attributes = 'attributes #0 = { nounwind "prefer-vector-width"="512" "min-legal-vector-width"="512" }'
        return "\n".join([head, *self._scopes[0].lines, "  ret void\n}", *self._declarations, attributes])

    def argument(self, key: Any) -> Register:
        if key not in self.arguments:
            slot = self.at(Register(self, "%arguments", POINTER, 1, 0), len(self.arguments), I64)
            self.arguments[key] = self.load(slot, POINTER)
        return self.arguments[key]

    def _name(self, prefix: str = "%") -> str:
        self.count += 1
        return f"{prefix}v{self.count}"

    def emit(self, text: str, dtype: np.dtype, lanes: int, operands: Sequence[Register], pure: bool = True) -> Register:
        depth = max([x.depth for x in operands], default=0) if pure else len(self._scopes) - 1
        scope = self._scopes[depth]
        found = scope.shared.get(text)
        if found is not None:
            return found if found.dtype == dtype else Register(self, found.text, dtype, lanes, depth)
        register = Register(self, self._name(), dtype, lanes, depth)
        scope.lines.append(f"  {register.text} = {text}")
        if pure:
            scope.shared[text] = register
        return register

    def constant(self, value: Any, dtype: np.dtype, lanes: int = 1) -> Register:
        """`value` is one scalar for all lanes, or an array with an element for each."""
        if isinstance(value, np.ndarray):
            if (value != value[0]).any():
                items = ", ".join(f"{_NAMES[dtype]} {_literal(item, dtype)}" for item in value)
                return Register(self, f"<{items}>", dtype, len(value), 0)
            value, lanes = value[0], len(value)
        text = _literal(value, dtype)
        return Register(self, text if lanes == 1 else f"splat ({_NAMES[dtype]} {text})", dtype, lanes, 0, value)

    def spread(self, x: Any, lanes: int, dtype: np.dtype = I64) -> Register:
        """Returns a register of `lanes` lanes. `dtype` is for a Python number."""
        if type(x) is not Register:
            return self.constant(x, dtype, lanes)
        if x.lanes == lanes:
            return x
        if x.known is not None:
            return self.constant(x.known, x.dtype, lanes)
        one = self.emit(f"insertelement {type_name(x.dtype, lanes)} poison, {x}, i64 0", x.dtype, lanes, [x])
        return self.emit(
            f"shufflevector {one}, {one.type} poison, <{lanes} x i32> zeroinitializer", x.dtype, lanes, [one]
        )

    def alike(self, *operands: Any, lanes: int = 1) -> list[Register]:
        registers = [x for x in operands if type(x) is Register]
        lanes = max([lanes, *(x.lanes for x in registers)])
        return [self.spread(x, lanes, registers[0].dtype if registers else I64) for x in operands]

    def binary(self, name: str, x: Any, y: Any) -> Any:
        register, other = (x, y) if type(x) is Register else (y, x)
        if type(other) is int and register.dtype.kind in "iu":
            if name == "add" and other == 0 or name == "mul" and other == 1 or name == "div" and y == 1:
                return register
            if name == "mul" and other == 0:
                return 0
        x, y = self.alike(x, y)
        if name == "and" and x.dtype == BOOL and (x.known is not None or y.known is not None):
            return (y if x.known else x) if x.known is not None else (x if y.known else y)
        opcode = _OPCODES[name]["fi".find(x.dtype.kind)] if name in _OPCODES else name
        return self.emit(f"{opcode} {x}, {y.text}", BOOL if "cmp" in opcode else x.dtype, x.lanes, [x, y])

    def divmod(self, x: Any, size: int) -> tuple[Any, Any]:
        """For an index that is not negative."""
        if type(x) is int or size == 1:
            return divmod(x, size) if type(x) is int else (x, 0)
        quotient = self.emit(f"udiv {x}, {size}", I64, 1, [x])
        return quotient, x - quotient * size

    def unravel(self, flat: Any, shape: Sequence[int]) -> list[Any]:
        indices = []
        for size in reversed(shape[1:]):
            flat, index = self.divmod(flat, size)
            indices.append(index)
        return [flat, *reversed(indices)] if shape else []

    def select(self, condition: Register, x: Any, y: Any) -> Register:
        x, y = self.alike(x, y, lanes=condition.lanes)
        if condition.known is not None:
            return x if condition.known else y
        return self.emit(f"select {condition}, {x}, {y}", x.dtype, x.lanes, [condition, x, y])

    def minimum(self, x: Any, y: Any) -> Any:
        """For floats, a NaN in `x` is kept and one in `y` is not."""
        return min(x, y) if type(x) is type(y) is int else self.select(self.binary("lt", y, x), y, x)

    def maximum(self, x: Any, y: Any) -> Any:
        return max(x, y) if type(x) is type(y) is int else self.select(self.binary("lt", x, y), y, x)

    def convert(self, opcode: str, x: Register, dtype: np.dtype) -> Register:
        if _NAMES[dtype] == _NAMES[x.dtype]:
            return Register(self, x.text, dtype, x.lanes, x.depth)
        return self.emit(f"{opcode} {x} to {type_name(dtype, x.lanes)}", dtype, x.lanes, [x])

    def resize(self, x: Register, dtype: np.dtype) -> Register:
        """From one integer type to another."""
        widening = "sext" if x.dtype.kind == "i" else "zext"
        return self.convert("trunc" if dtype.itemsize < x.dtype.itemsize else widening, x, dtype)

    def call(
        self, name: str, dtype: np.dtype | None, lanes: int, operands: Sequence[Register], pure: bool = True
    ) -> Any:
        result = "void" if dtype is None else type_name(dtype, lanes)
        self._declarations[f"declare {result} @{name}({', '.join(x.type for x in operands)})"] = None
        text = f"call {result} @{name}({', '.join(map(str, operands))})"
        if dtype is not None:
            return self.emit(text, dtype, lanes, operands, pure)
        self._scopes[-1].lines.append(f"  {text}")
        return None

    def intrinsic(self, name: str, *operands: Any) -> Register:
        x, *others = self.alike(*operands)
        return self.call(f"llvm.{name}.{_suffix(x.dtype, x.lanes)}", x.dtype, x.lanes, [x, *others])

    def saturate(self, x: Register, dtype: np.dtype) -> Register:
        name = (
            f"llvm.fpto{'s' if dtype.kind == 'i' else 'u'}i.sat.{_suffix(dtype, x.lanes)}.{_suffix(x.dtype, x.lanes)}"
        )
        return self.call(name, dtype, x.lanes, [x])

    def fma(self, x: Any, y: Any, z: Any) -> Register:
        x, y, z = self.alike(x, y, z)
        return self.intrinsic("fmuladd", x, y, z) if x.dtype.kind == "f" else x * y + z

    def shuffle(self, x: Register, y: Register, picks: Sequence[int]) -> Register:
        if len(picks) == 1:
            return self.emit(f"extractelement {x}, i64 {picks[0]}", x.dtype, 1, [x])
        order = ", ".join(f"i32 {pick}" for pick in picks)
        return self.emit(f"shufflevector {x}, {y}, <{len(picks)} x i32> <{order}>", x.dtype, len(picks), [x, y])

    def across(self, x: Register, combine: Callable[[Register, Register], Register]) -> Register:
        """Combines the lanes pairwise into one scalar."""
        while x.lanes > 1:
            half = x.lanes // 2
            x = combine(self.shuffle(x, x, range(half)), self.shuffle(x, x, range(half, 2 * half)))
        return x

    def each_lane(self, name: str, *operands: Any) -> Register:
        """Calls a function of the C library on each lane."""
        first, *_ = operands = tuple(self.alike(*operands))
        name += "f" * (first.dtype == F32)
        if first.lanes == 1:
            return self.call(name, first.dtype, 1, operands, pure=False)

        def one(lane: Register, result: Register) -> list[Register]:
            scalars = [self.emit(f"extractelement {x}, {lane}", x.dtype, 1, [x, lane]) for x in operands]
            found = self.call(name, first.dtype, 1, scalars, pure=False)
            return [self.emit(f"insertelement {result}, {found}, {lane}", first.dtype, first.lanes, [result, found])]

        return self.loop(0, first.lanes, one, [first])[0]

    def lanes_below(self, count: Any, lanes: int) -> Register:
        """A mask of the first `count` lanes."""
        if type(count) is int:
            return self.constant(np.arange(lanes) < count, BOOL)
        return self.constant(np.arange(lanes), I32) < self.resize(self.minimum(count, lanes), I32)

    def at(self, pointer: Register, index: Any, dtype: np.dtype) -> Register:
        """The address of an element, or with a vector of indices a vector of addresses."""
        if type(index) is int and index == 0:
            return pointer
        index = self.alike(index)[0]
        text = f"getelementptr {_NAMES[dtype]}, {pointer}, {index}"
        return self.emit(text, POINTER, max(pointer.lanes, index.lanes), [pointer, index])

    def _masked(self, action: str, pointer: Register, dtype: np.dtype, lanes: int) -> str:
        return f"llvm.masked.{action}.{_suffix(dtype, lanes)}.{_suffix(POINTER, pointer.lanes)}"

    def load(self, pointer: Register, dtype: np.dtype, lanes: int = 1, mask: Any = None, pure: bool = True) -> Register:
        """Lanes outside `mask` are zero, and their memory is not touched."""
        mask = self.constant(True, BOOL) if mask is None else mask
        if mask.known is not None and not mask.known:
            return self.constant(0, dtype, lanes)
        if mask.known and pointer.lanes == 1:
            text = f"load {type_name(dtype, lanes)}, {pointer}, align {dtype.itemsize}"
            return self.emit(text, dtype, lanes, [pointer], pure)
        if lanes == 1:  # Any readable address will do for the case that is thrown away.
            return self.select(mask, self.load(self.select(mask, pointer, self.scratch), dtype, pure=pure), 0)
        operands = [
            pointer,
            self.constant(dtype.itemsize, I32),
            self.spread(mask, lanes),
            self.constant(0, dtype, lanes),
        ]
        return self.call(
            self._masked("gather" if pointer.lanes > 1 else "load", pointer, dtype, lanes), dtype, lanes, operands, pure
        )

    def store(self, pointer: Register, x: Register, mask: Any = None) -> None:
        mask = self.constant(True, BOOL) if mask is None else mask
        if mask.known and pointer.lanes == 1:
            self._scopes[-1].lines.append(f"  store {x}, {pointer}, align {x.dtype.itemsize}")
        elif pointer.lanes == 1 and mask.text.startswith("<i1 true") and mask.text.count("true") == 1:
            # LLVM would make this a scalar store itself, but of the wider type if `x` has just been narrowed.
            self.store(pointer, self.shuffle(x, x, [0]))
        elif mask.known is None or mask.known:
            operands = [x, pointer, self.constant(x.dtype.itemsize, I32), self.spread(mask, x.lanes)]
            self.call(
                self._masked("scatter" if pointer.lanes > 1 else "store", pointer, x.dtype, x.lanes), None, 1, operands
            )

    def prefetch(self, pointer: Register, level: int) -> None:
        """Asks for a line in the first or second level of cache."""
        self.call("llvm.prefetch.p0", None, 1, [pointer, *(self.constant(x, I32) for x in (0, 4 - level, 1))])

    def loop(
        self, start: Any, stop: Any, body: Callable[..., Any], carried: Sequence[Register] = (), step: int = 1,
        runs: bool = False,
    ) -> list[Register]:  # fmt: skip
        """Calls `body(index, *carried)`, which returns the next carried values. `runs` promises a first pass."""
        if type(start) is type(stop) is int:
            if stop - start <= step:
                return list(body(start, *carried) or () if start < stop else carried)
            runs = True
        start, stop = self.alike(start, stop)
        enter = None if runs else start < stop
        head, exit = self._name(""), self._name("")
        inner = _Scope(head)
        self._scopes.append(inner)
        firsts = [start, *carried]
        phis = [Register(self, self._name(), x.dtype, x.lanes, len(self._scopes) - 1) for x in firsts]
        nexts = [self.spread(x, phi.lanes) for x, phi in zip(body(*phis) or (), phis[1:], strict=True)]
        nexts.insert(0, self.emit(f"add nsw {phis[0]}, {step}", I64, 1, [], pure=False))
        again = nexts[0] < stop
        self._scopes.pop()
        outer = self._scopes[-1]

        def phi(target: Register, first: Register, later: Register) -> str:
            return f"  {target.text} = phi {target.type} [{first.text}, %{outer.label}], [{later.text}, %{inner.label}]"

        outer.lines.append(f"  br label %{head}" if enter is None else f"  br {enter}, label %{head}, label %{exit}")
        outer.lines += [f"{head}:", *map(phi, phis, firsts, nexts), *inner.lines]
        outer.lines += [f"  br {again}, label %{head}, label %{exit}", f"{exit}:"]
        depth = len(self._scopes) - 1
        results = [Register(self, x.text if runs else self._name(), x.dtype, x.lanes, depth) for x in nexts[1:]]
        outer.lines += [] if runs else map(phi, results, carried, nexts[1:])
        outer.label = exit
        return results

    def nest(self, shape: Sequence[Any], body: Callable[..., Any], carried: Sequence[Register] = ()) -> list[Register]:
        """Loops over every position of a shape that is not empty: `body(indices, *carried)`."""

        def level(indices: list[Any], *values: Register) -> Any:
            if len(indices) == len(shape):
                return body(indices, *values)
            return self.loop(0, shape[len(indices)], lambda i, *rest: level([*indices, i], *rest), values, runs=True)

        return list(level([], *carried) or ())

    def when(self, condition: Register, body: Callable[[], Any], otherwise: Sequence[Register]) -> Any:
        return self.loop(0, self.resize(condition, I64), lambda *_: body(), otherwise)
