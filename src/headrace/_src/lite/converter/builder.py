"""Converts ops one at a time: checks shapes, folds constants, shares equal results, and calls the op's rule.

A rule is `rule(c, *inputs)`. It returns the op's results, from `c.emit` or from other ops, which it applies
with `t.Name(*inputs, **attrs)`. It raises Unsupported if it cannot.
"""

from __future__ import annotations

import collections
import contextlib
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from headrace._src.base import dtypes, errors
from headrace._src.base.dtypes import DType
from headrace._src.base.tensor_shape import Shape, compatible, is_known, merge
from headrace._src.core import static
from headrace._src.core.dispatch import output_dtypes, output_shapes
from headrace._src.core.operation import Record
from headrace._src.core.registry import find
from headrace._src.core.tensor import Handle, Opaque
from headrace._src.lite.converter import operators
from headrace._src.lite.converter.graph import Function, Node, Unsupported, Value, constant

RULES: dict[str, Callable[..., Any]] = {}
HALVES = (dtypes.float16, dtypes.bfloat16)
_GROWERS = ("Fill", "BroadcastTo", "Tile", "Range", "OneHot", "ZerosLike", "OnesLike")
_MAX_GROWN = 2**16  # A larger result of one of those is cheaper to compute than to store.
_OWN_TYPES = ("Cast", "Bitcast", "Identity", "IdentityN", "Shape", "ShapeN", "Size", "Rank")


class _Widen(Unsupported):
    """The operator lacks a kernel for `narrow`, but has one for a type that holds all of its values."""

    def __init__(self, narrow: DType, wide: DType) -> None:
        self.types = {narrow: wide}


class Call(Record):
    """One application of an op, whose outputs have types and shapes but no operator yet."""

    def __getitem__(self, attr: str) -> Any:
        return self.attrs[attr]

    @property
    def dims(self) -> Any:
        return self.outputs[0].dims

    @property
    def dtype(self) -> DType:
        return self.outputs[0].dtype  # type: ignore[no-any-return]

    def emit(self, code: str, *inputs: Any, **options: Any) -> list[Value]:
        """Computes the op's outputs with one operator."""
        return current().add(Node(code, list(map(_operand, inputs)), list(self.outputs), options)).outputs


def emit(code: str, inputs: Sequence[Any], dtype: DType, dims: Shape, /, **options: Any) -> Value:
    """Adds an operator with one output."""
    return current().add(Node(code, list(map(_operand, inputs)), [Value(dtype, dims)], options)).outputs[0]


def _operand(x: Any, dtype: DType | None = None) -> Any:
    if isinstance(x, (list, tuple)) and any(isinstance(item, Value) for item in x):
        return t.Pack(x)
    return x if x is None or isinstance(x, Value) else constant(x, dtype)


def rule(names: str) -> Callable[[Any], Any]:
    """Registers the rule of the ops named."""

    def register(function: Any) -> Any:
        RULES.update(dict.fromkeys(names.split(), function))
        return function

    return register


