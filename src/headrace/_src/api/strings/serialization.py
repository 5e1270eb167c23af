"""The functions of `tf.io` that move tensors to and from bytes, messages and files."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from headrace._src.api.sparse.structure import as_sparse
from headrace._src.api.sparse.tensor import SparseTensor
from headrace._src.api.strings.text import on_values
from headrace._src.base import dtypes
from headrace._src.base.tensor_shape import as_shape
from headrace._src.core.conversion import to_array
from headrace._src.core.registry import raw


def decode_raw(
    input_bytes: Any, out_type: Any, little_endian: bool = True, fixed_length: Any = None, name: str | None = None
) -> Any:
    """Reads each string's bytes as a vector of numbers, after cutting or padding it to any `fixed_length`."""
    if fixed_length is None:
        return raw.DecodeRaw(input_bytes, out_type, little_endian, name)
    return raw.DecodePaddedRaw(input_bytes, fixed_length, out_type, little_endian, name)


def encode_base64(input: Any, pad: bool = False, name: str | None = None) -> Any:
    """Encodes each string in web-safe base64."""
    return on_values(raw.EncodeBase64, input, pad, name)


def decode_base64(input: Any, name: str | None = None) -> Any:
    """Decodes each string from web-safe base64, padded or not."""
    return on_values(raw.DecodeBase64, input, name)


def decode_compressed(bytes: Any, compression_type: str = "", name: str | None = None) -> Any:
    """Decompresses each string, as "ZLIB" or "GZIP"."""
    return raw.DecodeCompressed(bytes, compression_type, name)


def decode_json_example(json_examples: Any, name: str | None = None) -> Any:
    """Turns Examples written as JSON into serialized ones, which `parse_example` reads."""
    return raw.DecodeJSONExample(json_examples, name=name)


def read_file(filename: Any, name: str | None = None) -> Any:
    """A file's contents, as a scalar string."""
    return raw.ReadFile(filename, name)


def write_file(filename: Any, contents: Any, name: str | None = None) -> Any:
    """Writes a scalar string to a file, creating its directory if need be."""
    return raw.WriteFile(filename, contents, name)


def matching_files(pattern: Any, name: str | None = None) -> Any:
    """The sorted paths that match a pattern, or any of a vector of them."""
    return raw.MatchingFiles(pattern, name)


def serialize_tensor(tensor: Any, name: str | None = None) -> Any:
    """The tensor as a serialized TensorProto."""
    return raw.SerializeTensor(tensor, name)


def parse_tensor(serialized: Any, out_type: Any, name: str | None = None) -> Any:
    """The tensor in a serialized TensorProto, whose dtype must be `out_type`."""
    return raw.ParseTensor(serialized, out_type, name)


def serialize_sparse(sp_input: Any, out_type: Any = dtypes.string, name: str | None = None) -> Any:
    """A sparse tensor's three parts, each serialized."""
    return raw.SerializeSparse(*as_sparse(sp_input)._parts, out_type, name)


def serialize_many_sparse(sp_input: Any, out_type: Any = dtypes.string, name: str | None = None) -> Any:
    """`serialize_sparse` for each item along the first axis."""
    return raw.SerializeManySparse(*as_sparse(sp_input)._parts, out_type, name)


def deserialize_many_sparse(serialized_sparse: Any, dtype: Any, rank: Any = None, name: str | None = None) -> Any:
    """Stacks serialized sparse tensors, in a shape that holds the largest."""
    indices, values, shape = raw.DeserializeManySparse(serialized_sparse, dtype, name)
    indices.set_shape([None, rank])
    shape.set_shape([rank])
    return SparseTensor(indices, values, shape)


def make_tensor_proto(
    values: Any, dtype: Any = None, shape: Any = None, verify_shape: bool = False, allow_broadcast: bool = False
) -> Any:
    """A TensorProto of `values`. If they are fewer than `shape` holds, the last one stands for the rest."""
    from headrace._src.protos.tensor import TensorProto, array_to_proto

    if allow_broadcast and verify_shape:
        raise ValueError("allow_broadcast and verify_shape are not both allowed.")
    if isinstance(values, TensorProto):
        return values
    array, dtype = to_array(values, None if dtype is None else dtypes.as_dtype(dtype))
    sizes: Any = array.shape if shape is None else as_shape(shape)
    count = math.prod(sizes)
    if verify_shape and sizes != array.shape or allow_broadcast and array.size not in (1, count):
        raise TypeError(f"Expected Tensor's shape: {sizes}, but got {array.shape}.")
    if array.size > count and not allow_broadcast:
        raise ValueError(f"Too many elements provided. Takes at most {count}, but got {array.size}.")
    listed = array.size != count or count <= 1 or dtype.is_bool or dtype.is_complex
    return array_to_proto(array if count else array.ravel()[:0], dtype, sizes, listed)


def make_ndarray(tensor: Any) -> np.ndarray:
    """The array in a TensorProto."""
    from headrace._src.protos.tensor import array_from_proto

    return array_from_proto(tensor)


def decode_proto(
    bytes: Any, message_type: str, field_names: Any, output_types: Any, descriptor_source: Any = "local://",
    message_format: str = "binary", sanitize: bool = False, name: str | None = None,
) -> Any:  # fmt: skip
    """Returns how often each named field occurs in each message, and a padded tensor of values for each field."""
    return raw.DecodeProtoV2(
        bytes, message_type, field_names, output_types, descriptor_source, message_format, sanitize, name
    )


def encode_proto(
    sizes: Any, values: Any, field_names: Any, message_type: str, descriptor_source: Any = "local://",
    name: str | None = None,
) -> Any:  # fmt: skip
    """Serializes a message for each row of `sizes`, taking that many of each field's `values`."""
    return raw.EncodeProto(sizes, values, field_names, message_type, descriptor_source, name)
