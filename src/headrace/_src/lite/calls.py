"""What the translation of one operator works with, and the table of translations.

A translation takes a `Call` and a tensor for each input, None where one is left out, and adds ops to the
current graph. One that is written in primitives becomes a single op named after the operator. Such ops are in
no registry, since they are never saved.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from headrace._src.base import dtypes
from headrace._src.base.tensor_shape import is_known
from headrace._src.core.dispatch import apply
from headrace._src.core.registry import DTypes, OpDef, raw
from headrace._src.core.static import Operand
from headrace._src.lite import model, quantized
from headrace._src.prims import Array
from headrace._src.prims.ir import Trace

Translation = Callable[..., Any]
TRANSLATIONS: dict[str, Translation] = {}  # By a builtin operator's code, or a custom one's name.


def dtype_of(tensor: model.Tensor) -> dtypes.DType:
    if tensor.type in ("RESOURCE", "VARIANT"):
        return dtypes.as_dtype(tensor.type.lower())
    return dtypes.from_numpy(model.DTYPES[tensor.type])


def constant(value: Any, dtype: Any = None) -> Any:
    array = np.asarray(value, dtype)
    return raw.Const(value=array, dtype=dtypes.from_numpy(array.dtype))


def _body(inputs: list[Array], sizes: list[Array], *, function: Any, Tout: DTypes) -> list[Array]:
    results = function(*inputs, *sizes)
    results = list(results) if isinstance(results, (list, tuple)) else [results]
    if [x.dtype for x in results] != [dtype.numpy for dtype in Tout]:
        raise ValueError(f"its results are {[str(x.dtype) for x in results]}, not {[dtype.name for dtype in Tout]}")
    return results


def _traced_shapes(inputs: list[Operand], sizes: list[Operand], *, function: Any, Tout: DTypes) -> list[Any]:
    if not all(is_known(x.shape) for x in inputs) or any(x.value is None for x in sizes):
        return [None] * len(Tout)
    with Trace() as trace, np.errstate(all="ignore"):
        params = [trace.param(x.shape, x.dtype.numpy) for x in inputs]
        return [y.shape for y in _body(params, [np.array(x.value) for x in sizes], function=function, Tout=Tout)]


def _no_shapes(*_: Any, Tout: DTypes, **__: Any) -> list[None]:
    return [None] * len(Tout)


@functools.cache
def _definition(name: str, host: bool) -> OpDef:
    signature = f"{name}(inputs: *T, sizes: *S) -> outputs: *Tout"
    return OpDef(signature, _body, _no_shapes if host else _traced_shapes, "sizes", host, False, None, {})


class Call:
    """One operator of a model. `inputs` and `outputs` describe its tensors, and `builder` is in graph.py."""

    def __init__(self, builder: Any, subgraph: int, operator: model.Operator) -> None:
        self.builder, self.subgraph, self.operator, self.options = builder, subgraph, operator, operator.options
        self.tensors = builder.model.subgraphs[subgraph].tensors
        self.inputs = [self.tensors[index] if index >= 0 else None for index in operator.inputs]
        self.outputs = [self.tensors[index] for index in operator.outputs]

    @property
    def activation(self) -> str:
        return self.options.get("fused_activation_function", "NONE")

    def grid(self, position: int) -> Any:
        """The Grid of an input, or None if it is absent or not quantised."""
        return quantized.grid_of(self.inputs[position] if position < len(self.inputs) else None)

    @property
    def output_grid(self) -> Any:
        return quantized.grid_of(self.outputs[0])

    @property
    def output_dtype(self) -> dtypes.DType:
        return dtype_of(self.outputs[0])

    def compute(
        self, function: Callable[..., Any], inputs: Sequence[Any], kinds: Sequence[dtypes.DType] | None = None,
        sizes: Sequence[Any] = (), name: str | None = None, host: bool = False,
    ) -> list[Any]:  # fmt: skip
        """Adds an op whose body is `function(*inputs, *sizes)`, in primitives or, with `host`, in NumPy.

        `sizes` decide shapes, so they arrive as arrays. `kinds` are the results' dtypes, by default the operator's.
        """
        present = [x is not None for x in inputs]

        def body(*arrays: Array) -> Any:
            rest = iter(arrays)
            return function(*[next(rest) if given else None for given in present], *rest)

        attrs = {"function": body, "Tout": tuple(map(dtype_of, self.outputs) if kinds is None else kinds)}
        flat = [x for x in (*inputs, *sizes) if x is not None]
        return list(
            apply(_definition(name or self.operator.name, host), flat, (sum(present), len(sizes)), attrs).outputs
        )

    def to_real(self, x: Any, grid: quantized.Grid | None) -> Any:
        if grid is None:
            return x
        return self.compute(lambda x: quantized.dequantize(x, grid), [x], [dtypes.float32], name="DEQUANTIZE")[0]

    def from_real(self, x: Any, grid: quantized.Grid | None, activation: str = "NONE") -> Any:
        if grid is None and activation == "NONE":
            return x
        kind, name = (x.dtype, activation) if grid is None else (dtypes.from_numpy(grid.dtype), "QUANTIZE")
        return self.compute(lambda x: quantized.quantize(x, grid, activation), [x], [kind], name=name)[0]

    def regrid(self, x: Any, old: quantized.Grid | None, new: quantized.Grid | None) -> Any:
        if old is None or new is None or old.same(new):
            return x
        kinds = [dtypes.from_numpy(new.dtype)]
        return self.compute(lambda x: quantized.requantize(x, old, new), [x], kinds, name="QUANTIZE")[0]


def translates(*codes: str) -> Callable[[Translation], Translation]:
    """Registers a translation."""

    def register(translation: Translation) -> Translation:
        TRANSLATIONS.update(dict.fromkeys(codes, translation))
        return translation

    return register


def in_primitives(body: Callable[..., Any]) -> Translation:
    """The translation to one op, whose body is `body(call, *arrays)`."""
    return lambda call, *inputs: call.compute(functools.partial(body, call), inputs)


def in_floats(translation: Translation) -> Translation:
    """Makes quantised inputs real, and gives the result its fused activation and its grid.

    For a function of one byte that is just what a table of its 256 values would give.
    """

    def translate(call: Call, *inputs: Any) -> Any:
        result = translation(call, *(call.to_real(x, call.grid(at)) for at, x in enumerate(inputs)))
        return call.from_real(result, call.output_grid if result.dtype.is_floating else None, call.activation)

    return translate


def on_one_grid(translation: Translation) -> Translation:
    """For an operator that only moves or picks values: quantised inputs are first put on the result's grid."""

    def translate(call: Call, *inputs: Any) -> Any:
        grid = call.output_grid
        if grid is not None and len(grid.scales) == 1:
            inputs = tuple(
                call.regrid(x, call.grid(at), grid) if x is not None and x.dtype is call.output_dtype else x
                for at, x in enumerate(inputs)
            )
        return translation(call, *inputs)

    return translate


def scalar(x: Any) -> Any:
    """Files often hold a vector of one element where TensorFlow's op takes a scalar."""
    return x if x._dims == () else raw.Reshape(x, constant([], np.int32))
