"""TensorInfo messages: how a signature names a graph's dense, sparse and other composite tensors."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from headrace._src.base import nest
from headrace._src.base.tensor_shape import TensorShape
from headrace._src.core.type_spec import TensorSpec, type_spec_from_value
from headrace._src.formats.graphs.attrs import dtype_of
from headrace._src.formats.saved_model import structures
from headrace._src.protos import saved_model as messages
from headrace._src.protos.tensor import shape_from_proto, shape_to_proto


def names_of(info: Any) -> list[str]:
    """The names of the tensors, in the order of the spec's components."""
    if info.HasField("coo_sparse"):
        sparse = info.coo_sparse
        return [sparse.indices_tensor_name, sparse.values_tensor_name, sparse.dense_shape_tensor_name]
    return [x.name for x in info.composite_tensor.components] if info.HasField("composite_tensor") else [info.name]


def spec_of(info: Any, name: str | None = None) -> Any:
    if info.HasField("composite_tensor"):
        return structures.decode_spec(info.composite_tensor.type_spec)
    shape = TensorShape(shape_from_proto(info.tensor_shape) if info.HasField("tensor_shape") else None)
    if info.HasField("coo_sparse"):
        from headrace._src.api.sparse.tensor import SparseTensorSpec

        return SparseTensorSpec(shape, dtype_of(info.dtype))
    return TensorSpec(shape, dtype_of(info.dtype), name)


def value_of(info: Any, find: Callable[[str], Any]) -> Any:
    """`find` gives the tensor that has a name."""
    tensors = list(map(find, names_of(info)))
    return tensors[0] if info.HasField("name") else spec_of(info).from_tensors(iter(tensors))


def describe(value: Any, name_of: Callable[[Any], str] = lambda x: x.name) -> Any:
    """The TensorInfo for a tensor, a variable or a composite of a graph."""
    if hasattr(type(value), "__tf_tensor__"):
        shape = shape_to_proto(value.shape._dims)
        return messages.TensorInfo(name=name_of(value), dtype=int(value.dtype), tensor_shape=shape)
    spec, parts = type_spec_from_value(value), nest.flatten(value, expand_composites=True)
    if type(spec).__name__ == "SparseTensorSpec":
        names = dict(zip(("indices_tensor_name", "values_tensor_name", "dense_shape_tensor_name"), map(name_of, parts)))
        return messages.TensorInfo(
            coo_sparse=names, dtype=int(value.dtype), tensor_shape=shape_to_proto(value.shape._dims)
        )
    components = [describe(part, name_of) for part in parts]
    return messages.TensorInfo(composite_tensor={"type_spec": structures.encode_spec(spec), "components": components})
