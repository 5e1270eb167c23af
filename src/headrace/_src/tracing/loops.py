"""tf.while_loop."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from headrace._src.base import dtypes, nest
from headrace._src.base.tensor_shape import TensorShape, as_shape, compatible
from headrace._src.core.backprop import differentiable
from headrace._src.core.conversion import convert_to_tensor
from headrace._src.core.graph import FuncGraph, building, localize
from headrace._src.core.indexed_slices import IndexedSlices
from headrace._src.core.registry import raw
from headrace._src.core.replay import replay
from headrace._src.core.state import state
from headrace._src.core.static import static_value
from headrace._src.core.tensor import Tensor
from headrace._src.core.type_spec import TensorSpec, TypeSpec, type_spec_from_value
from headrace._src.ops.subgraphs import add_loop
from headrace._src.tracing.branches import components, normal, predicate
from headrace._src.tracing.tensor_array import TensorArray


def _held_to(x: Any, shape: Any) -> Any:
    """What tracing cannot prove of a shape is checked when the loop runs."""
    proven = not x.dtype.is_numpy_compatible or x.shape.is_subtype_of(TensorShape(shape))
    return x if proven else raw.EnsureShape(x, TensorShape(shape))


class _Carried:
    """One leaf of the loop variables: its first value, and the shapes its tensors keep throughout."""

    def __init__(self, leaf: Any, invariant: Any) -> None:
        self.leaf = leaf = normal(leaf)
        self.initial = components(leaf)
        self.shapes = [x._dims for x in self.initial]
        if isinstance(leaf, Tensor) and invariant is not None:
            self.shapes = [invariant._dims if isinstance(invariant, TensorSpec) else as_shape(invariant)]
        elif leaf is not None and not isinstance(leaf, (Tensor, TensorArray)):
            self.spec = type_spec_from_value(leaf)
            if invariant is not None:
                self.spec = invariant if isinstance(invariant, TypeSpec) else _relaxed(self.spec, invariant)
            self.shapes = [spec._dims for spec in nest.flatten(self.spec, expand_composites=True)]
        for place, (x, shape) in enumerate(zip(self.initial, self.shapes, strict=True)):
            if not compatible(x._dims, shape):
                raise ValueError(
                    f"The shape invariant {TensorShape(shape)} is not compatible with the initial shape {x.shape} "
                    "of the loop variable."
                )
            self.initial[place] = _held_to(x, shape)

    def value(self, tensors: list[Any]) -> Any:
        if self.leaf is None or isinstance(self.leaf, Tensor):
            return tensors[0] if tensors else None
        if isinstance(self.leaf, TensorArray):
            return self.leaf._with_flow(tensors[0], self.leaf._shape, self.leaf._size)
        return nest.pack_sequence_as(self.spec, tensors, expand_composites=True)

    def placeholder(self, graph: FuncGraph) -> Any:
        return self.value([graph.add_argument(x.dtype, dims, x._handle) for x, dims in zip(self.initial, self.shapes)])

    def next(self, leaf: Any, path: str) -> list[Any]:
        """The tensors of what the body returned, checked against those it took."""
        dense = isinstance(self.leaf, Tensor)
        leaf = normal(leaf, self.leaf.dtype if dense else None)
        leaf = convert_to_tensor(leaf) if dense and type(leaf) is IndexedSlices else leaf
        tensors = list(map(localize, components(leaf)))
        if not isinstance(leaf, Tensor if dense else type(self.leaf)) or len(tensors) != len(self.initial):
            raise TypeError(f"{path} enters the loop as {self.leaf!r}, but is {leaf!r} after one iteration.")
        if isinstance(leaf, TensorArray):  # What the body writes says what the finished array holds.
            self.leaf = leaf._with_flow(leaf.flow, leaf._shape, leaf._size if leaf._size == self.leaf._size else None)
        for place, (x, y, shape) in enumerate(zip(self.initial, tensors, self.shapes)):
            if y.dtype is not x.dtype:
                raise TypeError(f"{path} enters the loop as {x.dtype.name}, but is {y.dtype.name} after one iteration.")
            if not compatible(y._dims, shape):
                raise ValueError(
                    f"{path} enters the loop with shape {TensorShape(shape)}, but has shape {y.shape} after one "
                    "iteration. To let the shape vary, give a less specific one in `shape_invariants`."
                )
            tensors[place] = _held_to(y, shape)
        return tensors


def _relaxed(spec: TypeSpec, shape: Any) -> TypeSpec:
    """The spec of a composite, with the shape in it replaced."""
    fields = list(spec._serialize())
    shapes = [place for place, field in enumerate(fields) if isinstance(field, TensorShape)]
    if not shapes:
        raise TypeError(f"The shape invariant of a {spec.value_type.__name__} must be a TypeSpec, but is {shape!r}.")
    shape = TensorShape(shape)
    if spec.value_type.__name__ == "SparseTensor" and shape.rank == 1:  # Its invariant is spelled [rank].
        shape = TensorShape(None if shape[0] is None else [None] * shape[0])
    for place in shapes:
        fields[place] = shape if place == shapes[0] else TensorShape([None] * fields[place].rank)
    return spec._deserialize(tuple(fields))


def _returned(loop_vars: Any, result: Any) -> list[Any]:
    """The body's result as one value for each loop variable. A lone variable need not be in a list."""
    values = list(result) if isinstance(result, (list, tuple)) else [result]
    if len(loop_vars) == 1 and len(values) != 1:
        values = [result]
    if len(values) != len(loop_vars):
        raise ValueError(f"The loop has {len(loop_vars)} variables, but its body returned {len(values)} values.")
    return values