class Builder:
    """One attempt to convert a model. `written` holds the variables that are known to change."""

    def __init__(
        self, written: set[Any], lower: Callable[..., Any], foreign: Callable[..., Any], builtins: bool
    ) -> None:
        self.written, self.builtins = written, builtins
        self.lower = lower  # Converts a call that has no rule, by way of primitives.
        self.foreign = foreign  # Makes the node that stands for a call with no builtin form.
        self.function = Function("")
        self.origin: Any = None
        self.resources: dict[Any, int] = {}  # The variables and tables that the file holds, each with its number.
        self.lowering: set[Any] = set()
        self._shared: collections.ChainMap[Any, Any] = collections.ChainMap()
        self._constants: dict[int, tuple[Value, Any]] = {}

    @contextlib.contextmanager
    def inside(self, function: Function) -> Iterator[Function]:
        outer = getattr(_local, "builder", None), self.function, self._shared
        _local.builder, self.function, self._shared = self, function, self._shared.new_child()
        for x in function.inputs:
            x.home = function
        try:
            yield function
        finally:
            _local.builder, self.function, self._shared = outer

    def add(self, node: Node) -> Node:
        if (x := operators.lacking(node)) is not None:
            small = x.dtype.is_bool or x.dtype.is_integer and x.dtype.size < 4
            if small and operators.accepts(node.code, dtypes.int32):
                raise _Widen(x.dtype, dtypes.int32)
            raise Unsupported(f"{node.code} has no kernel for {x.dtype.name}")
        node.origin = self.origin
        for y in node.outputs:
            y.node, y.home, y.name = node, self.function, y.name or getattr(self.origin, "name", "")
        self.function.nodes.append(node)
        return node

    def captured(self, array: Any, dtype: DType) -> Value:
        """The value for an eager tensor's array, variable or table."""
        if id(array) not in self._constants:
            if isinstance(array, Opaque):
                value = Value(dtype, ())
                value.resource, value._handle = array, array.handle
            else:
                value = constant(array, dtype, getattr(self.origin, "name", ""))
            self._constants[id(array)] = value, array  # The array is held so that its address stays its own.
        return self._constants[id(array)][0]

    def graph(self, graph: Any, inputs: Sequence[Value]) -> list[Value]:
        """Converts a traced graph's ops into the current function, and returns its outputs."""
        values = {id(inner): x for inner, x in zip(graph.inputs, inputs, strict=True)}
        outer = self.origin
        for op in graph.operations:
            if op.type == "Placeholder" and id(op.outputs[0]) in values:
                continue
            self.origin = op
            for old, new in zip(op.outputs, self._source_op(op, [values[id(x)] for x in op.inputs])):
                if new.home is self.function and compatible(new._dims, old._dims):
                    new._dims = merge(new._dims, old._dims)
                values[id(old)] = new
        self.origin = outer
        return [values[id(y)] for y in graph.outputs]

    def _source_op(self, op: Any, inputs: list[Value]) -> Sequence[Value]:
        if op.type == "Const":
            return [self.captured(op.attrs["value"], op.outputs[0].dtype)]
        try:
            return self.call(Call(op.definition, inputs, [], op.attrs, op.counts))
        except (Unsupported, TypeError, ValueError, NotImplementedError) as error:
            self.origin = op
            call = Call(op.definition, inputs, [Value(y.dtype, y._dims) for y in op.outputs], op.attrs, op.counts)
            return self.add(self.foreign(call, str(error))).outputs

    def call(self, c: Call) -> list[Value]:
        if c.definition.stateful or not c.inputs or any(hasattr(x, "operations") for x in c.attrs.values()):
            return self._convert(c)
        key = (c.definition, *map(_key, c.inputs), *map(_hashable, c.attrs.values()))
        if key not in self._shared:
            self._shared[key] = self._convert(c)
        return self._shared[key]  # type: ignore[no-any-return]

    def _convert(self, c: Call) -> list[Value]:
        kinds = output_dtypes(c)
        shapes = output_shapes(c, list(map(static.Operand.of, c.inputs)))
        c.outputs = [Value(kind, () if isinstance(shape, Handle) else shape) for kind, shape in zip(kinds, shapes)]
        plain = all(x.dtype.is_numpy_compatible for x in (*c.inputs, *c.outputs))
        if plain and (folded := self._folded(c)):
            return folded
        if plain and not self.builtins and c.type not in operators.STRUCTURAL:
            raise Unsupported("`target_spec.supported_ops` leaves out the builtin operators")
        try:
            halves = c.type not in _OWN_TYPES and c.type not in operators.STRUCTURAL
            if halves and any(x.dtype in HALVES for x in (*c.inputs, *c.outputs)):
                return self._widened(c, dict.fromkeys(HALVES, dtypes.float32))
            results = self._by_rule(c)
        except _Widen as wider:
            results = self._widened(c, wider.types)
        results = [results] if isinstance(results, Value) else list(results or ())
        for inferred, y in zip(c.outputs, results, strict=True):
            if y.home is self.function and compatible(y._dims, inferred._dims):
                y._dims = merge(y._dims, inferred._dims)
                y._known = inferred._known if y._known is None else y._known
        return results

    def _by_rule(self, c: Call) -> Any:
        try:
            if c.type not in RULES:
                raise Unsupported
            return RULES[c.type](c, *c.arguments)
        except Unsupported as error:
            if isinstance(error, _Widen) and any(x.dtype in error.types for x in c.inputs):
                raise
            try:
                return self.lower(c)
            except Unsupported as second:
                raise Unsupported(str(error) or str(second)) from None

    def _folded(self, c: Call) -> list[Value] | None:
        arrays: list[Any] = [None]  # Until they are known.
        pure = not c.definition.stateful and c.type not in operators.STRUCTURAL and c.type not in operators.PYTHON
        if pure and c.outputs and all(x.array is not None for x in c.inputs):
            dims = c.outputs[0]._dims
            if not (c.type in _GROWERS and is_known(dims) and math.prod(dims) > _MAX_GROWN):
                # A failure here is an error only if the op ever runs.
                with contextlib.suppress(errors.OpError, ValueError, NotImplementedError), np.errstate(all="ignore"):
                    arrays = c.compute([x.array for x in c.inputs])
        elif c.outputs:
            static.fold(c)
            arrays = list(map(static.static_value, c.outputs))
        if any(array is None for array in arrays):
            return None
        return [constant(array, y.dtype, getattr(self.origin, "name", "")) for array, y in zip(arrays, c.outputs)]

    def _widened(self, c: Call, types: dict[DType, DType]) -> list[Value]:
        """Computes in wider types. Half precision is never rounded between two ops that are treated so."""
        inputs = [x.wider or t.Cast(x, DstT=types[x.dtype]) if x.dtype in types else x for x in c.inputs]
        attrs = {name: types.get(x, x) if isinstance(x, DType) else x for name, x in c.attrs.items()}
        if all(x is y for x, y in zip(inputs, c.inputs)) and attrs == c.attrs:
            raise Unsupported("it has no form in float32")
        try:
            wide = self.call(Call(c.definition, inputs, [], attrs, c.counts))
        except TypeError:
            raise Unsupported(f"it has no kernel for {next(iter(types)).name}") from None
        results = [t.Cast(y, DstT=inferred.dtype) for y, inferred in zip(wide, c.outputs)]
        for y in results:
            y.rounded = False
        return results


