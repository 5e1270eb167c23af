"""Loops over the rows of tensors: map_fn, vectorized_map, scan and the folds."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from headrace._src.base import dtypes, nest
from headrace._src.base.tensor_shape import TensorShape
from headrace._src.core.conversion import convert_to_tensor
from headrace._src.core.registry import raw
from headrace._src.core.state import state
from headrace._src.core.tensor import Tensor
from headrace._src.core.type_spec import TensorSpec, TypeSpec, type_spec_from_value
from headrace._src.tracing.autograph import inherited
from headrace._src.tracing.branches import normal
from headrace._src.tracing.loops import stack_results, stop_gradients, while_loop
from headrace._src.tracing.tensor_array import TensorArray

Function = Callable[..., Any]


def _is(value: Any, name: str) -> bool:
    """By name, so that a dense loop never loads the ragged and sparse modules."""
    return any(kind.__name__ == name for kind in type(value).__mro__)


def _sparse_row(sparse: Any, index: Any) -> Any:
    places = raw.Reshape(raw.Where(raw.Equal(sparse.indices[:, 0], raw.Cast(index, dtypes.int64))), (-1,))
    indices, values = (raw.GatherV2(x, places, 0) for x in (sparse.indices, sparse.values))
    return type(sparse)(indices[:, 1:], values, sparse.dense_shape[1:])


def _reader(value: Any) -> tuple[Any, Function]:
    """The number of rows of a value, as an int where it is known, and the function that gives one."""
    if isinstance(value, Tensor):
        if value._dims == ():
            raise ValueError("Elements in `elems` must be 1+ dimensional Tensors, not scalars.")
        count = value._dims[0] if value._dims else None
        count = raw.Shape(value)[0] if count is None else count
        return count, TensorArray(value.dtype, count, element_shape=value.shape[1:]).unstack(value).read
    if _is(value, "RaggedTensor"):
        return value.shape[0] or raw.Cast(value.nrows(), dtypes.int32), value.__getitem__
    if _is(value, "SparseTensor"):
        return value.shape[0] or raw.Cast(value.dense_shape[0], dtypes.int32), functools.partial(_sparse_row, value)
    readers = [_reader(x) for x in nest.flatten(value, expand_composites=True)]
    spec = type_spec_from_value(value)._unbatch()
    return readers[0][0], lambda i: nest.pack_sequence_as(
        spec, [read(i) for _, read in readers], expand_composites=True
    )


class _Rows:
    """A nest of tensors with the same number of rows."""

    def __init__(self, fn: Any, elems: Any) -> None:
        if not callable(fn):
            raise TypeError(f"`fn` must be callable, but is {fn!r}.")
        self.elems = nest.map_structure(normal, elems)
        if not nest.flatten(self.elems):
            raise ValueError(f"`elems` must be a tensor or a nest of tensors, but is {elems!r}.")
        self.counts, self.readers = zip(*map(_reader, nest.flatten(self.elems)))

    @functools.cached_property
    def count(self) -> Any:
        known = {count for count in self.counts if isinstance(count, int)}
        if len(known) > 1:
            raise ValueError(f"The tensors in `elems` must have the same first dimension, but have {sorted(known)}.")
        count = known.pop() if known else self.counts[0]
        for other in self.counts:
            if isinstance(other, Tensor) and other is not count:
                raw.Assert(raw.Equal(count, other), ["The tensors in `elems` differ in length:", count, other])
        return count

    def __call__(self, index: Any) -> Any:
        return nest.pack_sequence_as(self.elems, [read(index) for read in self.readers])


class _Collector:
    """Gathers one result of each step into a value with a further first axis. This one stacks each tensor."""

    def __init__(self, spec: Any, count: Any, infer_shape: bool) -> None:
        self.spec, self.count = spec, count if isinstance(count, int) else None
        self.arrays = [
            TensorArray(x.dtype, count, infer_shape=infer_shape, element_shape=x.shape) for x in self.layout()
        ]

    def layout(self) -> list[TensorSpec]:
        return nest.flatten(self.spec, expand_composites=True)

    def parts(self, value: Any, index: Any) -> Sequence[Any]:
        if not isinstance(self.spec, TensorSpec):
            return nest.flatten(value, expand_composites=True)
        if _is(value, "RaggedTensor") or _is(value, "SparseTensor"):
            raise ValueError(f"`fn` returned a {type(value).__name__}; give its spec in `fn_output_signature`.")
        return [value]

    def join(self, arrays: list[TensorArray]) -> Any:
        stacks = [array.stack() for array in arrays]
        return nest.pack_sequence_as(self.spec._batch(self.count), stacks, expand_composites=True)


def _joined(array: TensorArray, count: int | None) -> Any:
    if count == 0 and array.element_shape.rank is None:
        return convert_to_tensor([], array.dtype)
    return array.concat()


class _RaggedCollector(_Collector):
    """Keeps each row's flat values, its length, and the lengths at each of its ragged levels."""

    def layout(self) -> list[TensorSpec]:
        spec = self.spec
        values = TensorShape([None]) + spec.shape[spec.ragged_rank + 1 :]
        lengths = [TensorSpec([None], spec.row_splits_dtype)] * (spec.ragged_rank + 1)
        return [TensorSpec(values, spec.dtype), *lengths]

    def parts(self, value: Any, index: Any) -> Sequence[Any]:
        from headrace._src.api.ragged.tensor import RaggedTensor

        levels, dtype = [], self.spec.row_splits_dtype
        value = normal(value, self.spec.dtype) if not nest.is_nested(value) else convert_to_tensor(value)
        rows = value.nrows() if isinstance(value, RaggedTensor) else raw.Shape(value)[0]
        for _ in range(self.spec.ragged_rank):
            value = value if isinstance(value, RaggedTensor) else RaggedTensor.from_tensor(value)
            levels.append(raw.Cast(value.row_lengths(), dtype))
            value = value.values
        if isinstance(value, RaggedTensor):
            raise ValueError(f"`fn` returned more ragged dimensions than `fn_output_signature` has: {self.spec}.")
        self.inner = value.shape[1:]
        return [value, raw.Reshape(raw.Cast(rows, dtype), (1,)), *levels]

    def join(self, arrays: list[TensorArray]) -> Any:
        from headrace._src.api.ragged.tensor import RaggedTensor

        values, *lengths = (_joined(array, self.count) for array in arrays)
        values.set_shape(TensorShape([None]) + getattr(self, "inner", TensorShape(None)))
        lengths[0].set_shape([self.count])
        return RaggedTensor.from_nested_row_lengths(values, lengths, validate=False)