def _trace_loop(
    cond: Callable[..., Any], body: Callable[..., Any], loop_vars: list[Any], shape_invariants: Any, limit: Any,
    name: str, parallel: int,
) -> list[Any]:  # fmt: skip
    leaves = nest.flatten_with_tuple_paths(loop_vars)
    invariants: Sequence[Any] = [None] * len(leaves)
    if shape_invariants is not None:
        invariants = nest.flatten_up_to(loop_vars, _returned(loop_vars, shape_invariants), check_types=False)
    carried = [_Carried(leaf, invariant) for (_, leaf), invariant in zip(leaves, invariants)]

    def enter(graph: FuncGraph) -> tuple[Any, list[Any]]:
        counter = graph.add_argument(dtypes.int32, (), name="loop_counter")
        return counter, nest.pack_sequence_as(loop_vars, [each.placeholder(graph) for each in carried])

    test, step = FuncGraph(f"{name}_cond"), FuncGraph(f"{name}_body")
    with building(test):
        counter, values = enter(test)
        going = predicate(cond(*values))
        if limit is not None:
            going = raw.LogicalAnd(raw.Less(counter, limit), going)
        test.set_outputs([going])
    with building(step):
        counter, values = enter(step)
        result = _returned(loop_vars, body(*values))
        nest.assert_same_structure(loop_vars, result, check_types=False)
        step.outputs = [raw.AddV2(counter, 1)]
        for each, leaf, (path, _) in zip(carried, nest.flatten(result), leaves):
            step.outputs += each.next(leaf, "loop_vars" + "".join(f"[{key!r}]" for key in path))
    initial = [convert_to_tensor(0), *(x for each in carried for x in each.initial)]
    finals = iter(add_loop(test, step, initial, name, parallel)[1:])
    return nest.pack_sequence_as(loop_vars, [each.value([next(finals) for _ in each.initial]) for each in carried])


def stop_gradients(structure: Any) -> Any:
    def stop(x: Any) -> Any:
        return raw.StopGradient(x) if isinstance(x, Tensor) and differentiable(x) else x

    return nest.map_structure(stop, structure, expand_composites=True)


def while_loop(
    cond: Callable[..., Any], body: Callable[..., Any], loop_vars: Any, shape_invariants: Any = None,
    parallel_iterations: int = 10, back_prop: bool = True, swap_memory: bool = False,
    maximum_iterations: Any = None, name: str | None = None,
) -> Any:  # fmt: skip
    """Replaces `loop_vars` by `body(*loop_vars)` while `cond(*loop_vars)` is true, and returns them."""
    if not callable(cond) or not callable(body):
        raise TypeError("`cond` and `body` must be callable.")
    if parallel_iterations < 1:
        raise TypeError("`parallel_iterations` must be a positive integer.")
    limit = None if maximum_iterations is None else convert_to_tensor(maximum_iterations)
    if limit is not None and (limit._dims not in ((), None) or not limit.dtype.is_integer):
        raise ValueError(f"`maximum_iterations` must be an integer scalar, but is {limit!r}.")
    values = list(loop_vars) if isinstance(loop_vars, (list, tuple)) else [loop_vars]
    if state.graph is not None:
        if limit is not None and limit.dtype is not dtypes.int32:
            limit = raw.Cast(raw.Minimum(raw.Cast(limit, dtypes.int64), dtypes.int32.max), dtypes.int32)
        values = _trace_loop(cond, body, values, shape_invariants, limit, name or "while", parallel_iterations)
    else:
        first, result = values, loop_vars
        for _ in itertools.count() if limit is None else range(int(limit)):
            if not cond(*values):
                break
            result = body(*values)
            values = _returned(first, result)
        nest.assert_same_structure(first, values, check_types=False)
        values = nest.map_structure(normal, values)
        if type(result) in (list, tuple) and type(loop_vars) in (list, tuple):  # Eagerly, the body picks which.
            loop_vars = type(result)(loop_vars)
    values = values if back_prop else stop_gradients(values)
    return nest.sequence_like(loop_vars, values) if isinstance(loop_vars, (list, tuple)) else values[0]


def stack_results(count: Any, function: Callable[[Any], Any]) -> Any:
    """Stacks `function(i)` for each i below `count`. It returns a nest of tensors, composites of them and Nones."""
    if state.graph is None and int(count):
        results = [function(convert_to_tensor(index)) for index in range(int(count))]
        columns = zip(*(nest.flatten(result, expand_composites=True) for result in results))
        stacks = [None if column[0] is None else raw.Pack(column) for column in columns]
        return _batched(results[0], stacks, int(count))
    graph = FuncGraph("row")  # Traced once, ahead of the loop, since the arrays need its dtypes.
    with building(graph):
        result = function(graph.add_argument(dtypes.int32, ()))
        flat = nest.flatten(result, expand_composites=True)
        graph.set_outputs([convert_to_tensor(y) for y in flat if y is not None])

    def body(index: Any, arrays: list[TensorArray]) -> Any:
        rows = replay(graph, [index, *graph.external_captures])
        return index + 1, [array.write(index, row) for array, row in zip(arrays, rows)]

    arrays = [TensorArray(y.dtype, count, element_shape=y.shape) for y in graph.outputs]
    filled = iter(while_loop(lambda index, _: index < count, body, (0, arrays))[1])
    known = static_value(count)
    stacks = [None if y is None else next(filled).stack() for y in flat]
    return _batched(result, stacks, None if known is None else int(known))


def _batched(row: Any, stacks: list[Any], count: int | None) -> Any:
    specs = nest.map_structure(lambda x: x._type_spec._batch(count) if nest.is_nested_or_composite(x) else x, row)
    return nest.pack_sequence_as(specs, stacks, expand_composites=True)
