"""Nests of specs and Python values, and functions' parameters, as StructuredValue messages."""

from __future__ import annotations

import collections
import functools
import importlib
import inspect
from collections.abc import Mapping
from inspect import Parameter
from typing import Any

import numpy as np

from headrace._src.base import dtypes, nest
from headrace._src.base.tensor_shape import TensorShape
from headrace._src.core.state import state
from headrace._src.core.tensor import EagerTensor, Handle
from headrace._src.core.type_spec import TensorSpec, TraceType, TypeSpec
from headrace._src.formats.graphs.attrs import array_of, dtype_of
from headrace._src.protos import structure as messages
from headrace._src.protos.tensor import array_to_proto, shape_from_proto, shape_to_proto
from headrace._src.tracing.trace_types import VariableSpec, is_variable

_SPECS = {
    "SPARSE_TENSOR_SPEC": "api.sparse.tensor:SparseTensorSpec",
    "INDEXED_SLICES_SPEC": "core.type_spec:IndexedSlicesSpec",
    "RAGGED_TENSOR_SPEC": "api.ragged.tensor:RaggedTensorSpec",
    "ROW_PARTITION_SPEC": "api.ragged.partition:RowPartitionSpec",
    "TENSOR_ARRAY_SPEC": "tracing.tensor_array:TensorArraySpec",
    "OPTIONAL_SPEC": "data.optional:OptionalSpec",
}
_SCALARS = {bool: "bool_value", int: "int64_value", float: "float64_value", str: "string_value"}
_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)


class VariableArgument(TraceType):
    """A loaded function's argument that is a variable, and is passed as its handle."""

    def __init__(self, shape: Any, dtype: Any, trainable: bool = True, alias: Any = None) -> None:
        self.spec = VariableSpec(shape, dtype, trainable)

    def is_subtype_of(self, other: Any) -> bool:
        return self is other

    def most_specific_common_supertype(self, others: Any) -> None:
        return None

    def placeholder_value(self, placeholder_context: Any) -> Any:
        return state.graph.add_argument(dtypes.resource, (), Handle(self.spec.dtype, self.spec._dims))

    def to_tensors(self, value: Any) -> list[Any]:
        return [value.handle]

    def cast(self, value: Any, cast_context: Any) -> Any:
        if not (is_variable(value) and TensorSpec(value.shape, value.dtype).is_subtype_of(self.spec)):
            raise TypeError(f"Can not cast {value!r} to {self.spec!r}")
        return value


def encode(value: Any) -> Any:
    """Raises TypeError for what the format cannot hold."""
    proto = messages.StructuredValue()
    if value is None:
        proto.none_value.SetInParent()
    elif type(value) in _SCALARS:
        setattr(proto, _SCALARS[type(value)], value)
    elif isinstance(value, dtypes.DType):
        proto.tensor_dtype_value = int(value)
    elif isinstance(value, TensorShape):
        proto.tensor_shape_value.CopyFrom(shape_to_proto(value._dims))
    elif isinstance(value, TensorSpec) and not isinstance(value, VariableSpec):
        spec = {"name": value.name, "shape": shape_to_proto(value._dims), "dtype": int(value.dtype)}
        proto.tensor_spec_value.CopyFrom(messages.TensorSpecProto(**spec))
    elif isinstance(value, TypeSpec):
        proto.type_spec_value.CopyFrom(encode_spec(value))
    elif type(value) is EagerTensor and value.dtype.is_numpy_compatible:
        proto.tensor_value.CopyFrom(array_to_proto(value._array, value.dtype))
    elif nest.is_namedtuple(value):
        pairs = [{"key": key, "value": encode(item)} for key, item in zip(value._fields, value)]
        proto.named_tuple_value.CopyFrom(messages.NamedTupleValue(name=type(value).__name__, values=pairs))
    elif isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        proto.dict_value.CopyFrom(messages.DictValue(fields={key: encode(item) for key, item in value.items()}))
    elif isinstance(value, (list, tuple)):
        field = proto.list_value if isinstance(value, list) else proto.tuple_value
        field.SetInParent()
        field.values.extend(map(encode, value))
    else:
        raise TypeError(f"A saved model cannot hold {value!r:.200}.")
    return proto


