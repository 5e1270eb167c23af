"""TensorFlow 1's array, string, control flow and assertion functions, where they mean more than a new signature."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from headrace._src.base import dtypes, nest
from headrace._src.core.conversion import Composite, convert_to_tensor, to_array
from headrace._src.core.graph import default_graph, outermost
from headrace._src.core.operation import Operation
from headrace._src.core.registry import raw
from headrace._src.core.state import state
from headrace._src.v1.mirror import either, tf


def constant(value: Any, dtype: Any = None, shape: Any = None, name: Any = "Const", verify_shape: bool = False) -> Any:
    """tf.constant. In a graph, a list too short for `shape` is filled out with its last item."""
    if shape is None:
        return tf.constant(value, dtype, None, name)
    array, dtype = to_array(value, dtype and dtypes.as_dtype(dtype))
    size = tf.TensorShape(shape).num_elements()
    if verify_shape and array.shape != tuple(tf.TensorShape(shape)):
        raise TypeError(f"Expected Tensor's shape: {tuple(shape)}, but got {array.shape}.")
    if state.graph is not None and size is not None and 1 < array.size < size:
        array = np.pad(array.ravel(), (0, size - array.size), "edge")
    return tf.constant(array, dtype, shape, name)


def _cast_to(dtype: dtypes.DType, default_name: str) -> Callable[..., Any]:
    def cast(x: Any, name: str = default_name) -> Any:
        """Casts `x` to the dtype that this function is named for."""
        return tf.cast(x, dtype, name=name)

    return cast


to_float, to_double = _cast_to(dtypes.float32, "ToFloat"), _cast_to(dtypes.float64, "ToDouble")
to_int32, to_int64 = _cast_to(dtypes.int32, "ToInt32"), _cast_to(dtypes.int64, "ToInt64")
to_complex64, to_complex128 = _cast_to(dtypes.complex64, "ToComplex64"), _cast_to(dtypes.complex128, "ToComplex128")


def to_bfloat16(x: Any, name: str = "ToBFloat16") -> Any:
    """Casts `x` to bfloat16."""
    return tf.cast(x, tf.bfloat16, name=name)


def convert_to_tensor_or_sparse_tensor(value: Any, dtype: Any = None, name: Any = None) -> Any:
    """Converts `value` to a tensor, unless it is sparse."""
    value = tf.SparseTensor.from_value(value) if isinstance(value, tf.compat.v1.SparseTensorValue) else value
    return convert_to_tensor_or_indexed_slices(value, dtype, name)


def convert_to_tensor_or_indexed_slices(value: Any, dtype: Any = None, name: Any = None) -> Any:
    """Converts `value` to a tensor, unless it is made of several."""
    if not isinstance(value, (Composite, tf.IndexedSlices)):
        return convert_to_tensor(value, dtype, name=name)
    if dtype is not None and dtypes.as_dtype(dtype) is not value.dtype:  # type: ignore[union-attr]
        raise ValueError(f"Incompatible tensor conversion requested to `dtype` {dtype} for {value}.")
    return value


def div(x: Any, y: Any, name: Any = None) -> Any:
    """Divides as Python 2 does: integers give the floor."""
    x = convert_to_tensor(x, dtype_hint=getattr(y, "dtype", None))
    return (raw.FloorDiv if x.dtype.is_integer else raw.RealDiv)(x, y, name=name)


def arg_max(input: Any, dimension: Any, output_type: Any = dtypes.int64, name: Any = None) -> Any:
    """tf.argmax."""
    return tf.argmax(input, dimension, output_type, name)


def arg_min(input: Any, dimension: Any, output_type: Any = dtypes.int64, name: Any = None) -> Any:
    """tf.argmin."""
    return tf.argmin(input, dimension, output_type, name)


def where(condition: Any, x: Any = None, y: Any = None, name: Any = None) -> Any:
    """tf.where without broadcasting: a vector `condition` chooses whole rows."""
    if x is None or y is None or any(isinstance(each, Composite) for each in (condition, x, y)):
        return tf.where(condition, x, y, name)
    return raw.Select(condition, x, y, name=name)


def batch_gather(params: Any, indices: Any, name: Any = None) -> Any:
    """tf.gather, where all but the last axis of `indices` are batch axes."""
    indices = convert_to_tensor(indices)
    if indices.ndim is None:
        raise ValueError("The rank of `indices` must be known.")
    return tf.gather(params, indices, batch_dims=indices.ndim - 1, name=name)


def batch_to_space(input: Any, crops: Any, block_size: Any, name: Any = None, block_shape: Any = None) -> Any:
    """tf.batch_to_space, for square blocks of images."""
    return tf.batch_to_space(input, [either(block_size, block_shape)] * 2, crops, name)


def space_to_batch(input: Any, paddings: Any, block_size: Any = None, name: Any = None, block_shape: Any = None) -> Any:
    """tf.space_to_batch, for square blocks of images."""
    return tf.space_to_batch(input, [either(block_size, block_shape)] * 2, paddings, name)


def clip_by_average_norm(t: Any, clip_norm: Any, name: Any = None) -> Any:
    """Scales `t` so that its L2 norm, over its number of elements, is at most `clip_norm`."""
    t = convert_to_tensor(t)
    return tf.clip_by_norm(t, clip_norm * tf.cast(tf.size(t), t.dtype), name=name)


def setdiff1d(x: Any, y: Any, index_dtype: Any = dtypes.int32, name: Any = None) -> Any:
    """The items of `x` that are not in `y`, and their places in `x`."""
    return raw.ListDiff(x, y, index_dtype, name=name)


def sparse_matmul(
    a: Any, b: Any, transpose_a: bool = False, transpose_b: bool = False, a_is_sparse: bool = False,
    b_is_sparse: bool = False, name: Any = None,
) -> Any:  # fmt: skip
    """The float32 product of two dense matrices."""
    return tf.matmul(to_float(a), to_float(b), transpose_a, transpose_b, name=name)


def sparse_to_dense(
    sparse_indices: Any, output_shape: Any, sparse_values: Any, default_value: Any = 0, validate_indices: bool = True,
    name: Any = None,
) -> Any:  # fmt: skip
    """A tensor of `default_value`, with `sparse_values` at `sparse_indices`."""
    return raw.SparseToDense(sparse_indices, output_shape, sparse_values, default_value, validate_indices, name=name)


def _split_result(parts: Any, result_type: str) -> Any:
    if result_type not in ("SparseTensor", "RaggedTensor"):
        raise ValueError("result_type must be 'RaggedTensor' or 'SparseTensor'.")
    if isinstance(parts, tf.RaggedTensor):
        return parts if result_type == "RaggedTensor" else parts.to_sparse()
    return parts if result_type == "SparseTensor" else tf.RaggedTensor.from_sparse(parts)


def string_split(
    source: Any, sep: Any = None, skip_empty: bool = True, delimiter: Any = None, result_type: str = "SparseTensor",
    name: Any = None,
) -> Any:  # fmt: skip
    """Splits a vector of strings at any of the bytes of `sep`, or into single bytes if that is empty."""
    sep = either(delimiter, sep)
    parts = raw.StringSplit(source, " " if sep is None else sep, skip_empty, name=name)
    return _split_result(tf.SparseTensor(*parts), result_type)


def split(
    input: Any = None, sep: Any = None, maxsplit: int = -1, result_type: str = "SparseTensor", source: Any = None,
    name: Any = None,
) -> Any:  # fmt: skip
    """tf.strings.split, where a scalar counts as a vector of one string."""
    input = convert_to_tensor_or_indexed_slices(either(source, input), dtypes.string)
    return _split_result(
        tf.strings.split(input[None] if input.shape.rank == 0 else input, sep, maxsplit, name), result_type
    )


def _bare(result: Any, keep: bool) -> Any:
    return result[0] if not keep and isinstance(result, (list, tuple)) and len(result) == 1 else result


def _with_tensors(branch: Any) -> Any:
    """A branch that gives True for each op that it returned, so that a session has something to fetch."""
    if not callable(branch) or outermost(state.graph) is None:
        return branch

    def after(op: Operation) -> Any:
        with tf.control_dependencies([op]):
            return convert_to_tensor(True)

    return lambda: nest.map_structure(lambda x: after(x) if isinstance(x, Operation) else x, branch())


def cond(
    pred: Any, true_fn: Any = None, false_fn: Any = None, strict: bool = False, name: Any = None, fn1: Any = None,
    fn2: Any = None,
) -> Any:  # fmt: skip
    """tf.cond. Unless `strict`, a list of one value gives that value."""
    return _bare(tf.cond(pred, _with_tensors(either(fn1, true_fn)), _with_tensors(either(fn2, false_fn)), name), strict)


def case(
    pred_fn_pairs: Any, default: Any = None, exclusive: bool = False, strict: bool = False, name: Any = "case"
) -> Any:
    """tf.case, whose functions may return ops."""
    pairs = pred_fn_pairs.items() if isinstance(pred_fn_pairs, dict) else pred_fn_pairs
    return tf.case([(pred, _with_tensors(fn)) for pred, fn in pairs], _with_tensors(default), exclusive, strict, name)


def while_loop(
    cond: Any, body: Any, loop_vars: Any, shape_invariants: Any = None, parallel_iterations: int = 10,
    back_prop: bool = True, swap_memory: bool = False, name: Any = None, maximum_iterations: Any = None,
    return_same_structure: bool = False,
) -> Any:  # fmt: skip
    """tf.while_loop. Unless `return_same_structure`, a lone loop variable comes back bare."""
    result = tf.while_loop(
        cond, body, loop_vars, shape_invariants, parallel_iterations, back_prop, swap_memory, maximum_iterations, name
    )
    return _bare(result, return_same_structure)


def py_func(func: Any, inp: Any, Tout: Any, stateful: bool = True, name: Any = None) -> Any:
    """tf.numpy_function."""
    return tf.numpy_function(func, inp, Tout, stateful, name)


def Print(
    input_: Any, data: Any, message: Any = None, first_n: Any = None, summarize: Any = None, name: Any = None
) -> Any:
    """Returns `input_`, and writes `message` and `data` to standard error the first `first_n` times it does."""
    runs, count = itertools.count(), 3 if summarize is None else summarize

    def text(*arrays: Any) -> bytes:
        if first_n is not None and 0 <= first_n <= next(runs):
            return b""
        shown = [
            np.ravel(x)[: None if count < 0 else count].tolist() + ["..."] * (0 <= count < np.size(x)) for x in arrays
        ]
        rows = [" ".join(x.decode(errors="replace") if isinstance(x, bytes) else str(x) for x in row) for row in shown]
        return f"{message or ''}{''.join(f'[{row}]' for row in rows)}\n".encode()

    line = tf.numpy_function(text, [convert_to_tensor(x) for x in data], dtypes.string)
    with tf.control_dependencies([raw.PrintV2(line, "stderr", "")]):
        return tf.identity(input_, name)


def add_check_numerics_ops() -> Any:
    """Returns an op that fails at the first floating-point tensor of the default graph to hold a NaN or an infinity."""
    if state.graph is None:
        raise RuntimeError("add_check_numerics_ops() is not compatible with eager execution.")
    tensors = [y for op in default_graph().get_operations() for y in op.outputs if y.dtype.is_floating]
    return tf.group([raw.CheckNumerics(y, y.name) for y in tensors])


def _assertion(function: str, operands: str) -> Callable[..., Any]:
    names = [*operands.split(), "data", "summarize", "message", "name"]

    def check(*args: Any, **kwargs: Any) -> Any:
        """The assertion of this name in tf.debugging. The strings in `data` join its message."""
        options = dict(**dict(zip(names, args)), **kwargs)
        texts = [x for x in [options.get("message"), *(options.pop("data", None) or ())] if isinstance(x, str)]
        if texts:
            options["message"] = " ".join(texts)
        if "rank" in function:
            options.pop("summarize", None)
        return getattr(tf.debugging, function)(**options)

    check.__name__ = check.__qualname__ = function
    return check


for _operands, _kinds in {
    "x y": "equal none_equal greater greater_equal less less_equal", "x y rtol atol": "near",
    "x": "negative positive non_negative non_positive", "x rank": "rank rank_at_least", "x ranks": "rank_in",
}.items():  # fmt: skip
    globals().update({f"assert_{kind}": _assertion(f"assert_{kind}", _operands) for kind in _kinds.split()})
