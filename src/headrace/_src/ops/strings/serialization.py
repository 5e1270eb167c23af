"""Ops that write dense and sparse tensors as TensorProto messages, and read them back."""

from __future__ import annotations

from typing import Any

import numpy as np

from headrace._src.base import dtypes
from headrace._src.base.dtypes import DType
from headrace._src.ops import shapes
from headrace._src.ops.strings.text import string_op
from headrace._src.prims import Array


def serialized(array: Array) -> bytes:
    from headrace._src.protos.tensor import array_to_proto

    return array_to_proto(array, dtypes.from_numpy(array.dtype)).SerializeToString()


def parsed(data: bytes, dtype: DType) -> Array:
    from google.protobuf.message import DecodeError

    from headrace._src.protos.tensor import TensorProto, array_from_proto

    try:
        proto = TensorProto.FromString(data)
        found, array = dtypes.as_dtype(proto.dtype), array_from_proto(proto)
    except (DecodeError, TypeError):
        raise ValueError(f"Could not parse `serialized` as TensorProto: {data!r:.100}") from None
    if found is not dtype:
        raise ValueError(f"Type mismatch between parsed tensor ({found.name}) and dtype ({dtype.name})")
    return array


@string_op(
    "SerializeTensor(tensor: T) -> serialized: string", shapes.scalar, T=(*dtypes.NUMBERS, dtypes.bool, dtypes.string)
)
def serialize_tensor(tensor: Array) -> Any:
    return serialized(tensor)


@string_op("ParseTensor(serialized: string) -> output: out_type", shapes.unknown)
def parse_tensor(data: Array, *, out_type: DType) -> Array:
    if data.ndim:
        raise ValueError(f"Expected `serialized` to be a scalar, got shape: {list(data.shape)}")
    return parsed(data.item(), out_type)


_SPARSE = "sparse_indices: int64, sparse_values: T, sparse_shape: int64"


@string_op(
    f"SerializeSparse({_SPARSE}) -> serialized_sparse: out_type", lambda *_, **__: (3,), out_type=(dtypes.string,)
)
def serialize_sparse(*parts: Array, out_type: DType = dtypes.string) -> Array:
    return np.array(list(map(serialized, parts)), object)


@string_op(
    f"SerializeManySparse({_SPARSE}) -> serialized_sparse: out_type",
    lambda *_, **__: (None, 3),
    out_type=(dtypes.string,),
)
def serialize_many_sparse(indices: Array, values: Array, shape: Array, *, out_type: DType = dtypes.string) -> Array:
    if len(shape) < 2:
        raise ValueError(f"Rank of input SparseTensor should be > 1, but saw rank: {len(shape)}")
    masks = (indices[:, 0] == row for row in range(shape[0]))
    rows = [list(map(serialized, (indices[mask, 1:], values[mask], shape[1:]))) for mask in masks]
    return np.array(rows, object).reshape(-1, 3)


@string_op(
    "DeserializeManySparse(serialized_sparse: string)"
    " -> sparse_indices: int64, sparse_values: dtype, sparse_shape: int64",
    lambda *_, **__: [(None, None), (None,), (None,)],
)
def deserialize_many_sparse(rows: Array, *, dtype: DType) -> Any:
    if rows.ndim != 2 or rows.shape[1] != 3 or not len(rows):
        raise ValueError(f"Serialized sparse tensors must have shape [N, 3] with N > 0, not {list(rows.shape)}")
    kinds = dtypes.int64, dtype, dtypes.int64
    indices, values, sizes = ([parsed(data, kind) for data in column] for column, kind in zip(rows.T, kinds))
    numbered = [np.insert(own, 0, row, axis=1) for row, own in enumerate(indices)]
    return np.concatenate(numbered), np.concatenate(values), np.array([len(rows), *np.max(sizes, 0)], np.int64)