def encode_spec(spec: TypeSpec) -> Any:
    name = type(spec).__name__
    kind = next((kind for kind, home in _SPECS.items() if home.endswith(f":{name}")), None)
    if kind is None:
        raise TypeError(f"headrace cannot save a function that takes or returns a {name}.")
    return messages.TypeSpecProto(
        type_spec_class=kind, type_state=encode(spec._serialize()), type_spec_class_name=name,
        num_flat_components=len(spec.flatten()),
    )  # fmt: skip


@functools.lru_cache(maxsize=256)
def _named_tuple(name: str, fields: tuple[str, ...]) -> Any:
    return collections.namedtuple(name if name.isidentifier() else "Saved", fields, rename=True)


def decode(proto: Any) -> Any:
    kind = proto.WhichOneof("kind")
    found: Any = kind and getattr(proto, kind)
    if kind in (None, "none_value"):
        return None
    if kind in ("list_value", "tuple_value"):
        return (list if kind == "list_value" else tuple)(map(decode, found.values))
    if kind == "dict_value":
        return {key: decode(found.fields[key]) for key in sorted(found.fields)}
    if kind == "named_tuple_value":
        fields = tuple(pair.key for pair in found.values)
        return _named_tuple(found.name, fields)(*(decode(pair.value) for pair in found.values))
    if kind in ("tensor_spec_value", "bounded_tensor_spec_value"):
        return TensorSpec(shape_from_proto(found.shape), dtype_of(found.dtype), found.name or None)
    if kind in ("tensor_value", "numpy_value"):
        return (
            EagerTensor(array_of(found), dtype_of(found.dtype)) if kind == "tensor_value" else np.array(array_of(found))
        )
    if kind == "tensor_shape_value":
        return TensorShape(shape_from_proto(found))
    return (
        dtype_of(found) if kind == "tensor_dtype_value" else decode_spec(found) if kind == "type_spec_value" else found
    )


def decode_spec(proto: Any) -> Any:
    kinds = messages.TypeSpecProto.TypeSpecClass
    kind = kinds.Name(proto.type_spec_class) if proto.type_spec_class in kinds.values() else ""
    if kind == "VARIABLE_SPEC":
        return VariableArgument(*decode(proto.type_state))
    if kind not in _SPECS:
        raise NotImplementedError(f"headrace cannot load a function that uses a {proto.type_spec_class_name or kind}.")
    module, _, name = _SPECS[kind].partition(":")
    return getattr(importlib.import_module(f"headrace._src.{module}"), name)._deserialize(decode(proto.type_state))


def encode_parameters(signature: inspect.Signature, with_defaults: bool = True) -> Any:
    """A FullArgSpec. A default that cannot be stored becomes None, which no saved trace will match by mistake."""

    def named(*kinds: Any) -> list[Parameter]:
        return [parameter for parameter in signature.parameters.values() if parameter.kind in kinds]

    def defaults(parameters: list[Parameter]) -> dict[str, Any]:
        return {x.name: _storable(x.default) for x in parameters if with_defaults and x.default is not x.empty}

    plain, keywords = named(*_POSITIONAL), named(Parameter.KEYWORD_ONLY)
    stars = [next((x.name for x in named(kind)), None) for kind in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)]
    spec = inspect.FullArgSpec(
        [x.name for x in plain], stars[0], stars[1], tuple(defaults(plain).values()) or None,
        [x.name for x in keywords], defaults(keywords) or None, {},
    )  # fmt: skip
    return encode(spec)


def _storable(value: Any) -> Any:
    try:
        encode(value)
    except (TypeError, ValueError):
        return None
    return value


def decode_parameters(function_spec: Any) -> inspect.Signature:
    """Raises ValueError if the message describes no Python function."""
    spec = decode(function_spec.fullargspec)
    if not isinstance(spec, tuple) or len(spec) != len(inspect.FullArgSpec._fields):
        raise ValueError("The function's parameters are not recorded.")
    names, varargs, varkw, defaults, keywords, keyword_defaults, _ = spec
    names = list(names or ())[1 if function_spec.is_method else 0 :]
    given = dict(zip(reversed(names), reversed(defaults or ()))) | (keyword_defaults or {})
    kinds = [
        *((name, Parameter.POSITIONAL_OR_KEYWORD) for name in names),
        *([(varargs, Parameter.VAR_POSITIONAL)] if varargs else []),
        *((name, Parameter.KEYWORD_ONLY) for name in keywords or ()),
        *([(varkw, Parameter.VAR_KEYWORD)] if varkw else []),
    ]
    return inspect.Signature([Parameter(name, kind, default=given.get(name, Parameter.empty)) for name, kind in kinds])
