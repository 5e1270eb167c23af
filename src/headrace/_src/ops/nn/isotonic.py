"""Isotonic regression: the nearest non-increasing sequence."""

from __future__ import annotations

from typing import Any

import numpy as np

from headrace._src.base import dtypes
from headrace._src.base.dtypes import FLOATS, REAL, DType
from headrace._src.core.operation import Record
from headrace._src.core.registry import op, raw
from headrace._src.core.tensor import Tensor
from headrace._src.ops import shapes
from headrace._src.prims import Array


@op(
    "IsotonicRegression(input: T) -> output: output_dtype, segments: int32",
    shape=lambda x, **_: [shapes.with_min_rank(x, 1, "input")] * 2,
    host=True,
    T=REAL,
    output_dtype=FLOATS,
)
def isotonic_regression(input: Array, *, output_dtype: DType = dtypes.float32) -> tuple[Array, Array]:
    output, segments = np.empty(input.shape, output_dtype.numpy), np.empty(input.shape, np.int32)
    for row in np.ndindex(input.shape[:-1]):
        totals: list[float] = []
        counts: list[int] = []
        for total in input[row].tolist():
            count = 1
            while totals and totals[-1] / counts[-1] <= total / count:  # Pools neighbours that are out of order.
                total, count = total + totals.pop(), count + counts.pop()
            totals.append(total)
            counts.append(count)
        segments[row] = np.arange(len(counts)).repeat(counts)
        output[row] = np.divide(totals, counts)[segments[row]]
    return output, segments


@isotonic_regression.gradient
def _isotonic_regression_gradient(op: Record, dy: Tensor, _: Any) -> Tensor:
    shape, count = raw.Shape(dy), raw.Size(dy)
    pools = raw.Reshape(raw.Range(0, count, 1), shape) // shape[-1] * shape[-1] + op.outputs[1]
    totals, sizes = (raw.GatherV2(raw.UnsortedSegmentSum(x, pools, count), pools, 0) for x in (dy, raw.OnesLike(dy)))
    return raw.Cast(totals / sizes, op.inputs[0].dtype)
