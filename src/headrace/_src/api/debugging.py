"""tf.debugging: assertions on values, shapes and types.

An assertion that can be decided now raises now, even while tracing. Any other becomes an Assert op.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from headrace._src.api.effects import group
from headrace._src.api.naming import published
from headrace._src.api.precision import epsilon
from headrace._src.base import dtypes, errors
from headrace._src.base.tensor_shape import TensorShape
from headrace._src.core.conversion import convert_all, convert_to_tensor
from headrace._src.core.operation import Record
from headrace._src.core.overrides import overridable
from headrace._src.core.registry import raw
from headrace._src.core.state import state
from headrace._src.core.static import static_value
from headrace._src.core.tensor import CPU, Tensor
from headrace._src.tracing.recorder import Recorder


def _all(flags: Any) -> Any:
    return flags if flags._dims == () else raw.All(raw.Reshape(flags, (-1,)), 0)


def _summary(value: Any, summarize: int | None) -> str:
    array = static_value(value) if isinstance(value, Tensor) else None
    if array is None:
        return str(value)
    count = 3 if summarize is None else array.size if summarize < 0 else summarize
    return ", ".join([*map(str, array.ravel()[:count]), *["..."] * (count < array.size)])


def _prefix(message: Any) -> str:
    return f"{_summary(message, None)}.  " if message is not None else ""


def Assert(condition: Any, data: Sequence[Any], summarize: int | None = None, name: str | None = None) -> Any:
    """Raises InvalidArgumentError, showing `summarize` entries of each of `data`, if `condition` is false."""
    if state.graph is not None:
        return raw.Assert(condition, data, summarize, name=name)
    if not condition:
        shown = "\n".join(_summary(convert_to_tensor(x), summarize) for x in data)
        raise errors.InvalidArgumentError.of(f"Expected '{condition}' to be true. Summarized data: {shown}")
    return None


def _require(
    holds: Any, claim: str, operands: dict[str, Any], message: Any, summarize: int | None, name: str | None
) -> Any:
    """Asserts that all of `holds` is true."""
    known = static_value(holds)
    if known is None:
        data = [] if message is None else [message]
        data += [f"Condition {claim} did not hold element-wise:"]
        data += [part for label, x in operands.items() for part in (f"{label} = ", x)]
        return raw.Assert(_all(holds), data, summarize, name=name)
    if known.all():
        return raw.NoOp(name=name) if state.graph is not None else None
    count = 3 if summarize is None else known.size if summarize < 0 else summarize
    paired = len(operands) > 1 and state.graph is None
    lines = [] if message is None else [_summary(message, None)]
    lines.append(f"Condition {claim} did not hold" + ("." if paired else " element-wise:"))
    arrays = {label: array for label, x in operands.items() if (array := static_value(x)) is not None}
    if known.ndim:
        places = np.argwhere(~known)[:count]
        lines += [f"Indices of first {len(places)} different values:", str(places)]
        for label, array in arrays.items():
            lines += [f"Corresponding {label} values:", str(np.broadcast_to(array, known.shape)[~known][:count])]
    for label, array in arrays.items():
        lines += [f"First {min(count, array.size)} elements of {label}:", str(array.ravel()[:count])]
    raise errors.InvalidArgumentError.of("\n".join(lines))


def _comparison(name: str, op: str, symbol: str) -> Callable[..., Any]:
    def check(x: Any, y: Any, message: Any = None, summarize: int | None = None, name: str | None = None) -> Any:
        x, y = convert_all([x, y])
        return _require(getattr(raw, op)(x, y), f"x {symbol} y", {"x": x, "y": y}, message, summarize, name)

    return published(check, name, f"Raises InvalidArgumentError unless `x {symbol} y` holds for every element.")


def _sign(name: str, op: str, symbol: str) -> Callable[..., Any]:
    def check(x: Any, message: Any = None, summarize: int | None = None, name: str | None = None) -> Any:
        x = convert_to_tensor(x)
        return _require(getattr(raw, op)(x, 0), f"x {symbol} 0", {"x": x}, message, summarize, name)

    return published(check, name, f"Raises InvalidArgumentError unless `x {symbol} 0` holds for every element.")


assert_equal = _comparison("assert_equal", "Equal", "==")
assert_less = _comparison("assert_less", "Less", "<")
assert_less_equal = _comparison("assert_less_equal", "LessEqual", "<=")
assert_greater = _comparison("assert_greater", "Greater", ">")
assert_greater_equal = _comparison("assert_greater_equal", "GreaterEqual", ">=")
assert_positive = _sign("assert_positive", "Greater", ">")
assert_negative = _sign("assert_negative", "Less", "<")
assert_non_negative = _sign("assert_non_negative", "GreaterEqual", ">=")
assert_non_positive = _sign("assert_non_positive", "LessEqual", "<=")


@overridable
def assert_none_equal(
    x: Any, y: Any, summarize: int | None = None, message: Any = None, name: str | None = None
) -> Any:
    """Raises InvalidArgumentError unless `x != y` holds for every element."""
    x, y = convert_all([x, y])
    return _require(raw.NotEqual(x, y), "x != y", {"x": x, "y": y}, message, summarize, name)


@overridable
def assert_near(
    x: Any, y: Any, rtol: Any = None, atol: Any = None, message: Any = None, summarize: int | None = None,
    name: str | None = None,
) -> Any:  # fmt: skip
    """Raises InvalidArgumentError unless `|x - y| <= atol + rtol * |y|`. Both default to ten epsilons."""
    x, y = convert_all([x, y])
    if x.dtype not in dtypes.INEXACT:
        raise TypeError(f"assert_near compares floating-point or complex tensors, but got {x.dtype.name}.")
    real = x.dtype.real_dtype
    default = 10 * epsilon(real)
    rtol, atol = (convert_to_tensor(default if each is None else each, real) for each in (rtol, atol))
    gap, size = (raw.ComplexAbs(each, real) if x.dtype.is_complex else raw.Abs(each) for each in (x - y, y))
    claim = f"x close to y (else x and y not equal to tolerance rtol = {_summary(rtol, 1)}, atol = {_summary(atol, 1)})"
    return _require(gap <= atol + rtol * size, claim, {"x": x, "y": y}, message, summarize, name)


@overridable
def check_numerics(tensor: Any, message: str, name: str | None = None) -> Any:
    """Returns `tensor`, or raises InvalidArgumentError if it or its gradient has a NaN or an infinity."""
    return raw.CheckNumerics(tensor, message, name=name)


def assert_all_finite(x: Any, message: str, name: str | None = None) -> Any:
    """Returns `x`, or raises InvalidArgumentError if it has a NaN or an infinity."""
    x = convert_to_tensor(x)
    raw.CheckNumerics(x, message, name=name)
    return x


def _tensor(x: Any) -> Any:
    return x if hasattr(x, "dense_shape") or hasattr(x, "row_splits") else convert_to_tensor(x)


def _shape(x: Any) -> Any:
    return raw.Shape(x) if isinstance(x, Tensor) else raw.Cast(x.dense_shape, dtypes.int32)


def _check_rank(x: Any, ranks: Iterable[Any], at_least: bool, wording: str, message: Any, name: str | None) -> Any:
    x, ranks = _tensor(x), [convert_to_tensor(rank, dtype_hint=dtypes.int32) for rank in ranks]
    if any(rank.dtype is not dtypes.int32 for rank in ranks):
        raise TypeError("A rank must be of type tf.int32.")
    if any(rank._dims not in ((), None) for rank in ranks):
        raise ValueError("Rank must be a scalar.")
    known: list[Any] = [static_value(rank) for rank in ranks]
    actual = x.shape.rank
    if actual is None or any(rank is None for rank in known):
        compare = raw.GreaterEqual if at_least else raw.Equal
        shape = _shape(x)
        holds = raw.Any(compare(raw.Size(shape), raw.Pack(ranks)), 0)
        data = [f"{_prefix(message)}Tensor must have {wording}", *ranks, "Received shape: ", shape]
        return raw.Assert(holds, data, -1, name=name)
    if not any(actual >= rank if at_least else actual == rank for rank in known):
        wanted = tuple(map(int, known)) if wording == "rank in" else int(known[0])
        raise ValueError(
            f"{_prefix(message)}Tensor must have {wording} {wanted}.  Received rank {actual}, shape {x.shape}"
        )
    return raw.NoOp(name=name)


def assert_rank(x: Any, rank: Any, message: Any = None, name: str | None = None) -> Any:
    """Requires `x` to have this rank. It raises ValueError if the rank is already known to differ."""
    return _check_rank(x, [rank], False, "rank", message, name)


def assert_rank_at_least(x: Any, rank: Any, message: Any = None, name: str | None = None) -> Any:
    """Requires `x` to have this rank or a higher one."""
    return _check_rank(x, [rank], True, "rank at least", message, name)


def assert_rank_in(x: Any, ranks: Iterable[Any], message: Any = None, name: str | None = None) -> Any:
    """Requires `x` to have one of these ranks."""
    return _check_rank(x, ranks, False, "rank in", message, name)


def assert_shapes(
    shapes: Any, data: Any = None, summarize: int | None = None, message: Any = None, name: str | None = None
) -> Any:
    """Checks pairs of a tensor and its sizes. An int is a size, None or "." any size, a leading "*" or
    `...` any further axes, and anything else a name that must stand for the same size throughout.
    """
    named: dict[Any, tuple[Any, str]] = {}
    version = getattr(state.graph, "version", 0)
    for value, sizes in shapes.items() if isinstance(shapes, dict) else shapes:
        if sizes is None or isinstance(sizes, TensorShape) and sizes.rank is None:
            continue
        if not isinstance(sizes, Iterable):
            raise ValueError(f"{_prefix(message)}A specified shape must be an iterable, but is {sizes!r}.")
        x, sizes = _tensor(value), list(sizes)
        loose = [size is Ellipsis or isinstance(size, str) and size == "*" for size in sizes]
        if any(loose[1:]):
            raise ValueError(f"{_prefix(message)}Only the first entry of a shape may be `...` or `*`: {sizes}")
        sizes = sizes[1:] if any(loose) else sizes
        dims = x.shape._dims
        if len(sizes) > 1:
            (assert_rank_at_least if any(loose) else assert_rank)(x, len(sizes), message, name)
        elif not any(loose):
            assert_rank_in(x, (0, 1), message, name)  # A scalar counts as one element.
            sizes = sizes or [1]
        for axis, size in enumerate(sizes, -len(sizes)):
            if size is None or isinstance(size, str) and size == ".":
                continue
            actual = None if dims is None else (1, *dims)[axis]
            actual = raw.ConcatV2([[1], _shape(x)], 0)[axis] if actual is None else actual
            place = f"Tensor of shape {x.shape} dimension {axis if any(loose) else axis + len(sizes)}"
            if isinstance(size, (int, np.integer, Tensor)) or isinstance(size, str) and size.isdigit():
                known: Any = static_value(size) if isinstance(size, Tensor) else size
                wanted: Any = size if known is None else int(known)
                origin = "Specified explicitly"
            else:
                wanted, origin = named.setdefault(size, (actual, f"Specified by {place}"))
            text = f"{_prefix(message)}{origin}.  {place} must have size"
            if isinstance(wanted, Tensor) or isinstance(actual, Tensor):
                shown = [text, wanted, "Received shape: ", _shape(x)] if data is None else data
                Assert(raw.Equal(raw.Cast(wanted, dtypes.int32), actual), shown, summarize, name)
            elif wanted != actual:
                raise ValueError(f"{text} {wanted}.  Received size {actual}, shape {x.shape}")
    return state.graph and group(state.graph.effects_since(version), name=name)


def assert_scalar(tensor: Any, message: Any = None, name: str | None = None) -> None:
    """Raises ValueError unless `tensor` is known to be a scalar."""
    shape = convert_to_tensor(tensor).shape
    if shape.rank != 0:
        raise ValueError(f"{_prefix(message)}Expected scalar shape, saw shape: {shape}.")


def assert_type(tensor: Any, tf_type: Any, message: Any = None, name: str | None = None) -> None:
    """Raises TypeError unless `tensor` has this dtype."""
    found, wanted = _tensor(tensor).dtype, dtypes.as_dtype(tf_type)
    if found is not wanted:
        raise TypeError(f"{_prefix(message)}tensor must be of type {wanted!r}; got {found!r}")


def assert_integer(x: Any, message: Any = None, name: str | None = None) -> None:
    """Raises TypeError unless `x` has an integer dtype."""
    found = _tensor(x).dtype
    if not found.is_integer:
        raise TypeError(f'{_prefix(message)}Expected "x" to be integer type.  Found: {found!r}')


def assert_same_float_dtype(tensors: Any = None, dtype: Any = None) -> Any:
    """Returns the floating-point dtype that `tensors` and `dtype` share, or float32 if there are none."""
    kinds = [dtypes.as_dtype(x.dtype) for x in tensors or () if x is not None]
    kinds = list(dict.fromkeys(kinds + ([] if dtype is None else [dtypes.as_dtype(dtype)]))) or [dtypes.float32]
    if len(kinds) > 1:
        raise ValueError(f"The tensors must be of the same type, but have {[kind.name for kind in kinds]}.")
    if not kinds[0].is_floating:
        raise ValueError(f"Expected floating point type, got {kinds[0]!r}.")
    return kinds[0]


def assert_proper_iterable(values: Any) -> None:
    """Raises TypeError unless `values` is a collection, rather than one tensor, array or string."""
    if isinstance(values, (Tensor, np.ndarray, str, bytes)) or hasattr(values, "dense_shape"):
        raise TypeError(f'Expected argument "values" to be a "proper" iterable.  Found: {type(values)}')
    if not hasattr(values, "__iter__"):
        raise TypeError(f'Expected argument "values" to be iterable.  Found: {type(values)}')


def is_numeric_tensor(tensor: Any) -> bool:
    """Whether `tensor` is a tf.Tensor of numbers."""
    return isinstance(tensor, Tensor) and tensor.dtype.is_numeric


class _PlacementLogger(Recorder):
    """Sits among the tapes, and names each op as it runs."""

    sees_every_op = True

    def record(self, record: Record) -> None:
        device = next((y.device for y in record.outputs if y.device != CPU), CPU)
        print(f"Executing op {record.type} in device {device}", file=sys.stderr)


def set_log_device_placement(enabled: bool) -> None:
    """Sets whether each op run on this thread is named on standard error. Functions then run op by op."""
    others = tuple(tape for tape in state.tapes if not isinstance(tape, _PlacementLogger))
    state.tapes = (*others, _PlacementLogger(True, False)) if enabled else others


def get_log_device_placement() -> bool:
    """Whether ops are named as they run."""
    return any(isinstance(tape, _PlacementLogger) for tape in state.tapes)