class _SparseCollector(_Collector):
    """Keeps each row's indices, with the row's own in front, its values and its shape."""

    def layout(self) -> list[TensorSpec]:
        rank = self.spec.shape.rank
        indices = TensorSpec([None, None if rank is None else rank + 1], dtypes.int64)
        return [indices, TensorSpec([None], self.spec.dtype), TensorSpec([None, rank], dtypes.int64)]

    def parts(self, value: Any, index: Any) -> Sequence[Any]:
        indices = raw.PadV2(value.indices, [[0, 0], [1, 0]], raw.Cast(index, dtypes.int64))
        return [indices, value.values, raw.ExpandDims(value.dense_shape, 0)]

    def join(self, arrays: list[TensorArray]) -> Any:
        indices, values, sizes = (array.concat() for array in arrays)
        shape = raw.ConcatV2([raw.Shape(sizes, dtypes.int64)[:1], raw.Maximum(raw.Max(sizes, 0), 0)], 0)
        return self.spec.value_type(indices, values, shape)


def _collector(signature: Any, count: Any, infer_shape: bool) -> _Collector:
    if _is(signature, "RaggedTensorSpec"):
        return _RaggedCollector(signature, count, False)
    if _is(signature, "SparseTensorSpec"):
        return _SparseCollector(signature, count, False)
    return _Collector(signature if isinstance(signature, TypeSpec) else TensorSpec(None, signature), count, infer_shape)


def _row_signature(value: Any) -> Any:
    """What `fn` is taken to return when nothing says: the same kind of value, in any shape."""
    if isinstance(value, Tensor):
        return value.dtype
    spec = type_spec_from_value(value)
    if _is(value, "RaggedTensor"):
        return type(spec)(None, spec.dtype, spec.ragged_rank - 1, spec.row_splits_dtype)
    return type(spec)(None, spec.dtype) if _is(value, "SparseTensor") else spec._unbatch()


def _repeat(count: Any, step: Function, carried: Any, first: int, parallel: int | None, name: str) -> Any:
    """Replaces `carried` by `step(i, carried)` for each i from `first` up to `count`."""
    if state.graph is None:
        for index in range(first, int(count)):
            carried = step(index, carried)
        return carried
    return while_loop(
        lambda index, _: index < count, lambda index, values: (index + 1, step(index, values)), (first, carried),
        parallel_iterations=parallel or 10, name=name,
    )[1]  # fmt: skip


