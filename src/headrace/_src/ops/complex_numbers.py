"""Ops that build complex numbers and take them apart."""

from __future__ import annotations

from typing import Any

from headrace._src import prims as p
from headrace._src.base import dtypes
from headrace._src.base.dtypes import COMPLEX, FLOATS, DType
from headrace._src.core.operation import Record
from headrace._src.core.registry import op, raw
from headrace._src.core.tensor import Tensor
from headrace._src.ops import shapes
from headrace._src.ops.broadcasting import to_inputs
from headrace._src.prims import Array

_PARTS = FLOATS[:2]


@op("Complex(real: T, imag: T) -> out: Tout", shape=shapes.broadcasting, T=_PARTS, Tout=COMPLEX)
def complex_(real: Array, imag: Array, *, Tout: DType = dtypes.complex64) -> Array:
    return p.cast(p.complex(real, imag), Tout.numpy)


@complex_.gradient
def _complex_gradient(op: Record, dz: Tensor) -> Any:
    dtype = op.inputs[0].dtype
    return to_inputs(op, lambda: raw.Real(dz, dtype), lambda: raw.Imag(dz, dtype))


@op("Real(input: T) -> output: Tout", shape=shapes.same, T=COMPLEX, Tout=_PARTS)
def real(input: Array, *, Tout: DType = dtypes.float32) -> Array:
    return p.cast(p.real(input), Tout.numpy)


@op("Imag(input: T) -> output: Tout", shape=shapes.same, T=COMPLEX, Tout=_PARTS)
def imag(input: Array, *, Tout: DType = dtypes.float32) -> Array:
    return p.cast(p.imag(input), Tout.numpy)


@op("Angle(input: T) -> output: Tout", shape=shapes.same, T=COMPLEX, Tout=_PARTS)
def angle(input: Array, *, Tout: DType = dtypes.float32) -> Array:
    return p.cast(p.atan2(p.imag(input), p.real(input)), Tout.numpy)


@op("ComplexAbs(x: T) -> y: Tout", shape=shapes.same, T=COMPLEX, Tout=_PARTS)
def complex_abs(x: Array, *, Tout: DType = dtypes.float32) -> Array:
    return p.cast(p.abs(x), Tout.numpy)


@op("Conj(input: T) -> output: T", shape=shapes.same, T=COMPLEX)
def conjugate(input: Array) -> Array:
    return p.conj(input)


@real.gradient
def _real_gradient(op: Record, dy: Tensor) -> Tensor:
    return raw.Cast(dy, op.inputs[0].dtype)


@imag.gradient
def _imag_gradient(op: Record, dy: Tensor) -> Tensor:
    return raw.Complex(0, dy, op.inputs[0].dtype)


@angle.gradient
def _angle_gradient(op: Record, dy: Tensor) -> Tensor:
    return raw.DivNoNan(_imag_gradient(op, dy), raw.Conj(op.inputs[0]))


@complex_abs.gradient
def _complex_abs_gradient(op: Record, dy: Tensor) -> Tensor:
    return _real_gradient(op, raw.DivNoNan(dy, op.outputs[0])) * op.inputs[0]


conjugate.gradient(lambda op, dy: raw.Conj(dy))
