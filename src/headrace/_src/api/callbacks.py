"""tf.py_function and tf.numpy_function: Python code as an op."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from headrace._src.base import dtypes, errors, nest
from headrace._src.base.dtypes import DType
from headrace._src.core.backprop import backprop
from headrace._src.core.conversion import convert_to_tensor, to_array
from headrace._src.core.dispatch import apply
from headrace._src.core.operation import Record
from headrace._src.core.registry import raw
from headrace._src.core.state import state
from headrace._src.core.tensor import EagerTensor, Opaque
from headrace._src.core.type_spec import TensorSpec, TypeSpec, type_spec_from_value
from headrace._src.ops.callbacks import Token, eager_callback
from headrace._src.ops.zeros import zero_gradient
from headrace._src.tracing.branches import normal
from headrace._src.tracing.recorder import Recorder, recording
from headrace._src.tracing.tape import as_list

Function = Callable[..., Any]
_NUMBERS = itertools.count()
_ERRORS: tuple[tuple[Any, type[errors.OpError]], ...] = (
    ((ValueError, TypeError), errors.InvalidArgumentError),
    (StopIteration, errors.OutOfRangeError),
    (MemoryError, errors.ResourceExhaustedError),
    (NotImplementedError, errors.UnimplementedError),
    (Exception, errors.UnknownError),
)


@contextlib.contextmanager
def _as_op_errors() -> Iterator[None]:
    try:
        yield
    except errors.OpError:
        raise
    except Exception as error:
        kind = next(kind for causes, kind in _ERRORS if isinstance(error, causes))
        raise kind.of(f"{type(error).__name__}: {error}") from error


def _token(function: Function) -> Token:
    def run(arrays: list[Any]) -> list[Any]:
        with recording(), _as_op_errors():
            return function(arrays)

    token = Token(f"pyfunc_{next(_NUMBERS)}")
    token.function = run
    return token


def _returned(result: Any, count: int) -> list[Any]:
    results = as_list(result) if count else []
    results = [result] if count == 1 and len(results) != 1 else results
    if len(results) != count:
        raise ValueError(f"The function returned {len(results)} values, but `Tout` expects {count}.")
    return results


def _decorator(public: Function, func: Function | None, **options: Any) -> Any:
    """The form without `inp`, which makes a function of the inputs."""
    if func is None:
        return lambda func: _decorator(public, func, **options)
    return functools.wraps(func)(lambda *args: public(func, args, **options))


def _check_arguments(func: Any, inp: Any, Tout: Any) -> None:
    if Tout is None:
        raise TypeError("Missing required argument: 'Tout'")
    if inp is not None and not callable(func):
        raise ValueError(f"Expected func to be callable. Received func={func!r}.")
    if inp is not None and not isinstance(inp, (list, tuple)):
        raise TypeError(f"`inp` must be a list of tensors, but is {inp!r}.")


class _Run(Opaque):
    """A run of a py_function, kept for its gradient."""

    def __init__(self, records: list[Record], inputs: list[Any], outputs: list[Any]) -> None:
        self.records, self.inputs, self.outputs = records, inputs, outputs


def _no_second_order(op: Record, *gradients: Any) -> Any:
    raise LookupError("In a graph, tf.py_function can be differentiated only once.")


def _gradient(op: Record, *arriving: Any) -> list[Any]:
    places = [place for place, dy in enumerate(arriving[:-1]) if dy is not None]
    wanted = [place for place, x in enumerate(op.inputs) if op.needs[place] and x.dtype in dtypes.INEXACT]

    def backward(arrays: list[Any]) -> list[Any]:
        run = arrays[0]
        targets, sources = [run.outputs[place] for place in places], [run.inputs[place] for place in wanted]
        found = backprop(run.records, targets, [EagerTensor(a, y.dtype) for a, y in zip(arrays[1:], targets)], sources)
        return [convert_to_tensor(zero_gradient(x) if dx is None else dx)._array for x, dx in zip(sources, found)]

    inputs = [op.outputs[-1], *(convert_to_tensor(arriving[place]) for place in places)]
    attrs = {"token": _token(backward), "Tout": tuple(op.inputs[place].dtype for place in wanted), "is_async": False}
    found = dict(zip(wanted, apply(eager_callback, inputs, (len(inputs),), attrs, None, _no_second_order).outputs))
    for place, dx in found.items():
        dx.set_shape(op.inputs[place]._dims)
    return list(map(found.get, range(len(op.inputs))))


def _add_callback(call: Function, inputs: list[Any], types: Sequence[DType], name: str | None) -> list[Any]:
    kinds = [x.dtype for x in inputs]
    taped = all(any(dtype in dtypes.INEXACT for dtype in each) for each in (kinds, types))

    def run(arrays: list[Any]) -> list[Any]:
        tensors, recorder = list(map(EagerTensor, arrays, kinds)), Recorder(True, False)
        for x in tensors:
            recorder.watch(x)
        with recording(*[recorder] * taped):
            outputs = call(tensors)
        return [y._array for y in outputs] + [_Run(recorder.records, tensors, outputs)] * taped

    attrs = {"token": _token(run), "Tout": (*types, *[dtypes.variant] * taped), "is_async": False}
    gradient = _gradient if taped else lambda op, *arriving: ()
    return list(apply(eager_callback, inputs, (len(inputs),), attrs, name, gradient).outputs[: len(types)])


def py_function(func: Function | None = None, inp: Any = None, Tout: Any = None, name: str | None = None) -> Any:
    """Runs `func(*inp)` eagerly, even from a graph. `Tout` gives a dtype or spec for each result."""
    _check_arguments(func, inp, Tout)
    if func is None or inp is None:
        return _decorator(py_function, func, Tout=Tout, name=name)
    specs = [each if isinstance(each, TypeSpec) else TensorSpec(None, each) for each in as_list(Tout)]
    types = [spec.dtype for spec in nest.flatten(specs, expand_composites=True)]
    arguments = [normal(x) if not nest.is_nested(x) else convert_to_tensor(x) for x in inp]
    layout = list(map(type_spec_from_value, arguments))

    def call(tensors: list[Any]) -> list[Any]:
        results = _returned(func(*nest.pack_sequence_as(layout, tensors, expand_composites=True)), len(specs))
        results = [
            convert_to_tensor(y, spec.dtype) if isinstance(spec, TensorSpec) else y for y, spec in zip(results, specs)
        ]
        flat = nest.flatten(results, expand_composites=True)
        if [getattr(y, "dtype", None) for y in flat] != types:
            raise ValueError(f"The function returned {results}, which does not match Tout={Tout}.")
        return flat

    inputs = nest.flatten(arguments, expand_composites=True)
    if state.graph is None:
        with _as_op_errors():
            outputs = call(inputs)
    else:
        outputs = _add_callback(call, inputs, types, name)
        for y, spec in zip(outputs, nest.flatten(specs, expand_composites=True)):
            y.set_shape(spec.shape)
    results = nest.pack_sequence_as(specs, outputs, expand_composites=True)
    return results if isinstance(Tout, (list, tuple)) else results[0]


def _array_of(result: Any, dtype: DType, place: int) -> np.ndarray:
    """A Python number takes the declared type. An array must already have it."""
    array, found = to_array(result, None if hasattr(result, "dtype") else dtype)
    if found is not dtype:
        raise ValueError(f"Value {place} returned by the function is {found.name}, but `Tout` expects {dtype.name}.")
    return array


def numpy_function(
    func: Function | None = None, inp: Any = None, Tout: Any = None, stateful: bool = True, name: str | None = None
) -> Any:
    """Runs `func` on the NumPy values of `inp`, even from a graph. No gradient flows through it."""
    _check_arguments(func, inp, Tout)
    if func is None or inp is None:
        return _decorator(numpy_function, func, Tout=Tout, stateful=stateful, name=name)
    types = list(map(dtypes.as_dtype, as_list(Tout)))
    if state.graph is None:
        result = func(*map(np.array, inp))
        results = [None if y is None else convert_to_tensor(np.asarray(y)) for y in _returned(result, len(types))]
        return results[0] if len(results) == 1 else results

    def run(arrays: list[Any]) -> list[Any]:
        results = _returned(func(*(array.copy() if array.ndim else array[()] for array in arrays)), len(types))
        return [_array_of(y, dtype, place) for place, (y, dtype) in enumerate(zip(results, types))]

    results = (raw.PyFunc if stateful else raw.PyFuncStateless)(inp, _token(run), types, name=name)
    return results if isinstance(Tout, (list, tuple)) else results[0]