def map_fn(
    fn: Function, elems: Any, dtype: Any = None, parallel_iterations: int | None = None, back_prop: bool = True,
    swap_memory: bool = False, infer_shape: bool = True, name: str | None = None, fn_output_signature: Any = None,
) -> Any:  # fmt: skip
    """Stacks `fn(row)` for each row of `elems`. Give `fn_output_signature` if its dtypes or structure differ."""
    rows = _Rows(fn, elems)
    signature = dtype if fn_output_signature is None else fn_output_signature
    signature = nest.map_structure(_row_signature, rows.elems) if signature is None else signature
    collectors = [_collector(leaf, rows.count, infer_shape) for leaf in nest.flatten(signature)]

    def step(index: Any, groups: list[list[TensorArray]]) -> Any:
        result = inherited(fn)(rows(index))
        nest.assert_same_structure(signature, result, check_types=False)
        return [
            [array.write(index, part) for array, part in zip(arrays, collector.parts(value, index), strict=True)]
            for collector, arrays, value in zip(collectors, groups, nest.flatten(result))
        ]

    groups = _repeat(rows.count, step, [each.arrays for each in collectors], 0, parallel_iterations, name or "map")
    result = nest.pack_sequence_as(signature, [each.join(arrays) for each, arrays in zip(collectors, groups)])
    return result if back_prop else stop_gradients(result)


def vectorized_map(fn: Function, elems: Any, fallback_to_while_loop: bool = True, warn: bool = True) -> Any:
    """Stacks `fn(row)` for each row of `elems`. A tensor with one row is paired with every row of the others."""
    rows = _Rows(fn, elems)
    counts = [convert_to_tensor(count) for count in rows.counts]
    count = functools.reduce(lambda a, b: raw.SelectV2(raw.Equal(a, 1), b, a), counts)
    if len(known := {each for each in rows.counts if isinstance(each, int)} - {1}) > 1:
        raise ValueError(f"The tensors in `elems` must have the same first dimension, but have {sorted(known)}.")

    def place(index: Any, size: Any) -> Any:
        if isinstance(size, int) or len(counts) == 1:
            return 0 if isinstance(size, int) and size == 1 else index
        return raw.SelectV2(raw.Equal(size, 1), 0, index)

    def step(index: Any) -> Any:
        row = [read(place(index, size)) for size, read in zip(rows.counts, rows.readers)]
        return nest.map_structure(normal, inherited(fn)(nest.pack_sequence_as(rows.elems, row)))

    return stack_results(count, step)


def _start(rows: _Rows, initializer: Any, reverse: bool) -> tuple[Any, int, Function]:
    """The first accumulator, the number of rows that it used up, and the row that each step takes."""
    last = rows.count - 1
    place = (lambda step: last - step) if reverse else (lambda step: step)
    if initializer is None:
        return rows(place(0)), 1, place
    return nest.map_structure(normal, initializer), 0, place


def _fold(fn: Function, elems: Any, initializer: Any, back_prop: bool, reverse: bool, name: str) -> Any:
    rows = _Rows(fn, elems)
    total, first, place = _start(rows, initializer, reverse)
    if initializer is not None and state.graph is None:  # A Python number then takes the type of the rows.
        total = initializer
    total = _repeat(rows.count, lambda step, total: fn(total, rows(place(step))), total, first, None, name)
    total = nest.map_structure(normal, total)
    return total if back_prop else stop_gradients(total)


def foldl(
    fn: Function, elems: Any, initializer: Any = None, parallel_iterations: int = 10, back_prop: bool = True,
    swap_memory: bool = False, name: str | None = None,
) -> Any:  # fmt: skip
    """Folds the rows of `elems`, first to last, by `total = fn(total, row)`."""
    return _fold(fn, elems, initializer, back_prop, False, name or "foldl")


def foldr(
    fn: Function, elems: Any, initializer: Any = None, parallel_iterations: int = 10, back_prop: bool = True,
    swap_memory: bool = False, name: str | None = None,
) -> Any:  # fmt: skip
    """Folds the rows of `elems`, last to first, by `total = fn(total, row)`."""
    return _fold(fn, elems, initializer, back_prop, True, name or "foldr")


def scan(
    fn: Function, elems: Any, initializer: Any = None, parallel_iterations: int = 10, back_prop: bool = True,
    swap_memory: bool = False, infer_shape: bool = True, reverse: bool = False, name: str | None = None,
) -> Any:  # fmt: skip
    """Like a fold, but returns the stack of every step's total."""
    rows = _Rows(fn, elems)
    start, first, place = _start(rows, initializer, reverse)
    arrays = [
        TensorArray(x.dtype, rows.count, infer_shape=infer_shape, element_shape=x.shape if infer_shape else None)
        for x in nest.flatten(start)
    ]

    def keep(step: Any, total: Any, arrays: list[TensorArray]) -> Any:
        nest.assert_same_structure(start, total, check_types=False)
        return total, [array.write(place(step), x) for array, x in zip(arrays, nest.flatten(total))]

    _, arrays = _repeat(
        rows.count, lambda step, carried: keep(step, fn(carried[0], rows(place(step))), carried[1]),
        keep(0, start, arrays) if first else (start, arrays), first, parallel_iterations, name or "scan",
    )  # fmt: skip
    result = nest.pack_sequence_as(start, [array.stack() for array in arrays])
    return result if back_prop else stop_gradients(result)