def _key(x: Value) -> Any:
    small = x.array is not None and x.array.size <= 64 and x.dtype is not dtypes.string
    return (x.dtype, x.array.shape, x.array.tobytes()) if small else x


def _hashable(attr: Any) -> Any:
    return repr(attr) if isinstance(attr, (float, list, dict)) else id(attr) if isinstance(attr, np.ndarray) else attr


_local = threading.local()


def current() -> Builder:
    return _local.builder  # type: ignore[no-any-return]


def apply(name: str, /, *given: Any, **attrs: Any) -> Any:
    """Converts an op. Python numbers take the type of a sibling, and a list with values in it is packed."""
    definition: Any = find(name)
    groups = [[x] if arg.count is None else list(x) for arg, x in zip(definition.inputs, given, strict=True)]
    types = {arg.type: x.dtype for arg, xs in zip(definition.inputs, groups) for x in xs if isinstance(x, Value)}
    inputs = [_operand(x, arg.fixed or types.get(arg.type)) for arg, xs in zip(definition.inputs, groups) for x in xs]
    counts = tuple(None if arg.count is None else len(xs) for arg, xs in zip(definition.inputs, groups))
    normal = {attr.name: attr.normalize(attrs.get(attr.name)) for attr in definition.attrs}
    results = current().call(Call(definition, inputs, [], normal, counts if definition.has_lists else None))
    return results[0] if definition.single else results


class _Ops:
    def __getattr__(self, name: str) -> Callable[..., Any]:
        return lambda *inputs, **attrs: apply(name, *inputs, **attrs)


t = _Ops()
Value.apply = staticmethod(apply)


def index(x: Any) -> Any:
    """Indices, sizes and axes are int32 in every kernel."""
    return t.Cast(x, DstT=dtypes.int32)


def sizes(x: Value) -> list[Any]:
    """Each axis's size: an int where it is known, and a scalar value where it is not."""
    return [
        t.StridedSlice(t.Shape(x), [axis], [axis + 1], [1], shrink_axis_mask=1) if size is None else size
        for axis, size in enumerate(x.dims)
    ]


def copy(x: Value) -> Value:
    """The same elements in a tensor of their own."""
    shape = t.Shape(x)
    if x._dims is not None and x._dims.count(None) == 1 and 0 not in x._dims:
        shape = [-1 if size is None else size for size in x._dims]
    return emit("RESHAPE", [x, shape], x.dtype, x._dims)
