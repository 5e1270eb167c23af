"""What Python's built-in functions mean for symbolic tensors and datasets.

Each overload returns NotImplemented for arguments that are the built-in's own business.
"""

from __future__ import annotations

import builtins
import functools
from collections.abc import Callable
from typing import Any

from headrace._src.base import dtypes
from headrace._src.base.dtypes import DType
from headrace._src.core.conversion import Composite, convert_all, convert_to_tensor
from headrace._src.core.registry import raw
from headrace._src.tracing.autograph.staging import is_tensor
from headrace._src.tracing.branches import cond
from headrace._src.tracing.tensor_array import TensorArray


def is_stream(value: Any) -> bool:
    """Whether this is a dataset or its iterator. `iter` of one must have `get_next_as_optional`."""
    kind = type(value)
    return hasattr(kind, "element_spec") and hasattr(kind, "__iter__")


def is_ragged(value: Any) -> bool:
    return isinstance(value, Composite) and hasattr(value, "nrows")


def _is_dataset(value: Any) -> bool:
    return is_stream(value) and hasattr(value, "cardinality")


def length(x: Any) -> Any:
    if is_ragged(x):
        return x.nrows()
    if _is_dataset(x):
        count = x.cardinality()
        raw.Assert(count >= 0, [convert_to_tensor("len requires a dataset of known, finite cardinality")])
        return count
    if isinstance(x, TensorArray):
        return x.size()
    if not is_tensor(x):
        return NotImplemented
    x = convert_to_tensor(x)
    if x._dims == ():
        raise ValueError(f"len requires a non-scalar tensor, got one of shape {x.shape}")
    return raw.Shape(x)[0] if x._dims is None or x._dims[0] is None else x._dims[0]


def _number(dtype: DType, *arguments: Any, base: int = 10) -> Any:
    if not arguments or not is_tensor(arguments[0]):
        return NotImplemented
    if base != 10 or arguments[1:] not in ((), (10,)):
        raise NotImplementedError("int of a tensor supports only base 10.")
    x = convert_to_tensor(arguments[0])
    return raw.StringToNumber(x, out_type=dtype) if x.dtype is dtypes.string else raw.Cast(x, DstT=dtype)


def _range(*bounds: Any) -> Any:
    if not any(map(is_tensor, bounds)):
        return NotImplemented
    start, limit, step = convert_all((0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3])
    if len(bounds) < 3:  # Python's range is empty where TensorFlow's would be an error.
        return raw.Range(start, raw.Maximum(start, limit), step)
    return raw.Range(start, raw.SelectV2(step > 0, raw.Maximum(start, limit), raw.Minimum(start, limit)), step)


def _extreme(pairwise: str, reduction: str, *values: Any, **options: Any) -> Any:
    if len(values) == 1 and type(values[0]) in (list, tuple) and len(values[0]) > 1:
        values = tuple(values[0])
    if options or not any(map(is_tensor, values)):
        return NotImplemented
    tensors = convert_all(values)
    if len(values) == 1 and tensors[0].ndim in (None, 1):
        return getattr(raw, reduction)(tensors[0], 0)
    if len(values) == 1 or any(x.ndim for x in tensors):
        raise ValueError(f"{reduction.lower()} takes one vector or several scalars; got {tensors}")
    return functools.reduce(getattr(raw, pairwise), tensors)


def _enumerate(iterable: Any, start: Any = 0) -> Any:
    return iterable.enumerate(start) if _is_dataset(iterable) else NotImplemented


def _zip(*iterables: Any, strict: bool = False) -> Any:
    if not iterables or not all(map(_is_dataset, iterables)):
        return NotImplemented
    if strict:
        raise ValueError("zip of datasets does not support strict=True.")
    return iterables[0].zip(iterables)


def _map(function: Any, *iterables: Any, **options: Any) -> Any:
    zipped = _zip(*iterables, **options)
    return zipped if zipped is NotImplemented else zipped.map(function)


def _filter(function: Any, iterable: Any) -> Any:
    return iterable.filter(function) if _is_dataset(iterable) else NotImplemented


def _next(iterator: Any, *default: Any) -> Any:
    if not (default and is_stream(iterator)):
        return NotImplemented
    optional = iterator.get_next_as_optional()
    return cond(optional.has_value(), optional.get_value, lambda: default[0])


def _quantifier(combine: str, empty: bool, iterable: Any) -> Any:
    return iterable.reduce(empty, getattr(raw, combine)) if _is_dataset(iterable) else NotImplemented


def _sorted(iterable: Any, *, key: Any = None, reverse: bool = False) -> Any:
    if not is_tensor(iterable):
        return NotImplemented
    values = convert_to_tensor(iterable)
    keys = values if key is None else raw.Pack([key(value) for value in values])
    if keys.ndim not in (None, 1):
        raise ValueError(f"sorted takes a vector; got shape {keys.shape}")
    order = raw.TopKV2(keys, raw.Size(keys))[1]
    return raw.GatherV2(values, order if reverse else order[::-1], 0)


def _print(*values: Any, sep: str = " ", end: str = "\n", flush: bool = False, **others: Any) -> Any:
    if others or not any(map(is_tensor, values)):
        return NotImplemented
    marker = "\0"
    template = sep.join(marker if is_tensor(value) else str(value) for value in values)
    tensors = [convert_to_tensor(value) for value in values if is_tensor(value)]
    raw.PrintV2(raw.StringFormat(tensors, template=template, placeholder=marker), output_stream="stdout", end=end)
    return None


def _either(builtin: Any, overload: Callable[..., Any]) -> Callable[..., Any]:
    def run(*arguments: Any, **options: Any) -> Any:
        result = overload(*arguments, **options)
        return builtin(*arguments, **options) if result is NotImplemented else result

    return run


_OVERLOADS: dict[str, Callable[..., Any]] = {
    "len": length,
    "int": functools.partial(_number, dtypes.int32),
    "float": functools.partial(_number, dtypes.float32),
    "range": _range,
    "max": functools.partial(_extreme, "Maximum", "Max"),
    "min": functools.partial(_extreme, "Minimum", "Min"),
    "enumerate": _enumerate,
    "zip": _zip,
    "map": _map,
    "filter": _filter,
    "next": _next,
    "any": functools.partial(_quantifier, "LogicalOr", False),
    "all": functools.partial(_quantifier, "LogicalAnd", True),
    "sorted": _sorted,
    "print": _print,
}
BY_ID = {id(getattr(builtins, name)): _either(getattr(builtins, name), each) for name, each in _OVERLOADS.items()}
